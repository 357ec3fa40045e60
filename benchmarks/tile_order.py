"""The plane reads of EDO (Tian, chapter 4) on simulated striped storage, with and without Hilbert order.

It is the paper's small case: 16 x 16 x 16 tiles of one stripe each, in one file, on 128 or 137 targets.
"""

import random
import shutil
from functools import cache, partial
from pathlib import Path

from bench import Bench, Timing, print_table, side_by_side
from box_reads import BoxReads, Steps, plane, subfiles
from slowfs import STRIPED, SlowFs

from sds.core.text.wording import numbers_text, seconds_text

_GRID, _TILE, _TILE_BYTES = 16, (32, 32, 16), 64 << 10
_SHAPE = [_GRID * side for side in _TILE]
_PLANES = ["jk", "ik", "ij"]
_COUNTS = [128, 137]
_RANKS_ON_A_SIDE = 4
_PLANES_PER_JOB = 4
_ORDERS = ["row-major", "hilbert"]
_SLOWED = 4  # or the two cores would be what the jobs wait for


def _planes(axis: int, count: int, seed: int) -> Steps:
    """Each lies in tiles of its own."""
    rng = random.Random(seed)
    indices = [layer * _TILE[axis] + rng.randrange(_TILE[axis]) for layer in rng.sample(range(_GRID), count)]
    return [plane(_SHAPE, axis, index, _RANKS_ON_A_SIDE) for index in indices]


def _build(bench: Bench, slow: SlowFs, source: Path, order: str) -> Path:
    """In a home named after the order. Returns the one file that has the tiles."""
    home = slow.mount / order
    shutil.copytree(bench.home / "catalog", home / "catalog")
    layout = "--order", "0,1,2", "--tile", numbers_text(_TILE), "--tile-order", order, "--codec", "none"
    bench.sds("reorganize", source, "--dataset", "data", *layout, "--ranks", "1", SDS_HOME=str(home))
    (tiles,) = subfiles(home)
    return tiles


def _targets_reached(slow: SlowFs, reads: BoxReads, order: str, steps: Steps) -> int:
    """Only the tiles are cold. The traces that the job writes are smaller than a tile."""
    slow.make_cold()
    (tiles,) = subfiles(slow.mount / order)
    for path in {*tiles.parent.iterdir()} - {tiles}:
        path.read_bytes()
    before = slow.targets()
    reads.under_sds(steps, cold=False, SDS_HOME=str(slow.mount / order), SDS_ROUTE="always")
    return sum(load.bytes >= _TILE_BYTES for load in slow.targets(since=before))


def _timed(slow: SlowFs, reads: BoxReads, order: str | None, axis: int, seed: int) -> Timing:
    steps = _planes(axis, _PLANES_PER_JOB, seed)
    if order is None:
        return reads.plain(steps)
    return reads.under_sds(steps, SDS_HOME=str(slow.mount / order), SDS_ROUTE="always")


def _row(bench: Bench, slow: SlowFs, reads: BoxReads, axis: int) -> list[str]:
    reached = [
        [_targets_reached(slow, reads, order, _planes(axis, 1, seed)) for seed in bench.seeds]
        for order in _ORDERS
    ]
    readers = [cache(partial(_timed, slow, reads, order, axis)) for order in [None, *_ORDERS]]
    plain, row_major, hilbert = side_by_side(_PLANES[axis], readers, bench.seeds)
    _, whole_row_major, whole = side_by_side(_PLANES[axis], readers, bench.seeds, whole_process=True)
    return [
        _PLANES[axis],
        *(" to ".join(map(str, sorted({min(each), max(each)}))) for each in reached),
        *(seconds_text(seconds / _PLANES_PER_JOB) for seconds in (plain, row_major, hilbert)),
        f"{row_major / hilbert:.2f}x",
        f"{whole_row_major / whole:.2f}x",
    ]


def main(bench: Bench) -> None:
    rows = []
    with bench.striped(STRIPED._replace(targets=max(_COUNTS)).slowed(_SLOWED), calibrate=False) as slow:
        reads = BoxReads(bench, slow, _SHAPE)
        for count in _COUNTS:
            slow.stripe(reads.source, count, _TILE_BYTES)  # which outdates the replicas
            for order in _ORDERS:
                shutil.rmtree(slow.mount / order, ignore_errors=True)
                slow.stripe(_build(bench, slow, reads.source, order), count, _TILE_BYTES)
            rows += [[str(count), *_row(bench, slow, reads, axis)] for axis in range(len(_PLANES))]
    print(f"Simulated storage, slowed {_SLOWED} times. A plane by {_RANKS_ON_A_SIDE**2} ranks, cold.\n")
    targets = [f"targets, {order}" for order in _ORDERS]
    print_table(["stripes", "plane", *targets, "plain", *_ORDERS, "Hilbert's gain", "whole job"], rows)
