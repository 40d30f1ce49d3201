"""Pairing the dispatches of two compiles, whose names and numbers need not agree."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from halo_core._iree.dispatches import Dispatch

_GOOD_ENOUGH = 2.5

Pair = tuple[Dispatch | None, Dispatch | None]


def match(base: Sequence[Dispatch], head: Sequence[Dispatch]) -> list[Pair]:
    """Return every dispatch once: with its counterpart, or alone if it is gone or new.

    The source lines that a dispatch came from say most, then its operation and sizes; its place in
    the program's order only breaks ties.
    """
    ours, theirs = ([(d.places, d.operation, d.sizes) for d in side] for side in (base, head))
    scores = np.zeros((len(base), len(head)))
    for row, (places, operation, sizes) in enumerate(ours):
        for column, (other_places, other_operation, other_sizes) in enumerate(theirs):
            score = 2.0 * (operation == other_operation) + _overlap(sizes, other_sizes)
            if shared := places & other_places:
                score += 2 + 2 * len(shared) / len(places | other_places)
            if score >= _GOOD_ENOUGH:
                scores[row, column] = score - 0.2 * abs(row / len(base) - column / len(head))
    chosen = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    partner = {int(row): int(column) for row, column in chosen if scores[row, column]}
    taken = set(partner.values())
    return [
        *((d, head[partner[row]] if row in partner else None) for row, d in enumerate(base)),
        *((None, d) for column, d in enumerate(head) if column not in taken),
    ]


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    return (first & second).total() / (first | second).total() if first or second else 1.0
