"""Describes the members of a compound type, and the columns of a group."""

import h5py
from h5py import h5t

from sds.core.arrays.columns import dtype_text
from sds.core.arrays.hdf5 import exact_dtype
from sds.proto.array_pb2 import Member


def pointer_kind(element: h5t.TypeID) -> str:
    """Empty if the type's values hold no pointers."""
    kind = element.get_class()
    if kind == h5t.REFERENCE:
        return "references"
    if kind == h5t.VLEN or (kind == h5t.STRING and element.is_variable_str()):
        return "variable-length values"
    if kind == h5t.ARRAY:
        return pointer_kind(element.get_super())
    members = range(element.get_nmembers()) if kind == h5t.COMPOUND else ()
    return next(filter(None, (pointer_kind(element.get_member_type(member)) for member in members)), "")


def member_of(element: h5t.TypeID, name: bytes = b"", offset: int = 0) -> Member:
    """It has a dtype only if the stored bytes are what h5py would give."""
    member = Member(name=name, offset=offset, bytes=element.get_size())
    if (dtype := exact_dtype(h5py, element)) is not None:
        member.dtype, member.shape[:] = dtype_text(dtype.base), dtype.shape
    return member


def members_of(element: h5t.TypeID) -> list[Member]:
    count = element.get_nmembers() if element.get_class() == h5t.COMPOUND else 0
    members = [
        member_of(element.get_member_type(n), element.get_member_name(n), element.get_member_offset(n))
        for n in range(count)
    ]
    return sorted(members, key=lambda member: member.offset)
