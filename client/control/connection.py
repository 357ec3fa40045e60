"""Connects to the home's server, or starts one.

The server is a process of its own even when it serves one command.
"""

import atexit
import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sds.client.running.preload import without_client
from sds.core.errors import SdsError
from sds.core.home.endpoint import Endpoint
from sds.core.home.lease import BUSY, LAPSE_SECONDS, LISTENING, Holder, Standing, Watch, holder_of
from sds.core.home.paths import Home

if TYPE_CHECKING:
    from sds.client.control.channels import Remote
    from sds.proto.service_pb2_grpc import SdsStub

_SERVER = [sys.executable, "-P", "-m", "sds.server"]
_START_SECONDS = 30
_QUIET_SECONDS = 1.5  # of waiting for another host, before the command says so
_waiting: dict[Path, subprocess.Popen[str]] = {}  # transient servers that have not had their cue, by home
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def _server_environment() -> dict[str, str]:
    return without_client(os.environ) | {"OPENBLAS_NUM_THREADS": "1"}  # its idle threads spin


def _spawn(home: Home, *options: str) -> subprocess.Popen[str]:
    try:
        descriptor = home.open_shared(home.server_log, os.O_WRONLY | os.O_APPEND)
    except OSError as error:
        raise SdsError(
            f"no server runs on {home.root}, and you cannot start one ({error.strerror}); "
            "ask its owner, or set another SDS_HOME"
        ) from error
    with os.fdopen(descriptor, "a") as log:
        return subprocess.Popen(
            [*_SERVER, "--announce", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            errors="replace",
            cwd="/",
            env=_server_environment() | {"SDS_HOME": str(home.root)},
            start_new_session=True,  # Ctrl-C is for the command, which then ends its job in good order
        )


def _dismiss_waiting() -> None:
    while _waiting:
        with _waiting.popitem()[1] as server:
            server.kill()


def prepare_server(*options: str) -> None:
    """Lets a server do its imports while the command does its own. It touches nothing before `connect`."""
    with suppress(SdsError, OSError):  # `connect` will tell
        home = Home.from_environment()
        if not os.environ.get("SDS_SERVER") and home.server_log.exists() and not home.is_listening():
            _waiting[home.root] = _spawn(home, "--transient", *options)
            atexit.register(_dismiss_waiting)


def _has_started(server: subprocess.Popen[str], home: Home) -> bool:
    """False if another server has the home."""
    assert server.stdout is not None
    with server.stdout:
        answer = server.stdout.readline().strip()
    if answer == "ready":
        return True
    server.wait()
    if answer == "taken":
        return False
    raise SdsError(answer or f"the server did not start; see {home.server_log}")


def _start(home: Home, options: Sequence[str]) -> subprocess.Popen[str] | None:
    server = _waiting.pop(home.root, None) or _spawn(home, *options)
    assert server.stdin is not None
    with suppress(BrokenPipeError), server.stdin as cue:
        cue.write("\n")
    import sds.client.control.channels  # noqa: F401  (while the server imports the same)

    return server if _has_started(server, home) else None


def _remote(home: Home, holder: Holder) -> "Remote | None":
    """Of a lasting server whose socket does not answer here. None if it is just starting or stopping."""
    if holder.state == BUSY or home.is_listening():
        return None
    where, if_down = (
        f"the server of {home.root} runs on {holder.host}",
        f"If {holder.host} is down, try again in {LAPSE_SECONDS} s",
    )
    if holder.state != LISTENING:
        if (again := Watch(home)).poll() is Standing.FREE or (again.holder or holder).state == BUSY:
            return None
        raise SdsError(
            f'{where}; run the command there, or set listen = "auto" in config.toml and restart it. {if_down}'
        )
    from sds.client.control.channels import Remote

    try:
        endpoint = Endpoint.read(holder.endpoint(home))
    except FileNotFoundError:
        return None
    return Remote(endpoint, f"{where} and does not answer; check that no firewall is in between. {if_down}")


def _failure_of(home: Home, remote: "Remote") -> SdsError | None:
    """Of a call that does nothing, since a lasting server never counts as unused."""
    from sds.proto.service_pb2 import StopRequest

    try:
        with _stub(home, remote) as stub:
            stub.Stop(StopRequest(only_if_unused=True))
    except SdsError as error:
        return error
    return None


def _find_server(home: Home, *options: str) -> "subprocess.Popen[str] | Remote | None":
    """The process, if this call started it, or a server on another host.

    A command there is waited for. So is a server that does not answer, as its lease may be about to lapse.
    """
    watch, began, said, failure = Watch(home), time.monotonic(), False, None
    deadline = began + _START_SECONDS
    while not home.is_listening():
        if time.monotonic() > deadline:
            raise failure or SdsError(
                f"a server holds {home.root} but does not answer here; "
                "run the command on its host, or stop it there"
            )
        if watch.poll() is not Standing.HELD or (holder := watch.holder) is None:
            if started := _start(home, options):
                return started
            continue
        remote = None if holder.transient else _remote(home, holder)
        if remote and not (failure := _failure_of(home, remote)):
            _dismiss_waiting()
            return remote
        if holder.transient or holder.state == BUSY:
            deadline = time.monotonic() + _START_SECONDS
        if not said and time.monotonic() > began + _QUIET_SECONDS and not holder.is_on_this_kernel:
            why = "whose server does not answer" if remote else f"where a command is using {home.root}"
            print(f"Waiting for {holder.host}, {why}", file=sys.stderr)
            said = True
        time.sleep(min(0.02 + (time.monotonic() - began) / 10, 1))
    _dismiss_waiting()
    return None


def _wait_until_gone(home: Home, seconds: float = _START_SECONDS) -> None:
    """Gives up after a while, since another command may have started the next server already."""
    watch, deadline = Watch(home), time.monotonic() + seconds
    while watch.poll() is Standing.HELD and time.monotonic() < deadline:
        time.sleep(0.01)


def _stub(home: Home, remote: "Remote | None" = None) -> AbstractContextManager["SdsStub"]:
    from sds.client.control.channels import stub

    return stub(home, remote)


def _ask_to_stop(home: Home, only_if_unused: bool) -> bool:
    from sds.proto.service_pb2 import StopRequest

    with suppress(SdsError, FileNotFoundError), _stub(home) as stub:
        return stub.Stop(StopRequest(only_if_unused=only_if_unused)).stopping
    return True  # it is on its way out already


def _keep_server(home: Home, in_use: ExitStack) -> None:
    """A transient server stays while anyone holds one of these locks."""
    locks = [home.commands_lock]
    if home.is_listening():
        holder = holder_of(home)
        if holder is None or holder.host != os.uname().nodename:
            locks.append(home.common_commands_lock)
    for path in locks:
        with suppress(FileNotFoundError):  # a member may not create it, and then no server checks it
            fcntl.flock(in_use.enter_context(os.fdopen(home.open_shared(path))), fcntl.LOCK_SH)


@contextmanager
def connect(home: Home | None = None) -> Iterator["SdsStub"]:
    """The calls of proto/service.proto. A failed call raises SdsError."""
    home = home or Home.from_environment()
    if os.environ.get("SDS_SERVER"):
        from sds.client.control.channels import remote_in_variables

        with _stub(home, remote_in_variables()) as stub:
            yield stub
        return
    home.create()
    with ExitStack() as in_use:
        try:
            _keep_server(home, in_use)
            found = _find_server(home, "--transient")
        except OSError as error:
            raise home.unusable(error) from error
        remote = found if isinstance(found, tuple) else None
        try:
            with _stub(home, remote) as stub:
                yield stub
        finally:
            in_use.close()
            if not remote and _ask_to_stop(home, only_if_unused=True):
                if isinstance(found, subprocess.Popen):
                    found.wait()
                else:
                    _wait_until_gone(home, seconds=2)


def become(module: str, *arguments: str) -> NoReturn:
    """Runs one of the server's programs in place of this one."""
    os.execve(sys.executable, [sys.executable, "-P", "-m", module, *arguments], _server_environment())


def run_server() -> NoReturn:
    become("sds.server")


def start_server(home: Home) -> bool:
    """False if one was running. A transient one is waited out."""
    from sds.proto.service_pb2 import StatusRequest

    home.create()
    while not isinstance(found := _find_server(home), subprocess.Popen):
        if found:
            return False
        with suppress(SdsError), _stub(home) as stub:
            if not stub.GetStatus(StatusRequest()).transient:
                return False
        _wait_until_gone(home)
    return True


def stop_server(home: Home) -> bool:
    """False if none was running."""
    from sds.proto.service_pb2 import StopRequest

    watch = Watch(home)
    while not home.is_listening():
        standing, holder = watch.poll(), watch.holder
        if standing in (Standing.FREE, Standing.LAPSED) or holder is None or holder.transient:
            return False
        if standing is Standing.HELD and (remote := _remote(home, holder)):
            with _stub(home, remote) as stub:
                stub.Stop(StopRequest())
            break
        time.sleep(0.1)
    else:
        _ask_to_stop(home, only_if_unused=False)
    _wait_until_gone(home)
    return True
