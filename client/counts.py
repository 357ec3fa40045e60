"""What the processes of one command have left in SDS_REPORT_FOLDER."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sds.core import native
from sds.proto.array_pb2 import Dataset
from sds.proto.trace_pb2 import SERVED, Fallback, Pattern, Refusal, Trace

_ADDED_UP = ("reads", "seconds", "redirected", "redirected_seconds", "accelerated", "accelerated_seconds")


def _traces_in(file: Path) -> Iterator[Trace]:
    stored, offset = file.read_bytes(), 0
    with suppress(native.DamagedError):
        while found := native.unseal(native.Format.TRACE, stored, offset):
            message, offset = found
            yield Trace.FromString(message)


class Counts:
    def __init__(self, folder: Path) -> None:
        self.outcomes: Counter[int] = Counter()
        self.accelerated, self.read_seconds = 0, 0.0
        self.refusals: list[Refusal] = []
        self._patterns: dict[tuple[bytes, int, int], tuple[Dataset, Pattern]] = {}
        self._lifetimes = defaultdict[str, float](float)  # by process
        for file in folder.glob("*.trace"):
            lifetime = sum(map(self._add, _traces_in(file)))
            process = file.stem.partition("-")[2]
            self._lifetimes[process] = max(self._lifetimes[process], lifetime)
        lines = [line.split() for file in folder.glob("*.xarray") for line in file.read_text().splitlines()]
        self.opens = Counter(outcome for outcome, *_ in lines)
        self.saved_in_opens = sum(float(seconds) for _, *saved in lines for seconds in saved)

    def _add(self, trace: Trace) -> float:
        self.outcomes.update({reason: count for reason, count in enumerate(trace.outcomes) if count})
        self.accelerated += trace.accelerated
        self.read_seconds += trace.read_seconds
        self.refusals += trace.refusals
        for dataset, pattern in ((each.dataset, p) for each in trace.activities for p in each.patterns):
            key = dataset.source.path, dataset.address, pattern.key
            if known := self._patterns.get(key):
                for name in (*_ADDED_UP, "visitors"):
                    setattr(pattern, name, getattr(pattern, name) + getattr(known[1], name))
                for axis, before in zip(pattern.axes, known[1].axes, strict=False):
                    axis.steps += before.steps
            self._patterns[key] = dataset, pattern  # the later one has the bounds of both
        return trace.startup_seconds + trace.elapsed_seconds

    @property
    def patterns(self) -> list[tuple[Dataset, Pattern]]:
        return list(self._patterns.values())

    def processes_at_once(self, seconds: float) -> float:
        """On average, in a command that took so long."""
        return max(1, sum(self._lifetimes.values()) / seconds)

    def report(self) -> dict[str, object]:
        names: dict[int, str] = {number: name.lower() for name, number in Fallback.items()}
        return {
            "reads": self.outcomes.total(),
            "redirected": self.outcomes[SERVED],
            "fallbacks": {names[reason]: count for reason, count in self.outcomes.most_common() if reason},
            "accelerated": self.accelerated,
        } | ({"open_mfdataset": dict(self.opens.most_common())} if self.opens else {})
