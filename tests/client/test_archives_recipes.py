"""The parts of a recipe: stored values, the plan for decoding, and merged variables."""

import cftime
import numpy as np
import pytest
import xarray as xr

from sds.client.archives.decoding import Decoding, plan_decoding
from sds.client.archives.errors import TooIntricateError
from sds.client.archives.messages import pack, unpack
from sds.client.archives.symbols import Stored, Symbol
from sds.core.arrays.packing import Packing
from sds.proto import archive_pb2 as pb

VALUES = [
    [None, False, 0, -(2**62), -0.0, float("nan"), "", "é\0", b"\xff", str, (), {"a"}, {"b": [1], "a": {}}],
    [np.float32(0.1), np.uint64(2**64 - 1), np.bytes_(b"a"), np.str_("a"), np.datetime64("NaT", "s")],
    [np.zeros((0, 2), ">i2"), np.arange(6).reshape(2, 3).T, np.ones(2, [("a", "i1"), ("b", "f8", 2)])],
    [np.array(each, object) for each in ("a", [["a", ""]], ["a", np.nan], [])],
    [
        cftime.DatetimeNoLeap(0, 2, 28, 1, 2, 3, 4),
        cftime.datetime(-5, 2, 30, calendar="360_day", has_year_zero=True),
    ],
]
UNPACKED_BY_SDS = [
    ("i2", {"scale_factor": np.float32(0.1), "add_offset": np.float32(3), "_FillValue": np.int16(7)}),
    (">i4", {"scale_factor": np.float32(0.1), "missing_value": np.array([5, 9], "i4")}),
    ("i1", {"_Unsigned": "true", "_FillValue": np.int8(-1), "add_offset": np.float64(0.5)}),
    ("f4", {"_FillValue": np.float32("nan")}),
    ("u8", {}),
]
LEFT_TO_XARRAY = [
    ("i2", {"scale_factor": np.int16(2)}),
    ("f4", {"scale_factor": np.float32("nan")}),
    ("i1", {"dtype": "bool"}),
    ("i4", {"units": "days since 2000-01-01"}),
]


def stored_and_read(value):
    return unpack(pb.Value.FromString(pack(value).SerializeToString()))


@pytest.mark.parametrize("values", VALUES)
def test_values_come_back_with_their_types(values):
    assert repr(stored_and_read(values)) == repr(values)


def test_a_dtype_keeps_its_metadata():
    metadata = {"enum": {"clear": 0, "cloudy": 1}, "enum_name": "sky"}
    assert stored_and_read(np.dtype("u1", metadata=metadata)).metadata == metadata


@pytest.mark.parametrize("value", [object(), {1: 2}, 2**64, np.array(["a"], "T")])
def test_other_values_are_left_to_xarray(value):
    with pytest.raises(TooIntricateError):
        pack(value)


def is_unpacked_by_sds(dtype, attrs):
    """Checks the bytes of three steps, whose scaling differs."""
    raw = np.arange(-60, 60).astype(dtype).reshape(3, 2, 20)
    steps = [
        {k: v * n if k in ("scale_factor", "add_offset") else v for k, v in attrs.items()} for n in (1, 2, 3)
    ]
    decoded = [
        xr.decode_cf(xr.Dataset({"a": (("y", "x"), *each)})).a.variable
        for each in zip(raw, steps, strict=True)
    ]
    plan, expected = plan_decoding("a", raw.dtype, steps, decoded, {}), np.concatenate(decoded)
    found = Decoding("a", plan, {}).apply(raw.reshape(6, 20), np.arange(3), np.full(3, 2), expected.dtype)
    assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())
    return plan.is_unpacked_by_sds


@pytest.mark.filterwarnings("ignore:variable 'a' has multiple fill values")
@pytest.mark.parametrize(("dtype", "attrs"), UNPACKED_BY_SDS + LEFT_TO_XARRAY)
def test_steps_are_decoded_to_xarrays_bytes(dtype, attrs):
    assert is_unpacked_by_sds(dtype, attrs) == any(attrs is each for _, each in UNPACKED_BY_SDS)


def test_xarray_decodes_where_its_rules_are_not_ours(monkeypatch):
    monkeypatch.setattr(Packing, "unpack", lambda self, stored: self._scaled(self._widened(stored)))
    assert not is_unpacked_by_sds("i2", {"scale_factor": np.float32(0.1), "_FillValue": np.int16(41)})


@pytest.mark.parametrize(("first", "loads"), [([1.0, 2.0], 0), ([1.0, np.nan], 1)])
def test_a_merge_loads_the_second_variable_only_to_fill_gaps(first, loads):
    first, loaded = np.array(first), []
    second = Symbol(Stored(1, "a"), (2,), first.dtype, lambda: loaded.append(1) or [5.0, 2.0])
    assert np.asarray(np.where(first == first, first, second)).tolist() == [1, 2]
    assert len(loaded) == loads
