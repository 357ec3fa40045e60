import h5py
import hdf5plugin
import numpy as np

from support.data import read_series
from support.site import python
from support.tables import awkward_columns, write_tables


def test_a_compressed_replica_is_served_listed_and_exported_with_no_plugin(site):
    values = np.arange(40 * 60 * 90, dtype=">f4").reshape(40, 60, 90)
    with h5py.File(site.folder / "a.h5", "w") as file:
        data = file.create_dataset("run/data", data=values, **hdf5plugin.Zstd())
        data.attrs.update(units="K", range=np.array([1, 2], ">i2"), link=file.ref, nothing=h5py.Empty("f4"))
        file.attrs["title"], file["run"].attrs["number"] = np.bytes_("fixed"), 7
    site.sds("reorganize", "a.h5", "--dataset", "run/data", "--tile", "40,8,8", "--codec", "ratio")
    (replica,) = site.listed("replicas")
    assert replica["codec"] == "ratio" and replica["ratio"] == values.nbytes / replica["bytes"] > 5
    program = read_series("a.h5", "run/data")
    program[2] = "import hdf5plugin\n" + program[2]
    assert site.compare(program).redirected == 3

    site.sds("export", replica["id"], "out.h5")
    assert '"K"' in site.plain(["h5dump", "-d", "/run/data", "-c", "1,1,3", "out.h5"]).stdout
    with h5py.File(site.folder / "out.h5") as file:
        data = file["run/data"]
        assert (data[...].tobytes(), data.dtype, data.chunks, data.compression) == (
            values.tobytes(),
            values.dtype,
            (40, 8, 8),
            "gzip",
        )
        assert (sorted(data.attrs), data.attrs["range"].dtype) == (["nothing", "range", "units"], ">i2")
        assert (file.attrs["title"], file["run"].attrs["number"]) == (b"fixed", 7)
    assert "exists" in site.refusal("export", replica["id"], "out.h5")
    assert "is the source" in site.refusal("export", replica["id"], "a.h5", "--force")


def test_a_sorted_replica_is_exported_in_its_order(site):
    columns = awkward_columns()
    path, order = write_tables(site.folder / "a.h5", columns), np.argsort(columns["x"], kind="stable")
    for folder, name in zip(
        site.replicate(*[(path, n, {"sort_by": b"x"}) for n in ("group", "records")]),
        ("group", "records"),
        strict=True,
    ):
        site.sds("export", folder.name, "out.h5", "--force")
        with h5py.File(site.folder / "out.h5") as file:
            assert np.array_equal(file[name]["xyz"][...], columns["xyz"][order])


def test_decoding_threads_are_gone_after_a_read_and_work_after_a_fork(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.random.default_rng(0).integers(0, 99, (2000, 2000))
    site.sds("reorganize", "a.h5", "--dataset", "data", "--codec", "speed")
    code = """
        data, before = h5py.File("a.h5")["data"], os.listdir("/proc/self/task")
        print(data[...].sum(), os.listdir("/proc/self/task") == before, flush=True)
        if os.fork() == 0:
            print(data[...].sum(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert site.compare(python(code)).redirected == 2
