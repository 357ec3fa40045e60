"""An object store on loopback, whose faults a URL chooses: /FAULT/NAME, with NAME in its folder."""

import os
import threading
import time
from collections import Counter
from contextlib import contextmanager

from slowhttp import Handler, Store


class Faulty(Handler):
    def do_GET(self):  # noqa: N802
        _, self.fault, rest = self.path.split("/", 2)
        store, self.whole_path, self.path = self.server, self.path, f"/{rest}"
        with store.lock:
            store.seen.append((self.command, self.whole_path, dict(self.headers)))
            store.busy += 1
            store.most_busy = max(store.most_busy, store.busy)
            store.gets[self.whole_path] += self.command == "GET"
            self.number, is_crowded = store.gets[self.whole_path] * (self.command == "GET"), store.busy > 2
        time.sleep(0.02 if self.fault.startswith("crowded") else store.latency)
        with store.lock:  # before the answer, after which the next request may come at once
            store.busy -= 1
        self.serve(is_crowded)

    def serve(self, is_crowded):
        kind, _, status = self.fault.partition("-")
        if kind == "signed" and self.server.signature not in self.path:
            return self.answer(403)
        if kind == "redirect":
            return self.answer(307, 0, {"Location": f"/sound{self.path}"})
        is_refused = {
            "always": self.number,
            "later": self.number > 1,
            "once": self.number == 3,
            "crowded": is_crowded,
        }
        if is_refused.get(kind) and status.isdigit():
            return self.answer(int(status))
        if is_refused.get(kind) and status == "hang":
            time.sleep(1)
        self.is_short = is_refused.get(kind) and status == "short"
        if kind == "rangeless" or (is_refused.get(kind) and status == "whole"):
            del self.headers["Range"]
        if kind == "unconditional":
            del self.headers["If-Match"]
        return super().do_GET()

    def etag_of(self, status):
        etag = super().etag_of(status)
        by_fault = {"untagged": "", "weak": f"W/{etag}", "mirrors": f'"{self.number % 2}"'}
        return by_fault.get(self.fault, etag)

    def send_range(self, descriptor, start, end):
        self.close_connection |= bool(self.is_short)
        super().send_range(descriptor, start, (start + end) // 2 if self.is_short else end)


@contextmanager
def serving(folder, latency=0.0):
    with Store(folder, latency, 1e12, Faulty) as store:
        store.lock, store.seen, store.gets = threading.Lock(), [], Counter()
        store.busy = store.most_busy = 0
        store.signature = "?"
        threading.Thread(target=store.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()


@contextmanager
def counting(store):
    """The requests and bytes of what runs meanwhile."""
    before, spent = store.counts.copy(), Counter()
    yield spent
    spent.update(store.counts - before)


@contextmanager
def s3_serving(site):
    """Yields a client of moto's server. The site's programs get its keys, and can reach no other host."""
    import boto3
    from moto.server import ThreadedMotoServer

    keys = {"aws_access_key_id": "tester", "aws_secret_access_key": "SECRET-key"}
    site.environment |= {name.upper(): value for name, value in keys.items()}
    site.environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    site.environment |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        yield boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
    finally:
        server.stop()
