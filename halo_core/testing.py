"""Tests for a plugin's authors to call. Each raises `AssertionError`, or a `HaloError`."""

import contextlib
import functools
import http.server
import json
import lzma
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import attrs
import numpy as np
from msgspec import structs

from halo_core._build import tensors as _tensors
from halo_core._build.fingerprint import artifacts
from halo_core._build.programs import build as _build
from halo_core._cache import leases as _leases
from halo_core._judge import checks as _checks
from halo_core._judge import policy as _policy
from halo_core._judge.results import ResultJudge as _ResultJudge
from halo_core._run import session as _session
from halo_core._run import trials as _trials
from halo_core._system import progress as _progress
from halo_core._system import sources as _sources
from halo_core._values import errors as _errors
from halo_core._values.artifacts import File, Generated, Url
from halo_core._values.cases import Case
from halo_core._values.options import Options
from halo_core._values.results import ROUNDING, validate_checks

__all__ = [
    "Run",
    "accepts",
    "case",
    "conform",
    "halo",
    "mirror",
    "outputs",
    "reject_wrong_outputs",
    "same_export",
]


@attrs.frozen
class Run:
    """The standard output, the standard error and the JSON records of one `halo` command."""

    out: str
    err: str
    records: list[dict[str, Any]]

    @property
    def outcomes(self) -> dict[str, str]:
        """Each case's outcome, where the command ran each case once."""
        found = {record["case"]: record["outcome"] for record in self.records}
        assert len(found) == len(self.records), "a case has several records; read `records`"
        return found


def halo(*arguments: object, status: int = 0) -> Run:
    """Run a command that takes `--json`, and assert that it ends with `status`.

    A traceback, a broken plugin and a rule that matches no case fail the assertion too.
    """
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "records.jsonl")).touch()
        argv = [sys.executable, "-m", "halo_core", *map(str, arguments), f"--json={file}"]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == status, f"status {done.returncode}\n{done.stdout}{done.stderr}"
        for trouble in ("Traceback", "is broken", "matches no known case"):
            assert trouble not in done.stderr, done.stderr
        return Run(done.stdout, done.stderr, [*map(json.loads, file.read_bytes().splitlines())])


@contextlib.contextmanager
def mirror(folder: str | os.PathLike[str], *prefixes: str) -> Iterator[list[str]]:
    """Serve `folder` on loopback, and yield the `--mirror` options that put it at these URLs.

    Meanwhile halo has an empty cache, since it would keep the stand-ins under the real URLs.
    """
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, HALO_CACHE_DIR=cache),
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield [f"--mirror={url}=http://127.0.0.1:{server.server_port}/" for url in prefixes]
        finally:
            server.shutdown()


def same_export(case: Case, folder: str | os.PathLike[str]) -> None:
    """Assert that `folder` holds the same export as the one that `case` was declared from.

    The graph, the inputs and the weights must be equal. CPUs round differently, so the references
    in `folder` need only pass the case's checks.
    """
    source = case.modules[-1].source
    assert isinstance(source, File), f"{case.name} is not an exported case"
    old, new = ({p.name: p for p in Path(f).iterdir()} for f in (source.path.parent, folder))
    assert old.keys() == new.keys(), f"{case.name}: only one export has {old.keys() ^ new.keys()}"
    for name in old:
        if not name.startswith(("manifest", "output")):
            read = lzma.decompress if name.endswith(".xz") else bytes
            same = read(old[name].read_bytes()) == read(new[name].read_bytes())
            assert same, f"{case.name}: {name} has changed"
    results = [
        _read_whole(new[file.path.name]) if isinstance(file, File) else np.zeros(1)
        for file in case.expected
    ]
    assert accepts(case, results), f"{case.name}: the new references fail its checks"


def _read_whole(path: Path) -> np.ndarray[Any, Any]:
    """Read a reference. What a sample leaves out is zero."""
    if path.suffix == ".npy":
        return np.asarray(np.load(path))
    with np.load(path) as sample:
        whole = np.zeros(sample["shape"], sample["values"].dtype)
        whole.reshape(-1)[sample["index"]] = sample["values"]
    return whole


def case(name: str) -> Case:
    """Return the installed case that `halo check NAME` would run."""
    with _open([name]) as session:
        first, *others = session.plan(runs=False)
        assert not others, f"{name} names {len(others) + 1} cases"
        return session.catalogue.cases[first.case.name]


def outputs(case: Case, device: str = "cpu") -> list[np.ndarray[Any, Any]]:
    """Compile and run a case, and give its results, whether they are right or not."""
    with _open([case.name], [case], device) as session:
        (job,) = session.plan(runs=True)
        assert not job.skip, f"{job.label}: {job.skip}"
        with _leases.Leases(session.cache, job.label) as leases:
            trial = _trials.check(
                job, "check", leases, session.registry, budget=_policy.QUICK, keep_results=True
            )
            if trial.results is None:
                raise trial.error or _errors.UsageError(f"{job.label} is only compiled.")
            return [np.array(result) for result in trial.results]


def accepts(case: Case, results: Sequence[np.ndarray[Any, Any]], device: str = "cpu") -> bool:
    """Return whether the case's checks would pass these results."""
    with _judging(case, device) as passes:
        return passes(results)


@contextlib.contextmanager
def _judging(case: Case, device: str = "cpu") -> Iterator[Callable[[Any], bool]]:
    """Yield `accepts` for one case, which loads the plugins once for any number of calls."""
    with _open([case.name], [case], device) as session:
        (job,) = session.plan(runs=False)
        leases = session.enter_context(_leases.Leases(session.cache, case.name))

        def passes(results: Any) -> bool:
            found = _checked(session, job.case, results)
            if any(one.failures for one in found):
                return False
            if ROUNDING not in job.case.checks and not any(one.is_too_wide for one in found):
                return True
            built, known = _build(job, "check", leases), session.registry.checks
            judge = _ResultJudge(job, built, known, _policy.THOROUGH)
            return not judge.judge(results, list).failures

        yield passes


def reject_wrong_outputs(case: Case, weight: str | None = None) -> None:
    """Prove that a case's tolerances pass its real results, and reject wrong ones.

    Each result in turn is zeroed, given a NaN and shuffled. Then the model runs with the tensor
    `weight` of its `.safetensors` file perturbed: by default, the middle one of its matrices.
    """
    with _judging(case) as passes:
        results = outputs(case)
        assert passes(results), f"{case.name}: its real results fail"
        for number, result in enumerate(results):
            if not case.expected or case.expected[number] is None:
                continue
            shuffled = (
                np.random.default_rng(0).permutation(result.reshape(-1)).reshape(result.shape)
            )
            wrong = {"zeros": np.zeros_like(result)}
            if result.size > 1:
                wrong["shuffled"] = shuffled
            if result.dtype.kind not in "biu":
                wrong["NaN"] = result.copy()
                wrong["NaN"].flat[-1] = np.nan
            for how, bad in wrong.items():
                swapped = [*results[:number], bad, *results[number + 1 :]]
                assert not passes(swapped), f"{case.name}: output {number} passes with {how}"
        for scope, (first, *rest) in case.parameters.items():
            perturbed = Generated(
                "halo_core._build.perturb:write", {"source": first, "key": weight}
            )
            changed = attrs.evolve(case, parameters={**case.parameters, scope: [perturbed, *rest]})
            assert not passes(outputs(changed)), (
                f"{case.name} passes with {weight or 'a layer'} of {scope!r} perturbed"
            )


def conform(plugin: str, targets: Sequence[str] = ()) -> None:
    """Assert that the installed plugin with this entry point name is well formed.

    Its names are well formed, its files exist, its jobs can be pickled, its expectations are
    valid, and all zeros would fail each reference that needs no download. Nothing is compiled.
    `targets` narrows that to some of its cases, or adds those that it makes on demand.
    """
    listener = _Listener()
    with _session.Session(Options(targets=tuple(targets), offline=True), listener) as session:
        owners = session.registry.owners
        own = {name for name, owner in owners.items() if owner.name == plugin}
        assert own, "\n".join([f"the plugin {plugin} yields no cases", *listener.warnings])
        listener.warnings.clear()  # Those so far are about other plugins.
        session.catalogue.selection = structs.replace(
            session.catalogue.selection,
            settled=[case for case in session.catalogue.selection.settled if case.name in own],
            open_edition=[
                case for case in session.catalogue.selection.open_edition if case.name in own
            ],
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
        for one in _checked(session, case, None):
            assert not one.weakness, f"{case.name}: {one.weakness}"


def _checked(
    session: _session.Session, case: Case, results: Sequence[_checks.Array] | None
) -> list[_checks.Checked]:
    """Apply a case's checks to `results` or, without them, to zeros."""
    with _leases.Leases(session.cache, case.name) as leases:
        targets = [
            None if value is None else _checks.read_target(_tensors.prepare(leases, value))
            for value in case.expected
        ]
        if results is None:
            # A sample stands for its result, which may take gigabytes.
            targets = [t and _checks.Target(t.values, t.values.shape) for t in targets]
            results = [np.zeros_like(t.values) if t else np.zeros(1) for t in targets]
        if targets and len(results) != len(targets):
            raise _errors.UsageError(f"{case.name} expects {len(targets)} results.")
        known = session.registry.checks
        return [
            _checks.check(
                n, result, targets[n] if targets else None, _checks.checks_for(case, n), known
            )
            for n, result in enumerate(results)
        ]


class _Listener(_progress.Observer):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warning(self, text: str) -> None:
        self.warnings.append(text)


def _open(
    targets: Sequence[str], cases: Sequence[Case] = (), device: str = "cpu"
) -> _session.Session:
    options = Options(targets=tuple(targets), devices=(device,))
    return _session.Session(options, _progress.Observer(), cases)
