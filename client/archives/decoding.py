"""Has xarray decode the stored values of many files, each by its own attributes."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.conventions import decode_cf_variables
from xarray.core.indexing import LazilyIndexedArray

from sds.client.archives.encoding import dumps
from sds.client.archives.options import DECODING
from sds.core.arrays.columns import Array, Dtype

_NEUTRAL = {"scale_factor": 1.0, "add_offset": -0.0}
_ELEMENTS_AT_ONCE = 1 << 17  # xarray's copies then stay in the processor's cache
_TRIAL = np.array([[-30011, -0.0, 0, 1, 7, 113, 12345.678, 32001]])


_silencing = threading.Lock()  # Python's filters of warnings belong to all threads


class _Echo(BackendEntrypoint):
    open_dataset_parameters = tuple(DECODING - {"decode_cf"})

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        return xr.Dataset(attrs=options)


def decoders_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """What xarray makes of its arguments before it hands them to a backend."""
    return xr.open_dataset("", engine=_Echo, **{key: options[key] for key in DECODING & options.keys()}).attrs


def placed(values: Array, result: Array, index: Any) -> Array:
    """xarray gives some times in a finer unit than it has announced, or as cftime's dates. They stay so."""
    if not np.can_cast(values.dtype, result.dtype):
        result = result.astype(np.promote_types(values.dtype, result.dtype))
    result[index] = values
    return result


class _Inlet(BackendArray):
    """Lies under a variable that xarray has decoded lazily, and gives it what this thread has put in."""

    def __init__(self, dtype: Dtype) -> None:
        self.shape, self.dtype, self.given = (1, 1), dtype, threading.local()

    def __getitem__(self, _: object) -> Any:
        return vars(self.given).pop("values")


class Decoding:
    """Setting xarray's decoder up takes 0.2 ms, which a point's series cannot afford for each file.

    So there is a shortcut: it is set up once for all steps that differ only in their packing, with a neutral
    one, and its result is then scaled. That is planned only where a trial gives xarray's very bytes.
    """

    def __init__(self, plan: Mapping[str, Any], decoders: Mapping[str, Any]) -> None:
        self._name, self._dtype, self._kinds = plan["name"], plan["raw_dtype"], plan["kinds"]
        self._kind_of, self._packing, self._shortcut = plan["kind_of"], plan["packing"], plan["shortcut"]
        self._decoders, self._has_warned = {**decoders, "decode_coords": False}, plan["has_warned"]
        self._prepared: dict[int, tuple[_Inlet, xr.Variable]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": {}}

    def _by_xarray(self, raw: Any, attrs: Mapping[str, Any]) -> xr.Variable:
        variables = {self._name: xr.Variable(("\0row", "\0column"), raw, attrs)}
        with ExitStack() as stack:
            if self._has_warned:  # xarray does so once, when it opens the file
                stack.enter_context(_silencing)
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            try:
                decoded: xr.Variable = decode_cf_variables(variables, {}, **self._decoders)[0][self._name]
            except ValueError as error:  # it tries some times out, and words a failure as one of the open
                raise error.__cause__ or error from None
        return decoded

    def _of_one_kind(self, raw: Array, steps: Array) -> Array:
        """`steps` has the step of each row."""
        raw = raw.astype(self._dtype, copy=False)
        attrs, neutral = self._kinds[kind := int(self._kind_of[steps[0]])]
        own = {key: self._packing[key][steps, None].astype(attrs[key].dtype) for key in neutral}
        if not self._shortcut or (steps[0] == steps[-1] and 2 * raw.size > _ELEMENTS_AT_ONCE):
            return self._by_xarray(raw, attrs | {key: values[0, 0] for key, values in own.items()}).values
        if kind not in self._prepared:
            inlet = _Inlet(self._dtype)
            self._prepared[kind] = inlet, self._by_xarray(LazilyIndexedArray(inlet), attrs)
        inlet, variable = self._prepared[kind]
        inlet.given.values = raw
        decoded: Array = variable.data
        if "scale_factor" in own:
            decoded *= own["scale_factor"]
        if "add_offset" in own:
            decoded += own["add_offset"]
        return decoded

    def apply(self, raw: Array, steps: Array, rows: Array, dtype: Dtype) -> Array:
        """`raw` has so many rows of each of these steps. It may be overwritten."""
        table, step_of_row = raw.reshape(len(raw), -1), steps.repeat(rows)
        if len(steps) == 1 and raw.size <= _ELEMENTS_AT_ONCE:
            values = self._of_one_kind(table, step_of_row).reshape(raw.shape)
            return values if values.dtype == dtype else placed(values, np.empty(raw.shape, dtype), ...)
        decoded = table if table.dtype == dtype else np.empty(table.shape, dtype)
        kinds = self._kind_of[steps]
        changes = np.cumsum(rows)[:-1][kinds[1:] != kinds[:-1]]
        at_once = max(1, _ELEMENTS_AT_ONCE // table.shape[1])
        for first, end in pairwise([0, *changes, len(table)]):
            for start in range(first, end, at_once):
                part = slice(start, min(start + at_once, end))
                decoded = placed(self._of_one_kind(table[part], step_of_row[part]), decoded, part)
        return decoded.reshape(raw.shape)

    def _gives_xarrays_bytes(self, steps: Sequence[Mapping[str, Any]]) -> bool:
        trial = (_TRIAL if self._dtype.kind == "f" else _TRIAL.astype(np.int64)).astype(self._dtype)
        expected = np.concatenate([self._by_xarray(trial.copy(), attrs).values for attrs in steps])
        numbers = np.arange(len(steps))
        got = self.apply(np.repeat(trial, len(steps), 0), numbers, np.ones_like(numbers), expected.dtype)
        return expected.dtype.kind in "iuf" and got.tobytes() == expected.tobytes()


def describe_decoding(
    name: str,
    dtype: Dtype,
    every: Sequence[Mapping[str, Any]],
    left: Sequence[Mapping[Any, Any]],
    decoders: Mapping[str, Any],
) -> dict[str, Any]:
    """`every` and `left` have each step's attributes, before and after xarray has decoded it."""
    used = [
        {key: value for key, value in before.items() if key not in after or key in ("units", "dtype")}
        for before, after in zip(every, left, strict=True)
    ]
    plan = _plan(name, dtype, used, shortcut=True)
    with warnings.catch_warnings(action="ignore"), suppress(Exception):  # as for dates
        if Decoding(plan | {"has_warned": False}, decoders)._gives_xarrays_bytes(every):
            return plan
    return _plan(name, dtype, every, shortcut=False)


def _plan(name: str, dtype: Dtype, steps: Sequence[Mapping[str, Any]], shortcut: bool) -> dict[str, Any]:
    kinds: dict[bytes, tuple[int, Any]] = {}
    kind_of, packing = [], {key: np.zeros(len(steps)) for key in _NEUTRAL if shortcut}
    for number, attrs in enumerate(steps):
        neutral = {
            key: type(attrs[key])(_NEUTRAL[key]) for key in packing if isinstance(attrs.get(key), np.floating)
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
        "shortcut": shortcut,
    }
