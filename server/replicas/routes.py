"""Writes the route of each source, which tells readers of its replicas."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sds.core import native
from sds.core.arrays.source import is_below, sources_of
from sds.core.home.paths import Home
from sds.proto.array_pb2 import Source
from sds.proto.model_pb2 import Model
from sds.proto.replica_pb2 import EarlierReplica, Manifest, Route
from sds.server.catalog import MERGED, ONLY, Catalog, source_key
from sds.server.file_system import FileSystem
from sds.server.replicas import folders
from sds.server.settings import Settings


def _may_outlast_changes(manifest: Manifest) -> bool:
    return not manifest.steps and not manifest.dataset.group


class Routes:
    """`lock` is the one under which replicas enter and leave the catalog."""

    def __init__(
        self,
        home: Home,
        catalog: Catalog,
        file_system: FileSystem,
        settings: Settings,
        lock: "threading.RLock",
    ) -> None:
        self._append_only = settings.append_only_folders
        self._home, self._catalog, self._file_system, self._lock = home, catalog, file_system, lock
        self._terms = Route(tile_cache_bytes=settings.tile_cache)

    def _route_path(self, source: Source) -> Path:
        return self._home.routes / native.route_name(source.SerializeToString())

    def write(self, changed: Sequence[Manifest]) -> list[Source]:
        """Of the sources of these replicas. Returns those whose routes were not as they should be.

        A route needs no sync: it is checksummed.
        """
        rewritten: list[Source] = []
        sources = {self._route_path(s): s for manifest in changed for s in sources_of(manifest)}
        if not sources:
            return rewritten
        # It is slow, so it comes before the lock.
        stripings = self._file_system.stripings(source.path for source in sources.values())
        with self._lock:
            merged: dict[Path, dict[int, int]] = defaultdict(dict)  # the address held, by the replica's id
            for replica in self._catalog.replicas.rows(MERGED):
                for step in [] if replica.withdrawn else replica.manifest.steps:
                    held, number = merged[self._route_path(step.dataset.source)], replica.manifest.id
                    held[number] = 0 if number in held else step.dataset.address
            for path, source in sources.items():
                manifests = [
                    replica.manifest
                    for replica in self._catalog.replicas.rows(source_key(source.path))
                    if replica.manifest.dataset.source == source and not replica.withdrawn
                ]
                if not manifests and path not in merged:
                    path.unlink(missing_ok=True)
                    continue
                route = Route(
                    source=source,
                    replicas=manifests,
                    merged=merged.get(path, {}).keys(),
                    merged_addresses=merged.get(path, {}).values(),
                    striping=stripings[source.path],
                )
                if self._replace(path, route):
                    rewritten.append(source)
            self._write_earlier_replicas(changed)
        return rewritten

    def _replace(self, path: Path, route: Route) -> bool:
        """False if it was as it should be."""
        route.MergeFrom(self._terms)
        sealed = native.seal(native.Format.ROUTE, route.SerializeToString())
        if path.is_file() and path.read_bytes() == sealed:
            return False
        path.with_suffix(".new").write_bytes(sealed)
        path.with_suffix(".new").replace(path)
        return True

    def _earlier_replicas_path(self, manifest: Manifest) -> Path:
        return self._home.earlier_replicas / native.earlier_replicas_name(
            manifest.dataset.SerializeToString()
        )

    def _write_earlier_replicas(self, changed: Sequence[Manifest]) -> None:
        by_path: dict[Path, list[EarlierReplica]] = {
            self._earlier_replicas_path(each): [] for each in changed if _may_outlast_changes(each)
        }
        for replica in self._catalog.replicas.rows() if by_path else []:
            manifest, dataset = replica.manifest, replica.manifest.dataset
            if (
                _may_outlast_changes(manifest)
                and not replica.withdrawn
                and (path := self._earlier_replicas_path(manifest)) in by_path
            ):
                entry = EarlierReplica(
                    id=manifest.id, source=dataset.source, address=dataset.address, name=dataset.name
                )
                entry.append_only = is_below(dataset.source.path, self._append_only)
                by_path[path].append(entry)
        for path, listed in by_path.items():
            if listed:
                self._replace(
                    path, Route(earlier_replicas=listed, striping=self._file_system.replica_striping)
                )
            else:
                path.unlink(missing_ok=True)

    def use_model(self, model: Model | None) -> None:
        """Rewrites all routes if the model or the settings differ from what they carry."""
        if model is None:
            return
        with self._lock:
            self._terms.model.CopyFrom(Model(name=model.name, coefficients=model.coefficients))
            terms = Route(striping=self._file_system.replica_striping)
            terms.earlier_replicas.extend(EarlierReplica(name=folder) for folder in self._append_only)
            terms.MergeFrom(self._terms)
        if self._catalog.route_terms.get(ONLY) != terms:
            self.write([replica.manifest for replica in self._catalog.replicas.rows()])
            self._catalog.route_terms.put(ONLY, terms)

    def recover_model(self) -> None:
        """With no calibration in the catalog, new routes carry the model of the old ones."""
        if self._terms.HasField("model"):
            return None
        for path in self._home.routes.iterdir():
            with suppress(OSError, native.DamagedError):
                if found := native.unseal(native.Format.ROUTE, path.read_bytes()):
                    return self._terms.model.CopyFrom(Route.FromString(found[0]).model)
        return None

    def remove_unknown(self) -> None:
        with self._lock:
            manifests = [replica.manifest for replica in self._catalog.replicas.rows()]
            known = {self._route_path(source) for manifest in manifests for source in sources_of(manifest)}
            known.update(map(self._earlier_replicas_path, filter(_may_outlast_changes, manifests)))
            found = {*self._home.routes.iterdir(), *self._home.earlier_replicas.iterdir()}
            for route in filter(folders.is_named_by_hash, found - known):
                route.unlink()
