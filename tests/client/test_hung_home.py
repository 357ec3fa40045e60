"""A home on shared storage that stops answering holds up no read."""

import subprocess
import sys
import time

import pytest

from sds.client.running.preload import SHIM
from support.data import read_series, write_maps
from support.site import python
from support.slowfs import mounted, needs_fuse, resume, stop
from support.tables import awkward_columns, write_tables

pytestmark = needs_fuse


@pytest.fixture
def remote(served):
    with mounted(served.home.root, served.folder / "mount") as slow:
        served.environment["SDS_HOME"] = str(slow.mount)
        yield slow


def test_a_shared_home_that_answers_serves_and_gets_every_read(served, maps, remote):
    code = "data = h5py.File(sys.argv[1])['data']; [data[0, 0, 0] for _ in range(500)]; os._exit(0)"
    assert served.run(python(code, maps)).redirected == 500
    assert served.compare(read_series(maps)).redirected == 3
    served.environment["SDS_HOME"] = str(served.home.root)
    assert served.listed("status")["redirected"] == 503
    assert not list(served.home.spool.iterdir())


def test_a_home_that_hangs_from_the_start(served, maps, remote):
    stop(remote)
    assert served.compare(read_series(maps), timeout=30).fallbacks == {"home_not_answering": 3}
    path = write_tables(served.folder / "table.h5", awkward_columns())
    code = f"from sds.client import query; print(len(query({str(path)!r}, 'group', 'step == 1')['e']))"
    assert served.plain([sys.executable, "-c", code], timeout=30).stdout == "100\n"


@pytest.mark.parametrize("reads_meanwhile", [0, 3], ids=["at exit", "in mid-run"])
@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_a_home_that_hangs_later(served, maps, remote, reads_meanwhile, leave):
    code = f"""
        import time
        h5py.File(sys.argv[1])["data"][0, 0, 0]
        data = h5py.File(sys.argv[2])["data"]
        print(sum(data[0, 0, 1] for _ in range(2000)), flush=True)
        sys.stdin.readline()
        for x in range({reads_meanwhile}):
            print(data[0, 0, x], flush=True)
            time.sleep(0.6)
        {leave}(5)
    """
    command = python(code, maps, write_maps(served.folder / "other.h5"))
    environment = served.environment | {"LD_PRELOAD": str(SHIM), "SDS_ROUTE": "always"}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        try:
            assert program.stdout.readline() == b"2000.0\n"
            stop(remote)
            time.sleep(1.1)  # until the kernel's cached attributes have lapsed
            printed = program.communicate(b"\n", timeout=30)[0]
        finally:
            resume(remote)
    assert (printed.split(), program.returncode) == ([b"0.0", b"1.0", b"2.0"][:reads_meanwhile], 5)


@pytest.mark.parametrize("kind", ["tiled", "merged", "proven by hashes"])
def test_a_home_that_hangs_while_it_serves(site, kind):
    """The request that hung ends after HDF5 has served the read, and must leave the result alone."""
    paths = [
        write_maps(site.folder / f"{step}.h5", offset=step) for step in range(2 if kind == "merged" else 1)
    ]
    site.sds(
        "reorganize", *paths, "--dataset", "data", "--tile", "1,60,90", "--order", "0,1,2", "--codec", "none"
    )
    if kind == "proven by hashes":
        paths[0].touch()
    code = """
        import time
        data = h5py.File("0.h5")["data"]
        data[0]
        os.kill(int(sys.argv[1]), 19)
        values = data[20:30]
        print(values.sum(dtype="f8"), data[31].sum(dtype="f8"))
        values[...] = -1
        os.kill(int(sys.argv[1]), 18)
        time.sleep(1.2)
        print(values.max(), data[32].sum(dtype="f8"))
    """
    with mounted(site.home.root, site.folder / "mount") as slow:
        done = site.compare(python(code, str(slow.process.pid)), timeout=30, SDS_HOME=str(slow.mount))
    assert done.report == {"reads": 4, "redirected": 2, "fallbacks": {"home_not_answering": 2}}
