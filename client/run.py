"""`sds run`: runs a command under the client, as if SDS were not in between."""

import json
import os
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NoReturn

from sds.client import preload
from sds.client.classic_files import OpenFiles
from sds.client.saving import open_stream
from sds.core.errors import SdsError

if TYPE_CHECKING:
    from sds.client.counts import Counts

_PASSED_ON = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")}
_LOOK_SECONDS = 0.05  # between looks at its open files; they grow with the time that it has run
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


def _supervise(command: Sequence[str], environment: Mapping[str, str], look: Callable[[int], None]) -> int:
    """The exit status, or minus the number of the signal that ended it."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    children = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGCHLD, children)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _become(command, environment)
    began = time.monotonic()
    while True:
        received = signal.sigtimedwait(awaited, _LOOK_SECONDS + (time.monotonic() - began) / 20)
        if received is None:
            look(child)
        elif received.si_signo != signal.SIGCHLD and received.si_code != _SENT_BY_KERNEL:
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)


def _leave_like(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the command's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _folder_for_counts(report: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Beside the report, where ranks on other nodes can write too.

    A report such as /dev/stderr has no such place. A summary must not cost a large job a file for each rank.
    """
    folder = report.absolute().parent if report and report.is_file() and not report.is_symlink() else None
    return tempfile.TemporaryDirectory(
        prefix=".sds-",
        dir=folder if folder and os.access(folder, os.W_OK) else None,
        ignore_cleanup_errors=True,
    )


def _write_report(counts: "Counts", report: Path, stream: BinaryIO | None) -> None:
    try:
        with stream or report.open("wb") as output:
            output.write(f"{json.dumps(counts.report(), indent=2)}\n".encode())
    except OSError as error:  # the command's status matters more
        _complain(f"cannot write the report {report}: {error.strerror}")


def _print_summary(counts: "Counts", seconds: float, files: Iterable[Path], status: int) -> None:
    from sds.client.summary import summary

    line = summary(counts, seconds, files, has_failed=status != 0)
    with suppress(OSError):  # the terminal may be gone
        _complain(line)


def run(command: Sequence[str], report: Path | None = None, summarize: bool | None = None) -> NoReturn:
    """Unless it is told, it ends with a summary on a terminal, where no outer `sds run` is counting."""
    environment, stream = _environment(), None
    if summarize is None:
        summarize = os.isatty(2) and "SDS_REPORT_FOLDER" not in environment
    if report is None and not summarize:
        _become(command, environment)
    try:
        if report and (stream := open_stream(report)) is None:  # only once: a FIFO's reader leaves at a close
            report.open("a").close()  # find out now, and not after hours
        temporary = _folder_for_counts(report)
    except OSError as error:
        if report is None:
            _become(command, environment)
        raise SdsError(
            f"cannot write the report {report}: {error.strerror}; give --report another path"
        ) from error
    with temporary as folder:
        seen, began = OpenFiles(), time.monotonic()
        look = seen.look if summarize else lambda _: None
        status = _supervise(command, environment | {"SDS_REPORT_FOLDER": folder}, look)
        seconds = time.monotonic() - began
        from sds.client.counts import Counts

        counts = Counts(Path(folder))
    if report:
        _write_report(counts, report, stream)
    if summarize and (counts.outcomes or status not in (126, 127)):  # else it has said that it cannot run
        _print_summary(counts, seconds, [*seen.paths, *map(Path, filter(os.path.isfile, command))], status)
    _leave_like(status)
