"""Compiling and running one call of a dispatch by itself, and reducing it if it fails."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from halo_core import _interpreter
from halo_core._build import tensors
from halo_core._cache.leases import Leases
from halo_core._interpreter import Array
from halo_core._investigate import reducer
from halo_core._investigate.reducer import Candidate
from halo_core._iree import generic, standalone, tracing
from halo_core._judge import interpreting
from halo_core._plan.registry import Registry
from halo_core._run import trials
from halo_core._run.trials import Trial
from halo_core._values.artifacts import File, Tensor
from halo_core._values.cases import Case, Module, Variant
from halo_core._values.errors import Failure, Stopped
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE
from halo_core._values.tensor_types import TensorType


class Isolator:
    """Takes dispatches out of one module of a job. Each runs on the job's device and toolchain."""

    def __init__(self, trial: Trial, module: int, registry: Registry) -> None:
        self._job, self._registry = trial.job, registry
        # Its own log keeps the warnings of its tries from the job's.
        leases = Leases(trial.leases.cache, f"{trial.job.label}, one dispatch alone")
        self._leases = trial.leases.enter_context(leases)
        compiler, workload = trial.build.whole()
        recipe = workload.recipes[module]
        self._flow = interpreting.generic_ir(compiler, recipe, "flow").read_text("utf-8")
        self.sites = tracing.sites(self._flow)
        # The flags name a file, such as a tuning spec, as the compiler saw it.
        paths = {name: str(file.path) for name, file in recipe.files.items()}
        staged = re.compile(rf"(?<![\w/])({'|'.join(map(re.escape, paths))})(?!\w)")
        self._flags = [
            staged.sub(lambda found: paths[found[0]], flag)
            for flag in compiler.spelled(recipe.flags)
        ]

    def crashes(self, site: int, operands: Sequence[Array]) -> bool:
        """Tell whether a call fails to run to its end."""
        exact = [*self._candidates(site, operands)][-1]
        return _fails_at(self._check(exact, "run"), "run")

    def smallest(
        self, site: int, operands: Sequence[Array] | None, stage: str, error: str = ""
    ) -> Trial | None:
        """Return the trial of a small program that fails at `stage`, as the call does.

        A compile needs no operands, and has to fail as `error` tells.
        """
        failed: list[Trial] = []

        def has_fault(candidate: Candidate) -> bool:
            alone = self._check(candidate, stage)
            if not _fails_at(alone, stage):
                return False
            if stage == "compile" and diagnostic(str(alone.error)) != diagnostic(error):
                return False
            # A cut may lead a program to NaN or infinity, where a device can fail in other ways.
            if stage == "check" and failed and _is_finite(failed[0]) and not _is_finite(alone):
                return False
            failed.append(alone)
            return True

        if start := next(filter(has_fault, self._candidates(site, operands)), None):
            reducer.reduce(start, has_fault)
        return failed[-1] if failed else None

    def _candidates(self, number: int, operands: Sequence[Array] | None) -> Iterator[Candidate]:
        """Yield the call as plain operations, and then as a dispatch of its own executable."""
        site, inputs, scalars = self.sites[number], {}, {}
        for position, value in enumerate(site.operands):
            array = operands[position] if operands else np.ones(())
            if not value.is_tensor:
                scalars[position] = _literal(array, value)
            elif operands:
                inputs[standalone.argument_name(position)] = array
        for make in (standalone.inlined, standalone.with_executable):
            if function := make(self._flow, site, scalars):
                yield Candidate(function, inputs, self._flags)

    def _check(self, candidate: Candidate, stage: str) -> Trial:
        job, leases = self._job, self._leases
        folder, inputs = leases.scratch(), list[Tensor]()
        (folder / "repro.mlir").write_text(str(candidate.function), "utf-8")
        for name, _ in candidate.function.arguments if stage != "compile" else ():
            array, path = candidate.inputs[name], folder / f"{len(inputs)}.bin"
            tensors.write_raw(path, array)
            inputs.append(Tensor(str(TensorType.of(array)), File(path)))
        module = Module(File(folder / "repro.mlir"), candidate.flags, device_flags=False)
        alone = Job(
            case=Case(job.case.name, [module], inputs=inputs, run_flags=job.case.run_flags),
            place=job.place,
            variant=Variant("default"),
            toolchain=job.toolchain,
            reference=INTERPRETER if stage == "check" else NO_REFERENCE,
        )
        goal = "compile" if stage == "compile" else "check"
        trial = trials.check(alone, goal, leases, self._registry, keep_results=True, traces=False)
        if isinstance(trial.error, Stopped):
            raise trial.error
        if isinstance(trial.error, Failure):
            return trial.failed(Failure(str(trial.error).replace(f"{folder}/", "")))
        return trial


def diagnostic(log: str) -> str:
    """Return what marks one failure of the compiler: its first error, less names and numbers."""
    found = re.search(r"error: (.*)|(Assertion .*)|(crashed \(.*?\)|timed out)", log, re.I)
    return re.sub(r"\d+|<.*>|@\S+", "", found[found.lastindex or 0]) if found else ""


def _fails_at(trial: Trial, stage: str) -> bool:
    is_wrong = stage != "check" or bool(trial.findings.evidence)  # Not just an overwritten input.
    return isinstance(trial.error, Failure) and trial.stage == stage and is_wrong


def _is_finite(trial: Trial) -> bool:
    results = interpreting.interpret(trial.build, trial.leases)
    return all(np.isfinite(expected.values).all() for expected in results)


def _literal(array: Array, value: generic.Value) -> str:
    """Return a scalar in MLIR's syntax. A float is given by its bits, which is exact."""
    stored = array.astype(_interpreter.dtype(value.type))
    if value.type.startswith("i"):
        return f"{int(stored)} : {value.type}"
    return f"0x{stored.tobytes()[::-1].hex().upper()} : {value.type}"
