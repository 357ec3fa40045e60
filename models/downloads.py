"""What a build has to fetch of a remote source."""

from collections import Counter
from collections.abc import Iterable

from sds.core import native
from sds.core.remote.urls import host_of, is_url
from sds.core.text.wording import name_text, seconds_text, size_text
from sds.models.layouts import Layout
from sds.proto.array_pb2 import Dataset

LINK_BYTES_RANGE = (1e5, 1e9)  # in a second. Reads that are faster have not shown the rate


def download_bytes(dataset: Dataset, layout: Layout) -> int:
    """Of the chunks that the layout's region overlaps."""
    if not is_url(dataset.source.path):
        return 0
    held, total = layout.held(dataset), float(dataset.stored_bytes or dataset.source.size)
    cell = dataset.chunk or [1, *dataset.shape[1:]]
    for start, size, side, extent in zip(held.start, held.size, cell, dataset.shape, strict=True):
        total *= (-(-(start + size) // side) - start // side) / -(-extent // side)
    return round(total)


def download_seconds(dataset: Dataset, layout: Layout) -> float:
    return download_bytes(dataset, layout) / (dataset.link.bytes_per_second or native.USUAL_LINK_BYTES)


def download_notes(builds: Iterable[tuple[Dataset, Layout]], verb: str) -> list[str]:
    """One for each host."""
    sizes, links = Counter[str](), {}
    for dataset, layout in sorted(builds, key=lambda build: download_bytes(*build)):
        if size := download_bytes(dataset, layout):
            sizes[host := host_of(dataset.source.path.decode("latin-1"))] += size
            links[host] = dataset.link  # of the largest
    notes = []
    for host, size in sizes.items():
        trip, rate = links[host].round_trip_seconds, links[host].bytes_per_second
        is_shown = 0 < rate < 0.99 * LINK_BYTES_RANGE[1]
        traced = f", where reads have had about {seconds_text(trip)} a request and {size_text(rate)} a second"
        notes.append(
            f"{verb} about {size_text(size)} from {name_text(host.encode('latin-1'))}{traced * is_shown}."
        )
    return notes
