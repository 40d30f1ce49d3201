"""Compiling and running a part of a module by itself, and reducing it if it fails."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from halo_core import _interpreter, _ir
from halo_core._build import tensors
from halo_core._cache.leases import Leases
from halo_core._commands.locate import cuts, source_cuts
from halo_core._commands.locate.cuts import Reproducer
from halo_core._interpreter import Array
from halo_core._iree import compiler as iree_compiler
from halo_core._iree import phases, standalone, tracing
from halo_core._iree.diagnostics import fault_of
from halo_core._judge import interpreting
from halo_core._plan.registry import Registry
from halo_core._run import trials
from halo_core._run.trials import Trial
from halo_core._search.reduction import Pass, reduce
from halo_core._values.artifacts import File, Tensor
from halo_core._values.cases import Case, Module, Variant
from halo_core._values.errors import Failure, Stopped
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE
from halo_core._values.tensor_types import TensorType

_MOST_TRIES = 8  # For each pass. A try is a compile and a run.
_MOST_SOURCE_TRIES = 40  # A try is a compile that fails before code generation, or that passes.
_LARGEST_SOURCE = 4 << 20  # Bytes. A part of a larger one may take minutes to compile.


class Isolator:
    """Takes dispatches out of one module of a job. Each runs on the job's device and toolchain."""

    def __init__(self, trial: Trial, module: int, registry: Registry) -> None:
        self._job, self._registry = trial.job, registry
        # Its own log keeps the warnings of its tries from the job's.
        leases = Leases(trial.leases.cache, f"{trial.job.label}, one dispatch alone")
        self._leases = trial.leases.enter_context(leases)
        compiler, workload = trial.build.whole()
        recipe = workload.recipes[module]
        self._compiler, self._recipe = compiler, recipe
        # The flags name a file, such as a tuning spec, as the compiler saw it.
        paths = {name: str(file.path) for name, file in recipe.files.items()}
        staged = re.compile(rf"(?<![\w/])({'|'.join(map(re.escape, paths))})(?!\w)")
        self._flags = [
            staged.sub(lambda found: paths[found[0]], flag)
            for flag in compiler.spelled(recipe.flags)
        ]

    @functools.cached_property
    def _flow(self) -> _ir.IrModule:
        return _ir.read(self._compiler.ir(self._recipe, "flow"))

    @functools.cached_property
    def sites(self) -> list[_ir.Op]:
        return tracing.sites(self._flow)

    def smallest_source(self, error: Failure) -> Trial | None:
        """Return the trial of a small part of the source that fails to compile as `error` tells."""
        file = self._recipe.files[self._recipe.source]
        if file.path.stat().st_size > _LARGEST_SOURCE:
            return None
        iree_compiler.stage(file.path, source := self._leases.scratch() / self._recipe.source)
        if not (text := self._reprinted(source, *phases.GENERIC)):
            return None
        starts = (
            Reproducer(one, {}, self._flags, is_source=True)
            for one in source_cuts.functions(_ir.parse(text))
        )
        return self._reduced(starts, source_cuts.PASSES, _MOST_SOURCE_TRIES, "compile", error)

    def _reprinted(self, source: Path, *form: str) -> str | None:
        return phases.reprinted(self._leases.cache.supervisor, self._job.toolchain, source, *form)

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
        return self._reduced(
            self._candidates(site, operands), cuts.PASSES, _MOST_TRIES, stage, error
        )

    def _reduced(
        self,
        starts: Iterable[Reproducer],
        passes: Sequence[Pass[Reproducer]],
        tries: int,
        stage: str,
        error: Failure | None,
    ) -> Trial | None:
        """Reduce the first of `starts` that has the fault."""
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

        if start := next(filter(has_fault, starts), None):
            reduce(start, passes, has_fault, tries)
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
        if candidate.is_source and (text := self._reprinted(folder / "repro.mlir")):
            (folder / "repro.mlir").write_text(text, "utf-8")  # In its dialect's own syntax.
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
