"""Sources with the features that reading the original has to know."""

import ctypes
import time

import hdf5plugin
from h5py import h5p

from support.compilers import link_flags

DECODED_FILTERS = {
    "deflate": {"compression": 1},
    "fletcher32": {"fletcher32": True},
    "all three": {"compression": 1, "shuffle": True, "fletcher32": True},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(nbytes=1000),
    **{f"bitshuffle {name}": hdf5plugin.Bitshuffle(64, name) for name in ("none", "lz4", "zstd")},
}


def with_property(kind, setter, *arguments):
    """A property list, after a call that h5py does not wrap."""
    properties = h5p.create(kind)
    call_hdf5(setter, properties, *arguments)
    return properties


def call_hdf5(function, identifier, *arguments):
    assert ctypes.CDLL(link_flags("h5py")[0])[function](ctypes.c_int64(identifier.id), *arguments) >= 0


def settle():
    """The chunks of a file that was changed a moment ago are not kept."""
    time.sleep(0.15)
