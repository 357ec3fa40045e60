"""Sources with the features that reading the original has to know."""

import ctypes
import time

import hdf5plugin
from h5py import h5p

from support.compilers import link_flags
from support.site import python

# Importing netCDF4 points HDF5 to plugins that were built for another copy of it, which hdf5plugin leaves be.
hdf5plugin.register(force=True)

DECODED_FILTERS = {
    "deflate": {"compression": 1},
    "deflate shuffled": {"compression": 9, "shuffle": True},
    "shuffle alone": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "all three": {"compression": 1, "shuffle": True, "fletcher32": True},
    "zstd": hdf5plugin.Zstd(),
    "zstd shuffled": {**hdf5plugin.Zstd(), "shuffle": True},
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=1000),
    **{
        f"bitshuffle {name} {block}": hdf5plugin.Bitshuffle(block, name)
        for name in ("none", "lz4", "zstd")
        for block in (0, 64)
    },
    "lzf": {"compression": "lzf"},
    "szip": {"compression": "szip", "compression_opts": ("nn", 4)},
    "blosc lz4": hdf5plugin.Blosc("lz4"),
    "blosc2 zstd": hdf5plugin.Blosc2("zstd"),
    "scale-offset alone": {"scaleoffset": 0},
    "scale-offset deflated": {"scaleoffset": 0, "shuffle": True, "compression": 1},
}
# With blocks of 32 and of 4 KiB. Blosc2's second parameter is that size, and its last stands for zstd.
BLOCKED_FILTERS = {
    "blosc in blocks": hdf5plugin.Blosc("zstd", 1),
    "blosc2 in blocks": {"compression": hdf5plugin.BLOSC2_ID, "compression_opts": (0, 4096, 0, 0, 1, 1, 5)},
}
READ_ALL = """
    import hashlib, hdf5plugin
    rng = np.random.default_rng(0)
    with h5py.File(sys.argv[1]) as file:
        for name, data in file.items():
            corner = [int(rng.integers(extent)) for extent in data.shape]
            for index in ..., tuple(slice(at, None, 3) for at in corner), tuple(corner):
                print(name, hashlib.sha256(data[index].tobytes()).hexdigest())
"""
ATTEMPT = """
    import hashlib, hdf5plugin
    def attempt(path, name, index=...):
        try:
            with h5py.File(path) as file:
                print(path, name, hashlib.sha256(file[name][index]).hexdigest())
        except Exception as error:
            print(path, name, "failed:", repr(error))
"""


def compare_all(site, path, datasets):
    done = site.compare(python(READ_ALL, path), route="original")
    assert done.accelerated == done.report["reads"] == 3 * datasets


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
