"""The three patterns of Liu et al. in their three layouts and in the one that SDS chooses, as whole jobs."""

import shutil
from pathlib import Path
from statistics import median

from bench import Bench, against_target, print_table
from block_jobs import RANKS, TRANSPOSITIONS, BlockJobs, Blocks, JobTime

from sds.core.text.wording import numbers_text, seconds_text

# The paper's array has 1024,1024,65536 elements. This one keeps its slowest axis, and rows of several pages.
_SHAPE = (1024, 64, 4096)
# Each job takes 65,536 runs from the original. With the target and the paper's mean speed-up.
_PATTERNS = {
    "lines": (Blocks((1024, 1, 1), (1, 16, 1), (0, 4, 0), places=4), 50, 128.42),
    "sub-planes": (Blocks((1024, 4, 1), (1, 16, 1), (0, 4, 0)), 30, 68.46),
    "sub-cubes": (Blocks((256, 16, 64), (4, 4, 1), (256, 16, 0)), 5, 9.26),
}


def _medians(
    jobs: BlockJobs, blocks: Blocks, home: Path, collective: bool = False, route: str = "auto"
) -> JobTime:
    times = [jobs.time(blocks, seed, home, collective, route) for seed in jobs.bench.seeds]
    return JobTime(*map(median, zip(*times, strict=True)))


def _text(time: JobTime) -> str:
    return f"{seconds_text(time.whole)} ({seconds_text(time.slowest_rank)})"


def main(bench: Bench) -> None:
    print(
        f"{RANKS} ranks on simulated striped storage, cold: whole jobs, and in brackets their slowest ranks. "
        f"Jobs under SDS are medians of {bench.repeats}.\n"
    )
    times: dict[str, dict[str, JobTime]] = {name: {} for name in _PATTERNS}
    layouts = []
    with bench.striped() as slow:
        jobs = BlockJobs(bench, slow, _SHAPE)
        for name, (blocks, _, _) in _PATTERNS.items():
            bench.reset()
            times[name]["plain"] = jobs.time(blocks, 1, None)
            times[name]["plain, collective"] = jobs.time(blocks, 1, None, collective=True)
            times[name]["layout 1: first run under SDS"] = jobs.time(blocks, 0, bench.home)
            bench.sds("optimize")
            layouts += [[name, *map(numbers_text, (r["order"], r["tile"]))] for r in bench.listed("replicas")]
            times[name]["after sds optimize"] = _medians(jobs, blocks, bench.home)
            times[name]["after sds optimize, collective"] = _medians(jobs, blocks, bench.home, True)
        for number, order in enumerate(TRANSPOSITIONS, 2):
            home = jobs.home_with(jobs.transposition(order))
            for name, (blocks, _, _) in _PATTERNS.items():
                times[name][f"layout {number}"] = _medians(jobs, blocks, home, route="always")
            shutil.rmtree(home)
    print_table(
        ["", *_PATTERNS], [[way, *(_text(each[way]) for each in times.values())] for way in times["lines"]]
    )
    print_table(["replica for", "order", "tile"], layouts)
    rows = []
    for name, (_, target, papers) in _PATTERNS.items():
        plain, chosen = times[name]["plain"], times[name]["after sds optimize"]
        collective = (
            times[name]["plain, collective"].whole / times[name]["after sds optimize, collective"].whole
        )
        ratios = papers, plain.slowest_rank / chosen.slowest_rank, collective
        rows.append(
            [name, *(f"{each:.3g}x" for each in ratios), *against_target(plain.whole / chosen.whole, target)]
        )
    print_table(["", "the paper", "slowest rank", "whole job, collective", "whole job", "target", ""], rows)
