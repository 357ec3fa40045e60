"""The reads of a calibration that several ranks make at once, each by itself or through MPI-IO."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import h5py
import numpy as np
from mpi4py import MPI

from sds.reorganizers.specimens import Hyperslab, Specimen, sync_and_evict
from sds.reorganizers.team import Team


class SharedRead(NamedTuple):
    """The first so many ranks each read a block, `step` apart along one axis."""

    ranks: int
    lengths: list[int]
    axis: int
    step: int

    def share_of(self, rank: int) -> Hyperslab:
        return [(rank * self.step * (a == self.axis), 1, length, 1) for a, length in enumerate(self.lengths)]

    def rank_grid(self) -> list[tuple[int, int]]:
        return [(self.ranks, self.step) if a == self.axis else (1, 0) for a in range(len(self.lengths))]


def shared_reads(shape: Sequence[int], sizes: Sequence[int], count: int) -> Iterator[SharedRead]:
    """Lines, planes and sub-cubes, by teams of each size in turn. They are the same on all ranks."""
    rng = random.Random(0)
    for number in range(count):
        axis = rng.randrange(len(shape))
        ranks = min(sizes[number % len(sizes)], shape[axis])
        others = rng.sample([a for a in range(len(shape)) if a != axis], len(shape) - 1)
        long = [*others, axis][: (number + number // len(shape)) % len(shape) + 1]
        room = [extent // ranks if a == axis else extent for a, extent in enumerate(shape)]
        shares = [
            rng.uniform(0.1, 1 if len(long) < len(shape) else 0.5) * (a in long) for a in range(len(shape))
        ]
        lengths = [max(1, int(each * share)) for each, share in zip(room, shares, strict=True)]
        yield SharedRead(ranks, lengths, axis, room[axis])


def ranks_per_core(team: Team) -> float:
    """Collective. Of the ranks that have the same cores as this one."""
    place = MPI.Get_processor_name(), os.sched_getaffinity(0)
    return team.comm.allgather(place).count(place) / len(place[1])


def _time_collective(team: Team, specimen: Specimen, read: SharedRead, aggregators: int) -> tuple[float, int]:
    """And how many aggregators MPI-IO has granted."""
    group = team.comm.Split(0 if team.rank < read.ranks else MPI.UNDEFINED)
    if team.rank >= read.ranks:
        return 0, aggregators
    assert isinstance(group, MPI.Intracomm)
    with h5py.File(specimen.path, "r", locking=False) as source:
        offset = source["data"].id.get_offset()
    # ROMIO would take one aggregator on each host, and none where the ranks' blocks do not interleave.
    hints = MPI.Info.Create(
        {"cb_nodes": str(aggregators), "cb_config_list": "*:*", "romio_cb_read": "enable"}
    )
    start = [each[0] for each in read.share_of(team.rank)]
    selected = MPI.DOUBLE.Create_subarray(list(specimen.dataset.shape), read.lengths, start).Commit()
    file = MPI.File.Open(group, str(specimen.path), MPI.MODE_RDONLY, hints)
    file.Set_view(offset, MPI.DOUBLE, selected)
    granted, out = file.Get_info(), np.empty(prod(read.lengths))
    team.wait([group.Ibarrier()])
    began = time.perf_counter()
    file.Read_all(out)
    seconds, used = time.perf_counter() - began, granted.get("cb_nodes") or ""
    file.Close()
    for handle in (selected, hints, granted, group):
        handle.Free()
    return seconds, int(used) if used.isdecimal() else aggregators


def time_shared(team: Team, specimen: Specimen, read: SharedRead, aggregators: int) -> tuple[float, int]:
    """Collective, and cold. The slowest rank's seconds, and the aggregators. With none, it is independent."""

    def wait_for_all() -> None:
        team.wait([team.comm.Ibarrier()])

    sync_and_evict(specimen.files)
    wait_for_all()
    seconds = 0.0
    if aggregators:
        seconds, aggregators = _time_collective(team, specimen, read, aggregators)
    elif team.rank < read.ranks:
        seconds = specimen.time_read(read.share_of(team.rank), wait_for_all)
    else:
        wait_for_all()
    wait_for_all()
    return team.comm.allreduce(seconds, MPI.MAX), aggregators
