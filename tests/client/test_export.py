import h5py
import hdf5plugin
import numpy as np
import pytest

from sds.client.export import export
from sds.core import native
from sds.proto.array_pb2 import SPEED
from sds.proto.replica_pb2 import Manifest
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


def exported(folder):
    path = folder.parents[2] / "out.h5"
    export(Manifest.FromString(native.read_manifest(folder)), folder, path)
    return h5py.File(path)


def test_odd_dimension_scales_change_no_shape_and_stop_no_export(site):
    values, paths = np.arange(24.0).reshape(6, 4), []
    for case in ("longer", "shorter", "sibling", "no_sibling", "no_scale", "text", "copy", "unreadable"):
        paths.append(site.folder / f"{case}.h5")
        with h5py.File(paths[-1], "w") as file, h5py.File(site.folder / "copied.h5", "a") as copied:
            times = np.arange({"longer": 10, "shorter": 3}.get(case, 6))
            scale = file.create_dataset("t", data=times, maxshape=(None,), compression="gzip")
            scale.make_scale("t")
            file["data"], file["other"] = values, np.zeros(9 if "sibling" in case else 6)
            for name in ("data", "other"):
                file[name].dims[0].attach_scale(scale)
            if case == "no_sibling":
                file.attrs["_NCProperties"] = np.bytes_("version=2")
                del file["other"]
            elif case == "no_scale":
                del file["t"]
            elif case == "text":
                file["data"].attrs["DIMENSION_LIST"] = "t"
            elif case == "copy":
                file.copy("data", copied)
                paths[-1] = site.folder / "copied.h5"
            elif case == "unreadable":
                scale.id.write_direct_chunk((0,), b"not gzip")
    folders = site.replicate(*[(path, "data", {}) for path in paths])
    assert len(folders) == len(paths)
    for folder in folders:
        source = Manifest.FromString(native.read_manifest(folder)).dataset.source.path
        with exported(folder) as file:
            assert file["data"][...].tolist() == values.tolist(), source
            times = file["t"][...].tolist() if "t" in file else None
            assert times == (list(range(6)) if source.endswith(b"sibling.h5") else None), source


def test_a_type_that_numpy_lacks_is_exported(site):
    kind, values = h5py.h5t.STD_I32LE.copy(), np.arange(9, dtype="i4")
    kind.set_size(3)
    with h5py.File(path := site.folder / "a.h5", "w") as file:
        data = h5py.h5d.create(file.id, b"data", kind, h5py.h5s.create_simple((9,)))
        data.write(h5py.h5s.ALL, h5py.h5s.ALL, values)
    with exported(*site.replicate((path, "data", {"codec": SPEED}))) as file:
        file["data"].id.read(h5py.h5s.ALL, h5py.h5s.ALL, found := np.zeros(9, "i4"))
        assert found.tolist() == values.tolist() and file["data"].id.get_type() == kind


@pytest.mark.parametrize(("scale", "fills"), [("auto", (7, 7)), ([0.5, 2.0], (7, 7)), ("0.01", (7, 1))])
def test_an_odd_scale_factor_on_which_steps_agree_is_kept(site, scale, fills):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for n, fill in enumerate(fills):
            file[f"s{n}/t"] = np.array([1, -32767], "i2")
            file[f"s{n}/t"].attrs.update(scale_factor=scale, missing_value=fill)
    site.sds("reorganize", "a.h5", "--dataset", "s*/t")
    with exported(*site.home.replicas.iterdir()) as file:
        np.testing.assert_array_equal(file["s0/t"], [[1, -32767], [np.nan if 1 in fills else 1, -32767]])
        assert np.array_equal(file["s0/t"].attrs["scale_factor"], scale)


def test_a_source_out_of_reach_is_not_called_stale(site):
    (here := site.folder / "here").mkdir()
    with h5py.File(here / "a.h5", "w") as file:
        file["data"] = np.arange(9)
    (folder,) = site.replicate((here / "a.h5", "data", {}))
    away = here.rename(site.folder / "away")
    said = site.refusal("export", folder.name, "out.h5")
    assert "cannot access" in said and "here/a.h5" in said and "stale" not in said
    away.rename(here)
    site.sds("export", folder.name, "out.h5")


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
