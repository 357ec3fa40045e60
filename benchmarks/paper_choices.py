"""The 24 tests of Liu et al.: whether the model picks the fastest layout for a job on striped storage."""

import random
import shutil
import sys
from contextlib import closing
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from statistics import mean, median

from bench import Bench, print_table, verdict
from block_jobs import RANKS, TRANSPOSITIONS, BlockJobs, Blocks, JobTime
from regret import TILE_CACHE_BYTES

from sds.core import native
from sds.core.text.wording import numbers_text, seconds_text
from sds.models import regression
from sds.models.compression import Compression
from sds.models.jobs import see_as_jobs
from sds.models.layouts import Layout, Sizes, grown, order_by_coverage, shrunk
from sds.models.read_costs import ReadCosts, StorageProfile
from sds.proto import model_pb2 as pb
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.service_pb2 import Usage
from sds.server.catalog import Catalog

_SHAPE = (256, 256, 1024)
_KINDS = ["1D", "2D", "3D"]
_TESTS_OF_A_KIND = 8
_PLACES = 8  # at which each rank reads. The paper has 512 ranks that read once.
_FINALISTS = 2
_GOOD_PICK = 1.1
_PAPERS = {"1D": (7, 128.42), "2D": (7, 68.46), "3D": (7, 9.26)}  # right picks, and the mean speed-up


def _draw(dimensions: int, number: int) -> Blocks:
    """The paper says only that offsets and lengths vary. Here directions and the ranks' spacing do too."""
    rng = random.Random(f"{dimensions} {number}")
    axes = [(number + turn) % 3 for turn in range(3)]
    long, divided = axes[:dimensions], rng.sample(axes[1:], rng.choice([1, 2]))
    ranks = tuple((RANKS if len(divided) == 1 else 4) if axis in divided else 1 for axis in range(3))
    room = [extent // count for extent, count in zip(_SHAPE, ranks, strict=True)]
    lengths = [max(2, int(room[a] * 2 ** rng.uniform(-2, 0))) if a in long else 1 for a in range(3)]
    while prod(lengths) * RANKS > prod(_SHAPE) // (8 * _PLACES):
        lengths[lengths.index(max(lengths))] //= 2
    step = [rng.choice([length, most]) for length, most in zip(lengths, room, strict=True)]
    return Blocks(tuple(lengths), ranks, tuple(step), _PLACES)


def _fixed_grid() -> list[tuple[Sizes, Sizes]]:
    """Slabs in each axis order, and cubes."""
    orders = [(0, 1, 2), (1, 0, 2), (0, 2, 1), (2, 0, 1), (1, 2, 0), (2, 1, 0)]
    slabs: list[tuple[Sizes, Sizes]] = [(order, grown([1] * 3, _SHAPE, order, 8 << 10)) for order in orders]
    return slabs + [((0, 1, 2), shrunk(_SHAPE, elements)) for elements in (1 << 10, 8 << 10, 64 << 10)]


def _fitted_grid(blocks: Blocks) -> list[tuple[Sizes, Sizes]]:
    """Tiles in the shape of one rank's block, and in that of all ranks' blocks."""
    spans = [n + (count - 1) * step for n, count, step in zip(*blocks[:3], strict=True)]
    order = order_by_coverage(spans, _SHAPE)
    shapes = [(blocks.lengths, 4 << 10), (blocks.lengths, 64 << 10), (spans, 16 << 10)]
    return [(order, grown(shrunk(sides, elements), _SHAPE, order, 1 << 10)) for sides, elements in shapes]


def _variants(calibration: Calibration) -> list[Model]:
    """Of the extended model, fitted to the same reads."""
    terms = set(regression.TERMS["extended"])
    breaks = {pb.SOURCE_GAPS, pb.REPLICA_GAPS, pb.TARGET_GAPS, pb.OTHERS_GAPS}
    variants = {
        "extended, with block gap too": terms | {pb.BLOCK_GAP},
        "extended, with block gap for breaks": (terms - breaks) | {pb.BLOCK_GAP},
        "extended, without the job's queue": (terms - {pb.OTHERS_GAPS, pb.OTHERS_DEPTH})
        | {pb.DEPTH_CONTENTION},
    }
    timed, prior = calibration.measurements, regression.prior_of(calibration)
    return [
        Model(name=name, coefficients=regression.fit("extended", timed, prior, sorted(fitted)))
        for name, fitted in variants.items()
    ]


@dataclass
class _Outcome:
    kind: str
    blocks: Blocks
    plain: JobTime
    best: JobTime
    chosen: JobTime
    of_the_papers: list[float]  # the slowest rank's seconds in its three layouts
    # By model: the number of its favourite among those, and its favourite's time over the grid's best.
    picks: dict[str, tuple[int, float]] = field(default_factory=dict)


class _Tests:
    def __init__(self, jobs: BlockJobs) -> None:
        self._jobs, self._bench = jobs, jobs.bench
        self._homes = {layout: jobs.home_with(layout) for layout in map(jobs.whole, _fixed_grid())}
        self._original = jobs.home_with(None)
        self.models = [*jobs.calibration.models, *_variants(jobs.calibration)]

    def _trace_and_optimize(self, blocks: Blocks) -> Usage:
        self._bench.reset()
        self._jobs.time(blocks, 0, self._bench.home)
        self._bench.sds("optimize")
        with closing(Catalog(self._bench.home / "catalog")) as catalog:
            see_as_jobs(usages := catalog.usages.rows())
        return usages[0]

    def _predicted(self, usage: Usage, model: Model, layouts: list[Layout | None]) -> list[float]:
        striping = self._jobs.striping.SerializeToString()
        profile = StorageProfile(
            list(model.coefficients), striping, TILE_CACHE_BYTES, 1, 1, native.useful_threads()
        )
        costs = ReadCosts(self._jobs.dataset, usage.patterns, profile, striping, 1 << 40)
        return [
            costs.workload.replica_seconds(each, Compression(), False)[0]
            if each
            else costs.predicted_original[0]
            for each in layouts
        ]

    def run(self, kind: str, blocks: Blocks) -> _Outcome:
        jobs, usage = self._jobs, self._trace_and_optimize(blocks)
        fitted = {layout for layout in map(jobs.whole, _fitted_grid(blocks)) if layout not in self._homes}
        homes: dict[Layout | None, Path] = {None: self._original}
        homes.update([*self._homes.items(), *((layout, jobs.home_with(layout)) for layout in fitted)])

        def time(layout: Layout | None, seed: int) -> JobTime:
            return jobs.time(blocks, seed, homes[layout], route="always" if layout else "auto")

        plain = jobs.time(blocks, 1, None)
        once = {layout: time(layout, 1).slowest_rank for layout in homes}
        # The fastest of many is partly the luckiest, so the finalists are timed afresh, at other offsets.
        finalists = sorted(once, key=once.__getitem__)[:_FINALISTS]
        rounds = [
            [jobs.time(blocks, seed, self._bench.home), *(time(layout, seed) for layout in finalists)]
            for seed in (1 + each for each in self._bench.seeds)
        ]
        chosen, *rivals = (JobTime(*map(median, zip(*way, strict=True))) for way in zip(*rounds, strict=True))
        papers = [None, *map(jobs.transposition, TRANSPOSITIONS)]
        best = JobTime(*map(min, zip(*rivals, strict=True)))
        outcome = _Outcome(kind, blocks, plain, best, chosen, [once[each] for each in papers])
        for model in self.models:
            predicted = dict(zip(homes, self._predicted(usage, model, list(homes)), strict=True))
            of_papers, of_all = (min(among, key=predicted.__getitem__) for among in (papers, homes))
            outcome.picks[model.name] = papers.index(of_papers), once[of_all] / min(once.values())
        for layout in fitted:
            shutil.rmtree(homes[layout])
        print(*_test_row(outcome), sep=" | ", file=sys.stderr)
        return outcome


def _regret(outcome: _Outcome) -> float:
    return outcome.chosen.slowest_rank / outcome.best.slowest_rank


def _test_row(outcome: _Outcome) -> list[str]:
    times = (each.slowest_rank for each in (outcome.plain, outcome.best, outcome.chosen))
    return [
        outcome.kind,
        *map(numbers_text, outcome.blocks[:3]),
        *map(seconds_text, [*outcome.of_the_papers, *times]),
        f"{_regret(outcome):.2f}x",
    ]


def _right_picks(outcomes: list[_Outcome], model: str, slack: float) -> int:
    return sum(o.of_the_papers[o.picks[model][0]] <= slack * min(o.of_the_papers) for o in outcomes)


def _table_one_row(kind: str, outcomes: list[_Outcome], model: str) -> list[str]:
    picks = [each.picks[model][0] for each in outcomes]
    picked = [
        each.plain.slowest_rank / each.of_the_papers[n] for each, n in zip(outcomes, picks, strict=True)
    ]
    return [
        kind,
        numbers_text(1 + each.of_the_papers.index(min(each.of_the_papers)) for each in outcomes),
        numbers_text(1 + pick for pick in picks),
        f"{_right_picks(outcomes, model, 1)} ({_PAPERS[kind][0]})",
        f"{mean(picked):.3g}x ({_PAPERS[kind][1]:.3g}x)",
        f"{mean(each.plain.slowest_rank / each.chosen.slowest_rank for each in outcomes):.3g}x",
    ]


def _model_row(outcomes: list[_Outcome], model: Model) -> list[str]:
    regrets = [each.picks[model.name][1] for each in outcomes]
    return [
        model.name,
        *(str(_right_picks(outcomes, model.name, slack)) for slack in (1, _GOOD_PICK)),
        str(sum(each <= _GOOD_PICK for each in regrets)),
        f"{median(regrets):.2f}x",
        f"{max(regrets):.1f}x",
    ]


def _target_rows(outcomes: list[_Outcome]) -> list[list[str]]:
    ranks, whole = list(map(_regret, outcomes)), [each.chosen.whole / each.best.whole for each in outcomes]
    good = [sum(each <= _GOOD_PICK for each in regrets) for regrets in (ranks, whole)]
    return [
        ["within 10% of the best", *map(str, good), "22", verdict(good[1] >= 22)],
        [
            "median regret",
            *(f"{median(each) - 1:.0%}" for each in (ranks, whole)),
            "10%",
            verdict(median(whole) <= 1.1),
        ],
        [
            "worst regret",
            *(f"{max(each):.2f}x" for each in (ranks, whole)),
            "1.5x",
            verdict(max(whole) <= 1.5),
        ],
    ]


def main(bench: Bench) -> None:
    print(f"{RANKS} ranks on simulated striped storage, cold. Times are those of the slowest rank.\n")
    with bench.striped() as slow:
        tests = _Tests(BlockJobs(bench, slow, _SHAPE))
        outcomes = [
            tests.run(kind, _draw(dimensions, number))
            for dimensions, kind in enumerate(_KINDS, 1)
            for number in range(_TESTS_OF_A_KIND)
        ]
    models = tests.models
    header = [
        "",
        "block",
        "ranks",
        "step",
        "layout 1",
        "layout 2",
        "layout 3",
        "plain",
        "best",
        "SDS",
        "regret",
    ]
    print_table(header, list(map(_test_row, outcomes)))
    print_table(
        ["", "measured best", "predicted best", "right (paper)", "speed-up (paper)", "with SDS's own layout"],
        [_table_one_row(kind, [o for o in outcomes if o.kind == kind], models[0].name) for kind in _KINDS],
    )
    print_table(
        ["model", "right of 3", "within 10% of 3", "within 10% of the grid", "median", "worst"],
        [_model_row(outcomes, model) for model in models],
    )
    print_table(["SDS's own layout", "slowest rank", "whole job", "target", ""], _target_rows(outcomes))
