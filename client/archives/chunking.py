"""The dask chunks that `open_mfdataset` would give an archive's variables."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any, cast

import xarray as xr
from xarray.backends import BackendEntrypoint

from sds.client.archives.errors import library_may_refuse
from sds.client.archives.files import File
from sds.client.archives.symbols import Joined, Stored, Symbol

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


def _is_plainly_joined(data: Any, files: int) -> bool:
    return (
        isinstance(data, Symbol)
        and isinstance(data.origin, Joined)
        and len(data.origin.parts) == files
        and all(
            isinstance(part, Symbol)
            and isinstance(part.origin, Stored)
            and not part.origin.repeats
            and part.size
            for part in data.origin.parts
        )
    )


def chunks_end_to_end(
    files: Sequence[File], combined: xr.Dataset, chunks: Any
) -> dict[Hashable, Chunks] | None:
    """For the usual archive, whose arrays were only laid end to end. None if only dask can tell."""
    names = {
        name
        for file in files
        for name, variable in file.decoded.variables.items()
        if variable.ndim and not isinstance(variable, xr.IndexVariable)
    }
    if not all(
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
        joined = combined.variables[name].data.origin
        parts = [cast("Chunks", like[part.origin.file][name].chunks) for part in joined.parts]
        before, after = slice(joined.axis), slice(joined.axis + 1, None)
        if len({(part[before], part[after]) for part in parts}) > 1:
            return None
        along = tuple(chain.from_iterable(part[joined.axis] for part in parts))
        found[name] = (*parts[0][before], along, *parts[0][after])
    return found
