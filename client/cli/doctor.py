"""`sds doctor`: checks the home, the server's tools, and a program."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from sds.client.control.connection import connect
from sds.client.running import preload
from sds.client.running.classic_files import OpenFiles
from sds.client.running.counts import Counts
from sds.client.running.summary import FELT_SHARE, blamed_classic, read_share
from sds.core import native
from sds.core.errors import SdsError
from sds.core.home.paths import Home
from sds.core.text.causes import classic_text, refusal_texts, untrusted_text
from sds.core.text.wording import count_text, seconds_text, share_text
from sds.proto.service_pb2 import Finding, StatusRequest

_POLL_SECONDS = 0.005  # between scans of the program's open files


def _home(home: Home) -> Finding:
    home.create()
    if not native.is_trusted_home(home.root):
        raise SdsError(untrusted_text(bytes(home.root)))
    if not os.access(home.spool, os.W_OK):
        raise SdsError(f"you cannot write {home.spool}, so your reads are not traced")
    sharing = "private" if home.group is None else f"shared by group {home.group}"
    return Finding(subject="Home", good=True, text=f"{home.root}, {sharing}")


def _no_reads(status: int) -> str:
    ended = f"it exited with {status}" if status else "it read no dataset"
    return f"no H5Dread was intercepted: {ended}, or its HDF5 is linked statically or called through dlsym"


def _program(command: Sequence[str]) -> Iterator[Finding]:
    program = shutil.which(command[0])
    if program is None:
        raise SdsError(f"cannot find {command[0]!r}; check the command after --")
    if Path(program).stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise SdsError(f"{program} is set-user-ID or set-group-ID, so the loader preloads nothing into it")
    with tempfile.TemporaryDirectory() as folder:
        variables = preload.variables(os.environ) | {"SDS_REPORT_FOLDER": folder}
        seen, began = OpenFiles(), time.monotonic()
        try:
            process = subprocess.Popen(command, env=os.environ | variables, stdout=sys.stderr)
        except OSError as error:
            raise SdsError(f"cannot run {program}: {error.strerror}; check the command after --") from error
        while process.poll() is None:
            seen.scan(process.pid)
            time.sleep(_POLL_SECONDS)
        seconds, counts = time.monotonic() - began, Counts(Path(folder))
    classic = blamed_classic(counts, seconds, [*seen.paths, *map(Path, command[1:])])
    if not (reads := counts.reads):
        raise SdsError(classic_text(classic) if classic else _no_reads(process.returncode))
    share = read_share(counts, seconds)
    yield Finding(
        subject="Program",
        good=True,
        text=f"its HDF5 can be intercepted: {count_text(reads, 'read')}, which took {share_text(share)} of "
        f"{seconds_text(seconds)} under SDS",
    )
    is_helped = sum(each.reads for each in counts.traces.refusals) < reads
    for _, text in refusal_texts(counts.traces.refusals):
        yield Finding(subject="Program", good=is_helped, is_note=is_helped, text=text)
    if share < FELT_SHARE:
        elsewhere = "it spends its time outside the reads, where SDS cannot help; a profiler shows where"
        text = classic_text(classic) if classic else elsewhere
        yield Finding(subject="Program", good=True, is_note=True, text=text)


def _server() -> list[Finding]:
    with connect() as server:
        return list(server.Check(StatusRequest()).findings)


def findings(command: Sequence[str]) -> Iterator[Finding]:
    """The program comes before the server, which then has its trace."""
    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "Home": lambda: [_home(Home.from_environment())],
        "Program": lambda: _program(command) if command else [],
        "Server": _server,
    }
    said = set()
    for subject, check in checks.items():
        try:
            for finding in check():
                if finding.text not in said:
                    said.add(finding.text)
                    yield finding
        except SdsError as error:
            said.add(str(error))
            yield Finding(subject=subject, text=str(error))
