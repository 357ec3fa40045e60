"""Has xarray decode the stored values of many files, each by its own attributes."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from xarray.conventions import decode_cf_variable

from sds.client.archives.encoding import dumps
from sds.core.columns import Array, Dtype

_NEUTRAL = {"scale_factor": 1.0, "add_offset": -0.0}
_OPTIONS = ("mask_and_scale", "decode_times", "decode_timedelta", "use_cftime")
_ELEMENTS_AT_ONCE = 1 << 17  # xarray's copies then stay in the processor's cache


class Decoding:
    """A call of xarray's decoder takes 0.1 ms, which a point's series from many files cannot afford for each.

    So steps whose attributes differ only in their packing are decoded together with a neutral one, and then
    scaled. `describe` allows that only where a trial gives the very bytes that xarray does.
    """

    def __init__(self, plan: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._name, self._dtype, self._kinds = plan["name"], plan["raw_dtype"], plan["kinds"]
        self._kind_of, self._packing = plan["kind_of"], plan["packing"]
        given = {
            key: value.get(self._name) if isinstance(value, Mapping) else value
            for key, value in options.items()
            if key in _OPTIONS
        }
        self._options = {key: value for key, value in given.items() if value is not None}

    def _by_xarray(self, raw: Array, attrs: Mapping[str, Any]) -> Array:
        variable = xr.Variable(("row", "column"), raw.astype(self._dtype, copy=False), attrs, fastpath=True)
        return decode_cf_variable(self._name, variable, **self._options).values

    def _together(self, raw: Array, steps: Array) -> Array:
        """`steps` has the step of each row."""
        attrs, neutral = self._kinds[self._kind_of[steps[0]]]
        own = {key: self._packing[key][steps].astype(attrs[key].dtype) for key in neutral}
        if steps[0] == steps[-1]:
            return self._by_xarray(raw, attrs | {key: values[0] for key, values in own.items()})
        decoded = self._by_xarray(raw, attrs)
        if "scale_factor" in own:
            decoded *= own["scale_factor"][:, None]
        if "add_offset" in own:
            decoded += own["add_offset"][:, None]
        return decoded

    def apply(self, raw: Array, steps: Array, rows: Array, dtype: Dtype) -> Array:
        """`raw` has so many rows of each of these steps."""
        if (
            raw.dtype == dtype
            and len(self._kinds) == 1
            and self._kinds[0][0].keys() <= {"units"}
            and dtype.kind == "f"
        ):
            return raw
        table, step_of_row = raw.reshape(len(raw), -1), np.repeat(steps, rows)
        decoded = np.empty(table.shape, dtype)
        kinds = self._kind_of[steps]
        changes = np.cumsum(rows)[:-1][kinds[1:] != kinds[:-1]]
        at_once = max(1, _ELEMENTS_AT_ONCE // table.shape[1])
        for first, end in pairwise([0, *changes, len(table)]):
            for start in range(first, end, at_once):
                part = slice(start, min(start + at_once, end))
                decoded[part] = self._together(table[part], step_of_row[part])
        return decoded.reshape(raw.shape)

    def _scales_as_xarray_does(self, steps: Sequence[Mapping[str, Any]]) -> bool:
        trial = np.array([[-30011, -0.0, 0, 1, 7, 113, 12345.678, 32001]]).astype(np.float32)
        trial = (trial if self._dtype.kind == "f" else trial.astype(np.int64)).astype(self._dtype)
        rows = np.ones(len(steps), int)
        expected = np.concatenate([self._by_xarray(trial, attrs) for attrs in steps])
        if expected.dtype.kind != "f":
            return False
        got = self.apply(np.repeat(trial, len(steps), 0), np.arange(len(steps)), rows, expected.dtype)
        return got.tobytes() == expected.tobytes()

    @classmethod
    def describe(
        cls, name: str, dtype: Dtype, steps: Sequence[Mapping[str, Any]], options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """`steps` has the attributes that the decoder uses."""
        plan = _plan(name, dtype, steps, list(_NEUTRAL))
        if not any(neutral for _, neutral in plan["kinds"]):
            return plan
        with warnings.catch_warnings(action="ignore"):
            try:
                sound = cls(plan, options)._scales_as_xarray_does(steps)
            except (ValueError, TypeError, OverflowError):  # as when the trial's values are no dates
                sound = False
        return plan if sound else _plan(name, dtype, steps, [])


def _plan(name: str, dtype: Dtype, steps: Sequence[Mapping[str, Any]], apart: list[str]) -> dict[str, Any]:
    kinds: dict[bytes, tuple[int, Any]] = {}
    kind_of, packing = [], {key: np.zeros(len(steps)) for key in apart}
    for number, attrs in enumerate(steps):
        neutral = {
            key: type(attrs[key])(_NEUTRAL[key]) for key in apart if isinstance(attrs.get(key), np.floating)
        }
        for key in neutral:
            packing[key][number] = attrs[key]
        kind = [{**attrs, **neutral}, list(neutral)]
        kind_of.append(kinds.setdefault(dumps(kind), (len(kinds), kind))[0])
    return {
        "name": name,
        "raw_dtype": dtype,
        "kinds": [kind for _, kind in kinds.values()],
        "kind_of": np.array(kind_of),
        "packing": packing,
    }
