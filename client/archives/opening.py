"""Makes the Dataset of an archive from its recipe, which holds for as long as no file has changed."""

import builtins
import os
import warnings
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from sds.client.archives import memory
from sds.client.archives.arrays import ArchiveArray
from sds.client.archives.identities import identities_of
from sds.client.archives.options import text_of
from sds.client.archives.steps import read_path


def _key_of(paths: Sequence[str], options: Mapping[str, Any], chunks: Any) -> bytes:
    circumstances = [xr.__version__, np.__version__, xr.get_options().get("use_new_combine_kwarg_defaults")]
    if chunks is not None:
        import dask.config

        circumstances += [text_of(chunks), dask.config.get("array.chunk-size", None)]
    return os.fsencode("\0".join([text_of(options), str(circumstances), *paths]))


def _recipe(key: bytes, paths: Sequence[str], options: Mapping[str, Any], chunks: Any) -> dict[str, Any]:
    identities = identities_of(paths)
    recipe: dict[str, Any] | None = memory.recall("dataset", key)
    if recipe is not None and recipe["identities"] == identities.tobytes():
        return recipe
    from sds.client.archives.combining import Combiner
    from sds.client.archives.files import files_of

    with files_of(paths, identities, options.get("group") or "") as files:
        recipe = Combiner(files, options).recipe(chunks) | {"identities": identities.tobytes()}
    if all(file.has_settled for file in files) and np.array_equal(identities, identities_of(paths)):
        memory.remember("dataset", key, recipe)
    return recipe


def _variable(
    described: Mapping[str, Any], paths: Sequence[str], options: Mapping[str, Any], token: str
) -> xr.Variable:
    plan, chunks = described["plan"], described["chunks"]
    data = plan["values"].copy() if plan["kind"] == "values" else ArchiveArray(described, paths, options)
    if isinstance(data, ArchiveArray):
        data = indexing.LazilyIndexedArray(data)
    variable = xr.Variable(described["dims"], data, described["attrs"], described["encoding"])
    if chunks is None:
        return variable
    sizes = {dim: tuple(each.tolist()) for dim, each in zip(variable.dims, chunks, strict=True)}
    return variable.chunk(sizes, from_array_kwargs={"name": token})


def open_archive(paths: Sequence[str], options: Mapping[str, Any], chunks: Any = None) -> xr.Dataset:
    """Paths are absolute. With `chunks`, it has the dask arrays that `open_mfdataset` would give for those.

    Raises TooIntricateError and UncombinedError, and whatever opening a file does.
    """
    key = _key_of(paths, options, chunks)
    recipe = _recipe(key, paths, options, chunks)
    token = blake2b(key + recipe["identities"], digest_size=16).hexdigest()
    variables = {
        name: _variable(each, paths, options, f"open_dataset-{name}-{token}")
        for name, each in recipe["variables"].items()
    }
    dataset = xr.Dataset(variables, attrs=recipe["attrs"]).set_coords(recipe["coords"])
    if unindexed := set(dataset.xindexes) - set(recipe["indexed"]):
        dataset = dataset.drop_indexes(unindexed)
    dataset.encoding = recipe["encoding"]
    dataset.set_close(_flush)
    for category, message in recipe["warnings"]:
        warnings.warn(
            message, getattr(xr, category, None) or getattr(builtins, category, UserWarning), stacklevel=4
        )
    return dataset


def _flush() -> None:
    read_path().flush()
