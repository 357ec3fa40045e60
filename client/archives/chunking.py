"""The dask chunks that `open_mfdataset` would give an archive's variables."""

from collections.abc import Hashable, Sequence, Set
from itertools import chain
from typing import Any, cast

import xarray as xr
from xarray.backends import BackendEntrypoint

from sds.client.archives.errors import library_may_refuse
from sds.client.archives.files import File
from sds.client.archives.symbols import Joined, Repeated, Stored, Symbol

Chunks = tuple[tuple[int, ...], ...]


class _AsItIs(BackendEntrypoint):
    open_dataset_parameters = ()

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        return cast("File", filename_or_obj).decoded


def chunked(file: File, chunks: Any) -> xr.Dataset:
    """Has xarray chunk a file as it does on opening one, without decoding it again."""
    file.note_use()
    with library_may_refuse():
        return xr.open_dataset(file, engine=_AsItIs, chunks=chunks, create_default_indexes=False)


def _stored_in(data: Any) -> list[Stored | None]:
    """With None for whatever was not simply stacked or joined."""
    origin = data.origin if isinstance(data, Symbol) and data.size else None
    if isinstance(origin, Joined):
        return [each for part in origin.parts for each in _stored_in(part)]
    if isinstance(origin, Repeated) and data.shape[0] == 1:
        return _stored_in(origin.part)
    return [origin if isinstance(origin, Stored) and origin.repeats <= 1 else None]


def _is_plainly_joined(data: Any, files: int) -> bool:
    stored = _stored_in(data)
    return None not in stored and len(stored) == files and isinstance(data.origin, Joined)


def _chunks_of(symbol: Any, by_file: Sequence[Chunks]) -> Chunks | None:
    """None if dask would have to unify them."""
    if isinstance(origin := symbol.origin, Stored):
        return ((1,),) * origin.repeats + by_file[origin.file]
    if isinstance(origin, Repeated):
        inner = _chunks_of(origin.part, by_file)
        return inner and ((1,), *inner)
    parts = [chunks for part in origin.parts if (chunks := _chunks_of(part, by_file))]
    before, after = slice(origin.axis), slice(origin.axis + 1, None)
    if len(parts) < len(origin.parts) or len({(part[before], part[after]) for part in parts}) > 1:
        return None
    along = tuple(chain.from_iterable(part[origin.axis] for part in parts))
    return *parts[0][before], along, *parts[0][after]


def chunks_end_to_end(
    files: Sequence[File], combined: xr.Dataset, chunks: Any, compared: Set[Hashable]
) -> dict[Hashable, Chunks] | None:
    """For the usual archive, whose arrays were only stacked or joined. None if only dask can tell."""
    names = {
        name
        for file in files
        for name, variable in file.decoded.variables.items()
        if variable.ndim and not isinstance(variable, xr.IndexVariable)
    }
    if names & compared or not all(  # dask's arrays would have been loaded for that
        name in combined and _is_plainly_joined(combined.variables[name].data, len(files)) for name in names
    ):
        return None
    examples: dict[str, xr.Dataset] = {}
    like = []
    for file in files:
        variables = (file.decoded.variables[name] for name in names)
        kind = str([(v.dims, v.shape, v.dtype, v.encoding.get("preferred_chunks")) for v in variables])
        if kind not in examples:
            examples[kind] = chunked(file, chunks)
        like.append(examples[kind].variables)
    found: dict[Hashable, Chunks] = {}
    for name in names:
        by_file = [cast("Chunks", variables[name].chunks) for variables in like]
        if (joined := _chunks_of(combined.variables[name].data, by_file)) is None:
            return None
        found[name] = joined
    return found
