"""`sds run`: runs a command under the client, as if SDS were not in between."""

import json
import os
import resource
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from sds.client import preload
from sds.client.saving import open_stream
from sds.core.errors import SdsError

_PASSED_ON = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")}
_SENT_BY_KERNEL = 0x80  # si_code of a terminal's signals, which reach the command by themselves


def _environment() -> dict[str, str]:
    """As it was given. In the C locale, Python adds LC_CTYPE to its own."""
    environment = dict(os.environ)
    if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        environment.pop("LC_CTYPE", None)
    return environment | preload.variables(environment)


def _complain(message: str) -> None:
    print(f"sds: {message}\n", end="", file=sys.stderr, flush=True)  # in one write, as ranks share the stream


def _become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep it so
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it has no name"
        _complain(f"cannot run {command[0]!r}: {cause}; check the command after --")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)  # as a shell does


def _supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit status, or minus the number of the signal that ended it."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    children = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGCHLD, children)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _become(command, environment)
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo != signal.SIGCHLD and received.si_code != _SENT_BY_KERNEL:
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)


def _summarize(folder: Path) -> dict[str, object]:
    from sds.core import native
    from sds.proto.trace_pb2 import Fallback, Trace

    names: dict[int, str] = {number: name.lower() for name, number in Fallback.items()}
    outcomes: Counter[str] = Counter()
    opens: Counter[str] = Counter()
    for file in folder.glob("*.xarray"):
        opens.update(file.read_text().split())
    accelerated = 0
    for file in folder.glob("*.trace"):
        stored, offset = file.read_bytes(), 0
        while found := native.unseal(native.Format.TRACE, stored, offset):
            message, offset = found
            trace = Trace.FromString(message)
            outcomes.update({names[n]: count for n, count in enumerate(trace.outcomes) if count})
            accelerated += trace.accelerated
    reads = outcomes.total()
    return {
        "reads": reads,
        "redirected": outcomes.pop("served", 0),
        "fallbacks": dict(outcomes.most_common()),
        "accelerated": accelerated,
    } | ({"open_mfdataset": dict(opens.most_common())} if opens else {})


def _leave_like(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the command's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _folder_for_counts(report: Path) -> tempfile.TemporaryDirectory[str]:
    """Beside the report, where ranks on other nodes can write too.

    A report such as /dev/stderr has no such place.
    """
    beside = report.is_file() and not report.is_symlink() and os.access(report.absolute().parent, os.W_OK)
    return tempfile.TemporaryDirectory(
        prefix=".sds-", dir=report.absolute().parent if beside else None, ignore_cleanup_errors=True
    )


def run(command: Sequence[str], report: Path | None) -> NoReturn:
    environment = _environment()
    if report is None:
        _become(command, environment)
    try:
        stream = open_stream(report)  # only once, as a FIFO's reader leaves at the first close
        if stream is None:
            report.open("a").close()  # find out now, and not after hours
        counts = _folder_for_counts(report)
    except OSError as error:
        raise SdsError(
            f"cannot write the report {report}: {error.strerror}; give --report another path"
        ) from error
    with counts as folder:
        status = _supervise(command, environment | {"SDS_REPORT_FOLDER": folder})
        try:
            text = json.dumps(_summarize(Path(folder)), indent=2) + "\n"
            with stream or report.open("wb") as output:
                output.write(text.encode())
        except OSError as error:  # the command's status matters more
            _complain(f"cannot write the report {report}: {error.strerror}")
    _leave_like(status)
