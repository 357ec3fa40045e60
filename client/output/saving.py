"""Writes a file that a user asked for, whole or not at all, and adds to a stream."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sds.client.output.streams import open_stream
from sds.core.errors import SdsError


@contextmanager
def saving(path: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """Yields a path to write to, which then replaces `path`, or is added to it if it is a stream."""
    try:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise SdsError(f"{path} is the source, which SDS only reads; give another name")
        if stream := open_stream(path):
            with stream, tempfile.TemporaryDirectory(prefix="sds-") as folder:
                yield Path(folder, path.name)
                with Path(folder, path.name).open("rb") as whole:
                    shutil.copyfileobj(whole, stream)
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".sds-", dir=target.parent) as folder:
            yield Path(folder, target.name)
            Path(folder, target.name).replace(target)
    except (OSError, ValueError, TypeError) as error:
        raise SdsError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}; give another path or format"
        ) from error
