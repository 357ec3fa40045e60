"""What a round tells its user, beside its verdicts."""

from sds.core.home.paths import Home
from sds.core.home.seen_patterns import pattern_id, read_seen_patterns, write_seen_patterns
from sds.models.plan import Snapshot
from sds.models.scope import Scope
from sds.models.targets import dataset_key
from sds.proto.service_pb2 import Event
from sds.server.analyzer import Analyzer
from sds.server.evaluator.ignored import Ignored
from sds.server.evaluator.obstacles import gone_text, obstacles


class Advisor:
    def __init__(self, home: Home, analyzer: Analyzer, ignored: Ignored) -> None:
        self._home, self._analyzer, self.ignored = home, analyzer, ignored

    def obstacles(self, scope: Scope) -> list[str]:
        return list(
            obstacles(scope, self._analyzer.usages(), self._analyzer.refusals(), self.ignored.paths())
        )

    def notes(self, snapshot: Snapshot) -> list[Event]:
        changed = snapshot.successors
        gone = [u.dataset for u in snapshot.usages if changed.get(dataset_key(u.dataset), u.dataset) is None]
        texts = self.obstacles(snapshot.scope) + ([gone_text(gone)] if gone else [])
        return [Event(note=f"{text}.") for text in texts]

    def note_seen_patterns(self, snapshot: Snapshot) -> None:
        known = read_seen_patterns(self._home)
        ids = {
            number
            for usage in snapshot.usages
            for pattern in usage.patterns
            if (number := pattern_id(usage.dataset.source.path, usage.dataset.address, pattern.key)) in known
            or usage.dataset in snapshot.scope
        }
        if ids != known and not self._home.is_lost():
            write_seen_patterns(self._home, ids)
