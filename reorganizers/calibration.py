"""Times reads on the storage of SDS_HOME, for the cost model to be fitted to."""

import random
import time
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

from sds.core import native
from sds.proto.array_pb2 import Layout
from sds.proto.model_pb2 import Calibration, Measurement, Striping
from sds.reorganizers.specimens import (
    Bytes,
    Hyperslab,
    Specimen,
    field,
    sync_and_evict,
    write_replica,
    write_source,
)
from sds.reorganizers.team import Team

_CUBE = (72, 120, 448)  # of doubles: its planes are far larger than HDF5's sieve buffer
_TILINGS = [  # the three transpositions of the paper, then tiles of three sizes
    ((1, 2, 0), (72, 1, 8)),
    ((2, 0, 1), (72, 120, 1)),
    ((0, 1, 2), (1, 8, 448)),
    ((0, 1, 2), (24, 24, 32)),
    ((0, 2, 1), (8, 8, 8)),
]
_SECONDS_PER_GROUP = 3  # slow storage gets fewer reads, not a longer wait
_SECONDS_PER_READ = 0.005
_PARALLEL_READS = 6


def _hyperslabs(shape: Sequence[int], count: int, rng: random.Random) -> Iterator[Hyperslab]:
    """Lines, planes and sub-cubes in turn, of many sizes, in every direction, and some with strides."""
    for number in range(count):
        long = rng.sample(range(len(shape)), number % len(shape) + 1)
        longest = 1 if len(long) < 3 else 0.6
        hyperslab = []
        for axis, extent in enumerate(shape):
            stride = 2 if number % 8 == 7 and axis in long else 1
            share = min(longest, 2 ** rng.uniform(-3.5, 1)) if axis in long else 0
            length = max(1, int(extent * share) // stride)
            hyperslab.append((rng.randrange(extent - (length - 1) * stride), stride, length, 1))
        yield hyperslab


def _long_runs() -> Iterator[Hyperslab]:
    """Other reads all fill HDF5's sieve buffer, so only these tell a byte's cost from a request's."""
    for planes in (1, 2, 3, 5, 8, 13, 21, 34):
        yield [(planes, 1, planes, 1), *((0, 1, extent, 1) for extent in _CUBE[1:])]


class _Calibrator:
    def __init__(self, team: Team, folder: Path, striping: Striping) -> None:
        self.result = Calibration()
        self._team, self._folder, self._striping = team, folder, striping.SerializeToString()
        self._rng = random.Random(team.rank)
        self._selection = 0
        self._buffer: Bytes = np.ones(prod(_CUBE) * 8 // (1 if team.rank == 0 else 4), np.uint8)

    def _record(
        self,
        specimen: Specimen,
        hyperslab: Hyperslab,
        seconds: float,
        cold: bool,
        processes: int = 1,
        collective: bool = False,
    ) -> None:
        layout: Layout | None = specimen.layout
        features = native.read_features(
            specimen.dataset.SerializeToString(),
            layout.SerializeToString() if layout else None,
            hyperslab,
            self._striping,
            processes,
            collective,
            warm=not cold,
        )
        self.result.measurements.append(
            Measurement(features=features, seconds=seconds, selection=self._selection, cold=cold)
        )

    def write_cube(self) -> list[Specimen]:
        """The same values, contiguous and in each tiling."""
        values = field(_CUBE, "f8", 0.05)
        specimens = [write_source(self._folder / "cube.h5", values)]
        began = time.perf_counter()
        for number, (order, tile) in enumerate(_TILINGS):
            specimens.append(
                write_replica(self._folder / f"cube.{number}", values, order, tile, self._buffer)
            )
        sync_and_evict([file for specimen in specimens for file in specimen.files], sync=True)
        # A build also reads its source, and may go through scratch files.
        self.result.build_bytes_per_second = len(_TILINGS) * values.nbytes / (time.perf_counter() - began) / 2
        return specimens

    def write_chunked(self) -> list[Specimen]:
        noisy, smooth = field((12, 128, 192), "f4", 0.05), field((32, 96, 128), "f4", 0)
        specimens = [
            write_source(
                self._folder / "maps.h5", noisy, chunks=(1, 128, 192), compression="gzip", shuffle=True
            ),
            write_source(self._folder / "fine.h5", smooth, chunks=(4, 12, 16), compression="gzip"),
            write_source(self._folder / "lzf.h5", noisy, chunks=(6, 32, 48), compression="lzf", shuffle=True),
            write_source(self._folder / "raw.h5", field((48, 128, 256), "f4", 0.05), chunks=(12, 16, 32)),
        ]
        sync_and_evict([specimen.path for specimen in specimens], sync=True)
        return specimens

    def _time_cold(self, specimen: Specimen, hyperslab: Hyperslab) -> float:
        """Short reads are the noisy ones, and cheap to repeat."""
        samples: list[float] = []
        while len(samples) < 3 or (len(samples) < 7 and sum(samples) < _SECONDS_PER_READ):
            sync_and_evict(specimen.files)
            samples.append(specimen.time_read(hyperslab, self._buffer))
            if samples[0] > _SECONDS_PER_READ:
                break
        return float(np.median(samples))

    def random_reads(self, specimen: Specimen, count: int) -> list[Hyperslab]:
        return list(_hyperslabs(specimen.dataset.shape, count, self._rng))

    def time_alone(
        self, specimens: Sequence[Specimen], reads: Sequence[Hyperslab], progress: tuple[float, float]
    ) -> None:
        """Each selection in each specimen, cold and then warm."""
        deadline = time.monotonic() + _SECONDS_PER_GROUP
        for number, hyperslab in enumerate(reads):
            for specimen in specimens:
                self._record(specimen, hyperslab, self._time_cold(specimen, hyperslab), cold=True)
                self._record(specimen, hyperslab, specimen.time_read(hyperslab, self._buffer), cold=False)
            self._selection += 1
            self._team.report(progress[0] + (progress[1] - progress[0]) * number / len(reads))
            if number >= 5 and time.monotonic() > deadline:
                break

    def time_storage(self, specimen: Specimen) -> None:
        """One small and one large request, for Smart-IO's optimized chunk size."""
        samples: dict[int, list[float]] = {4 << 10: [], 2 << 20: []}
        with specimen.path.open("rb", buffering=0) as file:
            for number in range(5):
                for size, seconds in samples.items():
                    sync_and_evict(specimen.files)
                    file.seek((2 * number + 1) * (2 << 20))
                    began = time.perf_counter()
                    file.readinto(self._buffer[:size].data)
                    seconds.append(time.perf_counter() - began)
        self.result.seek_seconds = float(np.median(samples[4 << 10]))
        self.result.bytes_per_second = (2 << 20) / float(np.median(samples[2 << 20]))

    def _time_collective(self, specimen: Specimen, hyperslab: Hyperslab) -> float:
        comm = self._team.comm
        assert isinstance(comm, MPI.Intracomm)
        with h5py.File(specimen.path, "r", locking=False) as source:
            offset = source["data"].id.get_offset()
        start, _, count, _ = zip(*hyperslab, strict=True)
        selected = MPI.DOUBLE.Create_subarray(_CUBE, count, start).Commit()
        file = MPI.File.Open(comm, str(specimen.path), MPI.MODE_RDONLY)
        file.Set_view(offset, MPI.DOUBLE, selected)
        began = time.perf_counter()
        file.Read_all([self._buffer[: prod(count) * 8], MPI.DOUBLE])
        seconds = time.perf_counter() - began
        file.Close()
        selected.Free()
        return seconds

    def time_together(self, specimens: Sequence[Specimen]) -> None:
        """All ranks read at once, the same shape at different places. The slowest rank's time counts."""
        team = self._team
        for shared in _hyperslabs(_CUBE, _PARALLEL_READS, random.Random(0)):
            own = [
                (self._rng.randrange(size - n + 1), 1, n, 1)
                for (_, _, n, _), size in zip(shared, _CUBE, strict=True)
            ]
            for specimen, collective in [(specimens[0], True), (specimens[0], False), (specimens[4], False)]:
                sync_and_evict(specimen.files)
                team.comm.Barrier()
                seconds = (
                    self._time_collective(specimen, own)
                    if collective
                    else specimen.time_read(own, self._buffer)
                )
                self._record(
                    specimen, own, team.comm.allreduce(seconds, MPI.MAX), True, team.size, collective
                )
                self._selection += 1


def calibrate(team: Team, folder: Path, striping: Striping) -> Calibration:
    calibrator = _Calibrator(team, folder, striping)
    cube = None
    with team.step():
        if team.rank == 0:
            cube = calibrator.write_cube()
            calibrator.time_storage(cube[0])
            calibrator.time_alone(cube, calibrator.random_reads(cube[0], 36), (0.25, 0.7))
            calibrator.time_alone([cube[0], cube[3]], list(_long_runs()), (0.7, 0.75))
            for number, specimen in enumerate(calibrator.write_chunked()):
                reads = calibrator.random_reads(specimen, 9)
                calibrator.time_alone([specimen], reads, (0.75 + number / 20, 0.8 + number / 20))
    calibrator.time_together(team.comm.bcast(cube))
    return calibrator.result
