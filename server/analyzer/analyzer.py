"""Takes traces from the spool into the catalog, each exactly once."""

import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

from google.protobuf.message import DecodeError

from sds.core import native
from sds.core.arrays.source import is_current
from sds.models import experience, jobs, patterns, programs
from sds.models.usages import absorb, carried_over, set_patterns
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import HintRequest, Savings, SpoolMark, Totals, Usage
from sds.proto.trace_pb2 import Pattern, Refusal, Trace
from sds.server.analyzer.hints import declared_pattern
from sds.server.analyzer.refusals import forget_old_refusals, note_refusals, recent_refusals
from sds.server.catalog import ONLY, Catalog, dataset_key

_FILES_PER_TRANSACTION = 50
_MARKS_PER_TRANSACTION = 500
_ABANDONED_SECONDS = 3600  # the client starts a new file after ten idle minutes, so this one is complete
_DAMAGED_KEPT_SECONDS = 7 * 86400  # for someone to examine
_MAX_TRACE_BYTES = 256 << 20
_FORGOTTEN_READS = 0.05
_MAX_COUNT = (1 << 64) - 1


def _parse(stored: bytes) -> tuple[list[Trace], int, bool]:
    """The whole messages, how many bytes they take, and whether what follows is damaged."""
    traces, offset = [], 0
    try:
        while found := native.unseal(native.Format.TRACE, stored, offset):
            trace = Trace.FromString(found[0])
            for activity in trace.activities:
                native.check_activity(
                    activity.dataset.SerializeToString(), [p.SerializeToString() for p in activity.patterns]
                )
            traces.append(trace)
            offset = found[1]
    except (native.DamagedError, DecodeError):
        return traces, offset, True
    return traces, offset, False


def _written(file: Path) -> float:
    with suppress(OSError):
        return file.lstat().st_mtime
    return 0


class Analyzer:
    def __init__(self, catalog: Catalog, spool: Path, half_life_seconds: float) -> None:
        self._catalog, self._spool, self._half_life = catalog, spool, half_life_seconds
        self._lock = threading.Lock()

    def take_in(self, only_if_quick: bool = False) -> None:
        if not self._lock.acquire(blocking=not only_if_quick):
            return
        try:
            with os.scandir(self._spool) as entries:
                traces = (Path(entry.path) for entry in entries if entry.name.endswith(".trace"))
                files = list(islice(traces, _FILES_PER_TRANSACTION + 1 if only_if_quick else None))
            if only_if_quick and len(files) > _FILES_PER_TRANSACTION:
                return
            files.sort(key=_written)  # a later trace overrules the refusals of an earlier one
            for first in range(0, len(files), _FILES_PER_TRANSACTION):
                self._take_files(files[first : first + _FILES_PER_TRANSACTION])
            self._forget_marks()
            self._remove_old_damaged()
        finally:
            self._lock.release()

    def _remove_old_damaged(self) -> None:
        for file in self._spool.glob("*.damaged"):
            with suppress(OSError):
                if time.time() - file.lstat().st_mtime > _DAMAGED_KEPT_SECONDS:
                    file.unlink()

    def _forget_marks(self) -> None:
        """A mark outlives its file, so that a crash counts nothing twice."""
        names = self._catalog.spool_marks.keys()
        gone = [name for name in names if not (self._spool / os.fsdecode(name)).exists()]
        for first in range(0, len(gone), _MARKS_PER_TRANSACTION):
            with self._catalog.transaction():
                for name in gone[first : first + _MARKS_PER_TRANSACTION]:
                    self._catalog.spool_marks.delete(name)

    def _take_files(self, files: Sequence[Path]) -> None:
        catalog = self._catalog
        usages: dict[bytes, Usage] = {}
        savings: dict[int, Savings] = {}
        finished, damaged = [], []
        with catalog.transaction():
            totals = catalog.totals.get(ONLY) or Totals()
            for file in files:
                name = os.fsencode(file.name)
                offset = (catalog.spool_marks.get(name) or SpoolMark()).offset
                try:
                    status = file.lstat()
                    if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_TRACE_BYTES:
                        damaged.append(file)
                        continue
                    abandoned = time.time() - status.st_mtime > _ABANDONED_SECONDS
                    with file.open("rb") as stream:
                        stream.seek(offset)
                        stored = stream.read(_MAX_TRACE_BYTES)
                except OSError:
                    continue
                traces, taken, broken = _parse(stored)
                programs.note_program(traces)
                for trace in traces:
                    self._add_trace(trace, usages, savings, totals)
                note_refusals(catalog.refusals, traces, status.st_mtime)
                if taken:
                    catalog.spool_marks.put(name, SpoolMark(offset=offset + taken))
                if broken or (abandoned and taken < len(stored)):
                    damaged.append(file)
                elif taken == len(stored) and (abandoned or (traces and traces[-1].last)):
                    finished.append(file)
            totals.damaged_traces += len(damaged)
            catalog.totals.put(ONLY, totals)
            for key, usage in usages.items():
                catalog.usages.put(key, usage)
            for replica_id, saved in savings.items():
                catalog.savings.put(replica_id.to_bytes(8), saved)
        for file in finished:
            file.unlink(missing_ok=True)
        for file in damaged:
            with suppress(OSError):  # its time to be kept starts now
                os.utime(file, follow_symlinks=False)
            with suppress(FileNotFoundError):
                file.rename(file.with_suffix(".damaged"))

    def _add_trace(
        self, trace: Trace, usages: dict[bytes, Usage], savings: dict[int, Savings], totals: Totals
    ) -> None:
        ranks = max(1, trace.ranks_stood_for)
        totals.accelerated = min(totals.accelerated + ranks * trace.accelerated, _MAX_COUNT)
        if trace.outcomes:
            both = zip_longest(totals.outcomes, trace.outcomes, fillvalue=0)
            totals.outcomes[:] = [min(known + ranks * more, _MAX_COUNT) for known, more in both]
        for activity in trace.activities:
            for pattern in activity.patterns:
                experience.note_trial(pattern)
                jobs.note_rank(pattern, trace.rank, ranks)
            key = dataset_key(activity.dataset)
            if key not in usages:
                usages[key] = self._faded(self._catalog.usages.get(key) or Usage())
            totals.served_seconds += sum(
                p.redirected_seconds + p.accelerated_seconds for p in activity.patterns
            )
            absorb(usages[key], activity.dataset, activity.patterns)
            self._add_savings(activity.patterns, usages[key], savings)

    def _add_savings(self, fresh: Iterable[Pattern], usage: Usage, savings: dict[int, Savings]) -> None:
        for pattern in (each for each in fresh if each.redirected and each.replica):
            if pattern.replica not in savings:
                savings[pattern.replica] = self.savings_of(pattern.replica)
            total = next((each for each in usage.patterns if each.key == pattern.key), pattern)
            experience.add_savings(savings[pattern.replica], pattern, total)

    def savings_of(self, replica_id: int) -> Savings:
        return self._catalog.savings.get(replica_id.to_bytes(8)) or Savings()

    def _faded(self, usage: Usage) -> Usage:
        now = time.time()
        factor = 0.5 ** (max(0.0, now - usage.updated) / self._half_life)
        usage.updated = now
        if factor < 0.9999:
            for pattern in usage.patterns:
                patterns.fade(pattern, factor)
            set_patterns(usage, [pattern for pattern in usage.patterns if pattern.reads >= _FORGOTTEN_READS])
        return usage

    def usages(self) -> list[Usage]:
        """As of now, without those that have faded away. The ranks of a job are seen as one."""
        usages = [usage for usage in map(self._faded, self._catalog.usages.rows()) if usage.patterns]
        self._find_names(filter(_lacks_names, usages))
        jobs.see_as_jobs(usages)
        return usages

    def refusals(self) -> list[Refusal]:
        return recent_refusals(self._catalog.refusals)

    def forget_faded(self) -> None:
        with self._catalog.transaction():
            for key, usage in self._catalog.usages.items():
                if not self._faded(usage).patterns:
                    self._catalog.usages.delete(key)
            forget_old_refusals(self._catalog.refusals)
            existing = {key[-8:] for key in self._catalog.replicas.keys()}  # noqa: SIM118
            for key in set(self._catalog.savings.keys()) - existing:
                self._catalog.savings.delete(key)

    def clear(self) -> None:
        """Forgets all that was traced or declared."""
        self.take_in()
        with self._catalog.transaction():
            catalog = self._catalog
            for table in (catalog.usages, catalog.refusals, catalog.savings, catalog.totals):
                table.clear()

    def _find_names(self, nameless: Iterable[Usage]) -> None:
        """The client leaves a name out where asking for it is slow, or is not safe under MPI."""
        by_source = defaultdict(list)
        for usage in nameless:
            by_source[usage.dataset.source.SerializeToString()].append(usage)
        for usages in by_source.values():
            from sds.server.inspection import names_by_address

            source = usages[0].dataset.source
            names = names_by_address(source) if is_current(source) else {}
            with self._catalog.transaction():
                for usage in usages if names else []:
                    _add_names(usage, names)
                    if (stored := self.usage_of(usage.dataset)) and stored.dataset.source == source:
                        _add_names(stored, names)
                        self._save(stored)

    def _save(self, usage: Usage) -> None:
        self._catalog.usages.put(dataset_key(usage.dataset), usage)

    def usage_of(self, dataset: Dataset) -> Usage | None:
        usage = self._catalog.usages.get(dataset_key(dataset))
        if usage is None or not patterns.can_follow(usage.dataset, dataset):
            return None
        if self._faded(usage).dataset.shape != dataset.shape:
            absorb(usage, dataset, [])
        return usage

    def carry_over(self, successors: Mapping[bytes, Dataset | None]) -> None:
        """It reads the usages afresh, as traces may have come in since the successors were found."""
        moved = {key: dataset_key(each) for key, each in successors.items() if each is not None}
        with self._catalog.transaction():
            stored = list(filter(None, map(self._catalog.usages.get, {*moved, *moved.values()})))
            for key in moved:
                self._catalog.usages.delete(key)
            for usage in carried_over(map(self._faded, stored), successors):
                self._save(usage)

    def note_stored_share(self, dataset: Dataset, share: float) -> None:
        with self._catalog.transaction():
            if usage := self.usage_of(dataset):
                usage.stored_share = share
                self._save(usage)

    def begin_trials(self, datasets: Sequence[Dataset], promised_speedups: Mapping[int, float]) -> None:
        """They have a new replica, which is to serve the patterns with these keys."""
        for first in range(0, len(datasets), _MARKS_PER_TRANSACTION):
            with self._catalog.transaction():
                batch = datasets[first : first + _MARKS_PER_TRANSACTION]
                for usage in filter(None, map(self.usage_of, batch)):
                    for pattern in usage.patterns:
                        experience.begin_trial(pattern, promised_speedups.get(pattern.key, 0))
                    self._save(usage)

    def hint(self, dataset: Dataset, request: HintRequest) -> Usage:
        """Replaces an earlier hint of the same shape."""
        pattern = declared_pattern(dataset, request)
        with self._catalog.transaction():
            usage = self.usage_of(dataset) or Usage(updated=time.time())
            absorb(usage, dataset, [])
            others = [known for known in usage.patterns if known.key != pattern.key]
            set_patterns(usage, others + [pattern] * (pattern.reads > 0))
            self._save(usage)
        return usage


def _lacks_names(usage: Usage) -> bool:
    return not usage.dataset.name or any(p.key_address and not p.key_dataset for p in usage.patterns)


def _add_names(usage: Usage, names: dict[int, bytes]) -> None:
    usage.dataset.name = usage.dataset.name or names.get(usage.dataset.address, b"")
    for pattern in usage.patterns:
        pattern.key_dataset = pattern.key_dataset or names.get(pattern.key_address, b"")
