"""The arguments with which SDS acts. tests/client/test_archives_at_random.py covers each of them."""

from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

Check = Callable[[Any], bool]


def _one_of(*values: object) -> Check:
    return lambda value: any(type(value) is type(each) and value == each for each in values)


def _are_names(value: Any) -> bool:
    listed = value if type(value) in (list, tuple, set) else [value]
    return value is None or all(type(item) is str for item in listed)


def _for_each_name(check: Check) -> Check:
    """Or for all at once."""
    return lambda value: (
        _are_names(list(value)) and all(map(check, value.values())) if type(value) is dict else check(value)
    )


_is_flag = _one_of(None, False, True)
_is_engine = _one_of(None, "netcdf4", "h5netcdf")
_are_chunks = _for_each_name(lambda value: type(value) is int or _one_of(None, "auto")(value))


def _flag_or(coder: str) -> Check:
    """By name, since this is also imported with an xarray that is too old to have coders."""
    return _for_each_name(lambda value: _is_flag(value) or type(value) is getattr(xr.coders, coder))


def _is_word(value: Any) -> bool:
    return type(value) is str


_DECODING: dict[str, Check] = {
    "concat_characters": _for_each_name(_is_flag),
    "decode_cf": _is_flag,
    "decode_coords": _one_of(None, False, True, "coordinates", "all"),
    "decode_timedelta": _flag_or("CFTimedeltaCoder"),
    "decode_times": _flag_or("CFDatetimeCoder"),
    "drop_variables": _are_names,
    "mask_and_scale": _for_each_name(_is_flag),
    "use_cftime": _for_each_name(_is_flag),
}
_COMBINING: dict[str, Check] = {
    "combine": _one_of("by_coords", "nested"),
    "combine_attrs": _is_word,
    "compat": _is_word,
    "concat_dim": _are_names,
    "coords": _are_names,
    "data_vars": _are_names,
    "join": _is_word,
}
_GROUP: dict[str, Check] = {"group": lambda value: value is None or _is_word(value)}

DECODING, COMBINING = frozenset(_DECODING), frozenset(_COMBINING)
BACKEND = _DECODING | _COMBINING | _GROUP
OPEN_DATASET = _DECODING | _GROUP | {"chunks": _are_chunks, "engine": _is_engine, "cache": _is_flag}
OPEN_TREE = OPEN_DATASET | {"group": _one_of(None)}
OPEN_MFDATASET = BACKEND | {
    "attrs_file": _one_of(None),
    "chunks": _are_chunks,
    "engine": _is_engine,
    "errors": _one_of("raise"),
    "parallel": _one_of(False, True),
    "preprocess": lambda value: value is None or callable(value),
}


def unknown_among(options: Mapping[str, Any], known: Mapping[str, Check]) -> list[str]:
    return [name for name, value in options.items() if name not in known or not known[name](value)]


def text_of(value: Any) -> str:
    """Equal only for options with the same effect."""
    if isinstance(value, Mapping):
        return str(sorted((key, text_of(item)) for key, item in value.items()))
    if isinstance(value, set):
        return f"set{sorted(value)}"
    return type(value).__name__ + text_of(vars(value)) if hasattr(value, "__dict__") else repr(value)


def settings_text() -> str:
    """xarray's options that may bear on a Dataset."""
    settings = xr.get_options().items()
    return text_of({name: value for name, value in settings if not name.startswith(("display_", "cmap_"))})
