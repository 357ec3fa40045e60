"""How netCDF-4 names its variables in HDF5.

Every dimension is a dataset, with or without values. A variable that has a dimension's name and is not its
coordinate has to make way, and is stored under a prefix.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."  # begins its NAME attribute
_PREFIX = b"_nc4_non_coord_"

Found = TypeVar("Found")


def variable_name(stored: bytes) -> bytes:
    """The name or path that netCDF shows."""
    group, slash, name = stored.rpartition(b"/")
    return group + slash + (name.removeprefix(_PREFIX) or name)


def prefixed(path: bytes) -> bytes:
    group, slash, name = path.rstrip(b"/").rpartition(b"/")
    return group + slash + _PREFIX + name


def attribute_text(value: object) -> str:
    """Empty unless the attribute is one string."""
    if getattr(value, "shape", None) == (1,):
        value = value[0]  # type: ignore[index]
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    return text.strip() if isinstance(text, str) else ""


def is_dimension(stored: Any) -> bool:
    """Takes an h5py object, as do the functions below."""
    return attribute_text(stored.attrs.get("CLASS")) == "DIMENSION_SCALE"


def is_bare_dimension(stored: Any) -> bool:
    return is_dimension(stored) and attribute_text(stored.attrs.get("NAME")).startswith(BARE_DIMENSION)


def find_variable(open_stored: Callable[[bytes], Found | None], path: bytes) -> Found | None:
    """What netCDF means by the path. A stored name is understood too."""
    found = open_stored(path)
    return open_stored(prefixed(path)) if found is None or is_bare_dimension(found) else found


def variables_among(datasets: Mapping[bytes, Any]) -> dict[bytes, bytes]:
    """The stored name of each variable, by the name that netCDF shows."""
    kept = dict.fromkeys(name for name, data in datasets.items() if not is_bare_dimension(data))
    return {name if variable_name(name) in kept else variable_name(name): name for name in kept}
