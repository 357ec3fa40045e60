"""Started by client/connection.py. With --announce, one line on standard output says how the start went."""

import argparse
import logging
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc

from sds.core.errors import SdsError
from sds.core.home import Home
from sds.proto.service_pb2_grpc import add_SdsServicer_to_server
from sds.server.catalog import Catalog
from sds.server.lifetime import AlreadyServedError, Lifetime
from sds.server.service import Service
from sds.server.settings import load_settings

_log = logging.getLogger("sds.server")


def _evaluate_periodically(service: Service, lifetime: Lifetime, seconds: float) -> None:
    while not lifetime.over.wait(seconds):
        try:
            service.evaluate_unattended()
        except SdsError as error:
            _log.warning("%s", error)
        except Exception:  # the next round may go better
            _log.exception("an evaluation failed")


def _announce(line: str) -> None:
    print(line, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the reader of the pipe may leave now


def serve(home: Home, transient: bool, announce: bool) -> None:
    home.create()
    lifetime = Lifetime(home, transient)
    settings = load_settings(home.settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=lifetime.over.set).start())
    with (
        closing(Catalog(home.catalog)) as catalog,
        home.socket() as socket,
        ThreadPoolExecutor(64) as threads,
    ):
        service = Service(home, settings, catalog, lifetime)
        server = grpc.server(threads)
        add_SdsServicer_to_server(service, server)
        server.add_insecure_port(f"unix:{socket}")
        server.start()
        if not transient:
            threads.submit(_evaluate_periodically, service, lifetime, settings.evaluate_every_seconds)
            _log.info("serving %s", home.root)
        if announce:
            _announce("ready")
        lifetime.wait()
        server.stop(grace=0.2).wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sds.server")
    parser.add_argument("--transient", action="store_true", help="stop when no command is using the server")
    parser.add_argument("--announce", action="store_true")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sds").setLevel(logging.INFO)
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
