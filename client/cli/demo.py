"""`sds demo`: the three commands of the README, on made-up data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from rich.console import Console
from rich.progress import track

from sds.client.running.preload import without_client
from sds.core import native
from sds.core.errors import SdsError
from sds.core.text.wording import seconds_text, size_text

_DAYS, _GRID = 365, (181, 360)
_ANALYSIS = """\
import hashlib, time, h5py

places = [(141, 0), (130, 286), (56, 151), (125, 139), (67, 317)]
began = time.perf_counter()
with h5py.File("climate.h5", "r") as file:
    series = [file["temperature"][:, y, x] for y, x in places]
print(time.perf_counter() - began, hashlib.sha256(b"".join(series)).hexdigest()[:16])
"""


def _write_climate(path: Path) -> None:
    rng = np.random.default_rng(0)
    latitude, longitude = np.linspace(-1.57, 1.57, _GRID[0])[:, None], np.linspace(0, 6.28, _GRID[1])
    console = Console(stderr=True)
    with h5py.File(path, "w") as file:
        data = file.create_dataset(
            "temperature", (_DAYS, *_GRID), "f4", chunks=(1, *_GRID), compression=1, shuffle=True
        )
        for day in track(
            range(_DAYS), "Writing", console=console, transient=True, disable=not console.is_terminal
        ):
            season = 15 * np.sin(latitude) * np.cos(day / 58) + 4 * np.sin(3 * longitude + day / 9)
            data[day] = 250 + 45 * np.cos(latitude) + season + rng.normal(0, 0.1, _GRID)


def _sds(folder: Path, *arguments: str, capture: bool = False) -> str:
    environment = os.environ | {"SDS_HOME": str(folder / "home"), "SDS_ROUTE": "auto"}
    command = [sys.executable, "-P", "-m", "sds.client", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, text=True, stdout=subprocess.PIPE if capture else None
    )
    if done.returncode:
        sys.exit(done.returncode)  # it has said why
    return done.stdout


class _Run(NamedTuple):
    seconds: float
    read_seconds: float
    digest: str


def _timed(analysis: Callable[[], str]) -> _Run:
    began = time.perf_counter()
    seconds, digest = analysis().split()
    run = _Run(time.perf_counter() - began, float(seconds), digest)
    print(f"{seconds_text(run.seconds)} in all, {seconds_text(run.read_seconds)} reading, digest {digest}")
    return run


def _analyze_without_sds(folder: Path) -> _Run:
    print("\n$ python analysis.py", flush=True)
    command, environment = [sys.executable, "analysis.py"], without_client(os.environ)
    return _timed(lambda: subprocess.check_output(command, cwd=folder, env=environment, text=True))


def _analyze(folder: Path) -> tuple[_Run, int]:
    print("\n$ sds run -- python analysis.py", flush=True)
    command = "run", "--quiet", "--report", "report.json", "--", sys.executable, "analysis.py"
    run = _timed(lambda: _sds(folder, *command, capture=True))
    report = json.loads((folder / "report.json").read_text())
    print(f"{report['redirected']} of {report['reads']} reads came from a replica")
    return run, report["redirected"]


def demo() -> None:
    in_memory = native.is_only_in_memory(Path(tempfile.gettempdir()).stat().st_dev)  # it gets no replica
    with tempfile.TemporaryDirectory(prefix="sds-demo-", dir="/var/tmp" if in_memory else None) as temporary:
        folder = Path(temporary)
        _write_climate(folder / "climate.h5")
        (folder / "analysis.py").write_text(_ANALYSIS)
        print(
            "climate.h5 holds a year of daily maps, one gzipped chunk each "
            f"({size_text((folder / 'climate.h5').stat().st_size)})."
        )
        print("analysis.py is an ordinary h5py program that reads the time series of five places.")
        plain = _analyze_without_sds(folder)
        first, _ = _analyze(folder)
        print("\n$ sds optimize", flush=True)
        _sds(folder, "optimize")
        after, redirected = _analyze(folder)
    if {first.digest, after.digest} != {plain.digest}:
        raise SdsError("the runs read different bytes; please report this as a bug")
    if not redirected:
        raise SdsError("the last run was not redirected; `SDS_LOG=FILE sds demo` records why")
    print(
        f"\nThe bytes match. The whole program was {plain.seconds / first.seconds:,.1f}x as fast on the "
        f"first run, and {plain.seconds / after.seconds:,.1f}x with the replica, which made its reads "
        f"{plain.read_seconds / after.read_seconds:,.0f}x as fast."
    )
