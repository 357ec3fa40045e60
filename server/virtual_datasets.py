"""Asks HDF5 about a virtual dataset. The core then applies the same rules as for a read."""

import os
from collections.abc import Callable, Sequence

import h5py
from h5py import h5d, h5s

from sds.core import native
from sds.core.arrays.hdf5 import has_fill_value
from sds.core.errors import SdsError
from sds.proto.array_pb2 import Dataset


def _hyperslab(space: h5s.SpaceID) -> list[Sequence[int]]:
    """Empty for all of it."""
    if space.get_select_type() == h5s.SEL_ALL:
        return []
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        raise SdsError("it has a mapping that is not a regular hyperslab")
    return list(zip(*space.get_regular_hyperslab(), strict=True))


def with_mapped_files(
    data: h5d.DatasetID, dataset: Dataset, describe: Callable[[bytes, bytes], Dataset]
) -> Dataset:
    """`describe` takes a path and a name. The dataset may have the folders that a traced program searched."""
    if dataset.members or not data.shape:
        raise SdsError(
            "it is a virtual dataset of a compound type or a scalar; name the files behind it instead"
        )
    creation, mappings = data.get_create_plist(), []
    for index in range(creation.get_virtual_count()):
        target = creation.get_virtual_vspace(index)
        mappings.append(
            (
                os.fsencode(creation.get_virtual_filename(index)),
                os.fsencode(creation.get_virtual_dsetname(index)),
                _hyperslab(target) or list[Sequence[int]]((0, 1, 1, side) for side in target.shape),
                _hyperslab(creation.get_virtual_srcspace(index)),
            )
        )
    try:
        completed = native.complete_virtual(
            dataset.SerializeToString(),
            mappings,
            data.get_access_plist().get_virtual_prefix(),
            has_fill_value(h5py, creation),
            lambda path, name: describe(path, name).SerializeToString(),
        )
    except ValueError as error:
        raise SdsError(str(error)) from error
    return Dataset.FromString(completed)
