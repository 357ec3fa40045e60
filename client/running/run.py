"""`sds run`: runs a command under the client, as if SDS were not in between.

Imports are most of what it adds to a command's time, so each waits until it is needed.
"""

import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NoReturn

from sds.client.running import preload
from sds.core.errors import SdsError

if TYPE_CHECKING:
    from sds.client.running.counts import Counts

_PASSED_ON = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_SENT_BY_KERNEL = 0x80  # si_code of a terminal's signals, which the command gets by itself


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


def _start(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """From here on, signals wait for `_supervise`."""
    children = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGCHLD, children)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _become(command, environment)
    return child


def _supervise(child: int) -> int:
    """The exit status, or minus the number of the signal that ended it."""
    while True:
        received = signal.sigwaitinfo(_AWAITED)
        if received.si_signo != signal.SIGCHLD and received.si_code != _SENT_BY_KERNEL:
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)


def _leave_like(status: int) -> NoReturn:
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the command's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)  # all is flushed, and Python takes 3 ms to shut down


def _make_folder_for_counts(report: Path | None) -> Path:
    """Beside the report, where ranks on other nodes can write too.

    A report such as /dev/stderr has no such place. A summary must not cost a large job a file for each rank.
    """
    beside = report.parent if report and report.is_file() and not report.is_symlink() else None
    places = filter(None, [beside, os.environ.get("TMPDIR")])  # tempfile takes 4 ms to import
    parent = next((place for place in places if os.access(place, os.W_OK | os.X_OK)), "/tmp")
    folder = Path(parent, f".sds-{os.urandom(8).hex()}").absolute()
    folder.mkdir(mode=0o700)
    return folder


def _open_report(report: Path) -> BinaryIO | None:
    """A stream is opened only once, since a FIFO's reader leaves at a close."""
    from sds.client.output.streams import open_stream

    if (stream := open_stream(report)) is None:
        report.open("a").close()  # find out now, and not after hours
    return stream


def _write_report(counts: "Counts", report: Path, stream: BinaryIO | None) -> None:
    import json

    try:
        with stream or report.open("wb") as output:
            output.write(f"{json.dumps(counts.report(), indent=2)}\n".encode())
    except OSError as error:  # the command's status matters more
        _complain(f"cannot write the report {report}: {error.strerror}")


def run(command: Sequence[str], report: Path | None = None, summarize: bool | None = None) -> NoReturn:
    """Unless it is told, it ends with a summary on a terminal, where no outer `sds run` is counting."""
    environment = _environment()
    if summarize is None:
        summarize = os.isatty(2) and "SDS_REPORT_FOLDER" not in environment
    if report is None and not summarize:
        _become(command, environment)
    try:
        stream = _open_report(report) if report else None
        folder = _make_folder_for_counts(report)
    except OSError as error:
        if report is None:
            _become(command, environment)
        raise SdsError(
            f"cannot write the report {report}: {error.strerror}; give --report another path"
        ) from error
    try:
        began = time.monotonic()
        child = _start(command, environment | {"SDS_REPORT_FOLDER": str(folder)})
        # Imported while the command is at work already.
        from sds.client.running.counts import Counts
        from sds.client.running.summary import summary

        status = _supervise(child)
        seconds, counts = time.monotonic() - began, Counts(folder)
    finally:
        with suppress(OSError):  # a process that was left in the background may still add to it
            for file in folder.iterdir():
                file.unlink()
            folder.rmdir()
    if report:
        _write_report(counts, report, stream)
    if summarize and (counts.reads or status not in (126, 127)):  # else it has said that it cannot run
        line = summary(counts, seconds, has_failed=status != 0)
        with suppress(OSError):  # the terminal may be gone
            _complain(line)
    _leave_like(status)
