"""Arguments that several commands share, and their parsing."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from sds.core.errors import SdsError
from sds.core.wording import parse_size

Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[PATH]...", help="Only these files, or those in these folders.", readable=False),
]
File = Annotated[Path, typer.Argument(metavar="FILE", readable=False, help="An HDF5 or netCDF-4 file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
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


def encoded(paths: list[Path] | None) -> list[bytes]:
    """Absolute, as the server has another working folder."""
    return [os.fsencode(path.absolute()) for path in paths or []]


def numbers(option: str, text: str | None, example: str, whole: str = "") -> list[int]:
    """A list such as 2,0,1. It may be in brackets, as Python prints it. The word `whole` stands for 0."""
    if text is None:
        return []
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip().strip("()[]").strip().removesuffix(","))
    if not all(re.fullmatch("[0-9]{1,18}", part) or (whole and part == whole) for part in parts):
        raise SdsError(f"{option} {text!r} is not a list of whole numbers; write it like {example}")
    return [0 if part == whole else int(part) for part in parts]


def memory_bytes(text: str | None) -> int:
    if text is None:
        return 0
    try:
        size = parse_size(text)
    except ValueError as error:
        raise SdsError(f"--memory {error}") from error
    if size < 1024:
        raise SdsError(f"--memory {text!r} is only {size} bytes; write it with a unit, like 256M")
    return size
