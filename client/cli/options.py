"""Arguments that several commands share, and their parsing."""

import glob
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sds.core.errors import SdsError
from sds.core.remote.urls import is_glob, is_url, public_url
from sds.core.text.user_input import LEAST_BARE_MEMORY, typed_path, typed_size
from sds.core.text.wording import name_text, names_text

_NETCDF3_SIGNATURES = b"CDF\1", b"CDF\2", b"CDF\5"


def typed_source(text: str) -> Path | str:
    """A URL stays text, which a Path would mangle."""
    if "::" in text and is_url(last := text.rpartition("::")[2]) and not is_url(text):
        raise SdsError(f"SDS takes no chain of file systems; name {printable([last])[0]} alone")
    return text if is_url(text) else typed_path(text)


def _typed_local(text: str) -> Path:
    if is_url(text):
        raise SdsError(
            "this command takes no URL; download the file, or open it with "
            'xarray.open_dataset(URL, engine="sds")'
        )
    return typed_path(text)


Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="Only these files, or those in these folders. A quoted glob works too, and so do URLs.",
        parser=typed_source,
    ),
]
File = Annotated[Path, typer.Argument(metavar="FILE", parser=_typed_local, help="An HDF5 or netCDF file.")]
Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        parser=typed_source,
        help="HDF5 or netCDF files, folders of them, URLs, or quoted globs.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Everything = Annotated[
    bool, typer.Option("--all", help="Show each file of an archive, and what takes little of the time.")
]
Ranks = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=100_000,
        metavar="N",
        help="MPI ranks. By default, one for each core that there is work for.",
    ),
]
Memory = Annotated[str | None, typer.Option(metavar="SIZE", help="Memory for each rank. By default 256M.")]


def encoded(paths: Sequence[Path | str] | None) -> list[bytes]:
    """Absolute, as the server has another working folder."""
    return [os.fsencode(path if isinstance(path, str) else path.absolute()) for path in paths or []]


_is_folder = os.path.isdir  # Path.is_dir raises below a folder that may not be entered


def _matches(path: Path) -> list[Path]:
    """A name that exists is no glob. What matches nothing stays as it is, for the server to judge."""
    if os.path.lexists(path):
        return [path]
    folder = next(filter(_is_folder, path.parents), Path(path.anchor))
    # Unlike Path.glob, this skips hidden files, as a shell does.
    names = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(folder / name for name in names) or [path]


def _visible_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise SdsError(
            f"cannot list {name_text(bytes(folder))}: {error.strerror}; check its rights"
        ) from error


def _is_other_format(path: Path) -> bool:
    """Not so if it cannot be read, since the server then says why."""
    import h5py

    try:
        if not path.is_file():
            return True
        with path.open("rb") as file:
            return file.read(4) not in _NETCDF3_SIGNATURES and not h5py.is_hdf5(path)
    except OSError:
        return False


def scope(paths: Sequence[Path | str] | None) -> list[bytes]:
    """The files and folders that a command is limited to."""
    found: list[Path | str] = []
    for path in paths or []:
        if isinstance(path, str):
            found.append(path)
            continue
        matches = _matches(path)
        if matches != [path]:
            matches = [each for each in matches if _is_folder(each) or not _is_other_format(each)] or matches
        found += matches
    return encoded(found)


def source_files(paths: list[Path]) -> list[Path]:
    """A glob or a folder stands for its HDF5 and netCDF files. The others are named: one may be a step."""
    found, others = [], []
    for path in paths:
        matches = _matches(path)
        if matches == [path] and not _is_folder(path):
            found.append(path)
            continue
        inside = [file for each in matches for file in (_visible_in(each) if _is_folder(each) else [each])]
        is_other = {file: _is_other_format(file) for file in inside if not _is_folder(file)}
        if all(is_other.values()):
            raise SdsError(
                f"{name_text(bytes(path))} holds no HDF5 or netCDF file; "
                "name the files, or a glob such as 'run/**/*.nc' for those in subfolders"
            )
        found += [file for file, other in is_other.items() if not other]
        others += [file.name for file, other in is_other.items() if other]
    if others:
        print(f"Left out as not HDF5 or netCDF: {names_text(others, '', 6)}", file=sys.stderr)
    return list(dict.fromkeys(found))


def _urls_of(url: str) -> list[str]:
    if not is_glob(url):
        return [url]
    from sds.core.remote.opening import failure_text, matching

    try:
        found = matching(url, {})
    except FileNotFoundError:
        found = []
    except Exception as error:  # each file system has its own
        raise SdsError(failure_text(public_url(url), error)) from None
    if not found:
        raise SdsError(f"the store lists nothing that matches {printable([url])[0]}; name each URL")
    return found


def sources(given: Sequence[Path | str]) -> list[bytes]:
    urls = [url for each in given if isinstance(each, str) for url in _urls_of(each)]
    return encoded([*source_files([each for each in given if isinstance(each, Path)]), *dict.fromkeys(urls)])


def one_file(path: Path) -> Path:
    first, *others = _matches(path)
    if others:
        raise SdsError(f"{name_text(bytes(path))} matches {1 + len(others):,} files; name one of them")
    return first


def numbers(option: str, text: str | None, example: str, whole: int | None = None) -> list[int]:
    """A list such as 2,0,1. It may be in brackets, as Python prints it. A colon stands for `whole`."""
    if text is None:
        return []
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip().strip("()[]").strip().removesuffix(","))
    if not all(re.fullmatch("[0-9]{1,18}", part) or (whole is not None and part == ":") for part in parts):
        raise SdsError(f"{option} {text!r} is not a list of whole numbers; write it like {example}")
    return [(whole or 0) if part == ":" else int(part) for part in parts]


def memory_bytes(text: str | None) -> int:
    if text is None:
        return 0
    try:
        size = typed_size(text, LEAST_BARE_MEMORY)
    except ValueError as error:
        raise SdsError(f"--memory {error}") from error
    if size < 1024:
        raise SdsError(f"--memory {text!r} is only {size} bytes; write it with a unit, like 256M")
    return size


def printable(ids: list[str]) -> list[str]:
    return [name_text(os.fsencode(public_url(text))) for text in ids]
