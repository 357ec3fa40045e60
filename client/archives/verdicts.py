"""Says which of SDS's ways into xarray are proven for the installed builds, and has the others proven."""

import os
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from sds.client.archives.libraries import builds
from sds.core.home.records import claim, recall

# The pinned pair, on which the test suite runs the proof.
SHIPPED = frozenset({"xarray 2026.9.0 3e98dc7d", "dask 2026.11.0 65fe8294"})

_RETRY_SECONDS = 600  # if a proof has left no verdict, as when its job was killed

_verdicts: dict[frozenset[str], list[str]] = {}


def key_of(installed: frozenset[str]) -> str:
    """A verdict holds for this install of SDS only. Without h5netcdf, that cannot be proven."""
    return str([*sorted(installed), bool(find_spec("h5netcdf")), Path(__file__).stat().st_mtime_ns])


def _start_proof(key: str) -> None:
    """In a process of its own, with time that the program leaves over. It is not the program's child."""
    import subprocess

    command = [sys.executable, "-P", "-m", "sds.client.archives.proof", key]
    environment = {k: v for k, v in os.environ.items() if k == "SDS_HOME" or not k.startswith("SDS_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with suppress(OSError):
        subprocess.run(
            ["/bin/sh", "-c", 'nice -n 19 "$@" &', "sh", *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def is_proven(way: str) -> bool:
    """`way` is one of those in proof.py. This never waits for a proof."""
    if (installed := builds()) <= SHIPPED:
        return True
    if installed not in _verdicts:
        key = key_of(installed)
        if (proven := recall("verdict", key.encode())) is None:
            is_python = Path(sys.executable or "").name.startswith("python")  # and no program that embeds it
            if is_python and claim(f"{key} {time.time() // _RETRY_SECONDS}".encode()):
                _start_proof(key)
            return False
        _verdicts[installed] = proven.decode().split()
    return way in _verdicts[installed]


def assume(ways: list[str]) -> None:
    """For the proof itself."""
    _verdicts[builds()] = ways
