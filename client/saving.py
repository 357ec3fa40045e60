"""Writes a file that a user asked for, whole or not at all."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sds.core.errors import SdsError


@contextmanager
def saving(path: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path`."""
    try:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise SdsError(f"{path} is the source, which SDS only reads; give another name")
        target = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".sds-", dir=target.parent) as folder:
            yield Path(folder, target.name)
            Path(folder, target.name).replace(target)
    except (OSError, ValueError, TypeError) as error:
        raise SdsError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}; give another path or format"
        ) from error
