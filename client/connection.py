"""Reaches the home's server, or starts one.

The server is a process of its own even when it serves one command.
"""

import atexit
import fcntl
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sds.client.preload import without_client
from sds.core.errors import SdsError
from sds.core.home import Home
from sds.core.user_input import typed_path

if TYPE_CHECKING:
    import grpc

    from sds.proto.service_pb2_grpc import SdsStub

_SERVER = [sys.executable, "-P", "-m", "sds.server"]
_START_SECONDS = 30
_waiting: dict[Path, subprocess.Popen[str]] = {}  # transient servers that have not had their cue, by home
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def is_listening(home: Home) -> bool:
    try:
        with home.socket() as path, socket.socket(socket.AF_UNIX) as probe:
            probe.connect(path)
    except OSError:
        return False
    return True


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
        if not os.environ.get("SDS_SERVER") and home.server_log.exists() and not is_listening(home):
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


def _ensure_server(home: Home, *options: str) -> subprocess.Popen[str] | None:
    """The process, if this call started it."""
    deadline = time.monotonic() + _START_SECONDS
    while not is_listening(home):
        if time.monotonic() > deadline:
            raise SdsError(
                f"a server holds {home.root} but does not answer here; "
                "run the command on its host, or stop it there"
            )
        server = _waiting.pop(home.root, None) or _spawn(home, *options)
        assert server.stdin is not None
        with suppress(BrokenPipeError), server.stdin as cue:
            cue.write("\n")
        import sds.proto.service_pb2_grpc  # noqa: F401  (while the server imports the same)

        if _has_started(server, home):
            return server
    _dismiss_waiting()
    return None


def _wait_until_gone(home: Home, seconds: float = _START_SECONDS) -> None:
    """Gives up after a while, since another command may have started the next server already."""
    deadline = time.monotonic() + seconds
    with suppress(FileNotFoundError), home.server_lock.open() as lock:  # the home may have been deleted
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.01)
    return None


@contextmanager
def _channel(home: Home, remote: str) -> Iterator["grpc.Channel"]:
    import grpc

    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    if not remote:
        with home.socket() as path, grpc.insecure_channel(f"unix:{path}", options) as channel:
            yield channel
        return
    try:
        authority = (
            typed_path(os.environ["SDS_CERTIFICATE"]).read_bytes()
            if os.environ.get("SDS_CERTIFICATE")
            else None
        )
    except OSError as error:
        raise SdsError(f"cannot read SDS_CERTIFICATE: {error.strerror}") from error
    token = grpc.access_token_call_credentials(os.environ.get("SDS_TOKEN", "").strip())
    with grpc.secure_channel(
        remote, grpc.composite_channel_credentials(grpc.ssl_channel_credentials(authority), token), options
    ) as channel:
        yield channel


@contextmanager
def _stub(home: Home, remote: str = "") -> Iterator["SdsStub"]:
    import grpc

    from sds.proto.service_pb2_grpc import SdsStub

    with _channel(home, remote) as channel:
        try:
            yield SdsStub(channel)
        except grpc.RpcError as error:
            if remote and error.code() == grpc.StatusCode.UNAVAILABLE:
                raise SdsError(f"cannot reach {remote}; check SDS_SERVER and SDS_CERTIFICATE") from error
            if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise SdsError(
                    f"the request is past the server's limits ({error.details()}); ask for less at once"
                ) from error
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise SdsError(
                    f"the server stopped during the command; try again, or see {home.server_log}"
                ) from error
            raise SdsError(error.details()) from error


def _ask_to_stop(home: Home, only_if_unused: bool) -> bool:
    from sds.proto.service_pb2 import StopRequest

    with suppress(SdsError, FileNotFoundError), _stub(home) as stub:
        return stub.Stop(StopRequest(only_if_unused=only_if_unused)).stopping
    return True  # it is on its way out already


@contextmanager
def connect(home: Home | None = None) -> Iterator["SdsStub"]:
    """The calls of proto/service.proto. A failed call raises SdsError."""
    home = home or Home.from_environment()
    if remote := os.environ.get("SDS_SERVER"):
        with _stub(home, remote) as stub:
            yield stub
        return
    home.create()
    try:
        lease = os.fdopen(home.open_shared(home.commands_lock))
    except OSError as error:
        raise home.unusable(error) from error
    with lease:
        fcntl.flock(lease, fcntl.LOCK_SH)  # a transient server stays while anyone holds this
        started = _ensure_server(home, "--transient")
        try:
            with _stub(home) as stub:
                yield stub
        finally:
            lease.close()
            if _ask_to_stop(home, only_if_unused=True):
                if started is not None:
                    started.wait()
                else:
                    _wait_until_gone(home, seconds=2)


def run_server() -> NoReturn:
    os.execve(sys.executable, _SERVER, _server_environment())


def start_server(home: Home) -> bool:
    """False if one was running. A transient one is waited out."""
    from sds.proto.service_pb2 import StatusRequest

    home.create()
    while _ensure_server(home) is None:
        with suppress(SdsError), _stub(home) as stub:
            if not stub.GetStatus(StatusRequest()).transient:
                return False
        _wait_until_gone(home)
    return True


def stop_server(home: Home) -> bool:
    """False if none was running."""
    if not is_listening(home):
        return False
    _ask_to_stop(home, only_if_unused=False)
    _wait_until_gone(home)
    return True
