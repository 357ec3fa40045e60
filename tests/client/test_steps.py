"""One file, or one group, for each time step."""

import h5py
import netCDF4
import numpy as np
import pytest

from support.data import flip, read_replica
from support.files import opened_among
from support.site import CORPUS, SDS, python

GRID = (150, 200)
FOLLOW = """
    import glob
    for path in sorted(glob.glob("step_*.h5"), key=lambda path: (len(path), path)):
        with h5py.File(path) as file:
            print(file["data"][..., int(sys.argv[1]), 7].tolist())
"""


def write_step(site, number, shape=GRID, dtype="f4", **options):
    path = site.folder / f"step_{number}.h5"
    with h5py.File(path, "w") as file:
        values = np.arange(np.prod(shape)).reshape(shape) + number / 4
        file.create_dataset("data", data=values, dtype=dtype, **{"chunks": shape, "compression": 1} | options)
    return path


def write_steps(site, numbers, **options):
    return [write_step(site, number, **options) for number in numbers]


def test_a_traced_run_of_files_is_merged_and_then_grows_and_changes(site):
    paths = write_steps(site, range(12))
    site.run(python(FOLLOW, "3"), route="auto")
    site.sds("optimize")
    (merged,) = site.listed("replicas")
    assert merged["sources"] == list(map(str, paths)) and merged["tile"][0] == 12
    assert site.compare(python(FOLLOW, "99"), route="auto").redirected == 12
    assert "keep what there is" in site.sds("optimize", paths[3]).stdout

    paths[2].unlink()
    write_step(site, 5, shape=GRID, shuffle=True)
    write_steps(site, range(12, 16))
    assert site.compare(python(FOLLOW, "4"), route="auto").report == {
        "reads": 15,
        "redirected": 10,
        "fallbacks": {"no_replica": 5},
    }
    site.sds("optimize")
    assert [(replica["id"] == merged["id"], replica["steps"]) for replica in site.listed("replicas")] == [
        (True, 12),
        (False, 5),
    ]
    assert site.compare(python(FOLLOW, "8"), route="auto").redirected == 15


def test_later_files_need_neither_their_routes_nor_the_subfiles(site):
    site.sds("reorganize", *write_steps(site, range(12)), "--dataset", "data")
    remove = """
            files = glob.glob("home/routes/*") + glob.glob("home/replicas/*/t*")
            for stored in files if path == "step_1.h5" else []:
                os.truncate(stored, 0)
    """
    assert site.run(python(FOLLOW.rstrip() + remove, "3"), route="auto").redirected == 12


def test_by_hand_in_natural_order_with_unequal_and_odd_files(site):
    paths = [write_step(site, number, (1 + number % 3, 20, 30)) for number in (10, 9, 1, 2)]
    odd = [write_step(site, 3, (1, 20, 31)), write_step(site, 4, (1, 20, 30), "i4")]
    said = site.sds(
        "reorganize", *paths, *odd, "--dataset", "data", "--ranks", "2", "--memory", "45K", "--tile", "3,4,4"
    ).stdout
    assert "step_3.h5:/data: its shape is 1,20,31" in said and "step_4.h5:/data: its type" in said
    (merged,) = site.listed("replicas")
    expected = np.concatenate(
        [h5py.File(site.folder / f"step_{number}.h5")["data"] for number in (1, 2, 9, 10)]
    )
    assert np.array_equal(read_replica(merged["path"], (0, 0, 0), (8, 20, 30), "f4"), expected)
    assert site.compare(python(FOLLOW, "3")).report == {
        "reads": 6,
        "redirected": 4,
        "fallbacks": {"no_replica": 2},
    }
    site.sds("export", merged["id"], "all.h5")
    assert np.array_equal(h5py.File(site.folder / "all.h5")["data"], expected)

    more = [write_step(site, number, (2, 20, 30)) for number in (11, 12)]
    said = site.sds("reorganize", *paths, *more, "--dataset", "data", "--tile", "3,4,4").stdout
    assert [line.split()[0] for line in said.splitlines()] == ["Found", "Built"]
    assert [replica["steps"] for replica in site.listed("replicas")] == [4, 2]
    flip(site.home.replicas / merged["id"] / "manifest", 40)
    assert site.compare(python(FOLLOW, "3")).fallbacks == {"damaged_replica": 4, "no_replica": 2}


@pytest.mark.parametrize("shape", [(20, 30), (1, 20, 30)])
def test_any_selection_of_a_step(site, shape):
    paths = write_steps(site, range(3), shape=shape)
    site.sds("reorganize", *paths, "--dataset", "data", "--codec", "speed")
    code = """
        for number in range(3):
            data = h5py.File(f"step_{number}.h5")["data"]
            mask = np.arange(600).reshape(data.shape) % 41 == 0
            for index in ..., np.s_[..., ::3, 2::7], np.s_[..., [1, 2, 9]], mask:
                print(data[index].tolist())
    """
    assert site.compare(python(code)).redirected == 12


def test_sibling_groups(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for step in range(11):
            file.create_dataset(
                f"step{step}/t", data=np.full(GRID, step) + np.arange(GRID[1]), chunks=GRID, compression=1
            )
    program = python("file = h5py.File('a.h5'); print([file[f'step{n}/t'][9, 9] for n in range(11)])")
    site.run(program)
    site.sds("optimize")
    assert site.compare(program, route="auto").redirected == 11
    site.sds("reorganize", "a.h5", "--dataset", "step*/t", "--tile", "11,1,50")
    assert [(replica["dataset"], replica["steps"]) for replica in site.listed("replicas")] == [
        ("/step*/t", 11)
    ] * 2


def test_each_files_own_scale_applies(site):
    for step in range(3):
        with netCDF4.Dataset(site.folder / f"{step}.nc", "w") as file:
            data = file.createVariable("data", "i2", (file.createDimension("x", 50),))
            data.scale_factor, data.add_offset = 1 + step, 10 * step
            data[:] = np.arange(50) * 6 + 20
    site.sds("reorganize", "0.nc", "1.nc", "2.nc", "--dataset", "data")
    assert (
        site.compare(
            python("import netCDF4; print([netCDF4.Dataset(f'{n}.nc')['data'][7] for n in range(3)])")
        ).redirected
        == 3
    )


def test_many_files_under_a_low_limit_of_descriptors(site):
    paths = write_steps(site, range(400), shape=(8, 8))
    limited = ["sh", "-c", 'ulimit -n 100 && exec "$@"', "sh"]
    site.plain([*limited, SDS, "reorganize", *paths, "--dataset", "data"])
    assert site.compare([*limited, *python(FOLLOW, "3")]).redirected == 400


def test_only_the_replica_of_the_variable_is_opened_and_only_once(site):
    for step in range(3):
        with h5py.File(site.folder / f"step_{step}.h5", "w") as file:
            for number in range(300):
                file[f"v{number}"] = np.arange(4) + number + step
    names = [word for number in range(300) for word in ("--dataset", f"v{number}")]
    site.sds("reorganize", *site.folder.glob("step_*.h5"), *names)
    code = """
        for step in range(3):
            with h5py.File(f"step_{step}.h5") as file:
                print([int(file[f"v{number}"][1]) for number in range(int(sys.argv[1]))])
    """
    manifests = list(site.home.replicas.glob("*/manifest"))
    with opened_among(manifests) as opened:
        assert site.compare(python(code, "2")).redirected == 6
    assert (len(manifests), len(opened)) == (300, 2)
    with opened_among(manifests) as opened:
        assert site.compare(python(code, "300")).redirected == 900
    assert len(opened) == 300


@pytest.mark.skipif(not CORPUS.is_dir(), reason="there is no corpus beside the checkout")
@pytest.mark.parametrize(
    ("files", "name"), [("INS_Rayleigh*", "temp"), ("*behel.pvol*", "dataset1/data1/data")]
)
def test_flash_and_radar_series(site, files, name):
    paths = sorted(CORPUS.rglob(files))
    site.sds("reorganize", *paths, "--dataset", name)
    assert [replica["steps"] for replica in site.listed("replicas")] == [3]
    code = (
        "for path in sys.argv[2:]: data = h5py.File(path)[sys.argv[1]]; "
        "print(data[5].tobytes(), data[...].sum())"
    )
    assert site.compare(python(code, name, *paths)).redirected == 6
