"""Tests for a plugin's authors to call. Each raises `AssertionError`, or a `HaloError`."""

import pickle
import re
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from halo_core import _attempt, _errors, _judge, _session, _sources, _tensors, _workshop
from halo_core._artifacts import File, Generated, Url
from halo_core._ingredients import artifacts
from halo_core._options import Options
from halo_core._results import validate_checks
from halo_core._values import Case

__all__ = ["accepts", "case", "conform", "outputs", "reject_wrong_outputs"]


def case(name: str) -> Case:
    """The installed case that `halo check NAME` would run."""
    with _open([name]) as session:
        first, *others = session.plan(runs=False)
        assert not others, f"{name} names {len(others) + 1} cases"
        return session.cases[first.case.name]


def outputs(case: Case, device: str = "cpu") -> list[np.ndarray[Any, Any]]:
    """Compile and run a case, and give its results, whether they are right or not."""
    kept: list[list[_judge.Array]] = []
    with _open([case.name], [case], device) as session:
        (job,) = session.plan(runs=True)
        assert not job.skip, f"{job.label}: {job.skip}"
        attempt = _attempt.Attempt(job, "check", session.shop, session.registry)
        with attempt.desk:
            attempt.prepare(lambda results: kept.append([np.array(r) for r in results]))
    if attempt.error and not kept:
        raise attempt.error
    return kept[0]


def accepts(case: Case, results: Sequence[np.ndarray[Any, Any]], device: str = "cpu") -> bool:
    """Whether the case's checks would pass these results."""
    with _open([case.name], [case], device) as session:
        (job,) = session.plan(runs=False)
        return not _verdict(session, job.case, results).failures


def reject_wrong_outputs(case: Case, weight: str | None = None) -> None:
    """Prove that a case's tolerances pass its real results, and reject wrong ones.

    Each result in turn is zeroed, given a NaN and shuffled. Then the model runs with the tensor
    `weight` of its `.safetensors` file perturbed: by default, the middle one of its matrices.
    """
    results = outputs(case)
    assert accepts(case, results), f"{case.name}: its real results fail"
    for number, result in enumerate(results):
        if not case.expected or case.expected[number] is None:
            continue
        shuffled = np.random.default_rng(0).permutation(result.reshape(-1)).reshape(result.shape)
        wrong = {"zeros": np.zeros_like(result)}
        if result.size > 1:
            wrong["shuffled"] = shuffled
        if result.dtype.kind not in "biu":
            wrong["NaN"] = result.copy()
            wrong["NaN"].flat[-1] = np.nan
        for how, bad in wrong.items():
            swapped = [*results[:number], bad, *results[number + 1 :]]
            assert not accepts(case, swapped), f"{case.name}: output {number} passes with {how}"
    for scope, (first, *rest) in case.parameters.items():
        perturbed = Generated("halo_core._perturb:write", {"source": first, "key": weight})
        changed = attrs.evolve(case, parameters={**case.parameters, scope: [perturbed, *rest]})
        assert not accepts(case, outputs(changed)), (
            f"{case.name} passes with {weight or 'a layer'} of {scope!r} perturbed"
        )


def conform(plugin: str, targets: Sequence[str] = ()) -> None:
    """The conformance test for the installed plugin with this entry point name.

    Its names are well formed, its files exist, its jobs can be pickled, its expectations are
    valid, and all zeros would fail each reference that needs no download. Nothing is compiled.
    `targets` narrows that to some of its cases, or adds those that it makes on demand.
    """
    listener = _Listener()
    with _session.Session(Options(targets=targets, offline=True), listener) as session:
        owners = session.registry.owners
        own = {name for name, owner in owners.items() if owner.name == plugin}
        assert own, "\n".join([f"the plugin {plugin} yields no cases", *listener.warnings])
        listener.warnings.clear()  # Those so far are about other plugins.
        session.selection = attrs.evolve(
            session.selection,
            settled=[case for case in session.selection.settled if case.name in own],
            open_edition=[case for case in session.selection.open_edition if case.name in own],
        )
        jobs = session.plan(runs=False, every_edition=True)
        assert not listener.warnings, "\n".join(listener.warnings)
        runnable = {job.case.name for job in jobs if not job.skip}
        checked = None
        for job in jobs:
            assert job.case.name in runnable, f"{job.case.name} runs on no device: {job.skip}"
            assert pickle.loads(pickle.dumps(job)) == job, f"{job.label} changes when pickled"
            if job.case != checked:  # A case's jobs come together, and differ only by overrides.
                checked = job.case
                _conform(session, job.case)


def _conform(session: _session.Session, case: Case) -> None:
    assert re.fullmatch(r"[\w-]+(\.[\w-]+)+(@[\w-]+)?", case.name), (
        f"{case.name} is not of the form model.case or model.case@edition"
    )
    for artifact in artifacts(case):
        if isinstance(artifact, File):
            assert artifact.path.is_file(), f"{case.name}: {artifact.path} does not exist"
        elif isinstance(artifact, Generated):
            _sources.locate(artifact.function.partition(":")[0])
    validate_checks(case, session.registry.checks)
    if not any(isinstance(artifact, Url) for artifact in artifacts(case.expected)):
        warnings = _verdict(session, case, None).warnings if case.expected else []
        assert not warnings, f"{case.name}: {warnings[0]}"


def _verdict(
    session: _session.Session, case: Case, results: Sequence[_judge.Array] | None
) -> _judge.Verdict:
    """Judge `results` or, without them, zeros."""
    with _workshop.Desk(session.shop, case.name) as desk:
        references = [
            None if value is None else _judge.read_reference(_tensors.prepare(desk, value))
            for value in case.expected
        ]
        if results is None:
            results = [np.zeros(r.shape, r.values.dtype) if r else np.zeros(1) for r in references]
        if references and len(results) != len(references):
            raise _errors.UsageError(f"{case.name} expects {len(references)} results.")
        return _judge.judge(case, results, references, session.registry.checks)


class _Listener(_workshop.Observer):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warning(self, text: str) -> None:
        self.warnings.append(text)


def _open(
    targets: Sequence[str], cases: Sequence[Case] = (), device: str = "cpu"
) -> _session.Session:
    options = Options(targets=targets, devices=[device])
    return _session.Session(options, _workshop.Observer(), cases)
