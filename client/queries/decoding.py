"""Packed and filled columns: their values for a query that decodes, and a warning for one that does not."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sds.client.queries.expression import Bounds
from sds.client.queries.stored import Spans
from sds.core.arrays.columns import Array
from sds.core.text.wording import names_text

if TYPE_CHECKING:
    from sds.client.queries.execution import Columns
    from sds.core.arrays.packing import Packing


class StoredValuesWarning(UserWarning):
    """A query compared or returned stored numbers that stand for other values."""


def stored_values_warning(packed_by: Mapping[str, Sequence[str]]) -> StoredValuesWarning:
    attributes = dict.fromkeys(name for names in packed_by.values() for name in names)
    return StoredValuesWarning(
        f"the query used the stored numbers of {names_text(list(packed_by), '')}, without applying "
        f"{', '.join(attributes)}; for the values, give --decode or decode=True"
    )


class DecodedColumns:
    def __init__(self, stored: "Columns", packings: Mapping[str, "Packing"]) -> None:
        self._stored, self._packings = stored, packings
        self.dataset, self.tile_rows = stored.dataset, stored.tile_rows

    @np.errstate(over="ignore", invalid="ignore")
    def _decoded(self, name: str, values: Array) -> Array:
        return self._packings[name].unpack(values) if name in self._packings else values

    def empty(self, name: str) -> Array:
        return self._decoded(name, self._stored.empty(name))

    def bounds(self, name: str) -> Bounds | None:
        found = self._stored.bounds(name)
        if found is None or name not in self._packings:
            return found
        least, most, has_nan = self._packings[name].unpack_bounds(found.least, found.most)
        return Bounds(least, most, has_nan | found.has_nan)

    def read(self, names: Sequence[str], spans: Spans) -> dict[str, Array]:
        return {name: self._decoded(name, values) for name, values in self._stored.read(names, spans).items()}


def decoded(holders: Mapping[str, "Columns"], packings: Mapping[str, "Packing"]) -> Mapping[str, "Columns"]:
    """Columns that had one holder still do, so that they are read together."""
    wrapped = {holder: DecodedColumns(holder, packings) for holder in set(holders.values())}
    return {name: wrapped[holder] for name, holder in holders.items()} if packings else holders
