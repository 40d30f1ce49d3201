"""Choosing the ranges of random inputs, so that the results can show a fault."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from halo_core import _ir
from halo_core._build.programs import Build
from halo_core._build.random_inputs import Ranges
from halo_core._interpreter import Expected, Undefined
from halo_core._ir.dataflow import Dataflow
from halo_core._judge import comparator, interpreting, made_up, policy
from halo_core._values.tensor_types import TensorType

# Tried in turn where the results are NaN or zero.
_FLOATS = [(0.1, 1), (1, 10), (-10, 10), (-0.01, 0.01), (0.9, 1.1), (-1, -0.1), (-1000, 1000)]
_INTEGERS = [(-8, 8), (0, 1)]


def choose(built: Build, budget: float) -> Ranges:
    """Return a range for each random input that was given none.

    What is quick to interpret is tried with bold integers first. So a program's inputs depend on
    the `budget` only if it is large, and gives NaN or zeros on cautious ones.
    """
    compiler, workload = built.whole()
    types = {n: value.type for n, value in enumerate(workload.inputs) if value.type}
    types = {position: types[position] for position in workload.open_ranges}
    try:
        module = _ir.read(compiler.ir(workload.recipes[-1], "input")).op
    except interpreting.NO_RESULT:
        return {}
    flow, arguments = (
        Dataflow(module),
        module.symbols[built.runnable().function or ""].body.arguments,
    )

    def integers(*, is_bold: bool) -> Ranges:
        return {
            n: _within(made_up.integer_range(module, flow, arguments[n], is_bold=is_bold), type)
            for n, type in types.items()
            if type.is_integer
        }

    def results(ranges: Ranges, budget: float) -> list[Expected] | None:
        try:
            return interpreting.interpret(built.with_ranges(ranges), budget)
        except Undefined:
            return None

    bold, best = integers(is_bold=True), integers(is_bold=False)
    try:
        if bold != best and _is_flawless(results(bold, policy.QUICK)):
            return bold
    except interpreting.NO_RESULT:
        pass
    try:
        least = _flaws(built, results(best, budget))
        for ranges in _others(best, types) if any(least) else ():
            if (flaws := _flaws(built, results(ranges, budget))) < least:
                best, least = ranges, flaws
            if not any(least):
                break
    except interpreting.NO_RESULT:
        pass
    return best


def _within(wanted: made_up.Range | None, type: TensorType) -> made_up.Range:
    low, high = type.integer_range
    return (max(wanted[0], low), min(wanted[1], high)) if wanted else (low, high)


def _others(first: Ranges, types: Mapping[int, TensorType]) -> Iterator[Ranges]:
    floats = [position for position, type in types.items() if not type.is_integer]
    free = [position for position in first if first[position] == types[position].integer_range]
    narrowed = [{**first, **{n: _within(r, types[n]) for n in free}} for r in _INTEGERS if free]
    yield from narrowed
    for start in [first, *narrowed[:1]] if floats else ():
        yield from ({**start, **dict.fromkeys(floats, ends)} for ends in _FLOATS)
    for position in (n for n in free if types[n].element == "i1"):
        yield from ({**first, position: (bit, bit)} for bit in (0, 1))


def _flaws(built: Build, results: Sequence[Expected] | None) -> tuple[float, float]:
    """Return how many results are no evidence, and how many are NaN or undefined in part."""
    if results is None:
        return np.inf, 0
    empty = (
        comparator.emptiness(one, lambda number=number: interpreting.is_made_up(built, number))  # type: ignore[misc]
        for number, one in enumerate(results)
    )
    return sum(map(bool, empty)), sum(
        bool(one.undefined or np.isnan(one.values).any()) for one in results
    )


def _is_flawless(results: Sequence[Expected] | None) -> bool:
    return results is not None and not any(
        comparator.emptiness(one, lambda: True)
        or comparator.excess_width(one)
        or not np.isfinite(one.values).all()
        for one in results
    )
