"""Chooses the stripe count and the stripe size of a replica's files."""

from collections.abc import Mapping, Sequence
from itertools import compress
from math import isqrt, log2
from operator import lt
from typing import NamedTuple

from sds.proto import model_pb2

_SIZES = [512 << 10 << doubled for doubled in range(7)]  # Lustre's manual advises against smaller ones
_MOST_STRIPES = 2000  # of one file on Lustre
_AS_GOOD = 1.05  # times the least predicted time


class Striping(NamedTuple):
    """model_pb2.Striping, hashable."""

    stripes: int
    size: int

    @classmethod
    def of(cls, message: model_pb2.Striping) -> "Striping":
        return cls(message.count, message.bytes)

    def message(self) -> model_pb2.Striping:
        return model_pb2.Striping(count=self.stripes, bytes=self.size)


def _counts(most: int) -> set[int]:
    """No stride between tiles keeps returning to the same few of a prime number of targets."""
    primes = (n for n in range(most, 1, -1) if all(n % factor for factor in range(2, isqrt(n) + 1)))
    return {most, next(primes, 1), *(1 << power for power in range(most.bit_length()))}


def candidates(usual: Striping, targets: int, replica_bytes: int) -> list[Striping]:
    """The nearest to the usual one come first. None has stripes that the replica would leave empty."""
    found = {usual} | {
        Striping(count, size)
        for size in {usual.size, *_SIZES}
        for count in _counts(min(targets, _MOST_STRIPES, max(1, -(-replica_bytes // size))))
    }
    return sorted(
        found, key=lambda each: (sum(abs(log2(a / b)) for a, b in zip(each, usual, strict=True)), each)
    )


def best(seconds: Mapping[Striping, Sequence[float]], original: Sequence[float]) -> Striping:
    """The first that is about as good as any, on the patterns that the replica would serve.

    So it departs from the usual striping only as far as that pays: the model knows nothing of other users.
    """
    served = [list(map(lt, each, original)) for each in seconds.values()]
    by_any = list(map(any, zip(*served, strict=True)))
    totals = {striping: sum(compress(each, by_any)) for striping, each in seconds.items()}
    good_enough = _AS_GOOD * min(totals.values())
    return next(striping for striping, total in totals.items() if total <= good_enough)
