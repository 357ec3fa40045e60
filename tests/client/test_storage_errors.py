"""An error of the storage costs one read its speed, and is not taken for damage."""

import errno

import pytest

from support.compilers import compile_c
from support.data import read_series, write_maps
from support.site import python


def failing(site, name, error, times=1):
    library = compile_c("unreadable", site.folder, "none", ["-shared", "-fPIC"])
    return {"LD_PRELOAD": str(library), "FAIL_NAME": name, "FAIL_ERRNO": str(error), "FAIL_TIMES": str(times)}


@pytest.mark.parametrize("name", ["/routes/", "/manifest", "/index", "/tiles."])
@pytest.mark.parametrize(
    ("error", "reason"),
    [(errno.EIO, "storage_error"), (errno.ESTALE, "storage_error"), (errno.EMFILE, "out_of_resources")],
)
def test_the_next_read_is_redirected_again(served, maps, name, error, reason):
    done = served.compare(read_series(maps), **failing(served, name, error))
    assert done.report == {"reads": 3, "redirected": 2, "fallbacks": {reason: 1}}


def test_the_same_for_a_merged_replica(site):
    paths = [write_maps(site.folder / f"{step}.h5", offset=step) for step in range(3)]
    site.sds("reorganize", *paths, "--dataset", "data")
    done = site.compare(read_series(paths[1]), **failing(site, "/manifest", errno.EIO))
    assert done.report == {"reads": 3, "redirected": 2, "fallbacks": {"storage_error": 1}}


def test_storage_that_keeps_failing_is_left_alone_for_a_while(served, maps):
    code = """
        import time
        data = h5py.File(sys.argv[1])["data"]
        print([data[0, 0, 0] for _ in range(4)])
        time.sleep(1.1)
        print(data[0, 0, 0])
    """
    done = served.compare(python(code, maps), **failing(served, "/tiles.", errno.EIO, times=3))
    assert done.report == {"reads": 5, "redirected": 1, "fallbacks": {"storage_error": 4}}
