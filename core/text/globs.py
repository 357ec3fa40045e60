"""One name for many, which a shell would expand to all of them."""

import os
import re
from collections.abc import Sequence


def _common_start(names: Sequence[bytes]) -> bytes:
    """It does not end within a number."""
    return (os.path.commonprefix(names) or b"").rstrip(b"0123456789")  # noqa: RUF071  (by letters)


def _starred(names: Sequence[bytes]) -> bytes:
    """With a star for each number that varies or, if more than numbers vary, one for all that does."""
    tokens = [re.split(rb"(\d+)", name) for name in dict.fromkeys(names)]
    if len({tuple(each[::2]) for each in tokens}) == 1:
        return b"".join(same[0] if len(set(same)) == 1 else b"*" for same in zip(*tokens, strict=True))
    start = _common_start(names)
    return start + b"*" + _common_start([name[len(start) :][::-1] for name in names])[::-1]


def glob_of(paths: Sequence[bytes]) -> bytes:
    """A star stands within one folder's or file's name. `**` stands for folders that not all have."""
    if len(distinct := list(dict.fromkeys(paths))) == 1:
        return distinct[0]
    split = [path.split(b"/") for path in distinct]
    levels = [*zip(*(each[:-1] for each in split), strict=False), [each[-1] for each in split]]
    parts = [re.sub(rb"\*+", b"*", _starred(names)).replace(b"[", b"?") for names in levels]
    if len(set(map(len, split))) > 1:
        parts.insert(-1, b"**")
    return b"/".join(parts)
