"""MPI programs that read collectively gain with no replica, and end as they do without SDS."""

import re

import h5py
import numpy as np
import pytest

from support.compilers import MPIEXEC, PARALLEL_LIBRARIES, compile_c, compile_fortran
from support.originals import settle
from support.site import Site
from support.slowfs import mounted, needs_fuse

MAPS = 12


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("maps"), calibrated=False)
    values = np.arange(MAPS << 16, dtype="f4").reshape(MAPS, 256, 256)
    with h5py.File(site.folder / "gzip.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(1, 256, 256), compression=1, shuffle=True)
    for name, shape in (
        ("maps.h5", values.shape),
        ("dense.h5", (MAPS * 16, 16, 256)),
        ("half.h5", (2 * MAPS, 128, 256)),
    ):
        with h5py.File(site.folder / name, "w") as file:
            file["data"] = values.reshape(shape)
    with h5py.File(site.folder / "sparse.h5", "w") as file:
        file.create_dataset("data", (MAPS, 4096, 256), "f4")[:, :256] = values
    settle()
    return site


@pytest.fixture(scope="module", params=PARALLEL_LIBRARIES)
def job(maps, request):
    return [MPIEXEC[request.param], "-n", "3", compile_c("uneven", maps.folder, request.param)]


@pytest.mark.parametrize("fate", ["late", "stopped"])
def test_ranks_decode_each_chunk_once(maps, job, fate, tmp_path):
    done = maps.compare([*job, "gzip.h5", fate], "auto", SDS_LOG=str(tmp_path / "log"), timeout=60)
    assert done.accelerated == 4
    assert (
        MAPS <= sum(map(int, re.findall(r"decoded_chunks=(\d+)", (tmp_path / "log").read_text()))) < 2 * MAPS
    )


def test_a_job_with_a_killed_rank_ends_as_it_does_plain(maps, job):
    command = [*job, "gzip.h5", "killed"]
    plain, done = (
        maps.plain(command, status=None, timeout=60),
        maps.run(command, "auto", status=None, timeout=60),
    )
    for each in plain, done:
        assert each.returncode != 0 and "BAD TERMINATION" in each.stdout
    assert done.accelerated > 0


def test_unfiltered_data_is_left_to_the_aggregators_where_the_ranks_pieces_lie_close(maps, job):
    assert maps.compare([*job, "sparse.h5", "punctual"], "auto", timeout=60).accelerated == 4
    assert maps.compare([*job, "dense.h5", "punctual"], "auto", timeout=60).accelerated == 0


@needs_fuse
def test_on_shared_storage_the_pieces_have_to_be_sparser(maps, tmp_path):
    job = [MPIEXEC["mpich"], "-n", "3", compile_c("uneven", maps.folder, "mpich")]
    with mounted(maps.folder, tmp_path / "slow") as slow:
        assert maps.compare([*job, slow.mount / "maps.h5", "punctual"], "auto", timeout=60).accelerated == 0
        assert maps.compare([*job, slow.mount / "gzip.h5", "punctual"], "auto", timeout=60).accelerated == 4


@needs_fuse
def test_shared_storage_streams_a_span_of_which_the_ranks_need_much(maps, tmp_path):
    job = [MPIEXEC["mpich"], "-n", "3", compile_c("uneven", maps.folder, "mpich")]
    with mounted(maps.folder, tmp_path / "slow") as slow:
        for name, is_streamed in ("half.h5", True), ("maps.h5", False):
            before = slow.requests()["bytes_read"]
            done = maps.run([*job, slow.mount / name, "punctual", "independent"], "auto", timeout=60)
            assert done.accelerated == 4
            assert (slow.requests()["bytes_read"] - before > 2 << 20) == is_streamed
            assert done.stdout == maps.plain([*job, name, "punctual", "independent"], timeout=60).stdout


def test_fortran(maps):
    program = compile_fortran("collective", maps.folder, "mpich")
    assert (
        maps.compare([MPIEXEC["mpich"], "-n", "2", program, "gzip.h5"], "auto", timeout=60).accelerated == 2
    )
