"""Times reads on the storage of SDS_HOME, for the cost model to be fitted to."""

import os
import random
import shutil
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from math import prod
from pathlib import Path

import hdf5plugin
import numpy as np
from numpy.typing import NDArray

from sds.core import native
from sds.proto.array_pb2 import Layout
from sds.proto.model_pb2 import Calibration, Measurement, Striping
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.shared_reads import SharedRead, ranks_per_core, shared_reads, time_shared
from sds.reorganizers.specimens import (
    Hyperslab,
    Specimen,
    field,
    sync_and_evict,
    write_replica,
    write_source,
)
from sds.reorganizers.team import Team

_CUBE = (40, 64, 448)  # of doubles: its planes are far larger than HDF5's sieve buffer
_TILINGS = [  # the three transpositions of the paper, then tiles of two sizes
    ((1, 2, 0), (40, 1, 16)),
    ((2, 0, 1), (40, 64, 1)),
    ((0, 1, 2), (1, 8, 448)),
    ((0, 1, 2), (20, 32, 32)),
    ((0, 2, 1), (8, 8, 8)),
]
_SPACIOUS_TILINGS = [((1, 2, 0), (280, 1, 8)), ((0, 1, 2), (16, 16, 16))]
_ROUNDS = (4, 36)  # the fewest and the most
_SECONDS = 0.8  # slow storage gets fewer rounds, not a longer wait
_SECONDS_PER_READ = 0.001
_SHARED_READS = 3
_SHARED_READS_IF_STRIPED = 12
_SLOW_SEEK_SECONDS = 1e-3
_QUEUED_READS = 32
_CUBES_IN_STREAM = 7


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
    for planes in cycle((5, 1, 13, 2, 8, 3)):
        yield [(planes, 1, planes, 1), *((0, 1, extent, 1) for extent in _CUBE[1:])]


def _stream_values() -> NDArray[np.floating]:
    return np.concatenate([field(_CUBE, "f8", 0.05)] * _CUBES_IN_STREAM)


class _Calibrator:
    def __init__(self, team: Team, folder: Path, striping: Striping) -> None:
        self.result = Calibration()
        self._team, self._folder, self._striping = team, folder, striping.SerializeToString()
        self._rng = random.Random(team.rank)
        self._selection = 0
        self._ranks_per_core = ranks_per_core(team)
        self._buffer: Bytes = np.empty(prod(_CUBE) * 8, np.uint8)

    def _record(
        self,
        specimen: Specimen,
        hyperslab: Hyperslab,
        seconds: float,
        cold: bool,
        shared: SharedRead | None = None,
        aggregators: int = 0,
    ) -> None:
        layout: Layout | None = specimen.layout
        features = native.read_features(
            specimen.dataset.SerializeToString(),
            layout.SerializeToString() if layout else None,
            hyperslab,
            self._striping,
            shared.ranks if shared else 1,
            aggregators,
            warm=not cold,
            direct_threads=native.useful_threads() * specimen.is_direct,
            rank_grid=shared.rank_grid() if shared else [],
            ranks_per_core=self._ranks_per_core * shared.ranks / self._team.size if shared else 0,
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
        # A build also reads its source, and may have to write in small pieces.
        self.result.build_bytes_per_second = len(_TILINGS) * values.nbytes / (time.perf_counter() - began) / 2
        return specimens

    def write_chunked(self) -> list[list[Specimen]]:
        """Each as HDF5 reads it, and as SDS does."""
        folder, noisy, smooth = self._folder, field((8, 128, 192), "f4", 0.05), field((24, 72, 128), "f4", 0)
        specimens = [
            write_source(folder / "maps.h5", noisy, chunks=(1, 128, 192), compression=1, shuffle=True),
            write_source(folder / "fine.h5", smooth, chunks=(4, 12, 16), compression=1),
            write_source(folder / "raw.h5", field((36, 96, 256), "f4", 0.05), chunks=(12, 16, 32)),
            write_source(folder / "zstd.h5", noisy, chunks=(4, 32, 48), shuffle=True, **hdf5plugin.Zstd()),
        ]
        sync_and_evict([specimen.path for specimen in specimens], sync=True)
        return [[specimen, specimen.read_directly()] for specimen in specimens]

    def _time_cold(self, specimen: Specimen, hyperslab: Hyperslab) -> float:
        """Short reads are the noisy ones, and cheap to repeat."""
        samples: list[float] = []
        while len(samples) < 3 and (len(samples) != 1 or samples[0] < _SECONDS_PER_READ):
            sync_and_evict(specimen.files)
            samples.append(specimen.time_read(hyperslab))
        return float(np.median(samples))

    def time_alone(self, cube: Sequence[Specimen], chunked: Sequence[Sequence[Specimen]]) -> None:
        """In rounds, so that every kind of read has its turn. Each selection is read cold and then warm."""
        (fewest, most), direct = _ROUNDS, cube[0].read_directly()
        groups = [[*cube, direct], *chunked]
        reads = [_hyperslabs(group[0].dataset.shape, most, self._rng) for group in groups]
        turns = [*zip(groups, reads, strict=True), ([cube[0], cube[3]], _long_runs())]
        began = time.monotonic()
        for number in range(most):
            for specimens, hyperslabs in [turns[0], *turns[1 + number % 2 :: 2]]:
                hyperslab = next(hyperslabs)
                for specimen in specimens:
                    self._record(specimen, hyperslab, self._time_cold(specimen, hyperslab), cold=True)
                    self._record(specimen, hyperslab, specimen.time_read(hyperslab), cold=False)
                self._selection += 1
            done = (time.monotonic() - began) / _SECONDS
            self._team.report(0.25 + 0.7 * min(done, 1))
            if number + 1 >= fewest and done > 1:
                break

    def time_stream(self) -> None:
        """All other reads are over before storage is up to speed."""
        values = _stream_values()
        buffer = np.empty(values.nbytes, np.uint8)
        replica = write_replica(self._folder / "stream", values, (0, 1, 2), (1, *_CUBE[1:]), buffer)
        del values, buffer
        hyperslab, samples = [(0, 1, extent, 1) for extent in replica.dataset.shape], []
        for _ in range(2):  # a stall only ever adds
            sync_and_evict(replica.files, sync=True)
            samples.append(replica.time_read(hyperslab))
        self._record(replica, hyperslab, min(samples), cold=True)
        shutil.rmtree(replica.path)
        self._selection += 1

    def _time_requests(self, specimen: Specimen, count: int, size: int) -> float:
        """Of so many that are far apart and made together, cold."""
        samples = []
        for number in range(3):
            offsets = [(1 + number) * (1 << 20) + (128 << 10) * each for each in range(count)]
            sync_and_evict(specimen.files)
            with specimen.path.open("rb", buffering=0) as file:
                began = time.perf_counter()
                for offset in offsets:
                    os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)
                for offset in offsets:
                    os.preadv(file.fileno(), [self._buffer[:size].data], offset)
                samples.append(time.perf_counter() - began)
        return float(np.median(samples))

    def time_storage(self, source: Specimen, replicas: Sequence[Specimen]) -> None:
        """For Smart-IO's optimized chunk size, and for what the fit starts from."""
        result = self.result
        result.seek_seconds = self._time_requests(source, 1, 4 << 10)
        result.queued_seconds = self._time_requests(source, _QUEUED_READS, 4 << 10) / _QUEUED_READS
        result.bytes_per_second = (2 << 20) / self._time_requests(source, 1, 2 << 20)
        samples = []
        for replica in replicas:
            sync_and_evict(list(replica.path.iterdir()))
            began = time.perf_counter()
            native.ReplicaReader().prepare(native.Replica(replica.path))
            samples.append(time.perf_counter() - began)
        result.open_seconds = 2 * float(np.median(samples))  # and as much for its route

    def write_spacious(self) -> list[Specimen]:
        """In the cube, a target has too little for a read to make it seek."""
        values = _stream_values()
        buffer = np.empty(values.nbytes, np.uint8)
        replicas = [
            write_replica(self._folder / f"spacious.{number}", values, order, tile, buffer)
            for number, (order, tile) in enumerate(_SPACIOUS_TILINGS)
        ]
        sync_and_evict([file for replica in replicas for file in replica.files], sync=True)
        return replicas

    def time_together(self, specimens: Sequence[Specimen], sizes: Sequence[int], reads: int) -> None:
        """By teams of those sizes. A source is also read collectively, through more and fewer aggregators."""
        for number, read in enumerate(shared_reads(specimens[0].dataset.shape, sizes, reads)):
            if not specimens[0].layout:
                asked = max(1, read.ranks >> number // len(sizes) % 3)
                seconds, aggregators = time_shared(self._team, specimens[0], read, asked)
                self._record(specimens[0], read.share_of(0), seconds, True, read, aggregators)
                self._selection += 1
            for specimen in specimens:
                self._record(
                    specimen, read.share_of(0), time_shared(self._team, specimen, read, 0)[0], True, read
                )
            self._selection += 1


def calibrate(team: Team, folder: Path, striping: Striping) -> Calibration:
    calibrator = _Calibrator(team, folder, striping)
    cube, spacious = [], []
    with team.step():
        if team.rank == 0:
            cube = calibrator.write_cube()
            chunked = calibrator.write_chunked()
            calibrator.time_storage(cube[0], cube[1:])
            calibrator.time_alone(cube, chunked)
            calibrator.time_stream()
            if striping.count > 1 and calibrator.result.seek_seconds > _SLOW_SEEK_SECONDS:
                spacious = calibrator.write_spacious()
    cube, spacious = team.comm.bcast((cube, spacious))
    if spacious:
        sizes = sorted({team.size, max(1, team.size // 2), min(2, team.size)}, reverse=True)
        calibrator.time_together(cube, sizes, _SHARED_READS_IF_STRIPED)
        calibrator.time_together(spacious, [*sizes, 1], 2 * _SHARED_READS_IF_STRIPED)
    else:
        calibrator.time_together([cube[0], cube[4]], [team.size], _SHARED_READS)
    return calibrator.result
