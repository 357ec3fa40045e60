"""Names what keeps SDS from helping with the traced reads in a scope, where no verdict on a layout would."""

import os
from collections.abc import Iterator, Sequence
from math import prod

from sds.core.arrays.source import is_below
from sds.core.remote.urls import is_url
from sds.core.text.causes import refusal_texts
from sds.core.text.wording import count_text, dataset_text, name_text
from sds.models.plan import Snapshot
from sds.models.scope import Scope
from sds.models.targets import dataset_key
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Event, Usage
from sds.server.access import ACCESS
from sds.server.evaluator.parts import Parts

_MOST_OPENED = 5  # sources, to see which library wrote them
_FELT_SHARE = 0.05  # of the traced reads' time, below which an obstacle is not worth a note
_ALL_OF_IT = 0.9
_WHOLE_READERS = {
    "pandas": "pandas reads all of {}, and only then picks columns and rows; if you need a part, "
    'write it with format="table" and data_columns=True, and read it with where= or `sds query`',
    "anndata": "anndata reads all of the sparse matrix in {}, even to pick a few genes; if you need a part, "
    'open it with backed="r", and store it as CSC to pick genes or as CSR to pick cells',
}


def _seconds(usage: Usage) -> float:
    return sum(pattern.seconds for pattern in usage.patterns)


def files_text(paths: Sequence[bytes]) -> str:
    first, *others = dict.fromkeys(paths)
    return name_text(first) + f" and {count_text(len(others), 'more file')}" * bool(others)


def _is_read_whole(usage: Usage) -> bool:
    """By each process, perhaps in several calls."""
    each = sum(
        pattern.reads * pattern.pieces * prod(axis.length for axis in pattern.axes) / pattern.visitors
        for pattern in usage.patterns
        if pattern.visitors and not pattern.key_shares and not pattern.declared
    )
    return each >= _ALL_OF_IT * prod(usage.dataset.shape)


def _whole_readers(heaviest: Sequence[Usage]) -> Iterator[str]:
    """A trace cannot show what the library discards, so these say "if"."""
    found: dict[str, Dataset] = {}
    for usage in list(filter(_is_read_whole, heaviest))[:_MOST_OPENED]:
        from sds.server.inspection import library_of

        found.setdefault(library_of(usage.dataset), usage.dataset)
    return (_WHOLE_READERS[name].format(dataset_text(dataset)) for name, dataset in found.items() if name)


def obstacles(parts: Parts, scope: Scope) -> Iterator[str]:
    refusals, ignored = parts.analyzer.refusals(), parts.ignored.paths()
    usages = sorted(
        (each for each in parts.analyzer.usages() if each.dataset in scope), key=_seconds, reverse=True
    )
    felt = _FELT_SHARE * sum(map(_seconds, usages))
    in_scope = (each for each in refusals if not scope.roots or is_below(each.path, scope.roots))
    yield from (text for seconds, text in refusal_texts(in_scope) if seconds >= felt)
    paths = list(dict.fromkeys(usage.dataset.source.path for usage in usages))
    if left_alone := [path for path in paths if is_below(path, ignored)]:
        yield f"You have told SDS to ignore {files_text(left_alone)}; `sds ignore --undo PATH` ends that"
    if refusal := next(filter(None, map(ACCESS.refusal, paths)), ""):
        yield refusal
    yield from _whole_readers([usage for usage in usages if _seconds(usage) >= felt])


def _gone_text(datasets: Sequence[Dataset]) -> str:
    """Of those whose file no longer has them."""
    paths = [dataset.source.path for dataset in datasets]
    if missing := [path for path in paths if not is_url(path) and not os.path.lexists(path)]:
        return (
            f"Traced, but no longer there: {files_text(missing)}; run the program again where the data is now"
        )
    return (
        f"Changed beyond recognition since the traced reads, or not readable now: {files_text(paths)}; "
        "run the program again"
    )


def obstacle_notes(parts: Parts, snapshot: Snapshot) -> list[Event]:
    changed = snapshot.successors
    gone = [u.dataset for u in snapshot.usages if changed.get(dataset_key(u.dataset), u.dataset) is None]
    texts = [*obstacles(parts, snapshot.scope), *([_gone_text(gone)] if gone else [])]
    return [Event(note=f"{text}.") for text in texts]
