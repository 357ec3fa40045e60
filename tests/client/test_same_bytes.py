"""Promise 1: a program gets exactly what HDF5 would have given it."""

import h5py
import hdf5plugin
import numpy as np
import pytest

from sds.proto.array_pb2 import HILBERT, Box
from support.compilers import ANY_VERSION, LIBRARIES, compile_c
from support.data import SERIES_LAYOUT, read_series, write_maps
from support.site import Site, python

POINT = np.dtype([("x", ">f4"), ("y", "<i2")])
DTYPES = [
    *("u1", "<i2", ">i4", "<u8", "<f2", ">f4", "<f8", "<c8", ">c16", "S7", "V5", "?"),
    h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, "i1"),
    np.dtype(("<i4", (2, 3))),
    np.dtype([("a", "<i4"), ("b", "<f8"), ("c", "S3")]),
    np.dtype([("flag", "u1"), ("at", POINT), ("trail", POINT, (2,)), ("mass", ">f8")]),
    np.dtype(
        {"names": ["a", "b", "c"], "formats": ["u1", "<f8", "<i2"], "offsets": [1, 8, 20], "itemsize": 29}
    ),
]


def write_random_dataset(file, name, dtype, rng):
    """Returns a random layout for it."""
    rank = int(rng.integers(5))
    shape = tuple(rng.integers(1, [0, 200, 30, 12, 7][rank], rank).tolist()) if rank else ()
    chunks = tuple(int(rng.integers(1, extent + 1)) for extent in shape)
    storage = [{}, {"chunks": chunks}, {"chunks": chunks, "compression": 1, "shuffle": True}][
        rng.integers(3) if rank else 0
    ]
    data = file.create_dataset(name, shape, dtype, **storage)
    space, raw = (
        data.id.get_space(),
        rng.integers(0, 256, data.size * data.id.get_type().get_size(), np.uint8),
    )
    if data.id.get_type().get_class() == h5py.h5t.ENUM:
        raw %= 2
    if storage and rng.integers(3) == 0:  # leaves chunks unallocated
        space.select_hyperslab((0,) * rank, tuple((extent + 1) // 2 for extent in shape))
    data.id.write(space, space, raw, mtype=data.id.get_type())
    tile = [int(rng.integers(1, extent + 1)) for extent in shape or (1,)]
    return {
        "order": rng.permutation(len(tile)).tolist(),
        "tile": tile,
        "tile_order": HILBERT * int(rng.integers(2)),
        "split_fields": bool(rng.integers(3)),
        "codec": int(rng.integers(4)),
    }


@pytest.fixture(scope="module")
def assorted(tmp_path_factory):
    site, rng = Site(tmp_path_factory.mktemp("assorted")), np.random.default_rng(0)
    path = site.folder / "assorted.h5"
    with h5py.File(path, "w", userblock_size=512, libver=("earliest", "v110")) as file:
        layouts = {
            f"d{n}": write_random_dataset(file, f"d{n}", dtype, rng) for n, dtype in enumerate(DTYPES * 5)
        }
    site.replicate(*[(path, name, layout) for name, layout in layouts.items()], ranks=2)
    return site, path, list(layouts)


@pytest.mark.parametrize("library", LIBRARIES)
def test_random_types_layouts_and_selections(assorted, library):
    site, path, names = assorted
    command = [compile_c("random_reads", site.folder, library), path, "1", "120", *names]
    done = site.compare(command, **ANY_VERSION)
    assert done.report == {"reads": 120 * len(names), "redirected": 120 * len(names), "fallbacks": {}}
    direct = site.run(command, "original", **ANY_VERSION)
    assert (direct.stdout.splitlines(), direct.stderr) == (done.stdout.splitlines(), done.stderr)
    assert direct.accelerated > 100 * len(names)  # all but the empty selections


def test_the_same_when_the_model_chooses(assorted):
    site, path, names = assorted
    done = site.compare([compile_c("random_reads", site.folder), path, "2", "50", *names], route="auto")
    assert done.redirected > 0
    assert done.fallbacks.keys() == {"original_is_cheaper"}


def test_h5py_indexing(served, maps):
    code = """
        import hashlib
        data = h5py.File(sys.argv[1])["data"]
        mask = np.arange(data.size).reshape(data.shape) % 977 == 0
        into = np.full((50, 50), -1.0)
        data.read_direct(into, np.s_[5, :20, 10:40], np.s_[1:41:2, 20:])
        blocks = h5py.MultiBlockSlice(start=1, stride=7, count=4, block=3)
        indices = ..., (3, 4, 5), np.s_[::7, 2::3], np.s_[:, [1, 2, 9]], mask, blocks
        for result in into, data.astype("i2")[1], *(data[index] for index in indices):
            print(hashlib.sha256(result.tobytes()).hexdigest())
    """
    assert served.compare(python(code, maps)).redirected == 8


def test_reads_too_large_to_convert_or_scatter_in_one_part(site):
    with h5py.File(site.folder / "large.h5", "w") as file:
        file["data"] = (
            np.arange(5 * 1100 * 1000, dtype="f8").view([("a", "f8"), ("b", "f8")]).reshape(5, 1100, 500)
        )
    site.replicate((site.folder / "large.h5", "data", {"order": (2, 0, 1)}))
    code = """
        import hashlib
        data = h5py.File("large.h5")["data"]
        spread = np.zeros((5, 1100, 1000), data.dtype)
        wider = np.ones((5, 1100, 501), [("c", "i1"), ("b", "f4")])
        data.read_direct(spread, dest_sel=np.s_[..., ::2])
        data.read_direct(wider, dest_sel=np.s_[..., 1:])
        for result in spread, wider, data.fields("b")[...]:
            print(hashlib.sha256(result.tobytes()).hexdigest())
    """
    assert site.compare(python(code)).redirected == 3


@pytest.mark.parametrize("library", LIBRARIES)
def test_bad_calls_fail_with_hdf5s_own_errors(served, maps, library):
    command = [compile_c("errors", served.folder, library), maps]
    done = served.compare(command, **ANY_VERSION)
    assert done.stdout.count("handler") == 9
    assert (done.report["reads"], done.redirected) == (11, 2)
    assert served.compare(command, "original", **ANY_VERSION).accelerated == 2


@pytest.mark.parametrize("library", ["h5py", "tables"])
def test_multi_and_async_reads(site, library):
    path = write_maps(site.folder / "two.h5")
    with h5py.File(path, "a") as file:
        file["other"] = -file["data"][...]
        file["third"] = 2 * file["data"][...]
    site.replicate((path, "data", SERIES_LAYOUT), (path, "third", {}))
    command = [compile_c("variants", site.folder, library), path]
    assert site.compare(command, "original", **ANY_VERSION).accelerated == 7
    done = site.compare(command, **ANY_VERSION)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["0"] * 5 + ["-1"] * 2
    assert done.redirected == 5
    assert (done.fallbacks["event_set"], done.fallbacks["no_replica"]) == (1, 3)


def test_links_and_names_that_are_not_utf8(site):
    target = write_maps(site.folder / "caf\udce9.h5")
    with h5py.File(target, "a") as file:
        file[b"gr\xfcn/hard"] = file["data"]
        file["soft"] = h5py.SoftLink("/data")
    with h5py.File(site.folder / "linking.h5", "w") as file:
        file.id.links.create_external(b"external", b"caf\xe9.h5", b"/soft")
    (site.folder / "symbolic.h5").symlink_to(target)
    site.sds("reorganize", "linking.h5", "--dataset", "external")
    assert site.sds("reorganize", target, "--dataset", "gr\udcfcn/hard").stdout.startswith("Found")
    code = r"""
        names = {b"caf\xe9.h5": b"gr\xfcn/hard", "symbolic.h5": "soft", "linking.h5": "external"}
        for path, name in names.items():
            with h5py.File(path) as file:
                print(file[name][:, 1, 2].sum())
    """
    assert site.compare(python(code)).redirected == 3
    assert [replica["sources"] for replica in site.listed("replicas")] == [[str(target)]]
    assert "caf\\xe9.h5" in site.sds("patterns").stdout


@pytest.mark.parametrize("library", ["debian", "h5py"])
def test_a_mounted_file_is_a_source_of_its_own(served, maps, library):
    parent = write_maps(served.folder / "parent.h5", offset=0.5)
    with h5py.File(parent, "a") as file:
        file.create_group("mount")
    served.replicate((parent, "data", SERIES_LAYOUT))
    done = served.compare([compile_c("mounted", served.folder, library), parent, maps], **ANY_VERSION)
    assert len(set(done.stdout.split())) == done.redirected == 2


def test_a_reader_without_the_filter_still_gets_its_error(site):
    with h5py.File(site.folder / "zstd.h5", "w") as file:
        file.create_dataset("data", data=np.arange(1000), **hdf5plugin.Zstd())
    site.replicate((site.folder / "zstd.h5", "data", {}))
    read = "print(h5py.File('zstd.h5')['data'][5])"
    assert site.compare(python(read), status=1).fallbacks == {"missing_filter": 1}
    assert site.compare(python(f"import hdf5plugin; {read}")).redirected == 1


def test_what_was_never_written_and_has_no_fill_value_stays_as_it_was(site):
    with h5py.File(site.folder / "holes.h5", "w") as file:
        file.create_dataset("never", (40, 10), "i4", chunks=(10, 5), fill_time="never")[:20] = 7
        file.create_dataset("filled", (40, 10), "i4", chunks=(10, 5), fillvalue=3)[:20] = 7
        file.create_dataset("unallocated", (40, 10), [("a", "i4"), ("b", "i4")])
    site.replicate(*[(site.folder / "holes.h5", name, {}) for name in ("never", "filled", "unallocated")])
    code = """
        file = h5py.File("holes.h5")
        reads = [("never", 20, "i4"), ("never", 40, "i4"), ("filled", 40, "i4")]
        for name, rows, dtype in [*reads, ("unallocated", 40, [("b", "i4"), ("c", "i4")])]:
            into = np.ones((rows, 10), dtype)
            file[name].read_direct(into, np.s_[:rows])
            print(into.tolist())
    """
    assert site.compare(python(code)).report == {
        "reads": 4,
        "redirected": 2,
        "fallbacks": {"unwritten_data": 2},
    }


def test_a_partial_replica_serves_only_its_region(site, maps):
    site.replicate((maps, "data", SERIES_LAYOUT | {"region": Box(start=(0, 1, 1), size=(40, 30, 30))}))
    assert site.compare(read_series(maps)).report == {
        "reads": 3,
        "redirected": 2,
        "fallbacks": {"outside_region": 1},
    }
