"""Shows the files of an archive as one, and leaves out what takes little of the time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from sds.core.text.globs import glob_of
from sds.core.text.wording import count_text, dataset_text, variable_of, without_numbers
from sds.proto.array_pb2 import Dataset

_FEWEST_GROUPED = 3
_MOST_SHOWN = 10
_LEAST_SHARE = 0.02

Item = TypeVar("Item")


def grouped(
    items: Iterable[Item],
    dataset_of: Callable[[Item], Dataset],
    seconds_of: Callable[[Item], float],
    kind_of: Callable[[Item], Hashable],
) -> list[list[Item]]:
    """Those of one kind, for one variable in like folders. The heaviest comes first, in all and in each."""
    found = defaultdict(list)
    for item in sorted(items, key=seconds_of, reverse=True):
        dataset = dataset_of(item)
        folder = without_numbers(dataset.source.path.rpartition(b"/")[0])
        found[folder, variable_of(dataset), tuple(dataset.shape[1:]), kind_of(item)].append(item)
    groups = [
        group
        for same in found.values()
        for group in ([same] if len(same) >= _FEWEST_GROUPED else ([item] for item in same))
    ]
    return sorted(groups, key=lambda group: -sum(map(seconds_of, group)))


def count_worth_a_line(seconds: Sequence[float]) -> int:
    """How many of these, which fall, are worth a line."""
    return max(1, sum(each >= _LEAST_SHARE * sum(seconds) for each in seconds[:_MOST_SHOWN]))


def group_text(datasets: Sequence[Dataset]) -> str:
    paths, names = [each.source.path for each in datasets], [each.name for each in datasets]
    if (count := len(set(zip(paths, names, strict=True)))) == 1:
        return dataset_text(datasets[0])
    label = Dataset(name=glob_of(names), address=datasets[0].address)
    label.source.path = glob_of(paths)
    is_series = any(b"*" in each for each in paths + names)  # of several merged replicas
    noun = "part" if is_series else "file" if len(set(paths)) == count else "dataset"
    return f"{dataset_text(label)} ({count_text(count, noun)})"
