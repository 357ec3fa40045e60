"""A running server under load: many traces, many cycles, and readers while replicas come and go."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from bench import Bench, print_table, verdict

from sds.client.control.connection import connect
from sds.core.home.paths import Home, replica_name
from sds.core.text.wording import seconds_text, size_text
from sds.proto.service_pb2 import DropRequest, ListRequest, OptimizeRequest, StatusRequest
from sds.proto.service_pb2_grpc import SdsStub

_CYCLES = int(os.environ.get("SDS_CYCLES", "1000"))
_SHAPE = (60, 50, 80)
_READER = """
import os, sys, time, h5py, numpy as np
expected, data = np.arange(60 * 50 * 80, dtype="f4").reshape(60, 50, 80), h5py.File(sys.argv[1])["data"]
readers, end = int(sys.argv[2]), time.time() + float(sys.argv[3])
for _ in range(readers):
    if os.fork() == 0:
        rng, right = np.random.default_rng(os.getpid()), True
        while right:
            y, x = rng.integers((50, 80))
            right = np.array_equal(data[:, y, x], expected[:, y, x])
            if time.time() > end:
                break
            time.sleep(0.2)
        os._exit(not right)
sys.exit(sum(os.wait()[1] != 0 for _ in range(readers)))
"""


@contextmanager
def _running(bench: Bench, hinted: Path | None = None) -> Iterator[SdsStub]:
    """Without a hint, readers that mostly sleep would be worth no replica."""
    bench.reset()
    if hinted:
        bench.sds("hint", hinted, "--dataset", "data", "--shape", ":,1,1", "--reads", "1000000")
    (bench.home / "config.toml").write_text("evaluate_every_seconds = 1e6")
    bench.sds("server", "start")
    try:
        with connect(Home(bench.home)) as server:
            yield server
    finally:
        bench.sds("server", "stop")


def _cycle(bench: Bench, server: SdsStub, trace: bytes, pause: float = 0) -> None:
    (bench.home / "spool" / f"{time.time_ns()}.trace").write_bytes(trace)
    if not any([event.HasField("built") for event in server.Optimize(OptimizeRequest())]):  # noqa: C419
        sys.exit("a cycle built nothing")
    time.sleep(pause)
    server.Drop(
        DropRequest(
            ids=[replica_name(each.manifest.id) for each in server.ListReplicas(ListRequest()).replicas]
        )
    )


def _many_traces(bench: Bench, trace: bytes) -> list[list[str]]:
    with _running(bench) as server, ThreadPoolExecutor() as pool:
        for number in range(10_000):
            (bench.home / "spool" / f"{number}.trace").write_bytes(trace)
        began, waits = time.perf_counter(), []
        taking = pool.submit(server.ListPatterns, ListRequest())
        while not taking.done():
            asked = time.perf_counter()
            server.GetStatus(StatusRequest())
            waits.append(time.perf_counter() - asked)
            time.sleep(0.05)
        took = time.perf_counter() - began
    if round(taking.result().usages[0].patterns[0].reads) != 10_000:
        sys.exit("not every trace was counted once")
    return [
        ["taking in 10,000 trace files", seconds_text(took), "30 s", verdict(took < 30)],
        ["the slowest status meanwhile", seconds_text(max(waits)), "100 ms", verdict(max(waits) < 0.1)],
    ]


def _many_cycles(bench: Bench, path: Path, trace: bytes) -> list[str]:
    with _running(bench, path) as server:
        statm, sizes = Path(f"/proc/{server.GetStatus(StatusRequest()).pid}/statm"), []
        for _ in range(_CYCLES):
            _cycle(bench, server, trace)
            sizes.append(int(statm.read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))
    early, last = sizes[_CYCLES // 4], sizes[-1]
    return [
        f"memory after {_CYCLES // 4:,} and {_CYCLES:,} cycles",
        f"{size_text(early)}, {size_text(last)}",
        "within 5%",
        verdict(last < 1.05 * early),
    ]


def _many_readers(bench: Bench, path: Path, trace: bytes) -> list[str]:
    with _running(bench, path) as server:
        command = [
            Path(sys.executable).with_name("sds"),
            "run",
            "--",
            sys.executable,
            "-c",
            _READER,
            path,
            "64",
            "20",
        ]
        with subprocess.Popen(
            list(map(str, command)), env=os.environ | {"SDS_HOME": str(bench.home)}
        ) as readers:
            while readers.poll() is None:
                _cycle(bench, server, trace, pause=1.5)
        server.ListPatterns(ListRequest())
        outcomes = server.GetStatus(StatusRequest()).totals.outcomes
    text = f"{readers.returncode} wrong; {outcomes[0]:,} of {sum(outcomes):,} reads redirected"
    return [
        "64 readers while replicas come and go",
        text,
        "none wrong",
        verdict(readers.returncode == 0 < outcomes[0]),
    ]


def main(bench: Bench) -> None:
    path = bench.folder / "served.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "data",
            data=np.arange(np.prod(_SHAPE), dtype="f4").reshape(_SHAPE),
            chunks=(1, *_SHAPE[1:]),
            compression=1,
        )
    bench.reset()
    bench.sds("run", "--", sys.executable, "-c", _READER, path, "1", "0")
    trace = next((bench.home / "spool").iterdir()).read_bytes()
    rows = [*_many_traces(bench, trace), _many_readers(bench, path, trace), _many_cycles(bench, path, trace)]
    print_table(["a running server", "measured", "target", ""], rows)
