"""Runs the readers of one workload side by side, cold and warm, and checks that they give the same bytes."""

import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import h5py
from bench import Bench, Timing, evict
from limit import WAYS
from peers import PEERS, as_one_array
from timed import LIMIT, SDS, Trial
from workloads import FRAMES, WORKLOADS

Seconds = dict[str, list[float]]  # by reader, for each seed


def speed_up(seconds: Seconds, over: str) -> float:
    return median(seconds[over]) / median(seconds[SDS])


class Contest:
    def __init__(self, bench: Bench, name: str, path: Path | None = None) -> None:
        self._bench, self._name, self._workload = bench, name, WORKLOADS.get(name, FRAMES)
        self.path = path or bench.input(self._workload.make)
        self._copies = bench.folder / "copies"
        self._shape: tuple[int, ...] = ()
        if self._workload.program is None:
            with h5py.File(self.path, "r") as file:
                self._shape = file["data"].shape
        self.remove_copies()

    def make_copies(self) -> list[str]:
        """Returns the readers that they are for."""
        if not self._workload.chunks:
            return []
        values = as_one_array(self.path)
        self._copies.mkdir()
        self._shape = values.shape
        for reader, peer in PEERS.items():
            peer.write(self._copies / reader, values, self._workload.chunks)
        values.tofile(self._copies / LIMIT)
        return [*PEERS, LIMIT]

    def remove_copies(self) -> None:
        shutil.rmtree(self._copies, ignore_errors=True)

    def _trial(self, reader: str, seed: int, times: int) -> Trial:
        path = self._copies / reader if reader in (*PEERS, LIMIT) else self.path
        return Trial(self._name, reader, str(path), seed, self._shape, times)

    def _time(self, trial: Trial, cold: bool) -> Timing:
        if cold:
            evict(Path(trial.path), self._bench.home)
        return self._bench.time_script("timed.py", json.dumps(trial), under_sds=trial.reader == SDS)

    def trace(self) -> None:
        self._time(self._trial(SDS, seed=1, times=self._workload.steady or 1), cold=True)

    def _best_settings(self, trial: Trial) -> int:
        choices = (
            WAYS if trial.reader == LIMIT else PEERS[trial.reader].settings if trial.reader in PEERS else ()
        )
        trials = [trial._replace(settings=number) for number in range(len(choices))]
        best = min(
            trials, key=lambda each: min(self._time(each, True).seconds for _ in range(2)), default=trial
        )
        return best.settings

    def run(self, readers: Sequence[str], times: int = 1) -> tuple[Seconds, Seconds]:
        """Cold and warm, with seeds that were not traced. The limit cannot be the first reader."""
        settings: dict[str, int] = {}
        seconds: dict[bool, Seconds] = {True: defaultdict(list), False: defaultdict(list)}
        for seed in range(2, 2 + self._bench.repeats):
            first = None
            for reader in readers:
                trial = self._trial(reader, seed, times)._replace(sizes=first.sizes if first else ())
                if reader not in settings:
                    settings[reader] = self._best_settings(trial)
                trial = trial._replace(settings=settings[reader])
                for cold in (True, False):
                    timing = self._time(trial, cold)
                    first = first or timing
                    if reader != LIMIT and timing.digest != first.digest:
                        sys.exit(
                            f"{self._name}: {reader} gave other bytes than {readers[0]}, with seed {seed}"
                        )
                    seconds[cold][reader].append(timing.seconds)
        return seconds[True], seconds[False]
