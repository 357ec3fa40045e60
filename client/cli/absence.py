"""Why a command finds no traced reads, as far as the server cannot know."""

import os
from collections.abc import Sequence

from sds.core import native
from sds.core.home.paths import Home
from sds.core.text.causes import untrusted_text


def untrusted_home() -> str:
    """Empty if this user's programs use the home."""
    root = Home.from_environment().root
    is_fine = os.environ.get("SDS_SERVER") or native.is_trusted_home(root)
    return "" if is_fine else f"Note that {untrusted_text(bytes(root))}."


def why_no_reads(scope: Sequence[bytes]) -> str:
    if text := untrusted_home():
        return text
    text = f"No reads have been traced{' there' * bool(scope)}. Run a program with `sds run -- CMD`"
    return f"{text}. If you have, `sds doctor -- CMD` searches for the cause."
