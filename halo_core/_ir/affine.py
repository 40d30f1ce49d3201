"""Affine maps."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Dim(NamedTuple):
    """A dimension of an affine map. Symbols are numbered after the dimensions."""

    position: int


class Binary(NamedTuple):
    operator: str
    left: "Expr"
    right: "Expr"


Expr = int | Dim | Binary
AffineMap = tuple[Expr, ...]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": lambda left, right: -(-left // right),
}


def parse(text: str) -> AffineMap:
    """Return the results of `(d0, d1)[s0] -> (d0 + s0, d1 mod 4)`."""
    head, _, body = text.partition("->")
    names = {name: Dim(number) for number, name in enumerate(re.findall(r"\w+", head))}
    words = re.findall(r"\w+|\S", body)[:0:-1]

    def chain(operators: Sequence[str], part: Callable[[], Expr]) -> Expr:
        expr = part()
        while words[-1] in operators:
            expr = Binary(words.pop(), expr, part())
        return expr

    def total() -> Expr:
        return chain(("+", "-"), lambda: chain(("*", "mod", "floordiv", "ceildiv"), atom))

    def atom() -> Expr:
        if (word := words.pop()) == "-":
            return -inner if isinstance(inner := atom(), int) else Binary("*", inner, -1)
        if word == "(":
            return (total(), words.pop())[0]
        return names[word] if word in names else int(word)

    results = []
    while words and words[-1] != ")":
        results.append(total())
        words.pop()
    return tuple(results)


def value_at(expr: Expr, point: Sequence[Any]) -> Any:
    """Evaluate an affine expression at integers, or at arrays of them."""
    if isinstance(expr, Binary):
        return _OPERATORS[expr.operator](value_at(expr.left, point), value_at(expr.right, point))
    return point[expr.position] if isinstance(expr, Dim) else expr


def dims_of(*exprs: Expr) -> set[int]:
    """Return the dimensions that the expressions mention."""
    nested = (dims_of(expr.left, expr.right) for expr in exprs if isinstance(expr, Binary))
    return {expr.position for expr in exprs if isinstance(expr, Dim)}.union(*nested)


def is_linear(expr: Expr) -> bool:
    if not isinstance(expr, Binary):
        return True
    return expr.operator in "+-*" and is_linear(expr.left) and is_linear(expr.right)


def identity(rank: int) -> AffineMap:
    return tuple(map(Dim, range(rank)))
