"""Times one reader on one workload, in a process of its own. Opening is timed, and importing is not."""

import json
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from inputs import Array, print_timing
from limit import WAYS, read_only_the_bytes
from peers import PEERS
from workloads import FRAMES, WORKLOADS

PLAIN, LARGE_CACHE, SDS, LIMIT = "plain HDF5", "2 GiB cache", "SDS", "limit"


class Trial(NamedTuple):
    workload: str
    reader: str
    path: str
    seed: int
    shape: tuple[int, ...]
    times: int = 1
    settings: int = 0  # which of a peer's, or of the limit's ways
    sizes: tuple[int, ...] = ()  # of the results, for the limit


def _results(trial: Trial) -> Iterator[Array]:
    workload, path = WORKLOADS.get(trial.workload, FRAMES), Path(trial.path)
    selections = workload.selections(trial.shape, trial.seed, trial.times) if workload.select else []
    if trial.reader == LIMIT:
        return read_only_the_bytes(path, trial.sizes, WAYS[trial.settings])
    if peer := PEERS.get(trial.reader):
        import_module(peer.module)
        return peer.read(path, selections, peer.settings[trial.settings])
    for module in workload.imports:
        import_module(module)
    return workload.read(path, trial.seed, selections, 2 << 30 if trial.reader == LARGE_CACHE else None)


if __name__ == "__main__":
    print_timing(_results(Trial(*json.loads(sys.argv[1]))))
