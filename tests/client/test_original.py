"""The original, read by SDS, gives what HDF5 would have: for every index and kind of hole."""

import itertools

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from support.originals import compare_all
from support.site import python

# By the maximum shape, HDF5 picks a fixed array, an extensible one, or a version 2 B-tree.
MAX_SHAPES = {
    "fixed": None,
    "roomy": (400, 500),
    "first": (None, 470),
    "last": (333, None),
    "both": (None, None),
}


@pytest.mark.parametrize(
    ("version", "user_block"), [("earliest", 0), ("v108", 512), ("v110", 4096), ("latest", 0)]
)
def test_every_index(site, version, user_block):
    values = np.random.default_rng(0).integers(0, 999, (301, 457), "i2")
    with h5py.File(site.folder / "a.h5", "w", libver=(version, "latest"), userblock_size=user_block) as file:
        file["contiguous"] = values
        for (name, most), chunk, gzip in itertools.product(
            MAX_SHAPES.items(), [(301, 457), (40, 50), (3, 7)], [None, 1]
        ):
            options = {"chunks": chunk, "maxshape": most, "compression": gzip, "fillvalue": -7}
            file.create_dataset(f"{name} {chunk} {gzip}", data=values, **options)
            holes = file.create_dataset(f"{name} {chunk} {gzip} holes", values.shape, "i2", **options)
            holes[250:260, 100:], holes[:9, :9] = values[250:260, 100:], 5
        early = h5p.create(h5p.DATASET_CREATE)
        early.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        file.create_dataset("implicit", data=values, chunks=(9, 9), maxshape=(400, 500), dcpl=early)
        shrunk = file.create_dataset(
            "shrunk", data=values, chunks=(9, 9), maxshape=(None, 457), compression=1
        )
        shrunk.resize((100, 200))
        shrunk.resize((150, 300))
        count = len(file)
    compare_all(site, "a.h5", count)


@pytest.mark.parametrize("most", [(None, 2), (None, None), None], ids=str)
def test_indexes_so_long_that_they_have_pages_or_many_levels(site, most):
    with h5py.File(site.folder / "a.h5", "w", libver="latest") as file:
        data = file.create_dataset("data", (200_000, 2), "u2", chunks=(1, 2), maxshape=most, fillvalue=9)
        for first in range(0, 200_000, 10_000):
            data[first : first + 1500] = np.arange(3000).reshape(-1, 2) + first // 10
    code = """
        import hashlib
        data = h5py.File("a.h5")["data"]
        print([hashlib.sha256(data[at : at + 2500]).hexdigest() for at in range(0, 200_000, 9973)])
    """
    assert site.compare(python(code), route="original").accelerated == 21


def test_filters_in_any_order_and_chunks_that_skipped_some(site):
    values = np.arange(5000, dtype="f8").reshape(50, 100)
    steps = {
        "f": lambda p: p.set_fletcher32(),
        "s": lambda p: p.set_shuffle(),
        "d": lambda p: p.set_deflate(1),
    }
    with h5py.File(site.folder / "a.h5", "w") as file:
        for order in map("".join, itertools.permutations(steps)):
            creation = h5p.create(h5p.DATASET_CREATE)
            creation.set_chunk((10, 100))
            for step in order:
                steps[step](creation)
            data = h5d.create(
                file.id, order.encode(), h5t.IEEE_F64LE, h5s.create_simple(values.shape), creation
            )
            data.write(h5s.ALL, h5s.ALL, values)
            data.write_direct_chunk((10, 0), (-values[:10]).tobytes(), filter_mask=0b111)
            data.write_direct_chunk((20, 0), values[:10].tobytes(), filter_mask=0b111 ^ 1 << order.index("s"))
    compare_all(site, "a.h5", 6)
