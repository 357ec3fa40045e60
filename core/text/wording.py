"""Sizes, times, names and layouts as users read and type them."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sds.core.arrays.netcdf import variable_name

if TYPE_CHECKING:  # `sds run` should not wait for protobuf
    from sds.proto.array_pb2 import Dataset, Layout

_UNITS = "BKMGTP"


def parse_size(text: str) -> int:
    """256M, 256 MiB and 0.25G are powers of 1024, as in Slurm; 256MB is a power of 1000."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([KMGTP])(IB|I|B)?|B)?", text.strip().upper(), re.ASCII)
    if not match or len(match[1]) > 20:
        raise ValueError(f"{text!r} is not a size; write it like 256M, 1.5GiB or 500 GB")
    base = 1000 if match[3] == "B" else 1024
    size = int(float(match[1]) * base ** _UNITS.index(match[2] or "B"))
    if size >= 1 << 63:
        raise ValueError(f"{text!r} is too large a size; the limit is 8191P")
    return size


def size_text(size: float) -> str:
    power = 0
    while size >= 1000 and power < len(_UNITS) - 1:
        size, power = size / 1024, power + 1
    return f"{size:.3g} {_UNITS[power]}iB" if power else f"{size:.0f} B"


def seconds_text(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= length * (2 if length > 1 else 0.9995):
            return (
                f"{seconds / length:,.0f} {unit}"
                if seconds >= 100 * length
                else f"{seconds / length:.3g} {unit}"
            )
    return f"{seconds * 1e6:.3g} us"


def count_text(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"


def share_text(share: float) -> str:
    return f"{min(share, 1):.0%}" if share >= 0.01 else "under 1%"


def name_text(name: bytes) -> str:
    """A path or a dataset's name on one line, whatever bytes it holds."""
    text = name.decode(errors="backslashreplace")
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def names_text(names: Sequence[str], wanted: str, most: int = 20) -> str:
    """All the names or, of many, those closest to the one that was wanted."""
    import difflib

    shown = names if len(names) <= most else [*difflib.get_close_matches(wanted, names, most, 0), "..."]
    return ", ".join(name_text(name.encode(errors="surrogateescape")) for name in shown) or "none"


def without_numbers(name: bytes) -> bytes:
    """Equal for the files of an archive, and the groups of a file's time steps."""
    return re.sub(rb"\d+", b"0", name)


def variable_of(dataset: "Dataset") -> tuple[bytes, bytes]:
    """A number in a group's name is a step. One in a dataset's name is as often another variable."""
    group, _, name = dataset.name.rpartition(b"/")
    return without_numbers(group), name


def numbers_text(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def dataset_text(dataset: "Dataset") -> str:
    name = name_text(variable_name(dataset.name)) or f"(object at {dataset.address})"
    return f"{name_text(dataset.source.path)}:{name}"


def layout_text(layout: "Layout", dataset: "Dataset") -> str:
    parts = [f"order {numbers_text(layout.order)}", f"tile {numbers_text(layout.tile)}"]
    if layout.sort_by:
        parts[0] = f"sorted by {name_text(variable_name(layout.sort_by))}"
    elif layout.split_fields:
        parts.append("fields apart")
    if layout.tile_order:
        parts.append("hilbert")
    if layout.codec:
        parts.append(f"codec {('auto', 'speed', 'ratio')[layout.codec - 1]}")
    if layout.region.size != dataset.shape:
        spans = zip(layout.region.start, layout.region.size, strict=True)
        parts.append(f"region {','.join(f'{start}:{start + size}' for start, size in spans)}")
    return " ".join(parts)
