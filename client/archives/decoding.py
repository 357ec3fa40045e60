"""Decodes the stored values of many files as xarray does, each by its own attributes."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendEntrypoint
from xarray.conventions import decode_cf_variables

from sds.client.archives.errors import RefusedError, library_may_refuse
from sds.client.archives.messages import pack, pack_dtype, unpack, unpack_dtype
from sds.client.archives.options import DECODING
from sds.core.arrays.columns import Array, Dtype
from sds.core.arrays.packing import FILLS, SCALING_ATTRIBUTES, Packing, numbers_in, odd_scaling
from sds.proto import archive_pb2 as pb

_ELEMENTS_AT_ONCE = 1 << 17  # the copies then stay in the processor's cache
_TRIAL = np.array([-30011, -0.0, 0, 1, 7, 113, 12345.678, 32001, np.nan, np.inf])

Attrs = Mapping[Any, Any]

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


class Decoding:
    """Setting xarray's decoder up takes 0.2 ms, which a point's series cannot afford for each file.

    So `Packing` unpacks many steps at once, where a trial of each has given xarray's very bytes.
    """

    def __init__(self, name: str, plan: pb.Decoding, decoders: Mapping[str, Any]) -> None:
        self._name, self._dtype, self._has_warned = name, unpack_dtype(plan.dtype), plan.has_warned
        self._attrs, self._kinds = list(map(unpack, plan.attrs)), np.array(plan.kinds[:])
        self._scales, self._offsets = np.array(plan.scales[:]), np.array(plan.offsets[:])
        self._packings = [
            Packing.of(name, self._dtype, each) for each in self._attrs if plan.is_unpacked_by_sds
        ]
        self._decoders = {**decoders, "decode_coords": False}

    def _by_xarray(self, raw: Array, attrs: Attrs) -> Array:
        variables = {self._name: xr.Variable(("\0row", "\0column"), raw, attrs)}
        with ExitStack() as stack:
            if self._has_warned:  # xarray does so once, when it opens the file
                stack.enter_context(_silencing)
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            try:
                decoded: xr.Variable = decode_cf_variables(variables, {}, **self._decoders)[0][self._name]
            except ValueError as error:  # it tries some times out, and words a failure as one of the open
                raise error.__cause__ or error from None
        return decoded.values

    def _of_one_kind(self, raw: Array, steps: Array) -> Array:
        """`steps` has the step of each row."""
        raw, kind = raw.astype(self._dtype, copy=False), self._kinds[steps[0]]
        if not self._packings:
            return self._by_xarray(raw, self._attrs[kind])
        packing: Packing = self._packings[kind]
        steps = steps[:1] if steps[0] == steps[-1] else steps  # NumPy is quicker with a single factor
        scale, offset = (
            None if like is None else of_steps[steps, None].astype(like.dtype)
            for like, of_steps in ((packing.scale, self._scales), (packing.offset, self._offsets))
        )
        return replace(packing, scale=scale, offset=offset).unpack(raw)

    def apply(self, raw: Array, steps: Array, rows: Array, dtype: Dtype) -> Array:
        """`raw` has so many rows of each of these steps. It may be overwritten."""
        table, step_of_row = raw.reshape(len(raw), -1), steps.repeat(rows)
        if len(steps) == 1 and raw.size <= _ELEMENTS_AT_ONCE:
            values = self._of_one_kind(table, step_of_row).reshape(raw.shape)
            return values if values.dtype == dtype else placed(values, np.empty(raw.shape, dtype), ...)
        decoded = table if table.dtype == dtype else np.empty(table.shape, dtype)
        kinds = self._kinds[steps]
        changes = np.cumsum(rows)[:-1][kinds[1:] != kinds[:-1]]
        at_once = max(1, _ELEMENTS_AT_ONCE // table.shape[1])
        for first, end in pairwise([0, *changes, len(table)]):
            for start in range(first, end, at_once):
                part = slice(start, min(start + at_once, end))
                decoded = placed(self._of_one_kind(table[part], step_of_row[part]), decoded, part)
        return decoded.reshape(raw.shape)

    def gives_xarrays_bytes(self, step: int, attrs: Attrs) -> bool:
        """On the ends of the type's range, on all that may be a fill value, and on some other numbers."""
        limits = np.finfo(self._dtype) if self._dtype.kind == "f" else np.iinfo(self._dtype)
        fills = [numbers_in(attrs.get(key)) for key in FILLS]
        numbers: list[Any] = [_TRIAL, [limits.min], [limits.max], *fills]
        trial = np.concatenate(numbers, dtype=self._dtype, casting="unsafe")[None]
        try:
            with library_may_refuse():
                expected = self._by_xarray(trial.copy(), attrs)
        except RefusedError:  # as it will at a read
            return False
        found = self._of_one_kind(trial, np.array([step]))
        return (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


def plan_decoding(
    name: str,
    dtype: Dtype,
    attrs: Sequence[Attrs],
    decoded: Sequence[xr.Variable],
    decoders: Mapping[str, Any],
) -> pb.Decoding:
    """Takes each step's attributes, and what xarray has made of it."""
    applied = [
        {key: value for key, value in before.items() if key not in after.attrs}
        for before, after in zip(attrs, decoded, strict=True)
    ]
    if all(each.dtype.kind in "iuf" for each in decoded) and not any(map(odd_scaling, applied)):
        unscaled = [
            each | {key: np.ones_like(each[key]) for key in SCALING_ATTRIBUTES if key in each}
            for each in applied
        ]
        plan = _by_kind(dtype, unscaled)
        plan.is_unpacked_by_sds = True
        for numbers, key in zip((plan.scales, plan.offsets), SCALING_ATTRIBUTES, strict=True):
            numbers.extend(float(numbers_in(each.get(key, 0))[0]) for each in applied)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            trial, by_all_attrs = Decoding(name, plan, decoders), _by_kind(dtype, attrs)
            examples = {kind: step for step, kind in enumerate(by_all_attrs.kinds)}.values()
            if all(trial.gives_xarrays_bytes(step, attrs[step]) for step in examples):
                return plan
    return _by_kind(dtype, attrs)


def no_decoding(dtype: pb.Dtype) -> pb.Decoding:
    """For one step, whose values stay as they are stored."""
    return pb.Decoding(dtype=dtype, attrs=[pack({})], kinds=[0], is_unpacked_by_sds=True)


def _by_kind(dtype: Dtype, attrs: Sequence[Attrs]) -> pb.Decoding:
    numbers: dict[bytes, int] = {}
    kinds = [numbers.setdefault(pack(each).SerializeToString(), len(numbers)) for each in attrs]
    return pb.Decoding(dtype=pack_dtype(dtype), attrs=map(pb.Value.FromString, numbers), kinds=kinds)
