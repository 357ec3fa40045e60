"""A gRPC channel to a server: through the home's socket, or over TCP."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import grpc

from sds.core.errors import SdsError
from sds.core.home.endpoint import Endpoint
from sds.core.home.paths import Home
from sds.core.text.user_input import typed_path
from sds.proto.service_pb2_grpc import SdsStub

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # or a call that meets a stopping server may go round until memory is full
    ("grpc.use_local_subchannel_pool", 1),
]
_PUBLISHED_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.min_reconnect_backoff_ms", 5000),  # which is how long a connection may take
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Remote(NamedTuple):
    endpoint: Endpoint
    unreachable: str  # the message for that case


def remote_in_variables() -> Remote | None:
    if not (target := os.environ.get("SDS_SERVER")):
        return None
    try:
        path = os.environ.get("SDS_CERTIFICATE")
        certificate = typed_path(path).read_text("latin-1") if path else ""
    except OSError as error:
        raise SdsError(f"cannot read SDS_CERTIFICATE: {error.strerror}") from error
    endpoint = Endpoint(target, os.environ.get("SDS_TOKEN", "").strip(), certificate)
    return Remote(endpoint, f"cannot reach {target}; check SDS_SERVER and SDS_CERTIFICATE")


@contextmanager
def _channel(home: Home, remote: Remote | None) -> Iterator[grpc.Channel]:
    if remote is None:
        with home.socket() as path, grpc.insecure_channel(f"unix:{path}", _OPTIONS) as channel:
            yield channel
        return
    endpoint = remote.endpoint
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(endpoint.certificate.encode("latin-1") or None),
        grpc.access_token_call_credentials(endpoint.token),
    )
    own = [*_PUBLISHED_OPTIONS, ("grpc.ssl_target_name_override", endpoint.name)] if endpoint.name else []
    with grpc.secure_channel(endpoint.target, credentials, [*_OPTIONS, *own]) as channel:
        yield channel


@contextmanager
def stub(home: Home, remote: Remote | None = None) -> Iterator[SdsStub]:
    """A failed call raises SdsError."""
    with _channel(home, remote) as channel:
        try:
            yield SdsStub(channel)
        except grpc.RpcError as error:
            if remote and error.code() == grpc.StatusCode.UNAVAILABLE:
                raise SdsError(remote.unreachable) from error
            if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise SdsError(
                    f"the request is past the server's limits ({error.details()}); ask for less at once"
                ) from error
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise SdsError(
                    f"the server stopped during the command; try again, or see {home.server_log}"
                ) from error
            raise SdsError(error.details()) from error
