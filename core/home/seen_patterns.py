"""The patterns that `sds optimize` has seen. It is a cache: without it, `sds run` only advises less well."""

import zlib
from collections.abc import Set
from contextlib import suppress

from sds.core import native
from sds.core.home.paths import Home

_ID_BYTES = 8


def pattern_id(path: bytes, address: int, key: int) -> int:
    return key ^ zlib.crc32(b"%d %s" % (address, path))  # the key is a hash already


def read_seen_patterns(home: Home) -> set[int]:
    with suppress(OSError, native.DamagedError):
        if found := native.unseal(native.Format.SEEN_PATTERNS, home.seen_patterns.read_bytes(), 0):
            ids, _ = found
            return {int.from_bytes(ids[at : at + _ID_BYTES]) for at in range(0, len(ids), _ID_BYTES)}
    return set()


def write_seen_patterns(home: Home, ids: Set[int]) -> None:
    """A reader that meets it half written finds it damaged."""
    message = b"".join(number.to_bytes(_ID_BYTES) for number in ids)
    with suppress(OSError):
        home.seen_patterns.write_bytes(native.seal(native.Format.SEEN_PATTERNS, message))
