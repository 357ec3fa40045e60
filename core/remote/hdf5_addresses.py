"""Where the blocks of HDF5's metadata point to, as far as a guess needs it. Addresses have 8 bytes."""

from collections.abc import Callable, Iterator
from functools import partial
from struct import unpack_from
from typing import NamedTuple

_HEADER_BYTES = 1024
_NODE_BYTES = 3800  # the root of the chunk index of an array of up to four axes
_GROUP_NODE_BYTES = 544
_SYMBOLS_BYTES = 328
_LINK_INFO, _LINK, _LAYOUT, _ATTRIBUTE_INFO, _CONTINUATION, _SYMBOL_TABLE = 0x02, 0x06, 0x08, 0x15, 0x10, 0x11


class Block(NamedTuple):
    address: int
    length: int
    parse: "Callable[[bytes, int], Iterator[Block]]"  # takes its bytes and its address


def _number(data: bytes, at: int) -> int:
    return int(unpack_from("<Q", data, at)[0])


def _leaf(_data: bytes, _address: int) -> Iterator[Block]:
    return iter(())


def superblock(data: bytes, _: int) -> Iterator[Block]:
    if data.startswith(b"\x89HDF"):
        yield Block(_number(data, (64, 68, 36, 36)[data[8]]), _HEADER_BYTES, _header)


def _header(data: bytes, address: int) -> Iterator[Block]:
    if data.startswith(b"OHDR"):
        at, width = 6 + 16 * bool(data[5] & 0x20) + 4 * bool(data[5] & 0x10), 1 << (data[5] & 3)
        first, length = at + width, int.from_bytes(data[at : at + width], "little")
        form = "<BHxxx" if data[5] & 4 else "<BHx"
    elif data[0] == 1:
        first, length, form = 16, unpack_from("<I", data, 8)[0], "<HHxxxx"
    else:
        return
    if first + length <= len(data):
        yield from _messages(form, data[first : first + length], address)
    else:
        yield Block(address + first, length + 4, partial(_messages, form))


def _messages(form: str, data: bytes, _: int) -> Iterator[Block]:
    at, prefix = 4 * data.startswith(b"OCHK"), {"<BHx": 4, "<BHxxx": 6}.get(form, 8)
    while at + prefix <= len(data):
        kind, length = unpack_from(form, data, at)
        body, at = data[at + prefix : at + prefix + length], at + prefix + length
        if kind == _CONTINUATION:
            yield Block(_number(body, 0), _number(body, 8), partial(_messages, form))
        elif kind == _SYMBOL_TABLE:
            yield Block(_number(body, 0), _GROUP_NODE_BYTES, _group_node)
            yield Block(_number(body, 8), 32, _names)
        elif kind == _LINK:
            yield from _links(body, 0)
        elif kind in (_LINK_INFO, _ATTRIBUTE_INFO):
            heap = 2 + (body[1] & 1) * (8 if kind == _LINK_INFO else 2)
            yield Block(_number(body, heap), 256, partial(_heap, kind == _LINK_INFO))
            yield Block(_number(body, heap + 8), 72, _index)
        elif kind == _LAYOUT and body[:2] == b"\3\2":
            yield Block(_number(body, 3), _NODE_BYTES, _leaf)
        elif kind == _LAYOUT and body[1] == 2:
            yield Block(_number(body, len(body) - 8), 72, _index)


def chunk_nodes_below(node: bytes) -> Iterator[tuple[int, int]]:
    """The ranges of the children of a whole node of a version 1 index of chunks."""
    if node.startswith(b"TREE\1") and len(node) > 536 and node[5]:
        stride = (len(node) - 536) // 65 + 8  # it has room for 64 children and 65 keys
        for at in range(16 + stride, len(node) - 8, stride)[: unpack_from("<H", node, 6)[0]]:
            yield (address := _number(node, at)), address + len(node)


def _names(data: bytes, _: int) -> Iterator[Block]:
    yield Block(_number(data, 24), _number(data, 8), _leaf)


def _group_node(data: bytes, _: int) -> Iterator[Block]:
    level, entries = unpack_from("<BH", data, 5) if data.startswith(b"TREE\0") else (0, 0)
    for child in (_number(data, 32 + 16 * number) for number in range(entries)):
        yield (
            Block(child, _GROUP_NODE_BYTES, _group_node) if level else Block(child, _SYMBOLS_BYTES, _symbols)
        )


def _symbols(data: bytes, _: int) -> Iterator[Block]:
    for number in range(unpack_from("<H", data, 6)[0] * data.startswith(b"SNOD")):
        yield Block(_number(data, 16 + 40 * number), _HEADER_BYTES, _header)


def _index(data: bytes, _: int) -> Iterator[Block]:
    """The header of a version 2 B-tree, of a fixed array or of an extensible one."""
    if at := {b"BTHD": 16, b"FAHD": 16, b"EAHD": 60}.get(data[:4]):
        yield Block(_number(data, at), _NODE_BYTES, _leaf)


def _heap(has_links: bool, data: bytes, _: int) -> Iterator[Block]:
    if not data.startswith(b"FRHP"):
        return
    width, first_bytes, _, bits, _, root, rows = unpack_from("<HQQHHQH", data, 110)
    prefix = 13 + (bits + 7) // 8

    def objects(block: bytes, _: int) -> Iterator[Block]:
        return _links(block, prefix + 4 * bool(data[9] & 2)) if has_links else iter(())

    def table(block: bytes, _: int) -> Iterator[Block]:
        for number in range(rows * width):
            yield Block(
                _number(block, prefix + 8 * number), first_bytes << max(0, number // width - 1), objects
            )

    yield Block(root, prefix + 8 * rows * width + 4, table) if rows else Block(root, first_bytes, objects)


def _links(data: bytes, at: int) -> Iterator[Block]:
    """Up to the first that is no hard link."""
    while data[at : at + 1] == b"\1" and not (flags := data[at + 1]) & 8:
        at, width = at + 2 + 8 * bool(flags & 4) + bool(flags & 16), 1 << (flags & 3)
        at += width + int.from_bytes(data[at : at + width], "little") + 8
        yield Block(_number(data, at - 8), _HEADER_BYTES, _header)
