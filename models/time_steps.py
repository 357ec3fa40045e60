"""Lays time steps end to end, as one dataset that a replica can hold."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate

from sds.core.text.globs import glob_of
from sds.core.text.wording import dataset_text, numbers_text
from sds.models.targets import Series
from sds.proto.array_pb2 import Dataset, Source
from sds.proto.replica_pb2 import Step

MAX_STEPS = 50_000  # in one replica, whose manifest lists them


def natural(text: bytes) -> list[bytes | int]:
    """A key by which step_9 comes before step_10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(rb"(\d+)", text))]


def in_natural_order(datasets: Sequence[Dataset]) -> list[Dataset]:
    return sorted(datasets, key=lambda dataset: (natural(dataset.source.path), natural(dataset.name)))


def copy_place_in_archive(traced: Dataset, to: Dataset) -> None:
    """Only the xarray backend knows it, so it outlasts other descriptions of the dataset."""
    if not to.archive:
        to.archive, to.archive_position = traced.archive, traced.archive_position
        to.continues_first_axis = traced.continues_first_axis


def in_archive_order(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Natural order, except that those which were opened as one variable keep their order in it."""
    ordered = in_natural_order(datasets)
    first = {dataset.archive: number for number, dataset in reversed(list(enumerate(ordered)))}
    places = [
        (first[dataset.archive], dataset.archive_position, number) if dataset.archive else (number, 0, number)
        for number, dataset in enumerate(ordered)
    ]
    return [ordered[number] for *_, number in sorted(places)]


def step_identity(dataset: Dataset) -> tuple[bytes, int]:
    return dataset.source.SerializeToString(), dataset.address


def kind_of(dataset: Dataset) -> Hashable:
    """Steps of one kind can be merged. They may differ in length on the first axis."""
    members = tuple(member.SerializeToString() for member in dataset.members)
    return tuple(dataset.shape[1:]), dataset.element_bytes, dataset.dtype, members


def alike(datasets: Sequence[Dataset]) -> tuple[list[Dataset], list[str]]:
    """Those of the most common kind, and why each of the others is left out."""
    kind = Counter(map(kind_of, datasets)).most_common(1)[0][0]
    kept = [dataset for dataset in datasets if kind_of(dataset) == kind]
    reasons = []
    for dataset in (dataset for dataset in datasets if kind_of(dataset) != kind):
        shapes = f"shape is {numbers_text(dataset.shape)}, not {numbers_text(kept[0].shape)}"
        cause = shapes if dataset.shape[1:] != kept[0].shape[1:] else "type is not that of the other steps"
        reasons.append(f"Left out {dataset_text(dataset)}: its {cause}.")
    return kept, reasons


def wants_new_axis(datasets: Sequence[Dataset]) -> bool:
    """Otherwise the first axis is time already."""
    if any(dataset.continues_first_axis for dataset in datasets):
        return False
    return len({dataset.shape[0] for dataset in datasets}) == 1 and datasets[0].shape[0] > 1


def series_of(datasets: Sequence[Dataset], new_axis: bool) -> Series:
    first = datasets[0]
    firsts = [0, *accumulate(1 if new_axis else dataset.shape[0] for dataset in datasets)]
    digest = hashlib.blake2b(repr(list(map(step_identity, datasets))).encode(), digest_size=8).digest()
    merged = Dataset(
        source=Source(
            path=glob_of([d.source.path for d in datasets]),
            size=sum({d.source.path: d.source.size for d in datasets}.values()),
        ),
        address=int.from_bytes(digest),
        name=glob_of([dataset.name for dataset in datasets]),
        shape=[firsts[-1], *first.shape[1 - new_axis :]],
        element_bytes=first.element_bytes,
        chunk=[1] * new_axis + list(first.chunk) if first.chunk else (),
        filters=first.filters,
        stored_bytes=sum(dataset.stored_bytes for dataset in datasets),
        chunk_cache_bytes=first.chunk_cache_bytes,
        decode_factor=first.decode_factor,
        storage_factor=first.storage_factor,
        link=first.link if first.HasField("link") else None,
        members=first.members,
        unallocated=any(dataset.unallocated for dataset in datasets),
    )
    steps = [Step(dataset=dataset, first=at) for dataset, at in zip(datasets, firsts, strict=False)]
    for step in steps:
        step.dataset.ClearField("members")
    return Series(merged, steps)
