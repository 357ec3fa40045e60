"""Chooses the set of replicas that saves programs the most time per byte, in the space that there is."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import combinations
from math import inf

from sds.models.compression import Compression
from sds.models.layouts import Layout
from sds.models.programs import Program
from sds.models.stripes import Striping

MIN_SPEEDUP = 1.5  # of the reads that a new replica takes over; less is within the model's error
INCUMBENCY = 2.0  # a replica keeps its space against all but a rival this much better, so nothing thrashes
CLEARLY_SMALLER = 0.8  # for a smaller saving of bytes, no slower replica is taken
_NEEDED = 1.25  # a replica stays only if the reads it serves would be this much slower without it
_WORTH_EXCHANGING = 0.98
_LARGE_GAIN = 3  # times the least


class Reason(Enum):
    BUILD = "saves the most time per byte"
    KEEP = "exists, and saves time"
    PINNED = "was asked for by hand"
    NO_GAIN = f"is not {MIN_SPEEDUP:g} times as fast as the original"
    DISPROVED = "traced reads have declined such a replica, or were no faster with it"
    UNFELT = "would save too little of any program's time"
    SUPERSEDED = "another layout serves these reads about as well"
    NO_PAYBACK = "would not repay its build"
    NO_ROOM = "does not fit in the budget"
    TOO_LARGE = "would make the replicas larger than their source"
    UNUSED = "no read has needed it lately"


_CHOSEN = (Reason.BUILD, Reason.KEEP, Reason.PINNED)


@dataclass(frozen=True)
class Terms:
    budget: int
    payback_runs: float  # of the traced reads, within which a build has to be repaid
    least_gain: float = 0  # the share of some program's time that a new replica has to save

    @property
    def large_gain(self) -> float:
        """For which a source's replicas may outgrow their allowance."""
        return min(_LARGE_GAIN * self.least_gain, (1 + self.least_gain) / 2)


@dataclass(eq=False)
class Option:
    layout: Layout
    size: int
    seconds: list[float]  # by pattern
    build_seconds: float = 0.0
    replica_id: int | None = None  # if it exists
    pinned: bool = False
    reason: Reason = Reason.NO_GAIN
    compression: Compression = field(default_factory=Compression)
    disproved: bool = False  # the model promised more than `seconds` says
    buildable: bool = True  # whether its job would find room
    striping: Striping | None = None  # where the file system has stripes

    @property
    def chosen(self) -> bool:
        return self.reason in _CHOSEN


@dataclass(eq=False)
class Shortlist:
    """The replicas that one dataset has or could have."""

    original: list[float]  # seconds by pattern
    options: list[Option] = field(default_factory=list)
    programs: Sequence[Program] = ()
    source: Hashable = None
    allowance: float = inf  # bytes, for the replicas of all datasets of that source
    outgrown_to: int = 0  # the bytes of those, if they will be past the allowance

    def with_only(self, options: Sequence[Option]) -> list[float]:
        return (
            list(map(min, self.original, *(each.seconds for each in options))) if options else self.original
        )

    def seconds(self, without: Option | None = None) -> list[float]:
        """With the options chosen so far."""
        return self.with_only(
            [each for each in self.options if each.reason in _CHOSEN and each is not without]
        )

    def gain(self, before: Sequence[float], after: Sequence[float]) -> float:
        """Of the program that gains most."""
        return max((program.gain(before, after) for program in self.programs), default=1)


def _saving(option: Option, seconds: Sequence[float], speedup: float) -> float:
    pairs = zip(seconds, option.seconds, strict=True)
    return sum([now - then for now, then in pairs if now > speedup * then])


def is_worth_reading(option: Option, seconds: Sequence[float]) -> bool:
    return _saving(option, seconds, MIN_SPEEDUP) > 0


def _with(option: Option, seconds: Sequence[float]) -> list[float]:
    return list(map(min, seconds, option.seconds))


def _worth(shortlist: Shortlist, option: Option, terms: Terms) -> float:
    """Seconds saved per byte, beyond what is chosen already. If that is nothing, it notes the reason."""

    def is_felt(before: Sequence[float]) -> bool:
        return shortlist.gain(before, _with(option, before)) >= terms.least_gain

    exists = option.replica_id is not None
    speedup = _NEEDED if exists else MIN_SPEEDUP
    seconds = shortlist.seconds(without=option)
    saving = _saving(option, seconds, speedup)
    alone = saving if seconds is shortlist.original else _saving(option, shortlist.original, speedup)
    if saving == 0:
        idle = Reason.DISPROVED if option.disproved else Reason.UNUSED if exists else Reason.NO_GAIN
        option.reason = Reason.SUPERSEDED if alone else idle
    elif not exists and not is_felt(seconds):
        option.reason = Reason.SUPERSEDED if is_felt(shortlist.original) else Reason.UNFELT
    elif (repaid := saving * terms.payback_runs - option.build_seconds) <= 0:
        option.reason = Reason.NO_PAYBACK
    else:
        return repaid / option.size * (INCUMBENCY if exists else 1)
    return 0.0


def _needed(shortlist: Shortlist, options: Sequence[Option]) -> list[Option]:
    """Without those that the others make needless. The last one stays."""
    kept = list(options)
    for option in options[:-1]:
        others = [each for each in kept if each is not option]
        if not option.pinned and not _saving(option, shortlist.with_only(others), _NEEDED):
            kept = others
    return kept


def _bytes(options: Sequence[Option]) -> int:
    return sum(each.size for each in options)


class _Chooser:
    def __init__(self, shortlists: Sequence[Shortlist], terms: Terms) -> None:
        self._shortlists, self._terms, self._room = shortlists, terms, terms.budget
        self._held: dict[Shortlist, int] = {}
        self._by_source = defaultdict[Hashable, int](int)
        for shortlist in shortlists:
            for option in shortlist.options:
                option.reason = Reason.PINNED if option.pinned else Reason.NO_GAIN
                self._room -= option.size * option.pinned
            self._held[shortlist] = _bytes(
                [each for each in shortlist.options if each.replica_id is not None]
            )
            self._by_source[shortlist.source] += self._held[shortlist]

    def _holding(self, shortlist: Shortlist, coming: Option, leaving: Sequence[Option] = ()) -> int:
        """The bytes of its replicas. Those that exist count, whether their turn has come or not."""
        others = (each for each in shortlist.options if each is not coming and each not in leaving)
        return _bytes(
            _needed(shortlist, [*(o for o in others if o.chosen or o.replica_id is not None), coming])
        )

    def _is_allowed(self, shortlist: Shortlist, coming: Option, leaving: Sequence[Option] = ()) -> bool:
        """The allowance holds back new replicas, and drops none."""
        growth = self._holding(shortlist, coming, leaving) - self._held[shortlist]
        fits = self._by_source[shortlist.source] + growth <= shortlist.allowance
        return fits or growth <= 0 or coming.replica_id is not None

    def _fits(self, shortlist: Shortlist, coming: Option, leaving: Sequence[Option] = ()) -> bool:
        """In the budget, with the room of those that it makes needless."""
        before = [each for each in shortlist.options if each.chosen]
        after = _needed(shortlist, [*(each for each in before if each not in leaving), coming])
        return coming.buildable and _bytes(after) - _bytes(before) <= self._room

    def _take(self, shortlist: Shortlist, coming: Option, leaving: Sequence[Option] = ()) -> None:
        held, before = self._holding(shortlist, coming, leaving), [o for o in shortlist.options if o.chosen]
        self._by_source[shortlist.source] += held - self._held[shortlist]
        self._held[shortlist] = held
        after = _needed(shortlist, [*(each for each in before if each not in leaving), coming])
        for option in (each for each in before if each not in after):
            option.reason = Reason.SUPERSEDED
        coming.reason = Reason.BUILD if coming.replica_id is None else Reason.KEEP
        self._room += _bytes(before) - _bytes(after)

    def fill(self) -> None:
        """Greedy. A choice only lowers the worth of others, so that is worked out again at their turn."""
        terms = self._terms
        waiting = [
            (each, option) for each in self._shortlists for option in each.options if not option.chosen
        ]
        queue = [(-_worth(each, option, terms), number) for number, (each, option) in enumerate(waiting)]
        heapq.heapify(queue)
        changed = set()
        while queue:
            claimed, number = heapq.heappop(queue)
            shortlist, option = waiting[number]
            worth = _worth(shortlist, option, terms) if shortlist in changed else -claimed
            if worth == 0:
                continue
            if worth < -claimed:
                heapq.heappush(queue, (-worth, number))
            elif not self._fits(shortlist, option):
                option.reason = Reason.NO_ROOM
            elif not self._is_allowed(shortlist, option):
                option.reason = Reason.TOO_LARGE
            else:
                self._take(shortlist, option)
                changed.add(shortlist)

    def exchange(self, shortlist: Shortlist) -> None:
        """Swaps one or two planned replicas for one that does better.

        The greedy choice may have settled on a small or a middling layout, which the best is not far enough
        ahead of to join. More bytes have to be felt by a program.
        """
        new = [each for each in shortlist.options if each.replica_id is None and each.buildable]

        def reading(built: Sequence[Option]) -> list[float]:
            kept = [each for each in shortlist.options if each.chosen and each.replica_id is not None]
            return shortlist.with_only([*kept, *built])

        def cost(built: Sequence[Option]) -> float:
            return sum(reading(built)) + sum(each.build_seconds for each in built) / self._terms.payback_runs

        def earns_its_space(coming: Option, leaving: Sequence[Option], built: Sequence[Option]) -> bool:
            is_felt = shortlist.gain(shortlist.seconds(), reading(built)) >= self._terms.least_gain
            is_wanted = is_felt or CLEARLY_SMALLER * coming.size <= _bytes(leaving)
            fits = self._fits(shortlist, coming, leaving)
            return is_wanted and fits and self._is_allowed(shortlist, coming, leaving)

        while planned := [each for each in new if each.chosen]:
            to_beat = _WORTH_EXCHANGING * cost(planned)
            swaps = [
                (seconds, coming, leaving)
                for leaving in [*combinations(planned, 1), *combinations(planned, 2)]
                for coming in new
                if not coming.chosen
                and (seconds := cost(built := [coming, *(o for o in planned if o not in leaving)])) < to_beat
                and earns_its_space(coming, leaving, built)
            ]
            if not swaps:
                return
            self._take(shortlist, *min(swaps, key=lambda swap: swap[0])[1:])

    def outgrow(self, shortlist: Shortlist) -> None:
        """A program that has no large gain yet gets the smallest layout that gives it one."""
        terms, original = self._terms, shortlist.original
        too_large = [each for each in shortlist.options if each.reason is Reason.TOO_LARGE]
        for option in sorted(too_large, key=lambda each: each.size):
            now = shortlist.seconds()
            gains_much = any(
                program.gain(original, now) < terms.large_gain <= program.gain(original, _with(option, now))
                for program in shortlist.programs
            )
            if _worth(shortlist, option, terms) and gains_much:
                if not self._fits(shortlist, option):
                    option.reason = Reason.NO_ROOM
                    continue
                self._take(shortlist, option)

    def note_outgrowth(self, shortlist: Shortlist) -> None:
        held = self._by_source[shortlist.source]
        shortlist.outgrown_to = held if held > shortlist.allowance else 0


def choose(shortlists: Sequence[Shortlist], terms: Terms) -> None:
    """Sets each option's reason."""
    chooser = _Chooser(shortlists, terms)
    chooser.fill()
    for step in chooser.exchange, chooser.outgrow, chooser.note_outgrowth:
        for shortlist in shortlists:
            step(shortlist)
