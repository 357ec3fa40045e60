"""Opens a source to learn what a build needs to know, or why there can be none."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, product
from math import prod
from pathlib import Path

import h5py
from h5py import h5d, h5g, h5o, h5p, h5t

from sds.core.arrays.hdf5 import address_of, describe, has_fill_value, identify, origin_of
from sds.core.arrays.netcdf import find_variable, is_bare_dimension, variable_name, variables_among
from sds.core.arrays.packing import packed_by
from sds.core.arrays.parsers import arrays_in
from sds.core.errors import SdsError, UnreadableError
from sds.core.remote.urls import is_url
from sds.core.text.wording import dataset_text, name_text, names_text
from sds.proto.array_pb2 import Box, Dataset, Member, Source
from sds.server.access import ACCESS
from sds.server.compound_types import member_of, members_of, pointer_kind
from sds.server.virtual_datasets import with_mapped_files

_MAX_UNDEFINED_BOXES = 256
_MAX_LISTED_CHUNKS = 1 << 20
_MAX_DATASET_BYTES = 1 << 60
_LEAST_UNWRITTEN_BYTES = 16 << 20  # that are worth leaving out of a replica


def _classic_variables(path: bytes) -> dict[bytes, Dataset] | None:
    """None unless it is a netCDF-3 file."""
    ACCESS.require(path)
    if is_url(path):
        return None
    shown, file_path = name_text(path), Path(os.fsdecode(path))
    try:
        if not stat.S_ISREG(file_path.stat().st_mode):
            raise SdsError(f"{shown} is not a regular file; name an HDF5 or netCDF file")
        with file_path.open("rb") as raw:
            return arrays_in(raw.fileno())
    except OSError as error:
        raise UnreadableError(f"cannot open {shown}: {error.strerror}; check the path") from error


def require_known_format(path: bytes) -> None:
    if _classic_variables(path) is None and not is_url(path) and not h5py.is_hdf5(path):
        raise SdsError(f"{name_text(path)} is not an HDF5 file, nor netCDF-3; SDS works on HDF5 and netCDF")


def open_hdf5(path: bytes) -> h5py.File:
    ACCESS.require(path)
    if is_url(path):
        from sds.server.remote_sources import open_remote

        return open_remote(path)
    try:
        if not Path(os.fsdecode(path)).is_file():
            raise OSError("it is no regular file")  # HDF5 would wait for a pipe's writer
        return h5py.File(path, "r", locking=False)  # a lock would keep the file's writer out
    except OSError as error:
        require_known_format(path)
        raise UnreadableError(
            f"HDF5 cannot open {name_text(path)} ({error}); check that it is whole and closed"
        ) from error


def library_of(dataset: Dataset) -> str:
    """It is pandas for a part of one of its tables, anndata for one of a sparse matrix, or else empty."""
    with suppress(SdsError, OSError, KeyError), open_hdf5(dataset.source.path) as file:
        marks = file[dataset.name.rpartition(b"/")[0] or b"/"].attrs
        if "pandas_type" in marks:
            return "pandas"
        if "h5sparse_format" in marks or re.search("cs[rc]_matrix", str(marks.get("encoding-type"))):
            return "anndata"
    return ""


def _dataset_names(file: h5py.File) -> dict[int, bytes]:
    names = {}

    def visit(name: bytes, info: h5o.ObjInfo) -> None:
        if info.type == h5o.TYPE_DATASET:
            names[info.addr] = b"/" + name

    h5o.visit(file.id, visit, info=True)
    return names


def _columns(group: h5g.GroupID) -> dict[bytes, tuple[bytes, h5py.Dataset]]:
    """Its own variables that have rows, with their stored names."""
    children = {name: h5py.Group(group).get(name) for name in group}
    datasets = {
        name: child for name, child in children.items() if isinstance(child, h5py.Dataset) and child.shape
    }
    return {name: (stored, datasets[stored]) for name, stored in variables_among(datasets).items()}


def _open_named(file: h5py.File, name: bytes) -> h5d.DatasetID | h5g.GroupID | None:
    try:
        found = h5o.open(file.id, name)
    except (KeyError, ValueError, RuntimeError, OSError):
        return None
    return (
        found
        if isinstance(found, h5d.DatasetID) or (isinstance(found, h5g.GroupID) and _columns(found))
        else None
    )


def _open_variable(file: h5py.File, name: bytes) -> h5d.DatasetID | h5g.GroupID | None:
    """By the name that a user gave."""

    def open_stored(path: bytes) -> h5py.HLObject | None:
        found = _open_named(file, path)
        return (
            None if found is None else (h5py.Group if isinstance(found, h5g.GroupID) else h5py.Dataset)(found)
        )

    variable = find_variable(open_stored, name)
    return None if variable is None else variable.id


def _open_addressed(file: h5py.File, name: bytes, address: int) -> tuple[h5d.DatasetID | h5g.GroupID, bytes]:
    """The name that a program used may pass through a link or a mount that only it had."""
    found = _open_named(file, name)
    if found is None or found.fileno != file.id.fileno or address_of(h5py, found) != address:
        name = _dataset_names(file).get(address, b"")
        found = _open_named(file, name)
    if found is None:
        raise SdsError(f"{name_text(file.id.name)} no longer has the dataset; trace the program again")
    return found, name


def _missing(file: h5py.File, name: bytes) -> SdsError:
    stored = _dataset_names(file).values()
    names = [name_text(variable_name(known)) for known in stored if not is_bare_dimension(file[known])]
    wanted = "/" + name_text(name).lstrip("/")
    what = (
        f"no dataset {wanted}"
        if _open_named(file, name) is None
        else f"{wanted} only as a dimension, with no values"
    )
    return SdsError(f"{name_text(file.id.name)} has {what}; it has {names_text(names, wanted, 6)}")


def _obstacle(data: h5d.DatasetID, creation: h5p.PropDCID, stored_type: h5t.TypeID) -> str:
    if pointers := pointer_kind(stored_type):
        return f"it holds {pointers}, and only fixed-size types can be replicated"
    if creation.get_external_count():
        return "it uses external storage, whose changes SDS would not notice"
    if (shape := data.shape) is None or 0 in shape:
        return "it is empty"
    if prod(shape) * stored_type.get_size() >= _MAX_DATASET_BYTES:
        return "it is larger than 1 EiB"
    return ""


def _is_virtual(data: h5d.DatasetID) -> bool:
    return bool(data.get_create_plist().get_layout() == h5d.VIRTUAL)


def _undefined(data: h5d.DatasetID, dataset: Dataset) -> list[Box]:
    """Boxes that hold all that was never written, for which HDF5 has no fill value to give."""
    shape, chunk = dataset.shape, dataset.chunk
    whole = [Box(start=[0] * len(shape), size=shape)]
    if dataset.unallocated or not chunk:
        return whole if dataset.unallocated else []
    corners = [range(0, extent, side) for extent, side in zip(shape, chunk, strict=True)]
    if data.get_num_chunks() == prod(map(len, corners)):
        return []
    if prod(map(len, corners)) > _MAX_LISTED_CHUNKS:
        return whole
    written: set[tuple[int, ...]] = set()
    data.chunk_iter(lambda info: written.add(tuple(info.chunk_offset)))
    missing = [corner for corner in product(*corners) if corner not in written]
    per_box = -(-len(missing) // _MAX_UNDEFINED_BOXES)
    boxes = []
    for _, numbered in groupby(enumerate(missing), key=lambda item: item[0] // per_box):
        by_axis = list(zip(*(corner for _, corner in numbered), strict=True))
        start = [min(axis) for axis in by_axis]
        end = [
            min(max(axis) + side, extent) for axis, side, extent in zip(by_axis, chunk, shape, strict=True)
        ]
        boxes.append(Box(start=start, size=[high - low for low, high in zip(start, end, strict=True)]))
    return boxes


def _note_written(data: h5d.DatasetID, dataset: Dataset) -> None:
    """Where the written chunks are, if they are the smaller part."""
    plain, chunk_bytes = (prod(each) * dataset.element_bytes for each in (dataset.shape, dataset.chunk))
    if not dataset.chunk or plain < max(_LEAST_UNWRITTEN_BYTES, 2 * dataset.stored_bytes):
        return
    count = data.get_num_chunks()
    if not count or plain - count * chunk_bytes < max(_LEAST_UNWRITTEN_BYTES, plain / 2):
        return
    low, high = list(dataset.shape), [0] * len(dataset.shape)

    def widen(info: h5d.StoreInfo) -> None:
        low[:], high[:] = map(min, low, info.chunk_offset), map(max, high, info.chunk_offset)

    data.chunk_iter(widen)
    size = [
        min(last + side, extent) - first
        for first, last, side, extent in zip(low, high, dataset.chunk, dataset.shape, strict=True)
    ]
    if min(size) > 0:
        dataset.written.CopyFrom(Box(start=low, size=size))
        dataset.written_chunks = count


def _describe_group(file: h5py.File, group: h5g.GroupID, name: bytes) -> Dataset:
    """As a table. A column that replicas cannot hold is listed with no bytes."""
    where, columns = f"cannot replicate {name_text(file.id.name)}:{name_text(name)}", _columns(group)
    lengths = {data.shape[0]: child for child, (_, data) in columns.items()}
    if len(lengths) > 1:
        found = " and ".join(
            f"{name_text(child)} has {rows:,} rows" for rows, child in list(lengths.items())[:2]
        )
        raise SdsError(f"{where}: its datasets differ in length, as {found}; name one dataset")
    table = identify(h5py, group)
    table.name, table.shape[:], table.members_are_variables = name, lengths, True
    for child, (stored, variable) in columns.items():
        data, stored_name = variable.id, stored if stored != child else b""
        column = (
            None
            if data.fileno != group.fileno
            or _obstacle(data, data.get_create_plist(), data.get_type())
            or _is_virtual(data)
            else _describe(file, data, child)
        )
        if column is None or column.undefined:
            table.members.append(Member(name=child, stored_name=stored_name, offset=table.element_bytes))
            continue
        member = member_of(data.get_type(), child, table.element_bytes)
        member.shape[:] = [*data.shape[1:], *member.shape]
        member.bytes, member.address = member.bytes * prod(data.shape[1:]), column.address
        member.stored_name = stored_name
        member.packed_by.extend(packed_by(variable.dtype, variable.attrs) if member.dtype else [])
        table.members.append(member)
        table.element_bytes += member.bytes
        table.unallocated |= column.unallocated
    if not table.element_bytes:
        raise SdsError(f"{where}: none of its datasets has rows of a fixed-size type")
    return table


def _describe_behind_mapping(path: bytes, name: bytes, stored_type: h5t.TypeID) -> Dataset:
    where = f"{name_text(path)}:{name_text(name)}, which it maps,"
    with open_hdf5(path) as file:
        data = _open_named(file, name)
        if not isinstance(data, h5d.DatasetID) or data.fileno != file.id.fileno or _is_virtual(data):
            raise SdsError(f"{where} is missing, a link, or virtual too")
        if (behind := _describe(file, data, name)).undefined or not data.get_type().equal(stored_type):
            raise SdsError(f"{where} has another type, or parts with no values")
        return behind


def _describe(
    file: h5py.File, data: h5d.DatasetID | h5g.GroupID, name: bytes, folders: Sequence[bytes] = ()
) -> Dataset:
    if isinstance(data, h5g.GroupID):
        return _describe_group(file, data, name)
    creation, stored_type = data.get_create_plist(), data.get_type()
    if obstacle := _obstacle(data, creation, stored_type):
        raise SdsError(f"cannot replicate {name_text(file.id.name)}:{name_text(name)}: {obstacle}")
    dataset = describe(h5py, data)
    dataset.name, dataset.stored_bytes = name, data.get_storage_size()
    dataset.members.extend(members_of(stored_type))
    if creation.get_layout() == h5d.VIRTUAL:
        if is_url(dataset.source.path):
            raise SdsError(
                f"cannot replicate {dataset_text(dataset)}: it is virtual; name the files behind it"
            )
        dataset.mapped.folders.extend(folders)
        try:
            return with_mapped_files(
                data, dataset, partial(_describe_behind_mapping, stored_type=stored_type)
            )
        except SdsError as error:
            raise SdsError(
                f"cannot replicate the virtual dataset {dataset_text(dataset)}: {error}"
            ) from error
    dataset.unallocated = dataset.stored_bytes == 0
    dataset.undefined.extend([] if has_fill_value(h5py, creation) else _undefined(data, dataset))
    _note_written(data, dataset)
    return dataset


def names_by_address(source: Source) -> dict[int, bytes]:
    """Empty if the source has changed, or cannot be opened."""
    with suppress(SdsError, OSError, RuntimeError), open_hdf5(source.path) as file:
        if origin_of(file.id)[0] == source:
            return _dataset_names(file)
    return {}


def _matching(file: h5py.File, pattern: bytes) -> list[bytes]:
    """The datasets whose names fit a pattern with * in it, unless one has that very name."""
    if b"*" not in pattern or _open_variable(file, pattern):
        return [pattern]
    wanted = re.compile(b"[^/]*".join(map(re.escape, (b"/" + pattern.strip(b"/")).split(b"*"))))
    fitting = [name for name in _dataset_names(file).values() if wanted.fullmatch(variable_name(name))]
    return [name for name in fitting if not is_bare_dimension(file[name])] or [pattern]


def _classic_variable(path: bytes, variables: dict[bytes, Dataset], name: bytes) -> Dataset:
    if (wanted := b"/" + name.lstrip(b"/")) in variables:
        return variables[wanted]
    known = names_text(list(map(name_text, variables)), name_text(wanted), 6)
    raise SdsError(f"{name_text(path)} has no variable {name_text(wanted)} with values; it has {known}")


def _inspect_in(
    file: h5py.File, name: bytes, address: int | None = None, folders: Sequence[bytes] = ()
) -> Dataset:
    try:
        if address is not None:
            return _describe(file, *_open_addressed(file, name, address), folders)
        if (data := _open_variable(file, name)) is None:
            raise _missing(file, name)
        name, address = h5py.h5i.get_name(data) or b"", address_of(h5py, data)
        home = origin_of(h5py.h5i.get_file_id(data))[0].path
        if home == file.id.name:
            return _describe(file, data, name, folders)
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise UnreadableError(
            f"h5py cannot read {name_text(file.id.name)}:{name_text(name)} ({error})"
        ) from error
    return inspect(home, name, address, folders=folders)


def inspect(path: bytes, name: bytes, address: int | None = None, folders: Sequence[bytes] = ()) -> Dataset:
    """The dataset at this address or, with none, of this name.

    An external link makes another file the source. `folders` may hold a virtual dataset's files.
    """
    if (variables := _classic_variables(path)) is not None:
        return _classic_variable(path, variables, name)
    with open_hdf5(path) as file:
        return _inspect_in(file, name, address, folders)


@contextmanager
def inspector(path: bytes) -> Iterator[Callable[[bytes], list[Dataset]]]:
    """Keeps the file open, to find the datasets of several names, which may have * in them."""
    if (variables := _classic_variables(path)) is not None:
        yield lambda name: [_classic_variable(path, variables, name)]
        return
    with open_hdf5(path) as file:
        yield lambda pattern: [_inspect_in(file, name) for name in _matching(file, pattern)]
