"""The limits of every production-size case, judged without running it: that takes too long."""

import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest

from halo_core import Generated, list_cases, testing
from halo_core._build import tensors as _tensors
from halo_core._cache.leases import Leases
from halo_core._judge import checks
from halo_core._run.session import Session
from halo_core._system.progress import Observer
from halo_core._values.options import Options

NAMES = [row["case"] for row in list_cases("*@full") if any(testing.case(row["case"]).expected)]
# Generation has prefill's weights and limits, and no recording of its own.
RECORDED = [name for name in NAMES if not name.startswith("llama.generate")]
PERTURBED = Path(__file__).parent / "perturbed"


@pytest.fixture
def judged(name):
    """The case's reference values, and a function that says which of such values fail.

    Checks see only the elements that a reference samples, so those stand for the whole result.
    """
    case = testing.case(name)
    kept = [number for number, value in enumerate(case.expected) if value]
    case = attrs.evolve(
        case,
        expected=[case.expected[number] for number in kept],
        checks=[checks.checks_for(case, number) for number in kept],
    )
    with Session(Options(), Observer()) as session, Leases(session.cache, name) as leases:
        values = [checks.read_target(_tensors.prepare(leases, v)).values for v in case.expected]
        references = [checks.Target(array, array.shape) for array in values]

        def failing(samples):
            results = [
                s.astype(v.dtype).reshape(v.shape) for s, v in zip(samples, values, strict=True)
            ]
            known, sides = (
                session.registry.checks,
                zip(results, references, case.checks, strict=True),
            )
            return {n for n, each in enumerate(sides) if checks.check(n, *each, known).failures}

        yield [array.ravel() for array in values], failing


def recorded(path):
    with np.load(path) as file:
        return [file[key].astype(np.float32) for key in file if key != "weight"]


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_passes_and_its_corruptions_fail(judged):
    references, failing = judged
    assert not failing(references)
    for number, right in enumerate(references):
        shuffled, nan = np.random.default_rng(0).permutation(right), right.copy()
        nan[-1] = np.nan
        for wrong in (np.zeros_like(right), shuffled, nan):
            assert failing([*references[:number], wrong, *references[number + 1 :]]) == {number}


@pytest.mark.parametrize("name", RECORDED)
def test_the_model_fails_with_one_layer_perturbed(name, judged):
    references, failing = judged
    samples = recorded(PERTURBED / f"{name}.npz")
    for sample, right in zip(samples, references, strict=True):
        # Another model's results would fail too, and prove nothing.
        assert np.corrcoef(sample, right)[0, 1] > 0.5, "run tests/perturbed/record.py again"
    assert failing(samples)


@pytest.mark.export
@pytest.mark.full
def test_a_recording_is_what_iree_computes_with_that_weight_perturbed(tmp_path):
    name, weight = "llama.decode@mini", "model.layers.0.mlp.down_proj.weight"
    script = PERTURBED / "record.py"
    subprocess.run([sys.executable, script, name, weight, "--out", tmp_path], check=True)
    case = testing.case(name)
    [source] = case.parameters["model"]
    weights = Generated("halo_core._build.perturb:write", {"source": source, "key": weight})
    results = testing.outputs(attrs.evolve(case, parameters={"model": weights}))
    assert not testing.accepts(case, results)
    for sample, result in zip(recorded(tmp_path / f"{name}.npz"), results, strict=True):
        np.testing.assert_allclose(result.ravel(), sample, atol=0.025)
