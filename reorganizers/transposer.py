"""Builds a replica in any axis order and tile shape, out of core. plan.py has the method."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from sds.core.planning.plan import Passes, make_plan
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.exchange import ExchangingRank, Flow
from sds.reorganizers.hashes import Ledger
from sds.reorganizers.mapped_files import holding_mapped_files
from sds.reorganizers.passes import PassingRank
from sds.reorganizers.source_reader import Elements, SourceFile, SourceReader
from sds.reorganizers.team import Team, TeamError
from sds.reorganizers.tiles import TileWriter


def firsts_of(manifest: Manifest) -> list[int]:
    """Where each step begins on the first axis, and where the last ends. Empty if it has no steps."""
    return [*(step.first for step in manifest.steps), manifest.dataset.shape[0]] if manifest.steps else []


def transpose_from(
    opened: AbstractContextManager[Elements], team: Team, manifest: Manifest, folder: Path, ledger: Ledger
) -> None:
    """`ledger` is the one that the source notes its hashes in."""
    with ExitStack() as stack:
        flows = []
        with team.step():
            plan = make_plan(manifest.dataset, manifest.layout, team.means)
            source, tiles = stack.enter_context(opened), TileWriter(team, manifest, folder)
            if isinstance(plan, Passes):
                run = PassingRank(team, manifest, plan, source, tiles).run
            else:
                flows = [Flow(plan, range(team.size), source, tiles)]
                run = ExchangingRank(team, flows, firsts_of(manifest)).run
        run()
        del run  # and with it the buffers
        if flows and flows[0].trouble.problem:
            raise TeamError(flows[0].trouble.problem)
        with team.step():
            source.check_unchanged()
            team.chunks_read += source.chunks_read
            stack.close()  # within the step, as that may find a change too
    tiles.finish(ledger)


def bid(manifest: Manifest) -> int:
    return int(not manifest.steps and not manifest.layout.sort_by)


def build(team: Team, manifest: Manifest, folder: Path) -> None:
    dataset, ledger = manifest.dataset, Ledger(team, manifest)

    @contextmanager
    def opened() -> Iterator[Elements]:
        with holding_mapped_files(dataset), closing(SourceFile(dataset.source, team)) as file:
            yield SourceReader(file, dataset, ledger)

    transpose_from(opened(), team, manifest, folder, ledger)
