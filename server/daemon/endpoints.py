"""What a lasting server provides beside its calls: health, reflection, TCP and metrics."""

import hmac
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sds.core.errors import SdsError
from sds.core.home.endpoint import Endpoint
from sds.proto.service_pb2 import DESCRIPTOR, Status
from sds.proto.trace_pb2 import Fallback
from sds.server.settings import Settings

_LEAST_TOKEN_BYTES = 16
_OWN_NAME = "sds.invalid"


def add_health_and_reflection(server: grpc.Server) -> None:
    name, checker = DESCRIPTOR.services_by_name["Sds"].full_name, health.HealthServicer()
    checker.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection([name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)


class _TokenCheck(grpc.ServerInterceptor):
    def __init__(self, token: bytes) -> None:
        self._expected = b"Bearer " + token

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        given = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(given.encode(), self._expected):
            return continuation(handler_call_details)
        refusal = "the token is wrong or missing; set SDS_TOKEN to the server's"
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, refusal)
        )


def _secret(key: str, path: str | None) -> bytes:
    try:
        return Path(path or "").read_bytes()
    except OSError as error:
        raise SdsError(f"config.toml: cannot read {key} = {path!r}: {error.strerror}") from error


def _given_secrets(settings: Settings) -> tuple[bytes, bytes, bytes]:
    token = _secret("token_file", settings.token_file).strip()
    if len(token) < _LEAST_TOKEN_BYTES:
        raise SdsError(
            "config.toml: the token in token_file is too short; "
            f"give it at least {_LEAST_TOKEN_BYTES} characters"
        )
    return token, _secret("tls_key", settings.tls_key), _secret("tls_certificate", settings.tls_certificate)


def _own_secrets() -> tuple[bytes, bytes, bytes]:
    from sds.server.daemon.self_signed import key_and_certificate

    return secrets.token_hex(32).encode(), *key_and_certificate(_OWN_NAME)


def _target(port: int) -> str:
    """All of this host's addresses, as its name may mean nothing, or another network, on a compute node."""
    import ifaddr

    texts = (
        ip.ip if isinstance(ip.ip, str) else ip.ip[0] for each in ifaddr.get_adapters() for ip in each.ips
    )
    found = [ip for ip in map(ip_address, texts) if not ip.is_link_local]
    found = [ip for ip in found if not ip.is_loopback] or found
    return "ipv6:" + ",".join(f"[{'::ffff:' * (ip.version == 4)}{ip}]:{port}" for ip in found)


def tcp_server(
    settings: Settings, threads: ThreadPoolExecutor, options: list[tuple[str, int]], published: Path
) -> grpc.Server:
    address, by_itself = settings.listen or "", settings.listens_by_itself
    token, key, certificate = _own_secrets() if by_itself else _given_secrets(settings)
    server = grpc.server(
        threads,
        interceptors=[_TokenCheck(token)],
        # Commands ping, to notice a host that has died.
        options=[*options, ("grpc.so_reuseport", 0), ("grpc.http2.min_ping_interval_without_data_ms", 5000)],
    )
    try:
        port = server.add_secure_port(
            f"[::]:{address.partition(':')[2] or 0}" if by_itself else address,
            grpc.ssl_server_credentials([(key, certificate)]),
        )
    except RuntimeError as error:
        raise SdsError(
            f"config.toml: cannot listen on {address}; check that it is free, and any TLS files"
        ) from error
    if by_itself:
        Endpoint(_target(port), token.decode(), certificate.decode(), _OWN_NAME).write(published)
    return server


def serve_metrics(address: str, status: Callable[[], Status]) -> None:
    from prometheus_client import CollectorRegistry, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector

    class Figures(Collector):
        def collect(self) -> Iterator[Metric]:
            now = status()
            reads = CounterMetricFamily(
                "sds_reads", "Traced reads, by how they were served.", labels=["outcome"]
            )
            for name, count in zip(Fallback.keys(), now.totals.outcomes, strict=False):
                reads.add_metric([name.lower()], count)
            yield reads
            yield CounterMetricFamily(
                "sds_accelerated_reads", "Reads that SDS made from the original.", now.totals.accelerated
            )
            yield CounterMetricFamily(
                "sds_damaged_traces", "Trace files set aside.", now.totals.damaged_traces
            )
            yield CounterMetricFamily(
                "sds_served_seconds",
                "Time that redirected and accelerated reads took.",
                now.totals.served_seconds,
            )
            for name in ("datasets", "replicas", "replica_bytes", "budget_bytes", "running_jobs"):
                yield GaugeMetricFamily(f"sds_{name}", "As in `sds status --json`.", getattr(now, name))

    registry = CollectorRegistry()
    registry.register(Figures())
    host, _, port = address.rpartition(":")
    try:
        start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        raise SdsError(f"config.toml: cannot serve metrics on {address}: {error.strerror}") from error
