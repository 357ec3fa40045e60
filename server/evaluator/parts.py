"""The parts of the server that a decision reads, and that its application changes."""

from sds.core.home.paths import Home
from sds.server.analyzer import Analyzer
from sds.server.catalog import Catalog
from sds.server.evaluator.ignored import Ignored
from sds.server.evaluator.source_details import OpenedSources
from sds.server.file_system import FileSystem
from sds.server.organizer import Organizer
from sds.server.replicas.carrier import Carrier
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.settings import Settings


class Parts:
    def __init__(self, home: Home, settings: Settings, catalog: Catalog) -> None:
        self.home, self.settings = home, settings
        self.file_system = FileSystem(home.replicas, settings)
        self.store = ReplicaStore(home, catalog, self.file_system, settings)
        self.analyzer = Analyzer(catalog, home.spool, settings.half_life_days * 86400)
        self.organizer = Organizer(catalog, settings, self.file_system, self.store, home)
        self.carrier = Carrier(self.store, self.analyzer, settings.append_only_folders)
        self.ignored, self.opened_sources = Ignored(catalog), OpenedSources()
        # By dataset_key: the encoded source of a planned build that has not succeeded.
        self.attempted: dict[bytes, bytes] = {}
