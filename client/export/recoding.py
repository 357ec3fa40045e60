"""Gives the steps of one variable a common packing and common units, or says why there are none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sds.client.export.masking import Mask
from sds.client.export.times import Conversion, calendar_name, common_units
from sds.client.export.variables import MisfitError
from sds.core.arrays.columns import Array, Dtype
from sds.core.arrays.netcdf import attribute_text
from sds.core.arrays.packing import PACKING_ATTRIBUTES, SCALING_ATTRIBUTES, Packing, odd_scaling

_MEANING = (
    "calendar",
    "units",
    "flag_values",
    "flag_masks",
    "flag_meanings",
    "positive",
    "grid_mapping",
    "crs_wkt",
)
_VALID = ("valid_range", "valid_min", "valid_max")
_RANGES = (*_VALID, "actual_range")


@dataclass
class Piece:
    """One step's part of a variable."""

    step: str  # for messages
    dtype: Dtype
    attributes: Mapping[str, Any]
    default_fill: Any
    values: Array | None = None


def refusal(cause: str) -> MisfitError:
    return MisfitError(
        f"cannot export the steps as one variable: {cause}; merge only the steps that agree", cause
    )


def same_values(one: Array, other: Array) -> bool:
    if one.dtype.hasobject or other.dtype.hasobject:
        return one.shape == other.shape and all(map(np.array_equal, one.flat, other.flat))
    numbers = one.dtype.kind in "iuf" and other.dtype.kind in "iuf"
    if not numbers:
        return (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())
    return np.array_equal(one, other, equal_nan=True)


def _comparable(piece: Piece, key: str) -> str:
    value = piece.attributes.get(key)
    text = attribute_text(value) or ("" if value is None else ", ".join(map(str, np.ravel(value).tolist())))
    return calendar_name(text) if key == "calendar" else text


class Recoding:
    """`dtype` is None if the stored values can stay. `changed` and `notes` tell what else was done."""

    def __init__(self, name: str, pieces: Sequence[Piece]) -> None:
        self._name, self._pieces = name, pieces
        self.dtype: Dtype | None = None
        self.changed: dict[str, Any] = {}
        self.notes: list[str] = []
        self._packings: list[Packing] = []
        self._masks: list[Mask] = []
        self._conversions: list[Conversion] = []
        keys = dict.fromkeys(key for piece in pieces for key in piece.attributes)
        differing = [key for key in keys if len({_comparable(piece, key) for piece in pieces}) > 1]
        if all(piece.dtype.kind in "iuf" for piece in pieces):
            if "units" in differing:
                self._convert_times()
            self._unpack([key for key in differing if key in (*PACKING_ATTRIBUTES, *_VALID)])
        elif any(piece.dtype != pieces[0].dtype for piece in pieces):
            raise refusal(f"the type of {name} differs between them")
        # All that a grid mapping means is in its attributes.
        for key in differing:
            if key not in self.changed and (key in _MEANING or "grid_mapping_name" in keys):
                raise self._disagreement(key)
        if ranges := [key for key in _RANGES if key in differing or (key in keys and self.dtype is not None)]:
            self.changed |= dict.fromkeys(ranges)
            self.notes.append(f"Left out {', '.join(ranges)} of {name}, which would not hold for all steps.")
        if rest := [key for key in differing if key not in self.changed]:
            self.notes.append(
                f"The steps of {name} differ in {', '.join(rest)}; the export follows the first."
            )

    def _disagreement(self, key: str) -> MisfitError:
        first = self._pieces[0]
        other = next(piece for piece in self._pieces if _comparable(piece, key) != _comparable(first, key))
        found = (f"{_comparable(piece, key)[:80]!r} in {piece.step}" for piece in (first, other))
        return refusal(f"{self._name} has the {key} {' but '.join(found)}")

    def _convert_times(self) -> None:
        units = [_comparable(piece, "units") for piece in self._pieces]
        if found := common_units(units, _comparable(self._pieces[0], "calendar")):
            self.changed["units"], self._conversions = np.bytes_(found[0]), found[1]
            self.notes.append(f"Converted {self._name} to {found[0]}, as its units differ between the steps.")

    def _unpack(self, differing: Sequence[str]) -> None:
        pieces = self._pieces
        # Scaling that SDS cannot apply still holds for all steps if they agree on it.
        shared = not self._conversions and not set(differing).intersection(SCALING_ATTRIBUTES)
        kept = SCALING_ATTRIBUTES if shared and any(odd_scaling(p.attributes) for p in pieces) else ()
        undone = [key for key in PACKING_ATTRIBUTES if key not in kept]
        packings, masks = [], []
        for piece in pieces:
            attributes = {key: piece.attributes[key] for key in undone if key in piece.attributes}
            packings.append(self._packing(piece, attributes))
            masks.append(Mask.of(piece.dtype, packings[-1].meant, piece.attributes, piece.default_fill))
        agree = len(set(packings)) == len(set(masks)) == 1
        if agree and not self._conversions:
            return
        self._packings, self._masks = packings, masks
        self.dtype = np.result_type(*{packing.dtype for packing in packings})
        causes = {
            cause
            for piece, mask in zip(pieces, masks, strict=True)
            if piece.values is None or mask.hides(piece.values).any()
            for cause in mask.causes()
        }
        if causes:
            self.dtype = np.result_type(self.dtype, "f4")
        if self._conversions:
            self.dtype = np.dtype("f8" if self.dtype.kind == "f" else "i8")
        self.changed |= dict.fromkeys(undone)
        if self.dtype.kind == "f":
            self.changed["_FillValue"] = np.full(1, np.nan, self.dtype)
        if not agree:
            cause = ", ".join(differing) or "type or fill value"
            self.notes.append(f"Unpacked {self._name} to {self.dtype}, as the steps differ in {cause}.")
        if causes:
            self.notes.append(f"Values of {self._name} that are {' or '.join(sorted(causes))} became NaN.")

    def _packing(self, piece: Piece, attributes: Mapping[str, Any]) -> Packing:
        if odd := odd_scaling(attributes):
            raise refusal(
                f"{self._name} has to be unpacked, but its {odd[0]} in {piece.step} is not one number"
            )
        return Packing.of(self._name, piece.dtype, attributes)

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, step: int, stored: Array) -> Array:
        if self.dtype is None:
            return stored
        packing = self._packings[step]
        values = packing.unpack(stored).astype(self.dtype)
        if self.dtype.kind == "f":
            values[self._masks[step].hides(stored)] = np.nan
        factor, shift = self._conversions[step] if self._conversions else (1, 0)
        if stored.dtype.kind in "iu" and packing.scale is None and packing.offset is None:
            largest = np.abs(values[values == values].astype("f8")).max(initial=0) * factor + abs(shift)
            if largest >= (2**53 if self.dtype.kind == "f" else 2**63):
                where = self._pieces[step].step
                raise refusal(f"{self._name} in {where} has integers too large to be exact as {self.dtype}")
        return np.asarray(values * factor + shift) if self._conversions else values
