"""Writes a replica as an ordinary HDF5 file."""

import os
from itertools import product
from math import prod
from pathlib import Path

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from sds.core import native
from sds.core.errors import SdsError
from sds.core.home import replica_name
from sds.core.source import is_current, source_behind, sources_of
from sds.core.wording import dataset_text
from sds.proto.replica_pb2 import Manifest

_BLOCK_BYTES = 32 << 20


def _copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    """References are left out: they would lead nowhere."""
    for index in range(h5a.get_num_attrs(source.id)):
        stored = h5a.open(source.id, index=index)
        kind, space = stored.get_type(), stored.get_space()
        if kind.detect_class(h5t.REFERENCE) or stored.name in target.attrs:
            continue
        copy = h5a.create(target.id, stored.name, kind.copy(), space)
        if space.get_simple_extent_type() != h5s.NULL:
            pointers = kind.detect_class(h5t.VLEN) or stored.dtype.hasobject
            memory = None if pointers else kind
            values = np.zeros(stored.shape, stored.dtype if pointers else f"V{kind.get_size()}")
            stored.read(values, mtype=memory)
            copy.write(values, mtype=memory)


def _create_like(
    original: h5py.Dataset,
    file: h5py.File,
    name: bytes,
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    compress: bool,
) -> h5d.DatasetID:
    creation, links = h5p.create(h5p.DATASET_CREATE), h5p.create(h5p.LINK_CREATE)
    links.set_create_intermediate_group(True)
    scalar = not original.shape and shape == (1,)
    if not scalar:
        creation.set_chunk(tuple(map(min, chunk, shape)))
    if not scalar and compress:  # the filters that every HDF5 has
        creation.set_shuffle()
        creation.set_deflate(1)
    space = h5s.create(h5s.SCALAR) if scalar else h5s.create_simple(shape)
    created = h5d.create(file.id, name, original.id.get_type().copy(), space, dcpl=creation, lcpl=links)
    _copy_attributes(original, h5py.Dataset(created))
    return created


def _write(
    target: h5d.DatasetID, start: tuple[int, ...], size: tuple[int, ...], data: np.typing.NDArray[np.uint8]
) -> None:
    space = target.get_space()
    if target.rank:
        space.select_hyperslab(start, size)
    target.write(h5s.create_simple(size), space, data, mtype=target.get_type())


def _write_array(manifest: Manifest, replica: native.Replica, source: h5py.File, file: h5py.File) -> None:
    dataset, layout = manifest.dataset, manifest.layout
    name = manifest.steps[0].dataset.name if manifest.steps else dataset.name
    shape, block = tuple(layout.region.size), list(map(min, layout.tile, layout.region.size))
    target = _create_like(source[name], file, name, shape, tuple(block), bool(layout.codec))
    if shape != tuple(dataset.shape):
        h5py.Dataset(target).attrs["sds_region_start"] = list(layout.region.start)
    if layout.sort_by:
        h5py.Dataset(target).attrs["sds_sorted_by"] = np.bytes_(layout.sort_by)
    for axis in reversed(layout.order):
        block[axis] = min(
            shape[axis], block[axis] * max(1, _BLOCK_BYTES // (prod(block) * dataset.element_bytes))
        )
    reader = native.ReplicaReader()
    for start in product(*(range(0, extent, side) for extent, side in zip(shape, block, strict=True))):
        size = tuple(min(side, extent - at) for at, side, extent in zip(start, block, shape, strict=True))
        data = np.empty(prod(size) * dataset.element_bytes, np.uint8)
        reader.read(
            replica,
            [(origin + at, 1, n, 1) for origin, at, n in zip(layout.region.start, start, size, strict=True)],
            data,
        )
        _write(target, start, size, data)


def _write_group(manifest: Manifest, replica: native.Replica, source: h5py.File, file: h5py.File) -> None:
    table, tile_rows, reader = manifest.dataset, manifest.layout.tile[0], native.ReplicaReader()
    for member in (member for member in table.members if member.bytes):
        name = table.name.rstrip(b"/") + b"/" + member.name
        rows, *rest = source[name].shape
        target = _create_like(
            source[name], file, name, (rows, *rest), (tile_rows, *rest), bool(manifest.layout.codec)
        )
        step = max(1, _BLOCK_BYTES // member.bytes // tile_rows) * tile_rows
        for first in range(0, rows, step):
            count = min(step, rows - first)
            data = np.empty(count * member.bytes, np.uint8)
            reader.read_columns(replica, [(first, first + count)], [(member.offset, member.bytes, 0)], data)
            _write(target, (first, *[0] * len(rest)), (count, *rest), data)
    file[table.name].attrs["sds_sorted_by"] = np.bytes_(manifest.layout.sort_by)


def export(manifest: Manifest, folder: Path, path: Path) -> None:
    """The data keeps its name, type and axes, and the tiles become chunks.

    The source gives type and attributes.
    """
    dataset = manifest.steps[0].dataset if manifest.steps else manifest.dataset
    stale = SdsError(
        f"{dataset_text(dataset)} has changed or is gone, so its replica is stale; build another"
    )
    try:
        source = h5py.File(dataset.source.path, "r", locking=False)
    except OSError as error:
        raise stale from error
    with source, h5py.File(path, "w") as file:
        if source_behind(source.id.get_vfd_handle()) != dataset.source or not all(
            map(is_current, sources_of(manifest))
        ):
            raise stale
        try:
            (_write_group if dataset.group else _write_array)(manifest, native.Replica(folder), source, file)
        except (native.DamagedError, FileNotFoundError) as error:
            raise SdsError(
                f"replica {replica_name(manifest.id)} is damaged ({error}); `sds verify` retires it"
            ) from error
        name = dataset.name if dataset.group else os.path.dirname(dataset.name)  # noqa: PTH120
        while True:
            _copy_attributes(source[name], file[name])
            if name == b"/":
                break
            name = os.path.dirname(name)  # noqa: PTH120
