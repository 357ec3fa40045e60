"""Started by client/control/connection.py.

With --announce, it waits for a line on standard input, and one on standard output says how the start went.
"""

import argparse
import logging
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NoReturn

import grpc

from sds.core.errors import SdsError
from sds.core.home.lease import BUSY, LISTENING, SERVING
from sds.core.home.paths import Home
from sds.core.startup import defer_garbage_collection
from sds.proto.service_pb2_grpc import add_SdsServicer_to_server
from sds.server.access import ACCESS
from sds.server.catalog import open_catalog
from sds.server.daemon.lease import AlreadyServedError
from sds.server.daemon.lifetime import Lifetime
from sds.server.daemon.logs import log_to_standard_error
from sds.server.migration import earlier_servers_kept_out, migrate
from sds.server.service import Service
from sds.server.settings import load_settings

_THREADS = 128
_OPTIONS = [("grpc.max_receive_message_length", 16 << 20)]

_log = logging.getLogger("sds.server")


def _evaluate_periodically(home: Home, service: Service, lifetime: Lifetime, seconds: float) -> None:
    while not lifetime.over.wait(seconds) and not home.is_lost():
        try:
            service.evaluate_unattended()
        except SdsError as error:
            _log.warning("%s", error)
        except Exception:  # the next round may go better
            _log.exception("an evaluation failed")


def _announce(line: str) -> None:
    print(line, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the reader of the pipe may leave now


def _abandon(home: Home, service: Service, servers: list[grpc.Server]) -> NoReturn:
    """Leaves the catalog unclosed: closing writes by path, and the path may be the next home's."""
    _log.error("%s was deleted, moved or taken over, so the server exits", home.root)
    service.close()
    for server in servers:
        server.stop(grace=0.2).wait()
    os._exit(1)


def serve(home: Home, transient: bool, announce: bool) -> None:
    home.create()
    os.umask(home.umask)
    settings = load_settings(home.settings)
    ACCESS.roots, ACCESS.group = tuple(Path(root).resolve() for root in settings.roots), home.group
    with ExitStack() as stopping:
        with earlier_servers_kept_out(home):
            lifetime = Lifetime(home, transient)
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: threading.Thread(target=lifetime.over.set).start())
            lease = stopping.enter_context(closing(lifetime.lease))
            catalog = stopping.enter_context(closing(open_catalog(home.catalog, lease.require)))
            migrate(home, catalog, settings)
        socket = stopping.enter_context(home.socket())
        threads = stopping.enter_context(ThreadPoolExecutor(_THREADS))
        service = Service(home, settings, catalog, lifetime)
        stopping.callback(service.close)
        servers = [grpc.server(threads, options=_OPTIONS, maximum_concurrent_rpcs=_THREADS - 2)]
        servers[0].add_insecure_port(f"unix:{socket}")
        Path(socket).chmod(0o600 if home.group is None else 0o660)
        if not transient:
            from sds.server.daemon import endpoints

            if settings.listen:
                servers.append(endpoints.tcp_server(settings, threads, _OPTIONS, lease.holder.endpoint(home)))
            for server in servers:
                endpoints.add_health_and_reflection(server)
            if settings.metrics:
                endpoints.serve_metrics(settings.metrics, service.status)
        for server in servers:
            add_SdsServicer_to_server(service, server)
            server.start()
        lease.renew(LISTENING if not transient and settings.listens_by_itself else SERVING)
        if not transient:
            threads.submit(_evaluate_periodically, home, service, lifetime, settings.evaluate_every_seconds)
            _log.info("serving %s", home.root)
        if announce:
            _announce("ready")
        lifetime.wait()
        if home.is_lost():
            _abandon(home, service, servers)
        with suppress(OSError):
            lease.renew(BUSY)
        if not transient:  # a transient server ends because its commands have, and their jobs end with them
            service.close()
        for server in servers:
            server.stop(grace=0.2).wait()
        threads.shutdown()
        if home.is_lost():
            _abandon(home, service, servers)


def main() -> None:
    defer_garbage_collection()
    parser = argparse.ArgumentParser(prog="python -m sds.server")
    parser.add_argument("--transient", action="store_true", help="stop when no command is using the server")
    parser.add_argument("--announce", action="store_true")
    parser.add_argument("--import-hdf5", action="store_true", help="now, as the first request will need it")
    arguments = parser.parse_args()
    if arguments.import_hdf5:
        import sds.server.inspection  # noqa: F401
    if arguments.announce and not sys.stdin.readline():
        return
    log_to_standard_error()
    home = Home.from_environment()
    try:
        serve(home, arguments.transient, arguments.announce)
    except (SdsError, OSError) as error:
        problem = home.unusable(error) if isinstance(error, OSError) else error
        if not arguments.announce:
            sys.exit(f"sds: {problem}")
        _announce("taken" if isinstance(error, AlreadyServedError) else str(problem))
        sys.exit(1)


main()
