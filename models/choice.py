"""Chooses the set of replicas that saves the most time per byte, under a budget."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import combinations

from sds.models.compression import Compression
from sds.models.layouts import Layout
from sds.models.stripes import Striping

FELT_SHARE = 0.05  # of the time of the programs that read a dataset, which a new replica has to save
MIN_SPEEDUP = 1.5  # of the reads that a new replica takes over; less is within the model's error
INCUMBENCY = 2.0  # a replica keeps its space against all but a rival this much better, so nothing thrashes
_NEEDED = 1.25  # a replica stays only if the reads it serves would be this much slower without it
_WORTH_EXCHANGING = 0.98


class Reason(Enum):
    BUILD = "saves the most time per byte"
    KEEP = "exists, and saves time"
    PINNED = "was asked for by hand"
    NO_GAIN = f"is not {MIN_SPEEDUP:g} times as fast as the original"
    DISPROVED = "traced reads have declined such a replica, or were no faster with it"
    UNFELT = f"would save its programs less than {FELT_SHARE:.0%} of their time"
    SUPERSEDED = "another layout serves these reads about as well"
    NO_PAYBACK = "would not repay its build"
    NO_ROOM = "does not fit in the budget"
    UNUSED = "no read has needed it lately"


_CHOSEN = (Reason.BUILD, Reason.KEEP, Reason.PINNED)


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
    least_saving: float = 0  # that a user would notice

    def seconds(self, without: Option | None = None) -> list[float]:
        """With the options chosen so far."""
        chosen = [each.seconds for each in self.options if each.reason in _CHOSEN and each is not without]
        return list(map(min, self.original, *chosen)) if chosen else self.original


def _saving(option: Option, seconds: Sequence[float], speedup: float) -> float:
    pairs = zip(seconds, option.seconds, strict=True)
    return sum([now - then for now, then in pairs if now > speedup * then])


def _worth(shortlist: Shortlist, option: Option, payback_runs: float) -> float:
    """Seconds saved per byte, beyond what is chosen already. If that is nothing, it notes the reason."""
    exists = option.replica_id is not None
    speedup = _NEEDED if exists else MIN_SPEEDUP
    seconds = shortlist.seconds(without=option)
    saving = _saving(option, seconds, speedup)
    alone = saving if seconds is shortlist.original else _saving(option, shortlist.original, speedup)
    if saving == 0:
        idle = Reason.DISPROVED if option.disproved else Reason.UNUSED if exists else Reason.NO_GAIN
        option.reason = Reason.SUPERSEDED if alone else idle
    elif not exists and saving < shortlist.least_saving:
        option.reason = Reason.UNFELT if alone < shortlist.least_saving else Reason.SUPERSEDED
    elif saving * payback_runs <= option.build_seconds:
        option.reason = Reason.NO_PAYBACK
    else:
        return (saving * payback_runs - option.build_seconds) / option.size * (INCUMBENCY if exists else 1)
    return 0.0


def _fill(shortlists: Sequence[Shortlist], room: int, payback_runs: float) -> int:
    """Greedy. A choice only lowers the worth of others, so that is worked out again when their turn comes.

    Returns the room that is left.
    """
    waiting = [(each, option) for each in shortlists for option in each.options if not option.chosen]
    queue = [(-_worth(each, option, payback_runs), number) for number, (each, option) in enumerate(waiting)]
    heapq.heapify(queue)
    changed = set()
    while queue:
        claimed, number = heapq.heappop(queue)
        shortlist, option = waiting[number]
        worth = _worth(shortlist, option, payback_runs) if shortlist in changed else -claimed
        if worth == 0:
            continue
        if worth < -claimed:
            heapq.heappush(queue, (-worth, number))
        elif option.size > room or not option.buildable:
            option.reason = Reason.NO_ROOM
        else:
            option.reason = Reason.BUILD if option.replica_id is None else Reason.KEEP
            changed.add(shortlist)
            room -= option.size
            room += _release_superseded(shortlist, option)
    return room


def _exchange(shortlist: Shortlist, room: int, payback_runs: float) -> int:
    """Swaps one or two planned replicas for one that does better. Returns the room that is left.

    The greedy choice may have settled on a small or a middling layout, which the best is not far enough ahead
    of to join.
    """
    new = [each for each in shortlist.options if each.replica_id is None and each.buildable]

    def cost(built: Sequence[Option]) -> float:
        kept = [each for each in shortlist.options if each.chosen and each.replica_id is not None]
        reading = map(min, shortlist.original, *(each.seconds for each in [*kept, *built]))
        return sum(reading) + sum(each.build_seconds for each in built) / payback_runs

    while planned := [each for each in new if each.chosen]:
        swaps = [
            (cost([coming, *(each for each in planned if each not in leaving)]), coming, leaving)
            for leaving in [*combinations(planned, 1), *combinations(planned, 2)]
            for coming in new
            if not coming.chosen and coming.size <= room + sum(each.size for each in leaving)
        ]
        best = min(swaps, key=lambda swap: swap[0], default=None)
        if best is None or best[0] >= _WORTH_EXCHANGING * cost(planned):
            break
        _, coming, leaving = best
        for each in leaving:
            each.reason = Reason.SUPERSEDED
        coming.reason = Reason.BUILD
        room += sum(each.size for each in leaving) - coming.size + _release_superseded(shortlist, coming)
    return room


def _release_superseded(shortlist: Shortlist, newest: Option) -> int:
    """Returns the bytes of the earlier choices that the newest one has made needless."""
    freed = 0
    for option in shortlist.options:
        earlier = option.chosen and option is not newest and not option.pinned
        if earlier and not _saving(option, shortlist.seconds(without=option), _NEEDED):
            option.reason = Reason.SUPERSEDED
            freed += option.size
    return freed


def choose(shortlists: Sequence[Shortlist], budget: int, payback_runs: float) -> None:
    """Sets each option's reason.

    A build has to be repaid within `payback_runs` repeats of the traced reads.
    """
    for shortlist in shortlists:
        for option in shortlist.options:
            option.reason = Reason.PINNED if option.pinned else Reason.NO_GAIN
            budget -= option.size * option.pinned
    room = _fill(shortlists, budget, payback_runs)
    for shortlist in shortlists:
        room = _exchange(shortlist, room, payback_runs)
