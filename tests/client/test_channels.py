import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc

from sds.client.control.channels import stub
from sds.proto.service_pb2 import StopRequest


def test_a_call_that_meets_a_stopping_server_ends(site):
    """With gRPC's retries, about one in a thousand went round for ever, and filled the memory."""
    done, pauses, codes = threading.Event(), random.Random(0), Counter()

    def come_and_go():
        while not done.is_set():
            server = grpc.server(threads)
            with site.home.socket() as path:
                server.add_insecure_port(f"unix:{path}")
                server.start()
                time.sleep(pauses.random() / 200)
                server.stop(grace=0.2).wait()

    with ThreadPoolExecutor(2) as threads:
        coming_and_going = threads.submit(come_and_go)
        for _ in range(6000):
            with stub(site.home) as server:
                codes[server.Stop.future(StopRequest(), timeout=5).code()] += 1
        done.set()
    coming_and_going.result()
    assert codes[grpc.StatusCode.UNIMPLEMENTED] and not codes[grpc.StatusCode.DEADLINE_EXCEEDED]
