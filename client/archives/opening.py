"""Makes the Dataset of an archive from its recipe, which holds for as long as no file has changed."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from sds.client.archives.arrays import ArchiveArray, DaskSource, Decoders, Sources
from sds.client.archives.cache_order import CacheOrder
from sds.client.archives.decoding import decoders_of
from sds.client.archives.errors import UnavailableError, library_may_refuse
from sds.client.archives.identities import unavailable_among
from sds.client.archives.libraries import libraries_text
from sds.client.archives.messages import unpack, unpack_array, unpack_variable
from sds.client.archives.options import settings_text, text_of
from sds.client.archives.sources import Source, are_unchanged, open_in_turn, sources_of
from sds.client.archives.steps import read_path
from sds.client.archives.verdicts import is_proven
from sds.core.home.records import recall, remember
from sds.proto import archive_pb2 as pb

_NEVER = 1 << 30


def _key_of(sources: Sequence[Source], options: Mapping[str, Any], chunks: Any) -> bytes:
    circumstances = [libraries_text(sources[0].engine), settings_text()]
    if chunks is not None:
        import dask.array

        circumstances += [text_of(chunks), text_of(dask.config.get("array", None))]
    return os.fsencode("\0".join([text_of(options), *circumstances, *(each.path for each in sources)]))


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """What is made for each file lasts until the end, and Python would scan all of it again and again."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # else another thread is here too
            gc.set_threshold(*gc.get_threshold()[:2], old)


def _recipe(
    key: bytes, sources: Sequence[Source], options: Mapping[str, Any], decoders: Decoders, chunks: Any
) -> pb.Recipe:
    identities = blake2b(str([source.identity for source in sources]).encode()).digest()
    recipe = pb.Recipe.FromString(recall("dataset", key) or b"")
    if recipe.identities == identities:
        return recipe
    from sds.client.archives.combining import Combiner
    from sds.client.archives.files import files_of

    with _without_full_collections(), files_of(sources) as files:
        recipe = Combiner(files, options, decoders).recipe(chunks)
    if are_unchanged(sources):  # and trusted
        recipe.identities = identities
        remember("dataset", key, recipe.SerializeToString())
    return recipe


def _variable(combined: pb.Recipe.Combined, sources: Sources, decoders: Decoders, token: str) -> xr.Variable:
    plan, fit_cache = combined.plan, len(sources) <= xr.get_options()["file_cache_maxsize"]
    if len(combined.files) < len(sources):  # it must not keep the others open
        sources = {number: sources[number] for number in combined.files}
    is_fixed = plan.HasField("values") and not plan.parts and not sources
    array = None if is_fixed else ArchiveArray(combined, sources, decoders)
    data: Any = unpack_array(plan.values) if array is None else indexing.LazilyIndexedArray(array)
    data = data if array is None else indexing.CopyOnWriteArray(data)
    variable = unpack_variable(combined.variable, data)
    if not combined.is_chunked:
        return variable
    from dask.array import from_array

    sizes = tuple(tuple(unpack_array(each).tolist()) for each in combined.chunks)
    name = f"open_dataset-{combined.variable.name}-{token}"
    chunked = from_array(data if array is None else DaskSource(array), sizes, name, meta=np.ndarray)
    if array is not None and is_proven("slices"):
        from sds.client.archives.small_tasks import note_source

        if plan.HasField("steps") and is_proven("order"):
            note_source(chunked, variable, CacheOrder.of(plan, array.shape, sources))
        elif fit_cache:  # else it matters which is read last
            note_source(chunked, variable)
    return xr.Variable(variable.dims, chunked, variable.attrs, variable.encoding)


def _warn(module: str, category: str, message: str) -> None:
    """At the program's own line, as xarray does."""
    ours = str(Path(__file__).parents[1]), xr.__path__[0]
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    with library_may_refuse():
        warnings.warn(message, getattr(import_module(module), category), stacklevel=level)


def _dataset(sources: Sequence[Source], options: Mapping[str, Any], chunks: Any) -> xr.Dataset:
    key, decoders = _key_of(sources, options, chunks), decoders_of(options)
    recipe = _recipe(key, sources, options, decoders, chunks)
    with library_may_refuse():
        if open_in_turn(
            [sources[number] for number in recipe.order[-xr.get_options()["file_cache_maxsize"] :]]
        ):
            raise UnavailableError
    token = blake2b(key + (recipe.identities or os.urandom(16)), digest_size=16).hexdigest()
    by_number = dict(enumerate(sources))
    variables = {each.variable.name: _variable(each, by_number, decoders, token) for each in recipe.variables}
    dataset = xr.Dataset(variables, attrs=unpack(recipe.attrs)).set_coords(recipe.coords[:])
    if unindexed := set(dataset.xindexes) - set(recipe.indexed):
        dataset = dataset.drop_indexes(unindexed)
    dataset.encoding = unpack(recipe.encoding)
    dataset.set_close(partial(_close, sources))
    for warning in unpack(recipe.warnings):
        _warn(*warning)
    return dataset


def open_archive(
    paths: Sequence[str], options: Mapping[str, Any], chunks: Any = None, engine: str = "netcdf4"
) -> xr.Dataset:
    """Paths are absolute. With `chunks`, it has the dask arrays that `open_mfdataset` would give for those.

    Raises LeftToXarrayError if `open_mfdataset` has to do it. After any exception, no file is left open.
    """
    if unavailable_among(paths):
        raise UnavailableError
    sources = sources_of(paths, options.get("group"), engine)
    try:
        return _dataset(sources, options, chunks)
    except BaseException:
        _close(sources)
        raise


def _close(sources: Sequence[Source]) -> None:
    for source in sources:
        source.close()
    read_path().flush()
