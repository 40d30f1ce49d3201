"""Seeded simulations of the statistics behind `halo compare`."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from halo_core._search.sampling import ERROR_RATE, decide, estimate


def simulate(
    seed, ratio, *, pairs=100, threshold=0.02, noise=0.03, busy=False, error_rate=ERROR_RATE
):
    """A busy machine drifts, has slow spells, and favours whichever launch comes first."""
    chance, clock = random.Random(seed), itertools.count()

    def launch(scale):
        now = next(clock)
        trouble = 1.0
        if busy:
            trouble = (1 + now / 300) * (1.6 if now // 17 % 3 == 0 else 1) * (1.1 if now % 2 else 1)
            trouble *= chance.paretovariate(8)
        return scale * trouble * chance.lognormvariate(0, noise)

    left = itertools.count(1)
    return decide(
        lambda: launch(1),
        lambda: launch(ratio),
        threshold=threshold,
        error_rate=error_rate,
        spent=lambda: next(left) / pairs,
        chance=random.Random(seed + 10**6),
    )


@pytest.mark.parametrize("busy", [False, True])
def test_false_alarms_stay_under_the_error_rate_with_no_threshold_to_hide_behind(busy):
    verdicts = Counter(simulate(seed, 1, busy=busy, threshold=0).verdict for seed in range(500))
    assert verdicts["slower"] + verdicts["faster"] <= ERROR_RATE * 500


@pytest.mark.parametrize(("ratio", "verdict"), [(1.05, "slower"), (0.95, "faster"), (1.0, "same")])
def test_clear_differences_are_found_and_the_interval_holds_the_truth(ratio, verdict):
    decisions = [simulate(seed, ratio, pairs=200) for seed in range(200)]
    assert sum(decision.verdict == verdict for decision in decisions) >= 190
    assert sum(not d.interval[0] <= ratio <= d.interval[1] for d in decisions) <= 2


def test_a_slowdown_just_past_the_threshold_is_hardly_ever_called_the_same():
    assert sum(simulate(seed, 1.021).verdict == "same" for seed in range(300)) <= 3


def test_it_stops_as_soon_as_it_is_sure_and_not_before():
    assert len(simulate(0, 2).base) == 10
    assert simulate(0, 1.8, pairs=5).verdict == "slower"  # Worth more than its budget.
    few = simulate(0, 1.1, pairs=4)
    assert (few.verdict, few.interval) == ("inconclusive", None)
    assert simulate(0, 1.03, noise=0.5, pairs=30).verdict == "inconclusive"


@pytest.mark.parametrize("count", [12, 30, 120])
def test_the_interval_is_what_scipys_test_does_not_reject(count):
    logs = np.random.default_rng(count).normal(size=count)
    _, low, high = estimate(logs, 0.01)
    for edge, outward in ((low, -1e-9), (high, 1e-9)):
        assert math.isfinite(edge)
        assert stats.wilcoxon(logs - (edge + outward)).pvalue <= 0.01
        assert stats.wilcoxon(logs - (edge - outward)).pvalue > 0.01
