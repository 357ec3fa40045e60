"""What the processes of one command have left in SDS_REPORT_FOLDER."""

from collections import Counter, defaultdict
from pathlib import Path

from sds.core import native


class Counts:
    def __init__(self, folder: Path) -> None:
        self.traces = native.TraceSums()
        self.opens: Counter[str] = Counter()  # calls of open_mfdataset, by outcome
        self.group_opens: Counter[str] = Counter()  # likewise, calls that open the groups of one file
        # The processor seconds of dask's small tasks, and the most bytes, by the change that spares them.
        self.tasks: dict[str, tuple[float, float]] = {}
        self._lifetimes = defaultdict[str, float](float)  # by process
        for file in folder.glob("*"):  # nothing, if the command has removed the folder
            if file.suffix == ".xarray":
                self.opens.update(word for line in file.read_text().splitlines() for word in line.split()[:1])
            elif file.suffix == ".groups":
                self.group_opens.update(file.read_text().split())
            elif file.suffix == ".dask":
                self._add_tasks(file.read_text())
            elif file.suffix == ".trace":
                process = file.stem.partition("-")[2]
                self._lifetimes[process] = max(self._lifetimes[process], self.traces.add(file.read_bytes()))
        self.fallbacks = +Counter(dict(zip(native.FALLBACK_NAMES, self.traces.outcomes, strict=True)))
        self.reads = self.fallbacks.total()
        self.redirected = self.fallbacks.pop("served", 0)

    def _add_tasks(self, lines: str) -> None:
        for line in lines.split("\n")[:-1]:  # the last may be unfinished
            change, seconds, size = line.split()
            seconds_before, size_before = self.tasks.get(change, (0, 0))
            self.tasks[change] = seconds_before + float(seconds), max(size_before, float(size))

    def refused(self, reason: str) -> int:
        """How many reads with this fallback only the program's library could serve."""
        number = native.FALLBACK_NAMES.index(reason)
        return round(sum(each.reads for each in self.traces.refusals if each.reason == number))

    @property
    def served_opens(self) -> int:
        return self.opens["served"] + self.group_opens["served"]

    @property
    def processes(self) -> int:
        return len(self._lifetimes)

    def processes_at_once(self, seconds: float) -> float:
        """On average, in a command that took so long."""
        return max(1, sum(self._lifetimes.values()) / seconds)

    def report(self) -> dict[str, object]:
        opens = {"open_mfdataset": self.opens, "groups": self.group_opens}
        return {
            "reads": self.reads,
            "redirected": self.redirected,
            "fallbacks": dict(self.fallbacks.most_common()),
            "accelerated": self.traces.accelerated,
        } | {key: dict(each.most_common()) for key, each in opens.items() if each}
