"""Builds the replicas that a user asks for by hand."""

import time
from collections.abc import Sequence
from math import prod

from sds.core import native
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.source import is_current
from sds.core.wording import dataset_text, numbers_text, size_text
from sds.models import layouts
from sds.proto import array_pb2
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Event, ReorganizeRequest
from sds.server.analyzer import Analyzer
from sds.server.catalog import dataset_key
from sds.server.evaluator import Evaluator
from sds.server.jobs import Events
from sds.server.organizer import Organizer, Wish, seconds_until_settled
from sds.server.store import Store
from sds.server.tables import check_sortable


def _check(asked: array_pb2.Layout, dataset: Dataset) -> None:
    shape = dataset.shape
    about = f"{dataset_text(dataset)}, whose shape is {numbers_text(shape)}"
    if asked.order and sorted(asked.order) != list(range(len(shape))):
        example = numbers_text([*range(1, len(shape)), 0])
        raise SdsError(
            f"the order {numbers_text(asked.order)} does not fit {about}; "
            f"name each axis once, as in {example}"
        )
    if asked.tile and (len(asked.tile) != len(shape) or 0 in asked.tile):
        raise SdsError(
            f"the tile {numbers_text(asked.tile)} does not fit {about}; "
            "give one positive length for each axis"
        )
    if prod(map(min, asked.tile, shape)) * dataset.element_bytes > native.MAX_TILE_BYTES:
        raise SdsError(
            f"the tile {numbers_text(asked.tile)} is too large for {about}; "
            f"the limit is {size_text(native.MAX_TILE_BYTES)}"
        )
    if asked.tile_order not in array_pb2.TileOrder.values():
        raise SdsError("the tile order is unknown; use row-major or hilbert")
    if asked.codec not in array_pb2.Codec.values():
        raise SdsError("the codec is unknown; use none, auto, speed or ratio")
    if asked.split_fields and not dataset.members:
        raise SdsError(
            f"{dataset_text(dataset)} has no compound type, so it has no fields to split; "
            "leave out --split-fields"
        )
    if asked.sort_by:
        check_sortable(dataset, asked.sort_by)


class Requests:
    def __init__(self, store: Store, analyzer: Analyzer, organizer: Organizer, evaluator: Evaluator) -> None:
        self._store, self._analyzer, self._organizer, self._evaluator = store, analyzer, organizer, evaluator

    def _layout(self, asked: array_pb2.Layout, dataset: Dataset) -> layouts.Layout:
        usage = self._analyzer.usage_of(dataset)
        layout = layouts.completed(asked, dataset)
        if asked.tile or asked.sort_by or not usage or all(pattern.key_shares for pattern in usage.patterns):
            return layout
        return self._evaluator.recommender().best_whole(
            dataset, usage, layout._replace(order=tuple(asked.order))
        )

    def reorganize(self, request: ReorganizeRequest) -> Events:
        """A dataset that cannot be replicated is reported, and does not hold up the others."""
        named = [(file, name) for file in request.files for name in request.datasets]
        datasets, problems = _inspect_all(named, request.layout)
        yield from problems
        if not datasets:
            return
        unsettled = seconds_until_settled(datasets)
        yield from self._organizer.calibrate_if_needed()
        if unsettled:
            time.sleep(seconds_until_settled(datasets))
            again, problems = _inspect_all(
                [(dataset.source.path, dataset.name) for dataset in datasets], request.layout
            )
            yield from problems
            sources = {dataset.source.SerializeToString() for dataset in datasets}
            datasets = [dataset for dataset in again if dataset.source.SerializeToString() in sources]
            for dataset in again:
                if dataset not in datasets:
                    yield Event(problem=f"cannot replicate {dataset_text(dataset)}: {SOURCE_CHANGED}")
        self._analyzer.take_in()

        keys = {dataset_key(dataset) for dataset in datasets}
        existing = {}
        for replica in self._store.replicas():
            held = replica.manifest.dataset
            if dataset_key(held) in keys and is_current(held.source) and self._store.is_in_place(replica):
                existing[dataset_key(held), layouts.Layout.of(replica.manifest.layout)] = replica
            elif dataset_key(held) in keys:
                self._store.drop(replica)
        wishes = []
        for dataset in datasets:
            layout = self._layout(request.layout, dataset)
            twin = existing.get((dataset_key(dataset), layout))
            if twin is not None and not self._store.damage(twin):
                self._store.pin(twin)
                self._store.write_routes([dataset.source])
                yield Event(built=twin, reason="it was there already")
                continue
            if twin is not None:
                self._store.drop(twin)
            wishes.append(Wish(dataset, layout, pinned=True))
        yield from self._organizer.build(wishes, request.options)


def _inspect_all(
    named: Sequence[tuple[bytes, bytes]], asked: array_pb2.Layout
) -> tuple[list[Dataset], list[Event]]:
    from sds.server.inspection import inspect

    datasets: dict[bytes, Dataset] = {}
    problems = {}
    for file, name in named:
        try:
            dataset = inspect(file, name)
            if dataset.group and not asked.sort_by:  # its columns are apart as they are
                columns = [
                    inspect(dataset.source.path, dataset.name + b"/" + m.name)
                    for m in dataset.members
                    if m.bytes
                ]
                for column in columns:
                    _check(array_pb2.Layout(order=asked.order, tile=asked.tile, codec=asked.codec), column)
                datasets |= {dataset_key(column): column for column in columns}
                continue
            _check(asked, dataset)
            datasets[dataset_key(dataset)] = dataset  # two links may lead to one dataset
        except SdsError as error:
            problems[str(error)] = Event(problem=str(error))
    return list(datasets.values()), list(problems.values())
