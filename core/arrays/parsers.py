"""The arrays of a file whose format the core lists by itself, as it does netCDF-3."""

from sds.core import native
from sds.core.arrays.source import source_behind
from sds.core.errors import SdsError
from sds.core.text.wording import name_text
from sds.proto.array_pb2 import Dataset


def arrays_in(descriptor: int) -> dict[bytes, Dataset] | None:
    """By their paths. None for any other format."""
    source = source_behind(descriptor)
    try:
        listed = native.list_arrays(native.LocalFile(descriptor), source.SerializeToString())
    except native.DamagedError as error:
        raise SdsError(
            f"the header of {name_text(source.path)} is damaged; check it with ncdump -h"
        ) from error
    return None if listed is None else {each.name: each for each in map(Dataset.FromString, listed)}
