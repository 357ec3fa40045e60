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
from sds.client.running import advice, preload
from sds.client.running.counts import Counts
from sds.client.running.summary import served_text, step_to_replicas
from sds.core import native
from sds.core.errors import SdsError
from sds.core.home.paths import Home
from sds.core.text.causes import refusal_texts, untrusted_text
from sds.core.text.wording import count_text, seconds_text, share_text
from sds.proto.service_pb2 import Finding, StatusRequest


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
    return (
        f"no read was intercepted: {ended}, its HDF5 or netCDF is linked statically or called through dlsym, "
        "or it reads with another library, such as scipy.io or PnetCDF"
    )


def _note(text: str) -> Finding:
    return Finding(subject="Program", good=True, is_note=True, text=text)


def _time_outside(counts: Counts, seconds: float) -> Iterator[str]:
    share = advice.read_share(counts, seconds)
    cause = advice.small_tasks(counts, seconds) or advice.tiny_reads(counts, seconds)
    left_opens = advice.left_opens(counts)
    if cause or share < advice.FELT_SHARE:
        outside = f"{share_text(1 - share) if share >= 0.01 else 'over 99%'} of its time is outside the reads"
        if cause or left_opens:
            yield outside
        elif counts.served_opens:
            yield f"{outside}; that includes opening the files, which is quicker once SDS has seen them"
        elif counts.redirected or counts.traces.accelerated:
            yield f"{outside} now, so SDS can gain little more; a profiler shows where that time goes"
        else:
            yield f"{outside}, where SDS cannot help; a profiler shows where it goes"
    yield from filter(None, [*left_opens, cause])


def run_findings(counts: Counts, seconds: float) -> Iterator[Finding]:
    reads, share = counts.reads, advice.read_share(counts, seconds)
    text = f"{count_text(reads, 'read')} took {share_text(share)} of {seconds_text(seconds)} under SDS"
    outside = list(_time_outside(counts, seconds))
    sentences = text, served_text(counts), "" if outside else step_to_replicas(counts, seconds)
    text = ". ".join(filter(None, sentences))
    yield Finding(subject="Program", good=True, text=f"it can be intercepted: {text}")
    is_helped = sum(each.reads for each in counts.traces.refusals) < reads
    for _, text in refusal_texts(counts.traces.refusals):
        yield Finding(subject="Program", good=is_helped, is_note=is_helped, text=text)
    without_replicas, text = advice.served_without_replicas(counts)
    if without_replicas > 0:
        yield _note(text)
    yield from map(_note, outside)


def _program(command: Sequence[str]) -> Iterator[Finding]:
    program = shutil.which(command[0])
    if program is None:
        raise SdsError(f"cannot find {command[0]!r}; check the command after --")
    if Path(program).stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise SdsError(f"{program} is set-user-ID or set-group-ID, so the loader preloads nothing into it")
    with tempfile.TemporaryDirectory() as folder:
        variables = preload.variables(os.environ) | {"SDS_REPORT_FOLDER": folder}
        began = time.monotonic()
        try:
            status = subprocess.call(command, env=os.environ | variables, stdout=sys.stderr)
        except OSError as error:
            raise SdsError(f"cannot run {program}: {error.strerror}; check the command after --") from error
        seconds, counts = time.monotonic() - began, Counts(Path(folder))
    if not counts.reads and not counts.served_opens:
        yield from map(_note, advice.left_opens(counts))
        raise SdsError(_no_reads(status))
    yield from run_findings(counts, seconds)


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
