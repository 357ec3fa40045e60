"""Parses a condition with Python's parser, and evaluates the tree itself. The text is never run."""

import ast
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from itertools import accumulate
from operator import eq, ge, gt, le, lt, ne
from typing import Any, NamedTuple

import numpy as np

from sds.core.arrays.columns import Array
from sds.core.errors import SdsError

MAX_BYTES = 4096
MAX_LEVELS = 64
_EXAMPLE = "write it like: 1 < x <= 2.5 and not (id == 7 or `odd name` > y)"
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_WORDS = {"nan": np.nan, "inf": np.inf}

Operator = Callable[[Any, Any], Any]
_OPERATORS: dict[type, Operator] = {
    ast.Lt: lt,
    ast.LtE: le,
    ast.Gt: gt,
    ast.GtE: ge,
    ast.Eq: eq,
    ast.NotEq: ne,
}

Operand = str | int | float | bytes  # a str names a column


class Bounds(NamedTuple):
    """Of the values in each of some stretches of rows. NaN is left out of the first two."""

    least: Any
    most: Any
    has_nan: Any


class Comparison(NamedTuple):
    left: Operand
    operator: Operator
    right: Operand


class Logic(NamedTuple):
    word: str  # and, or, not
    parts: list["Logic | Comparison"]


class Condition:
    def __init__(self, text: str) -> None:
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise SdsError(f"the condition is too long; the limit is {MAX_BYTES} bytes (4 KiB)")
        self._quoted: list[str] = []
        source = re.sub(r"[\r\n]", " ", _QUOTED.sub(self._name_for_quoted, text)).strip()
        _check_depth(max(accumulate((c == "(") - (c == ")") for c in _QUOTED.sub("", source)), default=0))
        self._source = source
        self.names: list[str] = []  # the columns that it mentions; nan and inf only if the table has such
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = self._logic(ast.parse(source, mode="eval").body, 0)
        except (SyntaxError, ValueError) as error:
            raise SdsError(
                f"cannot parse the condition {text[:80]!r}: {error.args[0]}; {_EXAMPLE}"
            ) from error
        except (RecursionError, MemoryError):  # the parser's own limit
            _check_depth(MAX_LEVELS + 1)

    def _name_for_quoted(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        self._quoted.append(match[1])
        return f" _quoted_{len(self._quoted) - 1} "

    def _operand(self, node: ast.expr) -> Operand:
        match node:
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant() | ast.Name()):
                word = getattr(node.operand, "id", None)
                value = _WORDS.get(word) if word else getattr(node.operand, "value", None)
                if isinstance(value, int | float):
                    return -value if isinstance(node.op, ast.USub) else value
            case ast.Constant(value=int() | float() | bytes() as constant):
                return constant
            case ast.Constant(value=str() as text):
                return text.encode(errors="surrogateescape")
            case ast.Name():
                name = ast.get_source_segment(self._source, node) or node.id  # as typed, not normalized
                name = {f"_quoted_{n}": quoted for n, quoted in enumerate(self._quoted)}.get(name, name)
                if name not in self.names:
                    self.names.append(name)
                return name
        raise ValueError(
            f"{(ast.get_source_segment(self._source, node) or '')[:40]!r} is not a column, a number "
            "or a string"
        )

    def _logic(self, node: ast.expr, level: int) -> Logic | Comparison:
        _check_depth(level)
        match node:
            case ast.BoolOp(op=op, values=parts):
                word = "and" if isinstance(op, ast.And) else "or"
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr() as bit, left=left, right=right):
                word, parts = "and" if isinstance(bit, ast.BitAnd) else "or", [left, right]
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
                word, parts = "not", [operand]
            case ast.Compare(ops=ops) if all(type(each) in _OPERATORS for each in ops):
                sides = [self._operand(side) for side in [node.left, *node.comparators]]
                return Logic(
                    "and",
                    [Comparison(sides[n], _OPERATORS[type(op)], sides[n + 1]) for n, op in enumerate(ops)],
                )
            case _:
                return Comparison(self._operand(node), ne, 0)
        return Logic(word, [self._logic(part, level + 1) for part in parts])

    def columns(self, known: Collection[str]) -> list[str]:
        return [name for name in self.names if name in known or name not in _WORDS]

    def mask(self, values: Mapping[str, Array]) -> Array:
        def evaluate(node: Logic | Comparison) -> Any:
            if isinstance(node, Comparison):
                left, right = (
                    values.get(s, _WORDS.get(s)) if isinstance(s, str) else s for s in (node.left, node.right)
                )
                return _compare(node, left, right)
            if node.word == "not":
                return np.logical_not(evaluate(node.parts[0]))
            return reduce(np.logical_and if node.word == "and" else np.logical_or, map(evaluate, node.parts))

        return np.broadcast_to(evaluate(self._tree), len(next(iter(values.values()))))

    def may_hold(self, bounds: Mapping[str, Bounds | None], stretches: int) -> Array:
        """In which stretches a row may meet it. A column with no bounds may have any value."""

        def bounds_of(side: Operand) -> Bounds | None:
            if isinstance(side, str) and side in bounds:
                return bounds[side]
            value = _WORDS[side] if isinstance(side, str) else side
            return Bounds(value, value, False)

        def outcomes(node: Logic | Comparison) -> tuple[Any, Any]:
            """Whether it may be true, and whether it may be false."""
            if isinstance(node, Comparison):
                left, right = bounds_of(node.left), bounds_of(node.right)
                return (True, True) if left is None or right is None else _outcomes(node, left, right)
            true, false = zip(*map(outcomes, node.parts), strict=True)
            if node.word == "not":
                return false[0], true[0]
            every, some = (np.logical_and, np.logical_or)[:: 1 if node.word == "and" else -1]
            return reduce(every, true), reduce(some, false)

        return np.broadcast_to(outcomes(self._tree)[0], stretches)


def _check_depth(levels: int) -> None:
    if levels > MAX_LEVELS:
        raise SdsError(f"the condition is nested too deeply; the limit is {MAX_LEVELS} levels")


def _compare(node: Comparison, left: Any, right: Any, operator: Operator | None = None) -> Any:
    if len({np.asarray(side).dtype.kind == "S" for side in (left, right)}) > 1:
        raise SdsError(f"cannot compare {node.left!r} with {node.right!r}: only one of them is text")
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return (operator or node.operator)(left, right)
    except (TypeError, OverflowError) as error:
        raise SdsError(f"cannot compare {node.left!r} with {node.right!r}: {error}") from error


def _outcomes(node: Comparison, left: Bounds, right: Bounds) -> tuple[Any, Any]:
    if node.operator in (eq, ne):
        some = _compare(node, left.least, right.most, le) & _compare(node, left.most, right.least, ge)
        every = _compare(node, left.least, right.most, eq) & _compare(node, left.most, right.least, eq)
    else:
        some, every = _compare(node, left.least, right.most), _compare(node, left.most, right.least)
        some, every = (some, every) if node.operator in (lt, le) else (every, some)
    not_every = np.logical_not(every) | left.has_nan | right.has_nan
    return (not_every, some) if node.operator is ne else (some, not_every)
