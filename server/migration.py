"""Brings a home of version 1 to version 2. Nothing else knows what earlier releases stored.

Each step can be repeated, and the version is written last, so the next server finishes what a crash left.
"""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sds.core import native
from sds.core.errors import SdsError
from sds.core.home.paths import Home, replica_name
from sds.proto import model_pb2 as pb
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Replica
from sds.server.analyzer import Analyzer
from sds.server.catalog import ONLY, VERSION, Catalog, replica_key
from sds.server.replicas import folders
from sds.server.replicas.freshness import State, by_path, state_of
from sds.server.settings import Settings

# A feature that the first calibrations lack costs so many times one that they have.
_ESTIMATES: dict[int, tuple[float, int]] = {
    pb.DIRECT_INFLATED_BYTES: (0.4, pb.INFLATED_BYTES),  # libdeflate against zlib
    pb.DIRECT_DEFLATED_BYTES: (0.4, pb.DEFLATED_BYTES),
    pb.DIRECT_UNFILTERED_BYTES: (1, pb.UNFILTERED_BYTES),
    pb.SCATTERED_RUNS: (3, pb.GATHERED_ELEMENTS),
    pb.REPLICA_OPENS: (4, pb.REPLICA_WAITS),
}
_MANY_PLACES = (1 << 64) - 1

_log = logging.getLogger(__name__)


@contextmanager
def earlier_servers_kept_out(home: Home) -> Iterator[None]:
    """A server of version 1 holds this lock, and may know no lease. Afterwards the version keeps it out."""
    path = home.run / "server.lock"
    with ExitStack() as stack:
        try:
            with suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SdsError(
                f"a server of an earlier release runs on {home.root}; run `sds server stop` on its host, "
                f"or remove {path} if that host is down"
            ) from None
        yield
        path.unlink(missing_ok=True)


def migrate(home: Home, catalog: Catalog, settings: Settings) -> None:
    if catalog.version == VERSION:
        return
    _complete_models(catalog)
    Analyzer(catalog, home.spool, settings.half_life_days * 86400).take_in()
    _add_places(catalog)
    finished = [_name_variables(home, catalog, replica) for replica in catalog.replicas.rows()]
    if all(finished):
        catalog.mark_as_current()


def _complete_models(catalog: Catalog) -> None:
    """Routes carry the model, so a change here has them all written again, in today's form."""
    if (calibration := catalog.calibration.get(ONLY)) is None:
        return
    for known in (model.coefficients for model in calibration.models):
        for feature in range(len(known), len(pb.Feature.keys())):
            factor, like = _ESTIMATES.get(feature, (0, pb.CONSTANT))
            known.append(factor * known[like])
    catalog.calibration.put(ONLY, calibration)


def _add_places(catalog: Catalog) -> None:
    """The first traces tell only whether reads began at one index or at several."""
    for key, usage in catalog.usages.items():
        traced = (axis for pattern in usage.patterns if not pattern.declared for axis in pattern.axes)
        uncounted = [axis for axis in traced if not axis.places and axis.high - axis.low > axis.length]
        for axis in uncounted:
            axis.places = _MANY_PLACES
        if uncounted:
            catalog.usages.put(key, usage)


def _name_variables(home: Home, catalog: Catalog, replica: Replica) -> bool:
    """Gives a group's members netCDF's names and packings. False if that has to wait for the next start."""
    table, folder = replica.manifest.dataset, folders.located(home.replica(replica.manifest.id))
    if not table.group or table.members_are_variables:
        return True
    try:
        manifest = folders.manifest_in(folder)
        if not manifest.dataset.members_are_variables:  # it is, after a crash just below
            if state_of(table.source, by_path(replica.folders)) is State.CHANGED:
                return True  # it will never be read again
            _rename_members(manifest)
            folders.replace_manifest(folder, manifest)
            folders.sync(folder)
    except (SdsError, OSError, native.DamagedError) as error:
        about = {"replica": replica_name(replica.manifest.id), "error": str(error)}
        _log.warning("cannot migrate a replica yet, so it answers no queries", extra=about)
        return False
    replica.manifest.CopyFrom(manifest)
    with catalog.transaction():
        catalog.replicas.put(replica_key(replica), replica)
        catalog.route_terms.clear()  # its route has the old manifest, and is then written again
    return True


def _rename_members(manifest: Manifest) -> None:
    """A dataset that is no variable loses its name, and keeps its field in the tiles."""
    from sds.server.inspection import inspect

    table = manifest.dataset
    found = inspect(table.source.path, table.name, table.address)
    if found.source != table.source:
        raise SdsError("its source is being changed")
    variables = {member.stored_name or member.name: member for member in found.members}
    for member in table.members:
        variable = variables.get(stored := member.name)
        member.name = variable.name if variable else b""
        member.stored_name = stored if stored != member.name else b""
        member.packed_by[:] = variable.packed_by if variable else []
    for layout in (manifest.layout, manifest.asked):
        if key := variables.get(layout.sort_by):
            layout.sort_by = key.name
    table.members_are_variables = True
