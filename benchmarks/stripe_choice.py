"""What the choice of a replica's striping gains, on simulated striped storage.

`sds optimize` builds a replica for each job. The simulator then gives its files other stripings in turn.
"""

import random
from collections.abc import Callable
from functools import cache, partial

from bench import Bench, Timing, print_table, side_by_side
from box_reads import BoxReads, Steps, plane, subfiles
from slowfs import STRIPED, SlowFs

from sds.core.text.wording import seconds_text, size_text
from sds.models.stripes import Striping
from sds.server.replicas.folders import manifest_in

_SHAPE = (512, 512, 512)
_BUILDING_RANKS = 8
_SLOWED = 4  # or the two cores would be what the jobs wait for
_OTHERS = [Striping(4, 512 << 10), Striping(16, 512 << 10), Striping(16, 2 << 20), Striping(16, 8 << 20)]


def _slabs(thickness: int, ranks: int, steps: int, rng: random.Random) -> Steps:
    """Across the last axis, and each in a place of its own."""
    firsts = rng.sample(range(0, _SHAPE[2], thickness), ranks * steps)
    boxes = [((0, 0, first), (*_SHAPE[:2], thickness)) for first in firsts]
    return [boxes[step::steps] for step in range(steps)]


def _shared_planes(rng: random.Random) -> Steps:
    return [plane(_SHAPE, 2, index, 4) for index in rng.sample(range(_SHAPE[2]), 8)]


_JOBS: dict[str, Callable[[random.Random], Steps]] = {
    "1 rank, planes of 1 MiB": partial(_slabs, 1, 1, 12),
    "1 rank, slabs of 8 MiB": partial(_slabs, 8, 1, 6),
    "16 ranks, a plane together": _shared_planes,
    "16 ranks, a slab of 4 MiB each": partial(_slabs, 4, 16, 2),
}


def _timed(bench: Bench, slow: SlowFs, reads: BoxReads, job: str, striping: Striping, seed: int) -> Timing:
    for subfile in subfiles(bench.home):
        slow.stripe(subfile, *striping)
    return reads.under_sds(_JOBS[job](random.Random(seed)))


def _text(striping: Striping) -> str:
    return f"{striping.stripes} x {size_text(striping.size)}"


def _row(bench: Bench, slow: SlowFs, reads: BoxReads, job: str) -> list[str]:
    bench.reset()
    reads.under_sds(_JOBS[job](random.Random(0)), redirected=False)
    bench.sds("optimize", "--ranks", str(_BUILDING_RANKS))
    (folder,) = (bench.home / "replicas").iterdir()
    chosen = Striping.of(manifest_in(folder).striping)
    by_rule = Striping(-(-slow.storage.targets // _BUILDING_RANKS), 1 << 20)
    timed = cache(partial(_timed, bench, slow, reads, job))
    best = min(_OTHERS, key=lambda each: timed(each, 0).seconds)
    readers = [partial(timed, each) for each in (by_rule, chosen, best)]
    rule, ours, least = side_by_side(job, readers, bench.seeds)
    whole_by_rule, whole, _ = side_by_side(job, readers, bench.seeds, whole_process=True)
    gains = f"{rule / ours:.2f}x", f"{whole_by_rule / whole:.2f}x"
    times = map(seconds_text, (rule, ours, least))
    return [job, _text(by_rule), _text(chosen), _text(best), *times, *gains]


def main(bench: Bench) -> None:
    with bench.striped(STRIPED.slowed(_SLOWED)) as slow:
        reads = BoxReads(bench, slow, _SHAPE)
        slow.stripe(reads.source, -1)
        rows = [_row(bench, slow, reads, job) for job in _JOBS]
    print(
        f"Simulated storage, slowed {_SLOWED} times. Cold reads from a replica of {_BUILDING_RANKS} ranks.\n"
    )
    kinds = ["by rule", "chosen", f"best of {len(_OTHERS)} others"]
    print_table(["job", *kinds, *(f"time, {kind}" for kind in kinds), "gain", "whole job"], rows)
