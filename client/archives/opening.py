"""Makes the Dataset of an archive from its recipe, which holds for as long as no file has changed."""

import builtins
import gc
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from sds.client.archives import memory
from sds.client.archives.arrays import ArchiveArray, DaskSource
from sds.client.archives.identities import identities_of
from sds.client.archives.options import text_of
from sds.client.archives.sources import Sources
from sds.client.archives.steps import read_path

_NEVER = 1 << 30
_RECIPE_VERSION = 2  # a recipe of another is made again, from the files' records


def _key_of(paths: Sequence[str], options: Mapping[str, Any], chunks: Any) -> bytes:
    circumstances = [xr.__version__, np.__version__, xr.get_options().get("use_new_combine_kwarg_defaults")]
    if chunks is not None:
        import dask.config

        circumstances += [text_of(chunks), dask.config.get("array.chunk-size", None)]
    return os.fsencode("\0".join([str(_RECIPE_VERSION), text_of(options), str(circumstances), *paths]))


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """What is made for each file lasts until the end, and Python would scan all of it again and again."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # else another thread is here too
            gc.set_threshold(young, middle, old)


def _recipe(key: bytes, sources: Sources, chunks: Any) -> dict[str, Any]:
    paths, options, identities = sources.paths, sources.options, sources.identities
    recipe: dict[str, Any] | None = memory.recall("dataset", key)
    if recipe is not None and recipe["identities"] == identities.tobytes():
        return recipe
    from sds.client.archives.combining import Combiner
    from sds.client.archives.files import files_of

    with _without_full_collections(), files_of(paths, identities, options.get("group") or "") as files:
        recipe = Combiner(files, options).recipe(chunks) | {"identities": identities.tobytes()}
    recipe["seconds"] = sum(file.known.get("seconds", 0) for file in files if file.known)
    sources.closers += [closer for file in files for closer in file.hand_over()]
    if all(file.has_settled for file in files) and np.array_equal(identities, identities_of(paths)):
        memory.remember("dataset", key, recipe)
    return recipe


def _variable(described: Mapping[str, Any], sources: Sources, token: str) -> xr.Variable:
    plan, chunks = described["plan"], described["chunks"]
    array = None if plan["kind"] == "values" else ArchiveArray(described, sources)
    data: Any = plan["values"].copy() if array is None else indexing.LazilyIndexedArray(array)
    variable = xr.Variable(described["dims"], data, described["attrs"], described["encoding"])
    if chunks is None:
        return variable
    from dask.array import from_array

    from sds.client.archives.small_tasks import note_source

    sizes = tuple(tuple(each.tolist()) for each in chunks)
    chunked = from_array(data if array is None else DaskSource(array), sizes, token, meta=np.ndarray)
    if array is not None:
        note_source(chunked, variable)
    return xr.Variable(described["dims"], chunked, described["attrs"], described["encoding"])


def open_archive(
    paths: Sequence[str], options: Mapping[str, Any], chunks: Any = None
) -> tuple[xr.Dataset, float]:
    """Paths are absolute. With `chunks`, it has the dask arrays that `open_mfdataset` would give for those.

    The number is how long its files took when they were first opened.
    Raises TooIntricateError and UncombinedError, and whatever opening a file does.
    """
    key, sources = _key_of(paths, options, chunks), Sources(paths, options)
    recipe = _recipe(key, sources, chunks)
    if chunks is not None:
        sources.hold_like_xarray()
    token = blake2b(key + recipe["identities"], digest_size=16).hexdigest()
    variables = {
        name: _variable(each, sources, f"open_dataset-{name}-{token}")
        for name, each in recipe["variables"].items()
    }
    dataset = xr.Dataset(variables, attrs=recipe["attrs"]).set_coords(recipe["coords"])
    if unindexed := set(dataset.xindexes) - set(recipe["indexed"]):
        dataset = dataset.drop_indexes(unindexed)
    dataset.encoding = recipe["encoding"]
    dataset.set_close(partial(_close, sources))
    for category, message in recipe["warnings"]:
        warnings.warn(
            message, getattr(xr, category, None) or getattr(builtins, category, UserWarning), stacklevel=4
        )
    return dataset, recipe.get("seconds", 0)


def _close(sources: Sources) -> None:
    sources.close()
    read_path().flush()
