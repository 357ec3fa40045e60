"""Virtual datasets, read from their files and from a replica of the whole."""

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from support.compilers import ANY_VERSION, LIBRARIES, compile_c
from support.data import SERIES_LAYOUT
from support.site import python

FRAMES = (10, 32, 48)
READ = """
    data = h5py.File(sys.argv[1], "r")["data"]
    for where in np.s_[:, 3, :], np.s_[5:25:3, 1:9, 7], np.s_[...]:
        print(data.shape, __import__("hashlib").md5(data[where].tobytes()).hexdigest())
"""


def write_frames(path, seed, frames=10):
    path.parent.mkdir(exist_ok=True)
    values = np.random.default_rng(seed).integers(0, 1000, (frames, *FRAMES[1:]), "i4")
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "frames", data=values, chunks=(1, *FRAMES[1:]), maxshape=(None, *FRAMES[1:]), compression=1
        )


def write_master(path, places, length=30):
    layout = h5py.VirtualLayout((length, *FRAMES[1:]), "i4")
    for name, where in places.items():
        layout[where] = h5py.VirtualSource(name, "frames", FRAMES)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("data", layout, fillvalue=-7)


def write_unlimited(path, mappings):
    """Each is a file's name, and the start, stride, count and block in the target and in the source."""

    def space(start, stride, count, block):
        result = h5s.create_simple(FRAMES, (h5s.UNLIMITED, *FRAMES[1:]))
        result.select_hyperslab((start, 0, 0), (count, 1, 1), (stride, 1, 1), (block, *FRAMES[1:]))
        return result

    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_fill_value(np.array(-7, "i4"))
    for name, target, source in mappings:
        creation.set_virtual(space(*target), name, b"frames", space(*source))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"data", h5t.STD_I32LE, space(0, 1, 1, 1), creation)


STACKED = {f"part_{n}.h5": np.s_[10 * n : 10 * n + 10] for n in range(3)}
MASTERS = {
    "stacked": lambda path: write_master(path, STACKED),
    "interleaved": lambda path: write_master(path, {f"part_{n}.h5": np.s_[n::3] for n in range(3)}),
    "holes": lambda path: write_master(path, STACKED | {"missing.h5": np.s_[33:43]}, 45),
    "overlapping": lambda path: write_master(path, STACKED | {"./part_0.h5": np.s_[5:15]}),
    "in itself": lambda path: (write_frames(path, 9), write_master(path, STACKED | {".": np.s_[30:]}, 40)),
    "unlimited": lambda path: write_unlimited(
        path, [(b"part_%d.h5" % n, (n, 3, h5s.UNLIMITED, 1), (0, 1, h5s.UNLIMITED, 1)) for n in range(3)]
    ),
    "numbered": lambda path: write_unlimited(
        path, [(b"part_%b.h5", (0, 10, h5s.UNLIMITED, 10), (0, 1, 1, 10))]
    ),
}


@pytest.fixture
def scan(site):
    for number in range(3):
        write_frames(site.folder / "scan" / f"part_{number}.h5", number)
    return site.folder / "scan"


def replicated(site, scan, kind):
    MASTERS[kind](scan / "master.h5")
    site.replicate((scan / "master.h5", "data", {"order": (1, 0, 2)}))
    read = python(READ, "scan/master.h5")
    assert site.compare(read).redirected == 3
    return read


def test_each_kind_of_mapping_with_and_without_a_replica(site, scan):
    paths = {kind: scan / f"{kind}.h5" for kind in MASTERS}
    for kind, path in paths.items():
        MASTERS[kind](path)
        assert site.compare(python(READ, path), "original").accelerated == 3, kind
    site.replicate(*((path, "data", {"order": (1, 0, 2)}) for path in paths.values()), ranks=2)
    for kind, path in paths.items():
        assert site.compare(python(READ, path)).redirected == 3, kind


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("stacked", lambda scan: write_frames(scan / "part_1.h5", 99)),
        ("stacked", lambda scan: (scan / "part_1.h5").unlink()),
        ("holes", lambda scan: write_frames(scan / "missing.h5", 99)),
        ("unlimited", lambda scan: write_frames(scan / "part_1.h5", 1, frames=12)),
        ("numbered", lambda scan: write_frames(scan / "part_3.h5", 99)),
    ],
)
def test_a_change_behind_it_is_seen(site, scan, kind, change):
    read = replicated(site, scan, kind)
    before = site.plain(read).stdout
    change(scan)
    done = site.compare(read)
    assert done.stdout != before
    assert done.redirected == 0


def test_a_prefix_that_leads_to_other_files(site, scan):
    read = replicated(site, scan, "stacked")
    write_frames(scan / "other" / "part_1.h5", 99)
    for prefix in (str(scan / "other"), "${ORIGIN}/other"):
        done = site.compare(read, HDF5_VDS_PREFIX=prefix)
        assert done.stdout != site.plain(read).stdout
        assert done.fallbacks == {"source_changed": 3}
        assert done.accelerated


def test_an_unflushed_write_to_a_mapped_file(site, scan):
    replicated(site, scan, "stacked")
    code = """
        writer = h5py.File("scan/part_0.h5", "r+")["frames"]
        writer[0, 3, 0] = -99
        print(h5py.File("scan/master.h5", "r+")["data"][:, 3, 0][0])
    """
    done = site.run(python(code))
    assert (done.stdout, done.redirected, done.accelerated) == ("-99\n", 0, 0)


def test_traces_lead_to_a_replica_and_a_change_retires_it(site, scan):
    MASTERS["stacked"](scan / "master.h5")
    site.sds("hint", scan / "master.h5", "--dataset", "data", "--shape", ":,1,1", "--reads", "100000")
    site.sds("optimize")
    (first,) = site.listed("replicas")
    assert len(first["sources"]) == 4
    write_frames(scan / "part_2.h5", 99)
    assert "changed" in site.refusal("export", first["id"], "out.h5")
    site.sds("optimize")
    assert [each["id"] != first["id"] for each in site.listed("replicas")] == [True]
    assert site.compare(python(READ, "scan/master.h5")).redirected == 3


def test_what_hdf5_would_convert_is_left_to_it(site, scan):
    with h5py.File(scan / "part_1.h5", "w") as file:
        file.create_dataset("frames", data=np.full(FRAMES, 1.5), compression=1)
    MASTERS["stacked"](scan / "master.h5")
    assert site.compare(python(READ, "scan/master.h5"), "auto").fallbacks["virtual_dataset"] >= 1
    assert "another type" in site.refusal("reorganize", "scan/master.h5", "--dataset", "data")


def test_every_hdf5_holds_the_sources_of_a_read_that_a_replica_served(site):
    (site.folder / "scan").mkdir()
    layout = h5py.VirtualLayout((40, 60, 900), "f4")
    for step in range(40):
        with h5py.File(site.folder / "scan" / f"{step}.h5", "w") as file:
            values = np.random.default_rng(step).random(layout.shape[1:], "f4")
            layout[step] = h5py.VirtualSource(
                file.create_dataset("map", data=values, chunks=values.shape, compression=1)
            )
    with h5py.File(site.folder / "scan" / "master.h5", "w") as file:
        file.create_virtual_dataset("data", layout, fillvalue=-1)
    site.replicate((site.folder / "scan" / "master.h5", "data", SERIES_LAYOUT))
    for library in LIBRARIES:
        command = [compile_c("moved_sources", site.folder, library), "scan", "moved"]
        plain, done = site.plain(command, **ANY_VERSION), site.run(command, **ANY_VERSION)
        assert (done.stdout, done.redirected) == (plain.stdout, 1), library
        assert int(done.stderr) < int(plain.stderr) / 4, (
            f"{library} decoded the sources, and was only to open them"
        )


@pytest.mark.parametrize("first", ["data[0, 0, 0]", "data[:9]"], ids=["by HDF5", "by SDS"])
@pytest.mark.parametrize(
    "change",
    [
        "os.rename('copy', 'moved')",
        "os.unlink('copy/part_0.h5')",
        "os.replace('copy/part_1.h5', 'copy/part_0.h5'); other = h5py.File('copy/part_0.h5')",
        "import unittest; unittest.TestCase().assertRaises(OSError, h5py.File, 'copy/part_0.h5', 'w')",
    ],
    ids=["moved", "deleted", "replaced", "overwritten"],
)
def test_an_open_dataset_keeps_its_sources(site, scan, first, change):
    MASTERS["stacked"](scan / "master.h5")
    code = f"""
        import shutil
        shutil.rmtree("moved", True), shutil.rmtree("copy", True), shutil.copytree("scan", "copy")
        data = h5py.File("copy/master.h5")["data"]
        print({first}.sum(), data[20:].sum())
        {change}
        print(data[:9].sum(), data[0, 0, 0], data[:].sum())
    """
    assert site.compare(python(code), "auto").accelerated >= 1
