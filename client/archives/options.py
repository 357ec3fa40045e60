"""The arguments of `open_mfdataset` whose whole effect a recipe can hold."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

DECODING = frozenset(
    {
        "concat_characters",
        "decode_cf",
        "decode_coords",
        "decode_timedelta",
        "decode_times",
        "drop_variables",
        "mask_and_scale",
        "use_cftime",
    }
)
COMBINING = frozenset({"combine", "combine_attrs", "compat", "concat_dim", "coords", "data_vars", "join"})


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set):
        return all(type(item) is str for item in value)
    if type(value) is dict:
        return all(map(_is_plain, value.values()))
    if type(value) in (xr.coders.CFDatetimeCoder, xr.coders.CFTimedeltaCoder):
        return True
    return value is None or type(value) in (bool, int, str)


def unknown_among(options: Mapping[str, Any]) -> list[str]:
    known = DECODING | COMBINING | {"group", "chunks"}
    unknown = [name for name, value in options.items() if name not in known or not _is_plain(value)]
    return unknown + ["combine"] * (options.get("combine", "nested") not in ("nested", "by_coords"))


def text_of(value: Any) -> str:
    """Equal only for options with the same effect."""
    if isinstance(value, Mapping):
        return str(sorted((str(key), text_of(item)) for key, item in value.items()))
    if isinstance(value, set):
        return str(sorted(value))
    return text_of(vars(value)) if hasattr(value, "__dict__") else repr(value)
