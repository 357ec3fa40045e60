"""Ways to fetch a range of an object. Those of an fsspec file use its session, headers and credentials."""

import os
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any, NamedTuple

from sds.core.remote.urls import public_url

_S3_CONNECTIONS = 10  # botocore's default
_SECONDS = 60  # for urllib, which would wait forever
# Caches that hold all that is read, or have it from elsewhere, are left to the program.
_CACHES = {"background", "blockcache", "bytes", "first", "none", "readahead"}


class ChangedError(OSError):
    """The object is no longer the version that was opened."""

    def __str__(self) -> str:
        return "the remote file has changed since it was opened; open it again"


class StatusError(OSError):
    def __init__(self, status: int) -> None:
        super().__init__(f"status {status}")
        self.status = status


class Version(NamedTuple):
    size: int
    etag: str = ""
    modified: str = ""

    @property
    def is_strong(self) -> bool:
        return bool(self.etag) and not self.etag.startswith("W/")


class Answer(NamedTuple):
    data: bytes
    version: Version


def _version_in(status: int, headers: Mapping[str, str], start: int) -> Version:
    """Of an HTTP answer that holds the stored bytes from `start` on. Raises for any other."""
    if status == 412:
        raise ChangedError
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("content-range", ""))
    is_stored = headers.get("content-encoding", "") in ("", "identity")
    if status != 206 or not found or int(found[1]) != start or not is_stored:
        raise StatusError(status)
    return Version(int(found[2]), headers.get("etag", ""), headers.get("last-modified", ""))


def _headers(start: int, end: int, etag: str) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}"} | ({"If-Match": etag} if etag else {})


class Transport(ABC):
    url: str
    size: int | None = None
    is_concurrent = True  # otherwise `submit` fetches before it returns
    spare_connections = 32  # that guesses may take without holding up a read

    @abstractmethod
    def submit(self, start: int, end: int, etag: str) -> Future[Answer]:
        """With an ETag, only that version will do."""

    def options(self) -> dict[str, Any]:
        """What else fsspec needs to find the object again. Nothing in it is secret."""
        return {}

    def after_fork(self) -> "Transport":
        return self

    @property
    def is_closed(self) -> bool:
        return False


def _settle(future: Future[Answer], fetch: Callable[[], Answer]) -> None:
    try:
        future.set_result(fetch())
    except Exception as error:
        future.set_exception(error)


def _running() -> Future[Answer]:
    future = Future[Answer]()
    future.set_running_or_notify_cancel()
    return future


class ThreadedTransport(Transport):
    @abstractmethod
    def fetch(self, start: int, end: int, etag: str) -> Answer: ...

    def submit(self, start: int, end: int, etag: str) -> Future[Answer]:
        arguments = (future := _running()), lambda: self.fetch(start, end, etag)
        if self.is_concurrent:  # a pool would hold up the program's exit
            threading.Thread(target=_settle, args=arguments, daemon=True).start()
        else:
            _settle(*arguments)
        return future


class PlainHttp(ThreadedTransport):
    """For libnetcdf, which does not lend out its connection."""

    def __init__(self, url: str) -> None:
        from urllib.request import build_opener

        self.url, self._opener = url, build_opener()

    def fetch(self, start: int, end: int, etag: str) -> Answer:
        from urllib.error import HTTPError
        from urllib.request import Request

        try:
            answer = self._opener.open(
                Request(self.url, headers=_headers(start, end, etag)), timeout=_SECONDS
            )
        except HTTPError as refusal:
            answer = refusal
        with answer:
            version = _version_in(answer.status, answer.headers, start)
            return Answer(answer.read(), version)


class FileTransport(Transport):
    def __init__(self, file: Any) -> None:
        self.file, self.url, self.size = file, file.full_name, file.size
        self._programs_file = file

    def after_fork(self) -> "FileTransport":
        """fsspec's thread is gone, and the plain program might have had the bytes in its cache by now."""
        file = self.file
        if file.fs.async_impl:
            (make, arguments), (reopen, (_, *others)) = file.fs.__reduce__(), file.__reduce__()
            file = reopen(make(*arguments), *others)
        renewed = type(self)(file)
        renewed._programs_file = self._programs_file
        return renewed

    @property
    def is_closed(self) -> bool:
        return bool(self._programs_file.closed)


class _AnyFile(FileTransport, ThreadedTransport):
    """It cannot ask for one version. A file system that is not asynchronous may have but one connection."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.is_concurrent = bool(file.fs.async_impl)
        self._turn = nullcontext() if self.is_concurrent else threading.Lock()

    def fetch(self, start: int, end: int, etag: str) -> Answer:
        with self._turn:
            return Answer(bytes(self.file._fetch_range(start, end)), Version(self.file.size))


class _AsyncFile(FileTransport):
    @abstractmethod
    def fetch(self, start: int, end: int, etag: str) -> Coroutine[Any, Any, Answer]: ...

    def submit(self, start: int, end: int, etag: str) -> Future[Answer]:
        import asyncio

        loop = self.file.fs.loop
        return asyncio.run_coroutine_threadsafe(self.fetch(start, end, etag), loop)


class _HttpFile(_AsyncFile):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.url = file.url
        if parameters := file.kwargs.get("params"):
            self.url = str(file.fs.encode_url(file.url).extend_query(parameters))

    async def fetch(self, start: int, end: int, etag: str) -> Answer:
        file, options = self.file, dict(self.file.kwargs)
        options["headers"] = {**options.get("headers", {}), **_headers(start, end, etag)}
        async with await file.session.get(file.fs.encode_url(file.url), **options) as answer:
            version = _version_in(answer.status, answer.headers, start)
            return Answer(await answer.content.read(), version)


class _S3File(_AsyncFile):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.url = f"s3://{file.bucket}/{file.key}" + f"?versionId={file.version_id}" * bool(file.version_id)
        self.spare_connections = file.fs.config_kwargs.get("max_pool_connections", _S3_CONNECTIONS) // 2 + 1

    def options(self) -> dict[str, Any]:
        system = self.file.fs
        endpoint = system.endpoint_url or system.client_kwargs.get("endpoint_url")
        found = {"anon": system.anon, "endpoint_url": endpoint and public_url(endpoint)}
        found["version_aware"] = bool(self.file.version_id)
        return {name: value for name, value in found.items() if value}

    async def fetch(self, start: int, end: int, etag: str) -> Answer:
        file = self.file
        options = {"IfMatch": etag} if etag else {}
        options |= getattr(file, "read_kw", file.req_kw)  # with the ETag that s3fs has seen, if any
        options |= {"VersionId": file.version_id} if file.version_id else {}
        try:
            answer = await file.fs._call_s3(
                "get_object", Bucket=file.bucket, Key=file.key, Range=f"bytes={start}-{end - 1}", **options
            )
        except OSError as error:
            if "PreconditionFailed" in str(error.__cause__):
                raise ChangedError from error
            raise
        try:
            received = answer["ResponseMetadata"]
            version = _version_in(received["HTTPStatusCode"], received["HTTPHeaders"], start)
            return Answer(await answer["Body"].read(), version)
        finally:
            answer["Body"].close()


def _class_in(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def transport_of(file: Any) -> FileTransport | None:
    """None unless it is an open file of fsspec's, whose reads give just the bytes of its ranges."""
    base, kind = _class_in("fsspec.spec", "AbstractBufferedFile"), type(file)
    if base is None or not issubclass(kind, base) or file.mode != "rb" or file.closed or not file.size:
        return None
    if vars(file).keys() & {"read", "readinto", "seek", "_fetch_range"} or file.fs is None:
        return None
    is_loop_running = not getattr(file.fs, "asynchronous", False)
    is_own = getattr(file.fs, "_pid", None) == os.getpid()  # and not inherited through a fork
    if getattr(file.cache, "name", None) not in _CACHES or not (is_loop_running and is_own):
        return None
    if kind is _class_in("fsspec.implementations.http", "HTTPFile"):
        return _HttpFile(file)
    if kind is _class_in("s3fs.core", "S3File"):
        return _S3File(file)
    is_plain = all(getattr(kind, name) is getattr(base, name) for name in ("read", "readinto", "seek"))
    return _AnyFile(file) if is_plain else None
