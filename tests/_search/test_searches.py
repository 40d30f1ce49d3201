"""Bisection and reduction, on seeded problems."""

import random

import pytest

from halo_core._search.bisection import bisect
from halo_core._search.reduction import halves, reduce


@pytest.mark.parametrize("seed", range(50))
def test_only_untestable_items_lie_between_the_last_good_and_the_first_bad(seed):
    chance, asked = random.Random(seed), []
    count = chance.randrange(40)
    first, broken = chance.randint(0, count), {n for n in range(count) if chance.random() < 0.2}

    def is_bad(item):
        asked.append(item)
        return None if item in broken else item >= first

    low, high = bisect(range(count), is_bad)
    assert low < first <= high and set(range(low + 1, high)) <= broken
    assert len(asked) == len(set(asked)) <= count.bit_length() + 2 * len(broken)


def fewer(items):
    return ([item for item in items if item not in part] for part in halves(items))


@pytest.mark.parametrize("seed", range(20))
def test_a_reduction_keeps_just_what_the_predicate_needs(seed):
    needed = set(random.Random(seed).sample(range(30), 3))
    assert reduce([*range(30)], [fewer], needed.issubset) == sorted(needed)


def test_a_pass_runs_again_once_another_has_made_room():
    def halved(pair):
        return [(pair[0] // 2, pair[1])] * (pair[0] > 0)

    def lowered(pair):
        return [(pair[0], pair[1] - 1)] * (pair[1] > 0)

    assert reduce((64, 9), [halved, lowered], lambda pair: pair[0] >= pair[1] > 1) == (2, 2)
