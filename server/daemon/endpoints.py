"""What a lasting server offers beside its calls: health, reflection, TCP and metrics."""

import hmac
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sds.core.errors import SdsError
from sds.proto.service_pb2 import DESCRIPTOR, Status
from sds.proto.trace_pb2 import Fallback
from sds.server.settings import Settings

_LEAST_TOKEN_BYTES = 16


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


def tcp_server(
    settings: Settings, threads: ThreadPoolExecutor, options: list[tuple[str, int]]
) -> grpc.Server:
    token = _secret("token_file", settings.token_file).strip()
    if len(token) < _LEAST_TOKEN_BYTES:
        raise SdsError(
            "config.toml: the token in token_file is too short; "
            f"give it at least {_LEAST_TOKEN_BYTES} characters"
        )
    keys = [(_secret("tls_key", settings.tls_key), _secret("tls_certificate", settings.tls_certificate))]
    server = grpc.server(
        threads, interceptors=[_TokenCheck(token)], options=[*options, ("grpc.so_reuseport", 0)]
    )
    try:
        server.add_secure_port(settings.listen or "", grpc.ssl_server_credentials(keys))
    except RuntimeError as error:
        raise SdsError(
            f"config.toml: cannot listen on {settings.listen}; check that it is free, and the TLS files"
        ) from error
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
            yield GaugeMetricFamily(
                "sds_saved_seconds", "Time that replicas have saved.", now.totals.saved_seconds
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
