"""Compiling and running one call of a dispatch by itself, and reducing it if it fails."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from halo_core import _interpreter, _ir
from halo_core._build import tensors
from halo_core._cache.leases import Leases
from halo_core._commands.locate import cuts
from halo_core._commands.locate.cuts import Reproducer
from halo_core._interpreter import Array
from halo_core._iree import standalone, tracing
from halo_core._iree.diagnostics import fault_of
from halo_core._judge import interpreting
from halo_core._plan.registry import Registry
from halo_core._run import trials
from halo_core._run.trials import Trial
from halo_core._search.reduction import reduce
from halo_core._values.artifacts import File, Tensor
from halo_core._values.cases import Case, Module, Variant
from halo_core._values.errors import Failure, Stopped
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE
from halo_core._values.tensor_types import TensorType

_MOST_TRIES = 8  # For each pass. A try is a compile and a run.


class Isolator:
    """Takes dispatches out of one module of a job. Each runs on the job's device and toolchain."""

    def __init__(self, trial: Trial, module: int, registry: Registry) -> None:
        self._job, self._registry = trial.job, registry
        # Its own log keeps the warnings of its tries from the job's.
        leases = Leases(trial.leases.cache, f"{trial.job.label}, one dispatch alone")
        self._leases = trial.leases.enter_context(leases)
        compiler, workload = trial.build.whole()
        recipe = workload.recipes[module]
        self._flow = _ir.read(compiler.ir(recipe, "flow"))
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
        self, site: int, operands: Sequence[Array] | None, stage: str, error: Failure | None = None
    ) -> Trial | None:
        """Return the trial of a small program that fails at `stage`, as the call does.

        A compile needs no operands, and has to fail as `error` tells.
        """
        failed: list[Trial] = []

        def has_fault(candidate: Reproducer) -> bool:
            alone = self._check(candidate, stage)
            if not _fails_at(alone, stage):
                return False
            if error and alone.fault and alone.fault.signature != fault_of(error, stage).signature:
                return False
            # A cut may lead a program to NaN or infinity, where a device can fail in other ways.
            if stage == "check" and failed and _is_finite(failed[0]) and not _is_finite(alone):
                return False
            failed.append(alone)
            return True

        if start := next(filter(has_fault, self._candidates(site, operands)), None):
            reduce(start, cuts.PASSES, has_fault, _MOST_TRIES)
        return failed[-1] if failed else None

    def _candidates(self, number: int, operands: Sequence[Array] | None) -> Iterator[Reproducer]:
        """Yield the call as plain operations, and then as a dispatch of its own executable."""
        site = self.sites[number]
        scalars = {
            position: _literal(operands[position] if operands else np.ones(()), type.element)
            for position, type in enumerate(site.operand_types)
            if not type.is_tensor
        }
        for make in (standalone.inlined, standalone.with_executable):
            if function := make(self._flow, site, scalars):
                inputs = {v: operands[n] for v, n in function.arguments.items()} if operands else {}
                yield Reproducer(function, inputs, self._flags)

    def _check(self, candidate: Reproducer, stage: str) -> Trial:
        job, leases = self._job, self._leases
        folder, inputs = leases.scratch(), list[Tensor]()
        (folder / "repro.mlir").write_text(str(candidate.function), "utf-8")
        for value in candidate.function.arguments if stage != "compile" else ():
            array, path = candidate.inputs[value], folder / f"{len(inputs)}.bin"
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
            return trial.failed(trial.error.edited(lambda text: text.replace(f"{folder}/", "")))
        return trial


def _fails_at(trial: Trial, stage: str) -> bool:
    # An overwritten input alone is another fault.
    is_wrong = stage != "check" or bool(
        trial.findings.evidence or (trial.ran and trial.ran.hazards)
    )
    return isinstance(trial.error, Failure) and trial.stage == stage and is_wrong


def _is_finite(trial: Trial) -> bool:
    results = interpreting.interpret(trial.build)
    return all(np.isfinite(expected.values).all() for expected in results)


def _literal(array: Array, type: str) -> str:
    """Return a scalar in MLIR's syntax. A float is given by its bits, which is exact."""
    stored = array.astype(_interpreter.dtype(type))
    if type.startswith("i"):
        return f"{int(stored)} : {type}"
    return f"0x{stored.tobytes()[::-1].hex().upper()} : {type}"
