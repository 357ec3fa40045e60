"""The gRPC calls of proto/service.proto."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote

import grpc

from sds.core.arrays.source import resolved
from sds.core.errors import SdsError
from sds.core.home.paths import Home, replica_name
from sds.core.native import simd_target
from sds.core.remote.urls import giving
from sds.models.scope import Scope
from sds.models.usages import with_pattern_names
from sds.proto import service_pb2 as pb
from sds.proto.service_pb2_grpc import SdsServicer
from sds.server.catalog import ONLY, Catalog
from sds.server.daemon import checkup
from sds.server.daemon.lifetime import Lifetime
from sds.server.daemon.logs import error_text
from sds.server.evaluator import evaluator
from sds.server.evaluator.follow_up import after_build
from sds.server.evaluator.manual_builds import ManualBuilds
from sds.server.evaluator.obstacles import obstacles
from sds.server.evaluator.parts import Parts
from sds.server.organizer.jobs import Events
from sds.server.replicas.verification import verify
from sds.server.settings import Settings

Context = grpc.ServicerContext
EndTurn = Callable[[], None]
Work = Callable[[EndTurn], Events]
_log = logging.getLogger(__name__)

_MAX_ERROR_BYTES = 6000  # as sent, percent-encoded. gRPC begins to refuse trailers at 8 KiB.


def _shortened(text: str) -> str:
    """Keeps the start, which has the cause, and the end, which has the remedy."""
    raw, kept = text.encode(errors="backslashreplace"), _MAX_ERROR_BYTES // 6
    if len(quote(raw, safe=" /")) > _MAX_ERROR_BYTES:
        raw = raw[:kept] + b" ... " + raw[-kept:]
    return raw.decode(errors="ignore")  # a cut may split a character


def scope_of(paths: Iterable[bytes]) -> Scope:
    return Scope(tuple(map(resolved, paths)))


class Service(SdsServicer):
    def __init__(self, home: Home, settings: Settings, catalog: Catalog, lifetime: Lifetime) -> None:
        self._home, self._settings, self._catalog, self._lifetime = home, settings, catalog, lifetime
        self._parts = parts = Parts(home, settings, catalog)
        self._store, self._analyzer, self._jobs = parts.store, parts.analyzer, parts.organizer.jobs
        self.close = self._jobs.close
        parts.organizer.start(partial(after_build, parts))
        self._deciding = threading.Lock()

    def _in_turn(self, work: Work, wanted: Callable[[], bool]) -> Events:
        """Requests decide one at a time, so that each sees the jobs that the last one queued."""
        if not self._deciding.acquire(blocking=False):
            yield pb.Event(note="Waiting for the server to finish another request")
            while not self._deciding.acquire(timeout=0.1):
                if not wanted():
                    return
        with ExitStack() as turn:
            turn.callback(self._deciding.release)
            with closing(work(turn.close)) as events:
                yield from map(self._with_paths, takewhile(lambda _: wanted(), events))

    def _with_paths(self, event: pb.Event) -> pb.Event:
        if event.HasField("built"):
            self._for_reply(event.built)
        for candidate in (each for one in event.assessed.assessments for each in one.candidates):
            if candidate.replica_id:
                candidate.savings.CopyFrom(self._analyzer.savings_of(int(candidate.replica_id, 16)))
        return event

    def _for_reply(self, replica: pb.Replica) -> pb.Replica:
        replica.path = os.fsencode(self._store.folder_of(replica))
        replica.savings.CopyFrom(self._analyzer.savings_of(replica.manifest.id))
        return replica

    @contextmanager
    def _answering(self, context: Context) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            may_be_mended = isinstance(error, SdsError | OSError)
            code = grpc.StatusCode.FAILED_PRECONDITION if may_be_mended else grpc.StatusCode.INTERNAL
            context.abort(code, _shortened(error_text(self._home, error)))

    def _require_existing(self, scope: Scope) -> None:
        from sds.server.inspection import require_known_format

        for root in scope.roots:
            if not Path(os.fsdecode(root)).is_dir():
                require_known_format(root)

    def _stream(
        self, work: Work, context: Context, scope: Scope | None = None, named: Iterable[bytes] = ()
    ) -> Iterator[pb.Event]:
        with self._answering(context), giving(named):
            if scope and scope.roots:
                self._require_existing(scope)
            yield from self._in_turn(work, context.is_active)

    def evaluate_unattended(self) -> None:
        if not self._settings.build_unattended:
            self._store.review(self._store.replicas())
            self._analyzer.take_in()
            return

        def work(end_turn: EndTurn) -> Events:
            options = pb.JobOptions(idle=self._settings.idle_builds)
            return evaluator.optimize(self._parts, Scope(), options, end_turn, unattended=True)

        for event in self._in_turn(work, lambda: not self._lifetime.over.is_set()):
            if event.problem:
                _log.warning("%s", event.problem)
            elif event.HasField("built"):
                _log.info("built a replica", extra={"replica": replica_name(event.built.manifest.id)})

    def Optimize(self, request: pb.OptimizeRequest, context: Context) -> Iterator[pb.Event]:
        parts, scope = self._parts, scope_of(request.paths)
        if request.dry_run:
            return self._stream(lambda _: evaluator.dry_run(parts, scope), context, scope, request.paths)
        return self._stream(
            lambda end_turn: evaluator.optimize(parts, scope, request.options, end_turn),
            context,
            scope,
            request.paths,
        )

    def Explain(self, request: pb.ListRequest, context: Context) -> Iterator[pb.Event]:
        parts, scope = self._parts, scope_of(request.paths)
        if not request.in_passing:
            return self._stream(lambda _: evaluator.explain(parts, scope), context, scope, request.paths)
        if parts.organizer.model is None or self._deciding.locked():
            return iter(())
        return self._stream(lambda _: evaluator.verdicts(parts, scope), context, named=request.paths)

    def Reorganize(self, request: pb.ReorganizeRequest, context: Context) -> Iterator[pb.Event]:
        return self._stream(
            lambda end_turn: ManualBuilds(self._parts).reorganize(request, end_turn),
            context,
            named=request.files,
        )

    def Calibrate(self, request: pb.CalibrateRequest, context: Context) -> Iterator[pb.Event]:
        return self._stream(lambda _: self._parts.organizer.calibrate(request.options), context)

    def Verify(self, request: pb.VerifyRequest, context: Context) -> Iterator[pb.Event]:
        return self._stream(lambda _: verify(self._store, request.ids, self._parts.carrier), context)

    def Hint(self, request: pb.HintRequest, context: Context) -> pb.Usage:
        from sds.server.inspection import inspect

        with self._answering(context), giving([request.file]):
            return with_pattern_names(self._analyzer.hint(inspect(request.file, request.dataset), request))

    def _drop(self, replicas: Iterable[pb.Replica]) -> Iterable[pb.Event]:
        return self._store.drop([pb.Event(dropped=each, reason="a user asked for it") for each in replicas])

    def Drop(self, request: pb.DropRequest, context: Context) -> pb.ReplicaList:
        with self._answering(context):
            replicas = self._store.find(request.ids)
            self._drop(replicas)
            return pb.ReplicaList(replicas=replicas)

    def _clear(self, _: EndTurn) -> Events:
        for number in self._jobs.pending():
            with suppress(SdsError):  # it has just ended
                self._jobs.cancel(number)
        self._analyzer.clear()
        for path in [self._home.seen_patterns, *self._home.archives.iterdir()]:
            path.unlink(missing_ok=True)
        self._store.tidy()
        yield from self._drop(self._store.replicas())

    def Clear(self, request: pb.ClearRequest, context: Context) -> Iterator[pb.Event]:
        return self._stream(self._clear, context)

    def Ignore(self, request: pb.IgnoreRequest, context: Context) -> pb.PathList:
        with self._answering(context):
            return pb.PathList(paths=self._parts.ignored.change(request.paths, request.undo))

    def ListPatterns(self, request: pb.ListRequest, context: Context) -> pb.UsageList:
        with self._answering(context):
            self._analyzer.take_in()
            scope = scope_of(request.paths)
            return pb.UsageList(
                usages=[with_pattern_names(u) for u in self._analyzer.usages() if u.dataset in scope]
            )

    def ListReplicas(self, request: pb.ListRequest, context: Context) -> pb.ReplicaList:
        with self._answering(context):
            self._analyzer.take_in(only_if_quick=not self._lifetime.transient)
            scope = scope_of(request.paths)
            replicas = sorted(self._store.replicas(), key=lambda replica: replica.created)
            reviewed = self._store.review(replica for replica in replicas if scope.has(replica.manifest))
            return pb.ReplicaList(replicas=map(self._for_reply, reviewed))

    def ListJobs(self, request: pb.ListRequest, context: Context) -> pb.JobList:
        with self._answering(context):
            return pb.JobList(jobs=self._jobs.all())

    def FollowJob(self, request: pb.JobRequest, context: Context) -> Iterator[pb.Event]:
        with self._answering(context):
            yield from map(self._with_paths, self._jobs.follow(request.id))

    def GetJobLog(self, request: pb.JobRequest, context: Context) -> pb.JobLog:
        with self._answering(context):
            return pb.JobLog(text=self._jobs.log(request.id))

    def CancelJob(self, request: pb.JobRequest, context: Context) -> pb.Job:
        with self._answering(context):
            return self._jobs.cancel(request.id)

    def Check(self, request: pb.StatusRequest, context: Context) -> pb.FindingList:
        with self._answering(context):
            found = checkup.findings(self._settings, self._home, self._parts.file_system, context.is_active)
            self._analyzer.take_in()
            notes = (
                pb.Finding(subject="All runs", good=True, is_note=True, text=text)
                for text in obstacles(self._parts, Scope())
            )
            return pb.FindingList(findings=[*found, *notes])

    def status(self) -> pb.Status:
        self._analyzer.take_in(only_if_quick=not self._lifetime.transient)
        with self._catalog.transaction():  # one wait for the catalog
            replicas, totals = self._store.replicas(), self._catalog.totals.get(ONLY)
            datasets = len(self._catalog.usages.keys())
        used = sum(replica.bytes for replica in replicas)
        return pb.Status(
            home=os.fsencode(self._home.root),
            pid=os.getpid(),
            transient=self._lifetime.transient,
            datasets=datasets,
            replicas=len(replicas),
            replica_bytes=used,
            budget_bytes=self._parts.file_system.budget(used),
            running_jobs=len(self._jobs.pending()),
            totals=totals,
            model=self._parts.organizer.model,
            simd=simd_target(),
        )

    def GetStatus(self, request: pb.StatusRequest, context: Context) -> pb.Status:
        with self._answering(context):
            return self.status()

    def Stop(self, request: pb.StopRequest, context: Context) -> pb.StopReply:
        if not request.only_if_unused or self._lifetime.is_unused():
            self._lifetime.over.set()
        return pb.StopReply(stopping=self._lifetime.over.is_set())
