"""Verdicts from pairs of launches, with error control that survives repeated looks.

A pair gives the log of head over base. The order within each pair is random, so with no true
difference those logs are symmetric about zero whatever the machine is doing, which is all that
Wilcoxon's signed-rank test asks. The data are looked at only after set numbers of pairs, and once
more when time is up. Each look spends its own share of the error rate, and the shares add up to 1.
"""

import bisect
import functools
import math
import random
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import attrs
import numpy as np
from scipy import stats

ERROR_RATE = 0.01

_FIRST_SHARE, _LAST_SHARE, _LATER_LOOKS = 0.25, 0.45, 13
# While every pair is this far off to one side, the first look is worth this many budgets.
_LARGE, _OVERRUN = 1.25, 3

T = TypeVar("T")
Launch = Callable[[], float]
Answer = Literal["slower", "faster", "same", "inconclusive"]


@attrs.frozen
class Decision:
    verdict: Answer
    ratio: float
    interval: tuple[float, float] | None  # None with too few pairs for any.
    base: Sequence[float]
    head: Sequence[float]


def shuffled_round(
    launches: Sequence[Callable[[], T]], chance: random.Random | None = None
) -> list[T]:
    """Make each launch once, in a random order, and return the results in the given order."""
    order = (chance or random).sample(range(len(launches)), len(launches))
    results = {number: launches[number]() for number in order}
    return [results[number] for number in range(len(launches))]


def decide(
    base: Launch,
    head: Launch,
    *,
    threshold: float,
    error_rate: float,
    spent: Callable[[], float],
    chance: random.Random,
) -> Decision:
    """Launch both sides in shuffled pairs until the answer is clear or time is up.

    `spent` returns the share of the budget that is used.
    """
    first = fewest_pairs(error_rate * _FIRST_SHARE)
    later = (1 - _FIRST_SHARE - _LAST_SHARE) / _LATER_LOOKS
    shares = {round(first * 1.5**step): later for step in range(_LATER_LOOKS + 1)}
    shares[first] = _FIRST_SHARE
    band = math.log1p(threshold)
    samples: tuple[list[float], list[float]] = [], []
    while True:
        for side, sample in zip(samples, shuffled_round((base, head), chance), strict=True):
            side.append(sample)
        count = len(samples[0])
        logs, used = np.log(np.divide(samples[1], samples[0])), spent()
        is_large = max(logs.min(), -logs.max()) > max(band, math.log(_LARGE))
        budgets = _OVERRUN if count < first and is_large else 1
        last = used >= budgets or count == max(shares)
        if not last and count not in shares:
            continue
        shift, low, high = estimate(logs, error_rate * (_LAST_SHARE if last else shares[count]))
        # To stop early, the whole interval must be past the threshold; at the end, the estimate.
        verdict: Answer = "inconclusive"
        if low > band or (last and low > 0 and shift > band):
            verdict = "slower"
        elif high < -band or (last and high < 0 and shift < -band):
            verdict = "faster"
        elif -band <= low and high <= band:
            verdict = "same"
        if last or verdict != "inconclusive":
            interval = (math.exp(low), math.exp(high)) if math.isfinite(low) else None
            return Decision(verdict, math.exp(shift), interval, *samples)


def fewest_pairs(error_rate: float) -> int:
    """Return how many pairs, if all agree, it takes to reach this level."""
    return math.ceil(-math.log2(error_rate / 2))


def estimate(logs: Sequence[float] | np.ndarray, error_rate: float) -> tuple[float, float, float]:
    """Hodges and Lehmann's centre, and the interval of centres that the test does not reject."""
    values = np.asarray(logs)
    first, second = np.triu_indices(len(values))
    averages = np.sort(values[first] + values[second]) / 2
    outside = _rejected(len(values), error_rate / 2)
    centre = float(np.median(averages))
    if not outside:
        return centre, -math.inf, math.inf
    return centre, float(averages[outside - 1]), float(averages[-outside])


@functools.cache
def _rejected(count: int, error_rate: float) -> int:
    """Return how many of the smallest rank sums the one-sided test rejects."""
    ranks = np.arange(1, count + 1)

    def is_accepted(total: int) -> bool:
        signs = -np.ones(count)
        for rank in ranks[::-1]:  # Any signs will do whose positive ranks add up to the total.
            if rank <= total:
                signs[rank - 1], total = 1, total - rank
        method = "exact" if count <= 50 else "approx"
        test = stats.wilcoxon(signs * ranks, alternative="less", method=method)
        return bool(test.pvalue > error_rate)

    return bisect.bisect_left(range(count * (count + 1) // 4 + 1), True, key=is_accepted)
