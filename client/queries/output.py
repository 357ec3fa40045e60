"""Shows or saves the result of a query."""

import csv
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from sds.client.cli.tables import Table
from sds.core.arrays.columns import Array
from sds.core.errors import SdsError
from sds.core.text.wording import name_text

Result = Mapping[str, Array]

_ROWS_AT_ONCE = 10_000


def _flat(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    """One column for each element and member of a row's value."""
    if values.ndim > 1:
        for index in range(values.shape[1]):
            yield from _flat(f"{name}[{index}]", values[:, index])
    elif values.dtype.names:
        for member in values.dtype.names:
            yield from _flat(f"{name}.{member}", values[member])
    else:
        yield name, values


def _texts(values: Array, quote: Callable[[str], str]) -> list[str]:
    if values.dtype.kind in "biufc":
        return list(map(str, values))  # the shortest text that reads back as the same value
    return [quote(name_text(value if isinstance(value, bytes) else str(value).encode())) for value in values]


def _rows(result: Result, quote: Callable[[str], str], limit: int | None = None) -> Iterator[tuple[str, ...]]:
    """The header comes first."""
    columns = [column for name, values in result.items() for column in _flat(name, values[:limit])]
    yield tuple(quote(name_text(os.fsencode(name))) for name, _ in columns)
    for first in range(0, max((len(values) for _, values in columns), default=0), _ROWS_AT_ONCE):
        yield from zip(
            *(_texts(values[first : first + _ROWS_AT_ONCE], quote) for _, values in columns), strict=True
        )


def row_count(result: Result) -> int:
    return max(map(len, result.values()), default=0)


def table_text(result: Result, limit: int | None) -> str:
    header, *rows = _rows(result, str, limit)
    return Table.aligned([header, *rows])


def _write_csv(result: Result, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        # A spreadsheet would run text that begins like a formula.
        csv.writer(file).writerows(_rows(result, lambda text: "'" * text.startswith(tuple("=+-@")) + text))


def _write_npz(result: Result, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # savez would take a column named `file` for its argument
        for name, values in result.items():
            with archive.open(f"{name_text(os.fsencode(name))}.npy", "w", force_zip64=True) as member:
                np.save(
                    member,
                    values.astype("S")
                    if values.dtype.hasobject
                    else np.asarray(values, np.lib.format.drop_metadata(values.dtype)),
                    allow_pickle=False,
                )


def _write_hdf5(result: Result, path: Path) -> None:
    import h5py

    with h5py.File(path, "w", track_order=True) as file:
        for name, values in result.items():
            file[os.fsencode(name)] = values


_WRITERS = {".csv": _write_csv, ".npz": _write_npz} | dict.fromkeys([".h5", ".hdf5", ".hdf"], _write_hdf5)


def writer_for(path: Path) -> Callable[[Result, Path], None]:
    if path.suffix.lower() not in _WRITERS:
        raise SdsError(f"cannot tell the format of {path}; end its name in {', '.join(_WRITERS)}")
    return _WRITERS[path.suffix.lower()]
