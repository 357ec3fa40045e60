"""Publishes and retires replicas, and keeps the routes in step with the catalog."""

import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

from sds.core import native
from sds.core.errors import SdsError
from sds.core.home import Home, find_replicas, replica_name
from sds.core.source import is_live, sources_of
from sds.core.wording import dataset_text, name_text
from sds.proto.array_pb2 import Dataset, Source
from sds.proto.model_pb2 import Model
from sds.proto.replica_pb2 import Manifest, Route
from sds.proto.service_pb2 import Event, Job, Replica
from sds.server.access import ACCESS
from sds.server.catalog import MERGED, ONLY, Catalog, dataset_key, replica_key, source_key
from sds.server.storage import Storage


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _damage(folder: Path, manifest: Manifest | None = None) -> str:
    try:
        if manifest is not None and Manifest.FromString(native.read_manifest(folder)) != manifest:
            return "its manifest is another replica's"
        native.verify_replica(folder)
    except native.DamagedError as error:
        return str(error)
    except OSError as error:
        return f"a file cannot be read: {error.strerror}"
    return ""


class Store:
    """A replica is whole before the catalog has it, and in the catalog before a route names it."""

    def __init__(self, home: Home, catalog: Catalog, storage: Storage, tile_cache_bytes: int) -> None:
        self._home, self._catalog, self._storage = home, catalog, storage
        self._terms = Route(tile_cache_bytes=tile_cache_bytes)
        self._lock = threading.RLock()

    def replicas(self) -> list[Replica]:
        return self._catalog.replicas.rows()

    def replicas_of(self, dataset: Dataset) -> list[Replica]:
        return self._catalog.replicas.rows(dataset_key(dataset))

    def used_bytes(self) -> int:
        return sum(replica.bytes for replica in self.replicas())

    def find(self, ids: Sequence[str]) -> list[Replica]:
        return find_replicas(self.replicas(), ids)

    def _enter(self, folder: Path) -> Replica:
        manifest = Manifest.FromString(native.read_manifest(folder))
        size = sum(file.stat().st_size for file in folder.iterdir())
        replica = Replica(
            manifest=manifest, bytes=size, created=time.time(), pinned=manifest.HasField("asked")
        )
        self._catalog.replicas.put(replica_key(replica), replica)
        return replica

    def publish(self, built: Path) -> Replica:
        """Takes over a job's finished folder, unless it did so before a crash. `write_routes` comes next."""
        place = self._home.replicas / built.name
        if not place.exists():
            if damage := _damage(built):
                raise SdsError(f"the new replica is damaged ({damage}); check the storage of SDS_HOME")
            for path in [*built.iterdir(), built]:
                _sync(path)
        with self._lock:
            if not place.exists():
                built.rename(place)
            _sync(self._home.replicas)
            return self._enter(place)

    def recover(self) -> None:
        """Brings the catalog, the folders and the routes into step, after a crash or the loss of the catalog.

        Only verified replicas ever get into their folder, and a dropped one leaves it first.
        """
        known = {replica_name(replica.manifest.id): replica for replica in self.replicas()}
        adopted = []
        for folder in self._home.replicas.iterdir():
            if folder.name in known or not _is_named_by_hash(folder):
                continue
            try:
                if replica_name(Manifest.FromString(native.read_manifest(folder)).id) != folder.name:
                    raise native.DamagedError
                adopted.append(self._enter(folder).manifest)
            except (native.DamagedError, FileNotFoundError):
                shutil.rmtree(folder, ignore_errors=True)
        if not self._terms.HasField("model"):
            self._take_model_from_routes()
        self.write_routes(adopted)
        self.drop_forbidden()

    def _take_model_from_routes(self) -> None:
        for path in self._home.routes.iterdir():
            with suppress(OSError, native.DamagedError):
                if found := native.unseal(native.Format.ROUTE, path.read_bytes()):
                    return self._terms.model.CopyFrom(Route.FromString(found[0]).model)
        return None

    def drop_forbidden(self) -> list[Event]:
        events = []
        for replica in self.replicas():
            if reason := next(
                filter(None, (ACCESS.refusal(source.path) for source in sources_of(replica.manifest))), ""
            ):
                self.drop(replica)
                events.append(Event(dropped=replica, reason=reason))
        return events

    def pin(self, replica: Replica) -> None:
        replica.pinned = True
        self._catalog.replicas.put(replica_key(replica), replica)

    def drop(self, replica: Replica) -> None:
        with self._lock:
            folder = self._home.replica(replica.manifest.id)
            with suppress(FileNotFoundError):
                folder.rename(folder.with_suffix(".dropped"))
            shutil.rmtree(
                folder.with_suffix(".dropped"), ignore_errors=True
            )  # first, as the disk may be full
            self._catalog.replicas.delete(replica_key(replica))
            self.write_routes([replica.manifest])

    def damage(self, replica: Replica) -> str:
        """Reads all of it. Empty if it is sound."""
        return _damage(self._home.replica(replica.manifest.id), replica.manifest)

    def is_in_place(self, replica: Replica) -> bool:
        return self._home.replica(replica.manifest.id).is_dir()

    def verify(self, ids: Sequence[str]) -> Generator[Event, None, None]:
        """Retires what is damaged or stale, and mends routes."""
        replicas = self.find(ids) if ids else self.replicas()
        progress, total = Job(title="Verifying"), sum(replica.bytes for replica in replicas)
        sound = []
        for replica in replicas:
            yield Event(job=progress)
            dataset, name = replica.manifest.dataset, replica_name(replica.manifest.id)
            if not is_live(replica.manifest):
                self.drop(replica)
                yield Event(dropped=replica, reason="its source has changed")
            elif damage := self.damage(replica):
                self.drop(replica)
                yield Event(
                    problem=(
                        f"replica {name} of {dataset_text(dataset)} was damaged ({damage}) and is retired; "
                        "`sds optimize` or `sds reorganize` builds it again"
                    )
                )
            else:
                sound.append(replica.manifest)
            progress.progress += replica.bytes / total
        for source in self.write_routes(sound):
            yield Event(
                problem=(
                    f"the route of {name_text(source.path)} was damaged or missing, and has been "
                    "written again"
                )
            )
        yield Event(note=f"{len(sound)} of {len(replicas)} replicas are sound.")

    def _route_path(self, source: Source) -> Path:
        return self._home.routes / native.route_name(source.SerializeToString())

    def write_routes(self, changed: Sequence[Manifest]) -> list[Source]:
        """Of the sources of these replicas. Returns those whose routes were not as they should be.

        A route needs no sync: it is checksummed.
        """
        rewritten = []
        with self._lock:
            merged = defaultdict(list)
            for replica in self._catalog.replicas.rows(MERGED):
                for source in sources_of(replica.manifest):
                    merged[self._route_path(source)].append(replica.manifest.id)
            for path, source in {
                self._route_path(s): s for manifest in changed for s in sources_of(manifest)
            }.items():
                siblings = self._catalog.replicas.rows(source_key(source.path))
                manifests = [
                    replica.manifest for replica in siblings if replica.manifest.dataset.source == source
                ]
                if not manifests and path not in merged:
                    path.unlink(missing_ok=True)
                    continue
                route = Route(
                    source=source,
                    replicas=manifests,
                    merged=merged.get(path),
                    striping=self._storage.striping(source.path),
                )
                route.MergeFrom(self._terms)
                sealed = native.seal(native.Format.ROUTE, route.SerializeToString())
                if not path.is_file() or path.read_bytes() != sealed:
                    path.with_suffix(".new").write_bytes(sealed)
                    path.with_suffix(".new").replace(path)
                    rewritten.append(source)
        return rewritten

    def use_model(self, model: Model | None) -> None:
        """Rewrites all routes if the model or the settings differ from what they carry."""
        with self._lock:
            if model is None:
                return
            self._terms.model.CopyFrom(Model(name=model.name, coefficients=model.coefficients))
            terms = Route(striping=self._storage.replica_striping)
            terms.MergeFrom(self._terms)
            if self._catalog.route_terms.get(ONLY) != terms:
                self.write_routes([replica.manifest for replica in self.replicas()])
                self._catalog.route_terms.put(ONLY, terms)

    def remove_orphans(self) -> None:
        """Removes the routes that the catalog does not know."""
        with self._lock:
            manifests = [replica.manifest for replica in self.replicas()]
            for route in set(self._home.routes.iterdir()) - {
                self._route_path(source) for m in manifests for source in sources_of(m)
            }:
                if _is_named_by_hash(route):
                    route.unlink()


def _is_named_by_hash(path: Path) -> bool:
    """Anything else was put there by someone, and stays."""
    return len(path.stem) == 16 and set(path.stem) <= set("0123456789abcdef")
