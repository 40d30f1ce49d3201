"""The limits of every installed production-size case, which takes too long to run in CI."""

import numpy as np
import pytest

from halo_core import _judge, _tensors, list_cases, testing
from halo_core._options import Options
from halo_core._session import Session
from halo_core._workshop import Desk, Observer

NAMES = [row["case"] for row in list_cases("*@full")]


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_passes_and_its_corruptions_fail(name):
    case = testing.case(name)
    if not any(case.expected):
        pytest.skip("it has no reference")
    with Session(Options(), Observer()) as session, Desk(session.shop, name) as desk:
        references = [_judge.read_reference(_tensors.prepare(desk, v)) for v in case.expected]

        def fails(number, values):
            results = []
            for index, reference in enumerate(references):
                result = np.zeros(reference.shape, reference.values.dtype)
                where = slice(None) if reference.index is None else reference.index
                result.reshape(-1)[where] = values if index == number else reference.values.ravel()
                results.append(result)
            return (
                number in _judge.judge(case, results, references, session.registry.checks).failures
            )

        for number, reference in enumerate(references):
            right = reference.values.ravel()
            assert not fails(number, right)
            shuffled, nan = np.random.default_rng(0).permutation(right), right.copy()
            nan[-1] = np.nan
            assert all(fails(number, wrong) for wrong in (np.zeros_like(right), shuffled, nan))
