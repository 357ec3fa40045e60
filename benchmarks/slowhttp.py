"""A folder served on loopback like an object store: each request waits, and each connection is slow.

slowhttp.py FOLDER [LATENCY [RATE]] prints its URL, and serves until it is ended. /.requests has its counts.
"""

import json
import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

_PIECE_BYTES = 1 << 20


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Store"

    def log_message(self, *_: object) -> None:
        pass

    def answer(self, status: int, length: int = 0, headers: Mapping[str, str] = {}) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_text(self, text: str, kind: str) -> None:
        self.answer(200, len(body := text.encode()), {"Content-Type": kind})
        self.wfile.write(body * (self.command == "GET"))

    def do_GET(self) -> None:
        name = unquote(urlsplit(self.path).path).lstrip("/")
        if name == ".requests":
            return self.send_text(json.dumps(self.server.counts), "application/json")
        self.server.count(requests=1)
        time.sleep(self.server.latency)
        path = (self.server.folder / name).resolve()
        if not (path.is_relative_to(self.server.folder) and path.exists()):
            return self.answer(404)
        if path.is_dir():
            links = (f'<a href="{quote(each.name)}"></a>' for each in path.iterdir())
            return self.send_text("".join(links), "text/html")
        with path.open("rb") as file:
            return self.send_file(file.fileno())

    def do_HEAD(self) -> None:
        self.do_GET()

    def etag_of(self, status: os.stat_result) -> str:
        return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'

    def send_file(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        if self.headers.get("If-Match", etag := self.etag_of(status)) != etag:
            return self.answer(412)
        headers, start, end = {"ETag": etag} if etag else {}, 0, status.st_size
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(wanted[1]), min(int(wanted[2] or end) + 1, end)
            if start >= end:
                return self.answer(416)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
        self.answer(206 if wanted else 200, end - start, headers | {"Accept-Ranges": "bytes"})
        return self.send_range(descriptor, start, end if self.command == "GET" else start)

    def send_range(self, descriptor: int, start: int, end: int) -> None:
        for at in range(start, end, _PIECE_BYTES):
            piece = os.pread(descriptor, min(_PIECE_BYTES, end - at), at)
            time.sleep(len(piece) / self.server.rate)
            self.server.count(bytes=len(piece))
            self.wfile.write(piece)


class Store(ThreadingHTTPServer):
    """The defaults are of the order that S3 gives a client in its own region."""

    request_queue_size = 256

    def __init__(
        self, folder: Path, latency: float = 0.03, rate: float = 80e6, handler: type[Handler] = Handler
    ) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.folder, self.latency, self.rate = folder.resolve(), latency, rate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.counts, self._counting = Counter(requests=0, bytes=0), threading.Lock()

    def count(self, **amounts: int) -> None:
        with self._counting:
            self.counts.update(amounts)

    def handle_error(self, *arguments: object) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up
            super().handle_error(*arguments)  # type: ignore[arg-type]


if __name__ == "__main__":
    store = Store(Path(sys.argv[1]), *map(float, sys.argv[2:]))  # type: ignore[arg-type]
    print(store.url, flush=True)
    store.serve_forever()
