"""Finds the files behind a virtual dataset, and whether a copy of it would be all that HDF5 can give."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import NamedTuple

import h5py
from h5py import h5d, h5s

from sds.core import native
from sds.core.arrays.source import source_behind
from sds.core.errors import SdsError
from sds.core.text.wording import name_text
from sds.proto.array_pb2 import Dataset, Mapped

_ORDERED_MAPPINGS = 50  # as in core/src/reading/candidates/virtual.cc

Hyperslab = tuple[list[int], list[int], list[int], list[int]]  # start, stride, count and block


class _Mapping(NamedTuple):
    file: bytes
    dataset: bytes
    target: Hyperslab  # as far as the shape reaches
    source: h5s.SpaceID
    elements: int  # 0 if it goes as far as its source does
    numbered: bool


def _hyperslab(space: h5s.SpaceID) -> Hyperslab:
    if space.get_select_type() == h5s.SEL_ALL:
        rank = len(space.shape)
        return [0] * rank, [1] * rank, [1] * rank, list(space.shape)
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        raise SdsError("it has a mapping that is not a regular hyperslab")
    start, stride, count, block = map(list, space.get_regular_hyperslab())
    return start, stride, count, block


def _with_number(pattern: bytes, number: int) -> bytes:
    return re.sub(rb"%(.)", lambda found: b"%d" % number if found[1] == b"b" else b"%", pattern)


def _mappings(data: h5d.DatasetID) -> Iterator[_Mapping]:
    creation, shape = data.get_create_plist(), data.shape
    for index in range(creation.get_virtual_count()):
        start, stride, count, block = target = _hyperslab(creation.get_virtual_vspace(index))
        source = creation.get_virtual_srcspace(index)
        axis = next((a for a in range(len(start)) if h5s.UNLIMITED in (count[a], block[a])), None)
        numbered = axis is not None and not any(h5s.UNLIMITED in part for part in _hyperslab(source))
        if axis is not None:
            room = max(0, shape[axis] - start[axis])
            count[axis], block[axis] = (
                (1, room) if block[axis] == h5s.UNLIMITED else (-(-room // stride[axis]), block[axis])
            )
        names = [
            os.fsencode(get(index)) for get in (creation.get_virtual_filename, creation.get_virtual_dsetname)
        ]
        for number in range(count[axis] if axis is not None and numbered else 1):
            file, dataset = (_with_number(each, number) for each in names)
            own = [list(part) for part in target]
            if axis is not None and numbered:
                own[0][axis], own[2][axis] = start[axis] + number * stride[axis], 1
            elements = prod(own[2]) * prod(own[3]) * (axis is None or numbered)
            yield _Mapping(file, dataset, (own[0], own[1], own[2], own[3]), source, elements, numbered)


def _fits(mapping: _Mapping, shape: Sequence[int]) -> bool:
    if mapping.source.get_select_type() == h5s.SEL_ALL:
        return prod(shape) == mapping.elements
    by_axis = list(zip(*_hyperslab(mapping.source), strict=True))
    return len(by_axis) == len(shape) and all(
        h5s.UNLIMITED in (count, block) or start + (count - 1) * stride + block <= side
        for (start, stride, count, block), side in zip(by_axis, shape, strict=True)
    )


def _check_holes(data: h5d.DatasetID, present: Sequence[_Mapping], mappings: int, has_fill: bool) -> None:
    """What HDF5 leaves in a hole depends on the read if mappings overlap, or on the buffer with no fill."""
    covered, total = h5s.create_simple(data.shape), 0
    covered.select_none()
    for start, stride, count, block in (
        each.target for each in present if prod(each.target[2] + each.target[3])
    ):
        covered.select_hyperslab(tuple(start), tuple(count), tuple(stride), tuple(block), h5s.SELECT_OR)
        total += prod(count + block)
    overlaps = covered.get_select_npoints() < total
    has_holes = covered.get_select_npoints() < prod(data.shape) or not all(each.elements for each in present)
    if overlaps and (has_holes or mappings >= _ORDERED_MAPPINGS):
        raise SdsError("its mappings overlap, and what HDF5 gives then depends on the read")
    if has_holes and not has_fill:
        raise SdsError("parts of it are not mapped, and it has no fill value")


def _search_folders(data: h5d.DatasetID, dataset: Dataset) -> list[bytes]:
    prefixes = [
        *os.environb.get(b"HDF5_VDS_PREFIX", b"").split(b":"),
        data.get_access_plist().get_virtual_prefix(),
    ]
    absolute = [os.fsencode(Path(os.fsdecode(each)).absolute()) for each in prefixes if each]
    return [*absolute, os.path.split(dataset.source.path)[0]]


def describe_mapped(
    data: h5d.DatasetID,
    dataset: Dataset,
    folders: Sequence[bytes],
    open_file: Callable[[bytes], h5py.File],
    describe: Callable[[h5py.File, bytes], Dataset],
    has_fill: bool,
) -> None:
    """Adds the files, and the chunks of the first. `folders` are those in which a traced program looked."""
    if dataset.members or not data.shape:
        raise SdsError(
            "it is a virtual dataset of a compound type or a scalar; name the files behind it instead"
        )
    mappings = list(_mappings(data))
    mapped = Mapped(
        folders=folders or _search_folders(data, dataset),
        names=sorted({each.file for each in mappings} - {b"."}),
    )
    found, mapped.digest = native.find_mapped(mapped.SerializeToString())
    paths = dict(zip(mapped.names, found, strict=True)) | {b".": dataset.source.path}
    present, sources = list[_Mapping](), {}
    for mapping in mappings:
        where = f"{name_text(mapping.file)}:{name_text(mapping.dataset)}"
        if not paths[mapping.file]:
            if mapping.numbered:
                raise SdsError(f"{where}, one of its numbered sources, is missing")
            continue
        with open_file(paths[mapping.file]) as file:
            behind = describe(file, mapping.dataset)
            if (
                behind.undefined
                or not file[mapping.dataset].id.get_type().equal(data.get_type())
                or not _fits(mapping, behind.shape)
            ):
                raise SdsError(f"{where}, which it maps, has another type or shape, or parts with no values")
            sources[behind.source.path] = source_behind(file.id.get_vfd_handle())
        if not present and behind.chunk:
            dataset.chunk[:] = ([1] * len(dataset.shape) + list(behind.chunk))[-len(dataset.shape) :]
            dataset.filters[:], dataset.chunk_cache_bytes = behind.filters, behind.chunk_cache_bytes
        dataset.stored_bytes += (
            behind.stored_bytes * (mapping.elements or prod(behind.shape)) // prod(behind.shape)
        )
        present.append(mapping)
    _check_holes(data, present, len(mappings), has_fill)
    mapped.sources.extend(sources.values())
    dataset.mapped.CopyFrom(mapped)
