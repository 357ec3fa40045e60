"""Losing or damaging what SDS has stored costs only speed."""

import os
import shutil

import pytest

from support.data import flip, read_series
from support.site import python


def truncate(path):
    os.truncate(path, path.stat().st_size // 200)


def flip_throughout(path):
    for offset in range(30, path.stat().st_size, 64):
        flip(path, offset)


def delete(path):
    path.unlink()


def files(site, name):
    return list(site.home.routes.iterdir() if name == "route" else site.home.replicas.glob(f"*/{name}*"))


@pytest.mark.parametrize("harm", [truncate, flip_throughout, delete])
@pytest.mark.parametrize("name", ["tiles", "index", "manifest", "route"])
def test_reads_fall_back_and_verify_finds_it(served, maps, name, harm):
    for path in files(served, name):
        harm(path)
    done = served.compare(python("print(h5py.File(sys.argv[1])['data'][:, 50:, 3].tolist())", maps))
    reason = "damaged_replica" if name != "route" else "no_replica" if harm is delete else "damaged_route"
    assert done.report == {"reads": 1, "redirected": 0, "fallbacks": {reason: 1}}
    assert "damaged" in served.refusal("verify")
    if name == "route":
        assert served.compare(read_series(maps)).redirected == 3
    else:
        assert list(served.home.replicas.iterdir()) == list(served.home.routes.iterdir()) == []
    served.sds("verify")


@pytest.mark.parametrize(
    "harm",
    ["os.truncate(path, 10)", "open(path, 'r+b').write(bytes(os.path.getsize(path)))", "os.unlink(path)"],
)
def test_damage_in_mid_run(served, maps, harm):
    code = f"""
        import glob
        data = h5py.File(sys.argv[1])["data"]
        print(data[:, 0, 0].tolist())
        stored = glob.glob("home/r*/*/*") + glob.glob("home/routes/*")
        for path in stored if "SDS_REPORT_FOLDER" in os.environ else []:
            {harm}
        print(data[:, 59, 89].tolist(), data[:, 58, 80].tolist())
    """
    done = served.compare(python(code, maps))
    assert (done.report["reads"], done.redirected) == (3, 1)


def test_a_sound_replica_takes_over_from_a_damaged_one(served, maps):
    damaged = files(served, "manifest")
    served.replicate((maps, "data", {}))
    delete(*damaged)
    assert served.compare(read_series(maps)).redirected == 3


def test_a_fifo_in_a_files_place_does_not_hang_the_program(served, maps):
    (index,) = files(served, "index")
    index.unlink()
    os.mkfifo(index)
    assert served.compare(read_series(maps), timeout=30).fallbacks == {"damaged_replica": 3}


def test_a_replica_that_was_deleted_by_hand_is_built_again(served, maps):
    served.run(read_series(maps), route="never")
    shutil.rmtree(*served.home.replicas.iterdir())
    served.sds("optimize")
    assert served.compare(read_series(maps), route="auto").redirected == 3
