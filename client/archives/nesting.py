"""Lists of lists of files, as an ensemble has them."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any


def flattened(given: Sequence[Any]) -> list[Any]:
    return [item for each in given for item in (flattened(each) if type(each) is list else [each])]


def _numbered(given: Sequence[Any], numbers: Iterator[int]) -> list[Any]:
    return [_numbered(each, numbers) if type(each) is list else next(numbers) for each in given]


def nesting_of(given: Any) -> dict[str, Any]:
    """As an option: the same lists, with each file's number in its place. A flat list needs none."""
    is_nested = isinstance(given, list | tuple) and any(type(each) is list for each in given)
    return {"nesting": _numbered(given, count())} if is_nested else {}


def nested(items: Sequence[Any], nesting: Sequence[Any]) -> list[Any]:
    return [nested(items, each) if type(each) is list else items[each] for each in nesting]
