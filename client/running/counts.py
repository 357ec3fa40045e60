"""What the processes of one command have left in SDS_REPORT_FOLDER."""

from collections import Counter, defaultdict
from pathlib import Path

from sds.core import native


class Counts:
    def __init__(self, folder: Path) -> None:
        self.traces = native.TraceSums()
        self.opens: Counter[str] = Counter()  # calls of open_mfdataset, by outcome
        self._lifetimes = defaultdict[str, float](float)  # by process
        for file in folder.glob("*"):  # nothing, if the command has removed the folder
            if file.suffix == ".xarray":
                self.opens.update(word for line in file.read_text().splitlines() for word in line.split()[:1])
            elif file.suffix == ".trace":
                process = file.stem.partition("-")[2]
                self._lifetimes[process] = max(self._lifetimes[process], self.traces.add(file.read_bytes()))
        self.fallbacks = +Counter(dict(zip(native.FALLBACK_NAMES, self.traces.outcomes, strict=True)))
        self.reads = self.fallbacks.total()
        self.redirected = self.fallbacks.pop("served", 0)

    @property
    def processes(self) -> int:
        return len(self._lifetimes)

    def processes_at_once(self, seconds: float) -> float:
        """On average, in a command that took so long."""
        return max(1, sum(self._lifetimes.values()) / seconds)

    def report(self) -> dict[str, object]:
        return {
            "reads": self.reads,
            "redirected": self.redirected,
            "fallbacks": dict(self.fallbacks.most_common()),
            "accelerated": self.traces.accelerated,
        } | ({"open_mfdataset": dict(self.opens.most_common())} if self.opens else {})
