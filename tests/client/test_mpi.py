"""Programs that read through MPI-IO, on Debian's parallel HDF5 and on a later one."""

import h5py
import numpy as np
import pytest

from support.compilers import MPIEXEC, PARALLEL_LIBRARIES, compile_c
from support.data import SERIES_LAYOUT, write_maps
from support.site import Site

pytestmark = pytest.mark.parametrize("library", PARALLEL_LIBRARIES)


@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (8, 8, 8)}, {"chunks": (8, 8, 8), "compression": 1}], ids=str
)
def test_collective_reads_when_ranks_choose_differently(served, maps, storage, library):
    path = served.folder / "shared.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=np.arange(40 * 16 * 16, dtype="f4").reshape(40, 16, 16), **storage)
    served.replicate((path, "data", SERIES_LAYOUT))
    program = compile_c("collective", served.folder, library)
    done = served.compare([MPIEXEC[library], "-n", "3", program, path, maps], timeout=60)
    assert done.report == {"reads": 10, "redirected": 7, "fallbacks": {"routing_off": 3}}
    command = [MPIEXEC[library], "-n", "3", program, path, maps]
    assert served.compare(command, "original", timeout=60).accelerated == 7


def test_mpi_io_does_not_guess_between_open_files_of_one_name(served, maps, library):
    twin = write_maps(served.folder / maps.name, offset=1)
    done = served.compare(
        [MPIEXEC[library], "-n", "1", compile_c("collective", served.folder, library), maps, twin]
    )
    assert done.fallbacks == {"unknown_file": 4}


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("crowded"))
    values = np.arange(40 * 4 * 4, dtype="f4").reshape(40, 4, 4)
    with h5py.File(site.folder / "a.h5", "w", userblock_size=512) as file:
        file["data"], file["nameless"], file["last"], file["type"] = values, -values, 1, np.dtype(">f8")
        file.create_dataset("committed", data=2 * values, dtype=file["type"])
        for number in range(9000):
            file[f"others/{number}"] = number
    site.replicate(*[(site.folder / "a.h5", name, {}) for name in ("committed", "nameless")])
    return site


@pytest.mark.parametrize("rank", ["0", "1"])
def test_a_rank_that_reads_alone_touches_no_collective_metadata(crowded, library, rank):
    program = compile_c("collective_metadata", crowded.folder, library)
    done = crowded.compare([MPIEXEC[library], "-n", "2", program, "a.h5", rank], MPIEXEC_TIMEOUT="60")
    assert "calls 0, growth 0, hits 0," in done.stdout
    assert done.report == {"reads": 3, "redirected": 2, "fallbacks": {"no_replica": 1}}
    assert {each["dataset"] for each in crowded.listed("patterns")} == {"/data", "/committed", "/nameless"}
    command = [MPIEXEC[library], "-n", "2", program, "a.h5", rank]
    assert crowded.compare(command, "original", MPIEXEC_TIMEOUT="60").accelerated == 3


def test_the_column_by_which_rows_are_chosen_is_recognized(site, library):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["table/key"] = file["table/value"] = np.arange(1000, dtype="f4")
    site.run([MPIEXEC[library], "-n", "1", compile_c("sifting", site.folder, library), "a.h5"])
    assert "3 points, non-contiguous; after all of /table/key" in site.sds("patterns", "--all").stdout
