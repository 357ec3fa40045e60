"""The patterns that `sds optimize` has seen. It is a cache: without it, `sds run` only advises less well."""

from contextlib import suppress
from hashlib import blake2b

from sds.core import native
from sds.core.home import Home
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Weighed
from sds.proto.trace_pb2 import Pattern


def pattern_id(dataset: Dataset, pattern: Pattern) -> int:
    label = b"%d %d %s" % (pattern.key, dataset.address, dataset.source.path)
    return int.from_bytes(blake2b(label, digest_size=8).digest())


def read_weighed(home: Home) -> Weighed:
    with suppress(OSError, native.DamagedError):
        if found := native.unseal(native.Format.WEIGHED, home.weighed.read_bytes(), 0):
            return Weighed.FromString(found[0])
    return Weighed()


def write_weighed(home: Home, weighed: Weighed) -> None:
    """A reader that meets it half written finds it damaged."""
    with suppress(OSError):
        home.weighed.write_bytes(native.seal(native.Format.WEIGHED, weighed.SerializeToString()))
