"""A replica's folder: checks it, hides it from the home's group, and removes it."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sds.core import native
from sds.proto.replica_pb2 import Manifest

HIDDEN, UNVERIFIED, DROPPED = ".hidden", ".unverified", ".dropped"
# A file is gone, or something else has its name. Any other error says nothing about what is stored.
_PROOF_OF_DAMAGE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESPIPE, errno.ELOOP)
_PAUSES_SECONDS = (0.05, 0.2)

Result = TypeVar("Result")


def _patiently(read: Callable[[], Result]) -> Result:
    for pause in _PAUSES_SECONDS:
        try:
            return read()
        except OSError as error:
            if error.errno in _PROOF_OF_DAMAGE:
                raise
        time.sleep(pause)
    return read()


def sync(path: Path) -> None:
    descriptor = _patiently(lambda: os.open(path, os.O_RDONLY))
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def files_in(folder: Path) -> list[Path]:
    return _patiently(lambda: list(folder.iterdir()))


def bytes_in(folder: Path) -> int:
    return sum(_patiently(file.stat).st_size for file in files_in(folder))


def manifest_in(folder: Path) -> Manifest:
    return Manifest.FromString(_patiently(lambda: native.read_manifest(folder)))


def replace_manifest(folder: Path, manifest: Manifest) -> None:
    partial = folder / "manifest.new"
    try:
        partial.write_bytes(native.seal(native.Format.MANIFEST, manifest.SerializeToString()))
        sync(partial)
        partial.replace(folder / "manifest")
    finally:
        partial.unlink(missing_ok=True)


def _check_sizes(folder: Path) -> None:
    manifest = manifest_in(folder)
    tiles = native.Replica(folder, manifest.SerializeToString()).tile_count
    sizes = {f"tiles.{number}": size for number, size in enumerate(manifest.subfile_bytes)}
    sizes["index"] = tiles * native.INDEX_RECORD_BYTES
    for name, size in sizes.items():
        if (folder / name).stat().st_size != size:
            raise native.DamagedError(f"{name} has the wrong size")


def damage(folder: Path, manifest: Manifest | None = None, read_tiles: bool = True) -> str:
    """Empty if it is sound. Raises OSError if that cannot be told."""
    try:
        if manifest is not None and manifest_in(folder) != manifest:
            return "its manifest is another replica's"
        _patiently(lambda: native.verify_replica(folder) if read_tiles else _check_sizes(folder))
    except native.DamagedError as error:
        return str(error)
    except OSError as error:
        if error.errno not in _PROOF_OF_DAMAGE:
            raise
        return f"a file cannot be read: {error.strerror}"
    return ""


def is_gone(folder: Path) -> bool:
    try:
        return not stat.S_ISDIR(folder.stat().st_mode)
    except OSError as error:
        return error.errno in _PROOF_OF_DAMAGE


def located(place: Path) -> Path:
    """Where the folder that belongs at `place` is now."""
    covered = place.with_suffix(HIDDEN) / place.name
    return covered if is_gone(place) and not is_gone(covered) else place


def hide(place: Path) -> None:
    """Only its owner may change a folder's mode, so another member's is moved into a private one."""
    if is_gone(place) or not place.stat().st_mode & 0o077:
        return
    try:
        place.chmod(0o2700)
    except PermissionError:
        place.with_suffix(HIDDEN).mkdir(mode=0o700, exist_ok=True)
        place.rename(place.with_suffix(HIDDEN) / place.name)


def reveal(place: Path, umask: int) -> None:
    if (folder := located(place)) != place:
        folder.rename(place)
        folder.parent.rmdir()
    if not umask & stat.S_IXGRP and not is_gone(place) and not place.stat().st_mode & stat.S_IXGRP:
        place.chmod(0o2777 & ~umask)


def remove(place: Path) -> None:
    """It leaves its place first, so that a crash leaves no half of a replica there."""
    for folder in (place, place.with_suffix(HIDDEN)):
        with suppress(FileNotFoundError):
            folder.rename(place.with_suffix(DROPPED))
        shutil.rmtree(place.with_suffix(DROPPED), ignore_errors=True)


def is_named_by_hash(path: Path) -> bool:
    """Anything else was put there by someone, and stays."""
    return len(path.stem) == 16 and set(path.stem) <= set("0123456789abcdef")
