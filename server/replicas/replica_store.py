"""Publishes and retires replicas, and keeps the routes in step with the catalog."""

import logging
import shutil
import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sds.core import native
from sds.core.errors import SdsError
from sds.core.home.paths import Home, find_replicas, replica_name
from sds.core.text.wording import dataset_text
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Event, Folder, Replica
from sds.server.access import ACCESS
from sds.server.catalog import Catalog, dataset_key, replica_key
from sds.server.file_system import FileSystem
from sds.server.replicas import folders
from sds.server.replicas.routes import Routes
from sds.server.replicas.status import with_status
from sds.server.settings import Settings

CHANGED = "its source has changed"

_log = logging.getLogger(__name__)


def _about(replica: Replica, reason: str = "") -> dict[str, str]:
    manifest = replica.manifest
    return {"replica": replica_name(manifest.id), "dataset": dataset_text(manifest.dataset), "reason": reason}


class ReplicaStore:
    """A replica is whole before the catalog has it, and in the catalog before a route names it."""

    def __init__(self, home: Home, catalog: Catalog, file_system: FileSystem, settings: Settings) -> None:
        self._home, self._catalog, self._settings = home, catalog, settings
        self._lock = threading.RLock()
        self.routes = Routes(home, catalog, file_system, settings, self._lock)

    def replicas(self) -> list[Replica]:
        return self._catalog.replicas.rows()

    def replicas_of(self, dataset: Dataset) -> list[Replica]:
        return self._catalog.replicas.rows(dataset_key(dataset))

    def used_bytes(self) -> int:
        return sum(replica.bytes for replica in self.replicas())

    def find(self, ids: Sequence[str]) -> list[Replica]:
        replicas, found = sorted(self.replicas(), key=lambda replica: replica.manifest.id), {}
        names = [replica_name(replica.manifest.id) for replica in replicas]
        for wanted in ids:
            first = bisect_left(names, wanted.lower())
            (found[first],) = find_replicas(replicas[first : first + 2], [wanted])  # two show an ambiguity
        return list(found.values())

    def folder_of(self, replica: Replica) -> Path:
        return folders.located(self._home.replica(replica.manifest.id))

    def _enter(self, folder: Path, seen_in: Iterable[Folder] = ()) -> Replica:
        manifest = folders.manifest_in(folder)
        replica = Replica(
            manifest=manifest,
            bytes=folders.bytes_in(folder),
            created=time.time(),
            pinned=manifest.HasField("asked"),
            folders=seen_in,
        )
        self._catalog.replicas.put(replica_key(replica), replica)
        return replica

    def publish(self, built: Path, seen_in: Iterable[Folder] = (), read_tiles: bool = False) -> Replica:
        """Takes over a job's finished folder, unless it did so before a crash. `serve` comes next."""
        place = self._home.replicas / built.stem
        if folders.is_gone(folders.located(place)):
            try:
                damage = folders.damage(built, read_tiles=read_tiles)
            except OSError as error:
                built.chmod(0o2700)  # no review checks it while it waits
                built.rename(place.with_suffix(folders.UNVERIFIED))
                raise SdsError(
                    f"the new replica cannot be read just now ({error.strerror}), and is kept; "
                    "`sds optimize` checks it again"
                ) from error
            if damage:
                raise SdsError(f"the new replica is damaged ({damage}); check the storage of SDS_HOME")
            for path in [*folders.files_in(built), built]:
                folders.sync(path)
        with self._lock:
            if folders.is_gone(folders.located(place)):
                built.rename(place)
            folders.sync(self._home.replicas)
            return self._enter(folders.located(place), seen_in)

    def recover(self) -> None:
        """Brings the catalog, the folders and the routes into step, after a crash or the loss of the catalog.

        Only finished replicas ever get into their folder, and a dropped one leaves it first.
        """
        self.routes.recover_model()
        adopted = [replica.manifest for replica in self._adopt(remove_damaged=False)]
        # Where nothing is restricted, a start does not wait for the sources' file systems.
        restricted = ACCESS.roots or ACCESS.group is not None
        self.review([replica for replica in self.replicas() if restricted or replica.withdrawn])
        self.routes.write(adopted)

    def _adopt(self, remove_damaged: bool) -> list[Replica]:
        """Enters the folders that the catalog does not know."""
        adopted = []
        with self._lock:
            known = {replica_name(replica.manifest.id) for replica in self.replicas()}
            for entry in filter(folders.is_named_by_hash, folders.files_in(self._home.replicas)):
                if entry.suffix == folders.DROPPED:
                    shutil.rmtree(entry, ignore_errors=True)
                if entry.stem in known or entry.suffix not in ("", folders.HIDDEN):
                    continue
                folder = folders.located(entry.with_suffix(""))
                try:
                    if replica_name(folders.manifest_in(folder).id) != entry.stem:
                        raise native.DamagedError("its manifest is another replica's")
                    adopted.append(self._enter(folder))
                except (native.DamagedError, FileNotFoundError) as error:
                    if remove_damaged:
                        _discard(entry, str(error))
                except OSError as error:
                    _log.warning("cannot read a replica", extra={"replica": entry.stem, "error": str(error)})
        return adopted

    def _publish_unverified(self) -> None:
        for folder in list(self._home.replicas.glob(f"*{folders.UNVERIFIED}")):
            try:
                if damage := folders.damage(folder):
                    _discard(folder, damage)
                else:
                    self.serve([self.publish(folder)])
            except (OSError, SdsError) as error:
                _log.warning("cannot read a replica", extra={"replica": folder.stem, "error": str(error)})

    def review(self, replicas: Iterable[Replica]) -> list[Replica]:
        """Checks their sources, and withdraws replicas or brings them back. It deletes nothing.

        Returns them as they now stand, with `stale` set.
        """
        reviewed, rerouted = [], []
        for listed in replicas:
            seen, key = with_status(listed), replica_key(listed)
            with self._lock:
                if (replica := self._catalog.replicas.get(key)) is None:
                    continue
                before, was_withdrawn = replica.SerializeToString(), replica.withdrawn
                replica.withdrawn = self._shield(replica, seen.withdrawn)
                replica.unreachable_since = seen.unreachable_since
                del replica.folders[:]
                replica.folders.extend(seen.folders)
                if replica.withdrawn != was_withdrawn:
                    self._catalog.replicas.put(key, replica)
                    action = "withdrew" if replica.withdrawn else "brought back"
                    _log.info("%s a replica", action, extra=_about(replica, replica.withdrawn))
                elif replica.SerializeToString() != before:
                    with suppress(SdsError):  # on a full disk, one must still be able to list and drop
                        self._catalog.replicas.put(key, replica)
            if replica.withdrawn or was_withdrawn:
                rerouted.append(replica.manifest)
            replica.stale, replica.changed_paths[:] = seen.stale, seen.changed_paths
            reviewed.append(replica)
        self.routes.write(rerouted)
        return reviewed

    def serve(self, replicas: Iterable[Replica]) -> list[Replica]:
        """Reviews them, and routes those that may be read."""
        reviewed = self.review(replicas)
        self.routes.write([replica.manifest for replica in reviewed])
        return reviewed

    def _shield(self, replica: Replica, refusal: str) -> str:
        """Closes its folder to the home's group, or opens it. Returns why it must have no route, if so."""
        place = self._home.replica(replica.manifest.id)
        try:
            if refusal:
                folders.hide(place)
            elif replica.withdrawn or ACCESS.group is not None:
                folders.reveal(place, self._home.umask)
        except OSError as error:
            if refusal:
                return f"{refusal}. The group can still read {place} ({error.strerror}); close that by hand"
            return f"{place} cannot be opened to the group ({error.strerror}); have its owner run any command"
        return refusal

    def reason_to_drop(self, reviewed: Replica) -> str:
        """Empty unless it is proven to be of no more use, or has waited its time for its source."""
        if reviewed.stale:
            return CHANGED
        if not self.is_in_place(reviewed):
            return "its files are gone"
        days = self._settings.keep_unreachable_days
        if reviewed.unreachable_since and time.time() - reviewed.unreachable_since > days * 86400:
            return f"its source has been unreachable for more than {days:g} days"
        return ""

    def move(self, moves: Sequence[tuple[Replica, Manifest]]) -> None:
        """Gives each the manifest that names its sources as they are now.

        After a crash in between, the catalog has the old one, and the proof is made again.
        """
        try:
            for replica, manifest in moves:
                with self._lock:
                    if (stored := self._catalog.replicas.get(replica_key(replica))) is None:
                        continue
                    folders.replace_manifest(self.folder_of(replica), manifest)
                    with self._catalog.transaction():
                        self._catalog.replicas.delete(replica_key(replica))
                        stored.manifest.CopyFrom(manifest)
                        self._catalog.replicas.put(replica_key(stored), stored)
                    _log.info("kept a replica through a change", extra=_about(stored))
        finally:
            self.review(Replica(manifest=manifest) for _, manifest in moves)
            self.routes.write([each for replica, manifest in moves for each in (replica.manifest, manifest)])

    def pin(self, replica: Replica) -> None:
        replica.pinned = True
        with self._lock:
            if stored := self._catalog.replicas.get(replica_key(replica)):
                stored.pinned = True
                self._catalog.replicas.put(replica_key(replica), stored)

    def drop(self, drops: Sequence[Event]) -> Sequence[Event]:
        """Each event has a replica and the reason. Give all at once: a route lists all of its file's."""
        try:
            for event in drops:
                with self._lock:
                    _log.info("dropped a replica", extra=_about(event.dropped, event.reason))
                    # The folder first, as the disk may be full.
                    folders.remove(self._home.replica(event.dropped.manifest.id))
                    self._catalog.replicas.delete(replica_key(event.dropped))
        finally:
            self.routes.write([event.dropped.manifest for event in drops])
        return drops

    def damage(self, replica: Replica) -> str:
        """Reads all of it. Empty if it is sound; raises SdsError if that cannot be told."""
        folder = self.folder_of(replica)
        try:
            damage = folders.damage(folder, replica.manifest)
        except OSError as error:
            name = replica_name(replica.manifest.id)
            raise SdsError(
                f"replica {name} of {dataset_text(replica.manifest.dataset)} cannot be read just now "
                f"({error.strerror}), and is kept; try again, or give it up with `sds drop {name}`"
            ) from error
        return self.damage(replica) if damage and self.folder_of(replica) != folder else damage

    def is_in_place(self, replica: Replica) -> bool:
        return not folders.is_gone(self.folder_of(replica))

    def tidy(self) -> None:
        """Takes in or removes the folders that the catalog does not know, and removes such routes."""
        self._publish_unverified()
        self.serve(self._adopt(remove_damaged=True))
        self.routes.remove_unknown()


def _discard(folder: Path, damage: str) -> None:
    _log.info("dropped a replica", extra={"replica": folder.stem, "reason": f"it was damaged ({damage})"})
    shutil.rmtree(folder, ignore_errors=True)
