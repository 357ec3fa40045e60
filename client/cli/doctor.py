"""`sds doctor`: checks the home, the server's tools, and a program."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from sds.client.connection import connect
from sds.core import native
from sds.core.errors import SdsError
from sds.core.home import Home
from sds.proto.service_pb2 import Finding, StatusRequest

_SERVABLE = {"no_replica", "original_is_cheaper", "routing_off", "outside_region"}


def _home(home: Home) -> Finding:
    home.create()
    if not native.is_trusted_home(home.root):
        raise SdsError(
            f"someone you do not share it with can write {home.root}, so the client ignores it; "
            "mend that with chmod or chown"
        )
    if not os.access(home.spool, os.W_OK):
        raise SdsError(f"you cannot write {home.spool}, so your reads are not traced")
    sharing = "private" if home.group is None else f"shared by group {home.group}"
    return Finding(subject="Home", good=True, text=f"{home.root}, {sharing}")


def _program(command: Sequence[str]) -> Finding:
    program = shutil.which(command[0])
    if program is None:
        raise SdsError(f"cannot find {command[0]!r}; check the command after --")
    if Path(program).stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise SdsError(f"{program} is set-user-ID or set-group-ID, so the loader preloads nothing into it")
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        run = [sys.executable, "-P", "-m", "sds.client", "run", "--report", str(report), "--", *command]
        status = subprocess.run(run, env=os.environ | {"SDS_ROUTE": "never"}, stdout=sys.stderr).returncode
        counts = json.loads(report.read_text() or "{}") if report.exists() else {}
    if not counts.get("reads"):
        ended = f"it exited with {status}" if status else "it read no dataset"
        raise SdsError(
            f"no H5Dread was intercepted: {ended}, or its HDF5 is linked statically or called through dlsym"
        )
    refused = {reason: count for reason, count in counts["fallbacks"].items() if reason not in _SERVABLE}
    text = f"its HDF5 can be intercepted: {counts['reads']:,} reads"
    text += "".join(f"; {count:,} cannot be served ({reason})" for reason, count in refused.items())
    return Finding(subject="Program", good=sum(refused.values()) < counts["reads"], text=text)


def _server() -> list[Finding]:
    with connect() as server:
        return list(server.Check(StatusRequest()).findings)


def findings(command: Sequence[str]) -> Iterator[Finding]:
    checks = {"Home": lambda: [_home(Home.from_environment())], "Server": _server}
    for subject, check in (checks | ({"Program": lambda: [_program(command)]} if command else {})).items():
        try:
            yield from check()
        except SdsError as error:
            yield Finding(subject=subject, text=str(error))
