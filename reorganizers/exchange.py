"""Carries out rounds: ranks read blocks, exchange their pieces over MPI, and write their shares."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

from mpi4py import MPI

from sds.core import native
from sds.core.planning.blocks import Box, Grid
from sds.core.planning.round_plan import Rounds, buffer_bytes
from sds.reorganizers.buffers import Bytes, ReadAhead, new_buffer, view
from sds.reorganizers.dealing import Block, deal
from sds.reorganizers.downloads import downloaded_ahead
from sds.reorganizers.source_reader import Elements
from sds.reorganizers.team import Team, Trouble
from sds.reorganizers.tiles import TileWriter


@dataclass
class Flow:
    """The way of one replica's data."""

    plan: Rounds
    holders: Sequence[int]  # the ranks that write it
    source: Elements
    tiles: TileWriter
    trouble: Trouble = field(default_factory=Trouble)

    def attempt(self, work: Callable[[], None]) -> None:
        """Unless it has failed already."""
        with self.trouble.noted():
            if not self.trouble.problem:
                work()

    def read(self, box: Box, out: Bytes) -> None:
        self.attempt(partial(self.source.read, box, out))


def _partners(holders: Sequence[int], ranks: int) -> dict[int, int]:
    """For each rank outside a group, the one member that it sends to."""
    outside = sorted(set(range(ranks)) - set(holders))
    return {rank: holders[number % len(holders)] for number, rank in enumerate(outside)}


def _strided_type(place: Bytes) -> MPI.Datatype:
    """For `place`, whose last two axes are packed."""
    whole = MPI.BYTE.Create_contiguous(place.shape[-2] * place.shape[-1])
    for count, stride in zip(place.shape[-3::-1], place.strides[-3::-1], strict=True):
        inner, whole = whole, whole.Create_hvector(count, 1, stride)
        inner.Free()
    return whole.Commit()


class ExchangingRank:
    """With `relays`, a block goes whole to one member of its group, which deals it out there (BPAR's IPS)."""

    def __init__(
        self, team: Team, flows: Sequence[Flow], firsts: Sequence[int] = (), relays: bool = False
    ) -> None:
        self._team, self._flows, self._firsts = team, flows, firsts
        self._plans = [flow.plan for flow in flows]
        self._plain, self._packed, self._spare = (new_buffer(buffer_bytes(self._plans)) for _ in range(3))
        self._buffers = {
            number: new_buffer(flow.plan.share_elements * flow.plan.shapes.element_bytes)
            for number, flow in enumerate(flows)
            if team.rank in flow.holders
        }
        self._partners = [
            _partners(flow.holders, team.size) if relays and len(flow.holders) > 1 else {} for flow in flows
        ]
        # Of the round that is going on, by flow.
        self._boxes: Sequence[Box] = ()
        self._held: dict[int, tuple[Box, Bytes]] = {}

    def _rounds(self) -> Iterator[tuple[Sequence[Box], list[list[Block]]]]:
        for boxes in zip(*(plan.each() for plan in self._plans), strict=True):
            yield boxes, deal(self._plans, boxes, self._firsts, self._team.size)

    def _view(self, buffer: Bytes, block: Block, offset: int = 0) -> Bytes:
        return view(buffer, block.box, self._plans[block.flow].shapes.element_bytes, offset)

    def _begin(self, boxes: Sequence[Box]) -> None:
        self._boxes, self._held = boxes, {}
        for number, buffer in self._buffers.items():
            flow = self._flows[number]
            if share := flow.plan.share_of(boxes[number], flow.holders.index(self._team.rank)):
                self._held[number] = share, self._view(buffer, Block(number, share))

    def _held_of(self, block: Block) -> tuple[Box, Bytes] | None:
        """The piece of it that this rank holds, and that piece's place."""
        if block.flow not in self._held:
            return None
        share, elements = self._held[block.flow]
        piece = share.overlap(block.box)
        return None if piece is None else (piece, elements[piece.slices_in(share)])

    def _receive(self, block: Block, sender: int) -> Iterator[MPI.Request]:
        if (held := self._held_of(block)) is None:
            return
        _, place = held
        if place.flags.c_contiguous:
            yield self._team.receive(place, sender)
            return
        strided = _strided_type(place)
        yield self._team.receive([MPI.buffer.fromaddress(place.ctypes.data, 0), 1, strided], sender)
        strided.Free()

    def _send(self, block: Block, buffer: Bytes) -> Iterator[MPI.Request]:
        """The buffer is free again once all have been taken."""
        flow, box, whole = self._flows[block.flow], self._boxes[block.flow], self._view(buffer, block)
        for piece in flow.plan.shares(box).cut(block.box):
            if (holder := flow.holders[flow.plan.holder_of(box, piece)]) != self._team.rank:
                packed = self._view(self._packed, Block(block.flow, piece), piece.offset_in(block.box))
                native.copy_array(whole[piece.slices_in(block.box)], packed)
                yield self._team.comm.Isend(packed, holder)
        if (held := self._held_of(block)) is not None:
            own, place = held
            native.copy_array(whole[own.slices_in(block.box)], place)

    def _exchange(self, blocks: dict[int, Block], buffer: Bytes) -> list[MPI.Request]:
        """`blocks` has what each rank has in hand."""
        me = self._team.rank
        requests: list[MPI.Request] = []
        for sender, block in blocks.items():
            requests += self._receive(block, sender) if sender != me else ()
        return [*requests, *(self._send(blocks[me], buffer) if me in blocks else ())]

    def _relay(self, waiting: dict[int, list[tuple[int, Block]]]) -> None:
        """Each member takes the blocks of its partners in turn."""
        team = self._team
        for turn in zip_longest(*waiting.values()):
            taken = {member: each for member, each in zip(waiting, turn, strict=True) if each}
            if team.rank in taken:
                sender, block = taken[team.rank]
                team.wait([team.receive(self._view(self._spare, block), sender)])
            team.wait(self._exchange({member: block for member, (_, block) in taken.items()}, self._spare))

    def _turn(self, blocks: dict[int, Block], ahead: ReadAhead) -> None:
        team, own = self._team, blocks.get(self._team.rank)
        waiting: dict[int, list[tuple[int, Block]]] = {}
        for sender, block in list(blocks.items()):
            if (member := self._partners[block.flow].get(sender)) is not None:
                waiting.setdefault(member, []).append((sender, blocks.pop(sender)))
        if own:
            ahead.wait()
        relayed = []
        if own and team.rank not in blocks:
            relayed = [team.comm.Isend(self._view(self._plain, own), self._partners[own.flow][team.rank])]
        requests = self._exchange(blocks, self._plain)
        if own and not relayed:
            ahead.advance()
        team.wait(requests)
        self._relay(waiting)
        if relayed:
            team.wait(relayed)
            ahead.advance()

    def _write(self, flow: Flow, share: Box, elements: Bytes) -> None:
        plan, tiles = flow.plan, flow.tiles
        if plan.shapes.has_final_places:
            tiles.place_in(plan.stretch_around(share))
        for block in Grid(share.start, plan.write).cut(share, plan.shapes.order):
            tiles.write_records(
                block, tiles.turned(elements[block.slices_in(share)], self._packed), self._spare
            )
        tiles.rest()

    def run(self) -> None:
        """Collective. Afterwards all ranks know each flow's problem."""
        team, flows, region, done = self._team, self._flows, self._plans[0].shapes.region, 0
        own = (block for _, dealt in self._rounds() for block in dealt[team.rank])
        reads = downloaded_ahead(
            (flows[number].source.parts_of(box), partial(flows[number].read, box, self._plain))
            for number, box in own
        )
        with closing(ReadAhead(reads)) as ahead:
            for boxes, dealt in self._rounds():
                self._begin(boxes)
                for number in range(turns := max(map(len, dealt))):
                    self._turn(
                        {rank: each[number] for rank, each in enumerate(dealt) if number < len(each)}, ahead
                    )
                    team.report((done + boxes[0].elements * number / turns / 2) / region.elements)
                for number, held in self._held.items():
                    flows[number].attempt(partial(self._write, flows[number], *held))
                team.report((done := done + boxes[0].elements) / region.elements)
                problems = team.agree([flow.trouble.problem for flow in flows])
                for flow, problem in zip(flows, problems, strict=True):
                    if problem:  # the next read may have met one of its own since
                        flow.trouble.problem = problem
                if all(problems):
                    break
