"""Public files from many writers, where they are at hand."""

import os
import pickle

import h5py
import hdf5plugin  # noqa: F401
import pytest

from sds.core.errors import SdsError
from sds.server.inspection import inspect
from support.site import CORPUS, python

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="there is no corpus beside the checkout")

READ_ALL = """
    import hashlib, hdf5plugin, pickle
    for path, name in pickle.load(open(sys.argv[1], "rb")):
        with h5py.File(path) as file:
            data = h5py.h5d.open(file.id, name)
            try:
                if sys.argv[2] == "refused":
                    result = repr(h5py.Dataset(data)[()]).encode()
                else:
                    elements = data.get_space().get_simple_extent_npoints()
                    result = np.full(elements * data.get_type().get_size(), 7, "u1")
                    may_grow = data.get_create_plist().get_layout() == h5py.h5d.VIRTUAL
                    space = data.get_space() if may_grow else h5py.h5s.ALL
                    data.read(space, space, result, mtype=data.get_type())
                print(path, name, hashlib.sha256(result).hexdigest())
            except Exception as error:
                print(path, name, repr(error))
"""


def datasets():
    for path in sorted(filter(h5py.is_hdf5, CORPUS.rglob("*"))):
        names = []
        with h5py.File(path) as file:
            h5py.h5o.visit(
                file.id,
                lambda name, info, names=names: (
                    names.append(name) if info.type == h5py.h5o.TYPE_DATASET else None
                ),
                info=True,
            )
        yield from ((os.fsencode(path), name) for name in names)


def test_every_dataset_reads_the_same_and_every_replicable_one_is_redirected(site):
    replicable, refused = [], []
    for path, name in datasets():
        try:
            dataset = inspect(path, name)
            if not all(map(h5py.h5z.filter_avail, dataset.filters)):
                raise SdsError("nobody has its filter")
        except SdsError:
            refused.append((path, name))
        else:
            replicable.append((path, name, {"order": range(len(dataset.shape))[::-1]}))
    assert len(replicable) > 500
    site.replicate(*replicable)
    for kind, listed in {"replicable": replicable, "refused": refused}.items():
        (site.folder / "list").write_bytes(pickle.dumps([case[:2] for case in listed]))
        done = site.compare(python(READ_ALL, "list", kind))
        assert done.redirected == (len(listed) if kind == "replicable" else 0)
        direct = site.run(python(READ_ALL, "list", kind), "original")
        assert (direct.stdout.splitlines(), direct.stderr) == (done.stdout.splitlines(), done.stderr)
        assert kind == "refused" or direct.accelerated > len(listed) / 2


@pytest.mark.parametrize(
    ("pattern", "name", "opener"),
    [
        ("sic_SImon*", "siconc", "h5py.File"),
        ("sic_SImon*", "siconc", "netCDF4.Dataset"),
        ("NRCAN*", "tg_mean", "h5py.File"),
        ("NRCAN*", "tg_mean", "netCDF4.Dataset"),
        ("2A-CS*GPM*", "NS/SLV/precipRate", "h5py.File"),
    ],
)
def test_point_series_are_traced_optimized_and_redirected(site, pattern, name, opener):
    code = f"""
        import netCDF4
        data, rng = {opener}(sys.argv[1])[sys.argv[2]], np.random.default_rng(int(sys.argv[3]))
        for _ in range(5):
            y, x = rng.integers(data.shape[1:])
            print(np.asarray(data[:, y, x]).tobytes().hex())
    """
    path = next(CORPUS.rglob(pattern))
    site.run(python(code, path, name, "1"), route="auto")
    site.sds("optimize")
    assert site.compare(python(code, path, name, "2"), route="auto").redirected == 5
