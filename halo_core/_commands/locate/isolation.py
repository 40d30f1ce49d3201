"""Compiling and running a part of a module by itself, and reducing it if it fails."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from halo_core import _interpreter, _ir
from halo_core._build import tensors
from halo_core._cache.leases import Leases
from halo_core._commands.locate import cuts
from halo_core._commands.locate.cuts import Reproducer
from halo_core._interpreter import Array
from halo_core._iree import phases, source_parts, standalone, tracing
from halo_core._iree.diagnostics import fault_of
from halo_core._iree.standalone import Standalone
from halo_core._judge import interpreting, sources
from halo_core._judge.interpreting import NO_RESULT
from halo_core._plan.registry import Registry
from halo_core._run import trials
from halo_core._run.trials import Trial
from halo_core._search.reduction import reduce
from halo_core._values.artifacts import File, Tensor, Value
from halo_core._values.cases import Case, Module, Variant
from halo_core._values.errors import Failure, Hang, Stopped
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE
from halo_core._values.tensor_types import TensorType

_MOST_TRIES, _MOST_SECONDS = 60, 180  # A try is a compile and a run.
_LARGEST_WHOLE = 4 << 20  # Bytes. A part of a larger source may take minutes to compile.
_FEW_OPERATIONS = 200  # A larger source is not reduced whole where a dispatch is at fault.
# Their custom syntax changes between releases, and a reproducer is to run on a fixed one too.
_UNSTABLE = re.compile(r'"(iree_\w+|flow)\.')


class Symptom(NamedTuple):
    """How a candidate has to fail."""

    stage: str
    error: Failure | None = None  # With its signature.
    by_source: bool = False  # Against the source's meaning, which only a plugin's reference has.


class Reduced(NamedTuple):
    first: Trial  # Of the part that was cut out, before any reduction.
    last: Trial
    operation: str | None  # The one that is left, if the reproducer is cut from the source.


def hang_limit(trial: Trial) -> float:
    """Return the seconds after which a small program is taken to hang as the job does."""
    return min(max(2.0, trial.leases.cache.supervisor.timeout / 10), 20.0)


class Isolator:
    """Takes parts out of one module of a job. Each runs on the job's device and toolchain."""

    def __init__(self, trial: Trial, module: int, registry: Registry) -> None:
        self._trial, self._registry, cache = trial, registry, trial.leases.cache
        self._hasty = (
            cache.limited(timeout=hang_limit(trial)) if isinstance(trial.error, Hang) else cache
        )
        # Its own log keeps the warnings of its tries from the job's.
        self._leases = trial.leases.enter_context(Leases(cache, f"{trial.job.label}, a part alone"))
        compiler, workload = trial.build.whole()
        recipe = workload.recipes[module]
        self._compiler, self._recipe = compiler, recipe
        self.source = sources.Source(trial.build, recipe, registry.references.values())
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

    def crashes(self, site: int, operands: Sequence[Array]) -> bool:
        """Tell whether a call fails to run to its end."""
        exact, symptom = [*self._dispatch_parts(site, operands)][-1], Symptom("run")
        return self._fails(self._check(exact, self._printed(exact), symptom), symptom)

    def of_source(self, symptom: Symptom, op: _ir.Op | None = None) -> Reduced | None:
        """Reduce the source, from one operation if that fails alone, and else from all of it."""

        def parts(whole: Standalone) -> Iterator[Standalone]:
            yield from [source_parts.Cutter(whole).part([op])] if op else ()
            yield from [whole] * (self.source.size <= _LARGEST_WHOLE)

        return self._reduced(self._source_parts(symptom, parts), symptom, is_source=True)

    def of_dispatch(
        self, site: int, operands: Sequence[Array] | None, symptom: Symptom
    ) -> Reduced | None:
        """Reduce the source operations behind a dispatch or, if those pass, the dispatch itself."""

        def parts(whole: Standalone) -> Iterator[Standalone]:
            located = self._compiler.module(self._recipe, "flow", phases.LOCATIONS).op
            executable = located.symbols.get(self.sites[site].attributes["entry_points"][0][0])
            if part := executable and source_parts.Cutter(whole).behind(executable):
                yield part
            yield from [whole] * (len(whole.ops) <= _FEW_OPERATIONS)

        found = self._reduced(self._source_parts(symptom, parts), symptom, is_source=True)
        return found or self._reduced(
            self._dispatch_parts(site, operands), symptom, is_source=False
        )

    def _source_parts(
        self, symptom: Symptom, parts: Callable[[Standalone], Iterable[Standalone]]
    ) -> Iterator[Reproducer]:
        with contextlib.suppress(*NO_RESULT):
            if symptom.stage == "compile":
                every = self.source.functions.values()
                yield from (
                    Reproducer(part, {}, self._flags) for one in every for part in parts(one)
                )
                return
            whole, inputs = self.source.called()
            for part in parts(whole):
                yield Reproducer(
                    part, self.source.values(whole, inputs, part.arguments), self._flags
                )

    def _dispatch_parts(
        self, number: int, operands: Sequence[Array] | None
    ) -> Iterator[Reproducer]:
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

    def _reduced(
        self, starts: Iterable[Reproducer], symptom: Symptom, *, is_source: bool
    ) -> Reduced | None:
        """Reduce the first of `starts` that has the fault."""
        self._leases.cache = self._hasty  # Blaming a dispatch takes the whole time limit.
        failed, seen, tried = list[Trial](), set[tuple[str, ...]](), list[Trial]()
        timeout = self._trial.leases.cache.supervisor.timeout
        hangs = isinstance(self._trial.error, Hang)
        end = time.monotonic() + (min(timeout / 2, _MOST_SECONDS) if hangs else _MOST_SECONDS)

        def has_fault(candidate: Reproducer) -> bool:
            shapes = (
                str(np.shape(candidate.inputs.get(v, 0))) for v in candidate.function.arguments
            )
            key = (str(candidate.function), *candidate.flags, *shapes)
            if key in seen or len(tried) >= _MOST_TRIES or (failed and time.monotonic() > end):
                return False
            seen.add(key)
            if not (text := self._printed(candidate)):
                return False
            tried.append(alone := self._check(candidate, text, symptom))
            # A cut may lead a program to NaN or out of bounds, where it can fail in other ways.
            if not self._fails(alone, symptom) or (
                failed and _is_plain(failed[0]) > _is_plain(alone)
            ):
                return False
            failed.append(alone)
            return True

        if not (start := next(filter(has_fault, starts), None)):
            return None
        if symptom.stage != "compile":
            made = (value for op in start.function.ops for value in op.results)
            with contextlib.suppress(*NO_RESULT):
                wanted = filter(source_parts.is_tensor, made)
                inputs = self.source.values(start.function, start.inputs, wanted)
                start = attrs.evolve(start, inputs=inputs)
        ops = reduce(start, cuts.PASSES, has_fault).function.ops
        work = [source_parts.name_of(op) for op in ops if not source_parts.is_trivial(op)]
        return Reduced(failed[0], failed[-1], work[0] if is_source and len(work) == 1 else None)

    def _fails(self, alone: Trial, symptom: Symptom) -> bool:
        job, error = self._trial, symptom.error
        if not (fault := alone.fault) or alone.stage != symptom.stage:
            return False
        if error:
            wanted = fault_of(error, symptom.stage)
            return fault.signature == wanted.signature or fault.symptom == wanted.symptom == "hang"
        if symptom.stage != "check":
            return True
        # An overwritten input is a fault of its own.
        is_wrong = bool(alone.findings.evidence or (alone.ran and alone.ran.hazards))
        if job.overwritten and not job.findings.evidence:
            return bool(alone.overwritten)
        return is_wrong and bool(job.overwritten or not alone.overwritten)

    def _printed(self, candidate: Reproducer) -> str | None:
        """Return a candidate in its dialects' own syntax, or None if it is not valid."""
        text, toolchain = str(candidate.function), self._trial.job.toolchain
        if not self._compiler.printer.exists():
            return text
        (path := self._leases.scratch() / "repro.mlir").write_text(text, "utf-8")
        readable = phases.reprinted(self._leases.cache.supervisor, toolchain, path)
        return readable and (text if _UNSTABLE.search(text) else readable)

    def _check(self, candidate: Reproducer, text: str | None, symptom: Symptom) -> Trial:
        job, leases, function = self._trial.job, self._leases, candidate.function
        folder, runs = leases.scratch(), symptom.stage != "compile"
        (folder / "repro.mlir").write_text(text or str(function), "utf-8")

        def saved(name: str, array: Array) -> Value:
            tensors.write_raw(path := folder / f"{name}.bin", array)
            return Tensor(str(TensorType.of(array)), File(path))

        given = [(value, candidate.inputs[value]) for value in function.arguments if runs]
        inputs = [
            saved(f"input{n}", array) if source_parts.is_tensor(value) else str(array.item() * 1)
            for n, (value, array) in enumerate(given)
        ]
        weights = self._trial.build.whole()[1].weights if "parameter.named" in str(text) else {}
        case = Case(
            job.case.name,
            [Module(File(folder / "repro.mlir"), candidate.flags, device_flags=False)],
            function="main",
            parameters={scope: [File(f.path) for f in files] for scope, files in weights.items()},
            inputs=inputs,
            run_flags=job.case.run_flags,
        )
        reference = INTERPRETER if symptom.stage == "check" else NO_REFERENCE
        alone = Job(
            case=case,
            place=job.place,
            variant=Variant("default"),
            toolchain=job.toolchain,
            reference=reference,
        )
        if symptom.by_source:
            try:
                meant = enumerate(self.source.meaning(function, candidate.inputs))
            except NO_RESULT:
                return trials.unstarted(alone, "check", leases, self._registry)
            expected = [saved(f"expected{n}", sources.stored(one)) for n, one in meant]
            alone = attrs.evolve(alone, case=attrs.evolve(case, expected=expected), reference=None)
        goal = "check" if runs else "compile"
        trial = trials.check(alone, goal, leases, self._registry, keep_results=True, traces=False)
        if isinstance(trial.error, Stopped):
            raise trial.error
        if isinstance(trial.error, Failure):
            return trial.failed(trial.error.edited(lambda text: text.replace(f"{folder}/", "")))
        return trial


def _is_plain(trial: Trial) -> bool:
    """Tell whether the interpreter finds all of a program's results defined and finite."""
    try:
        results = interpreting.interpret(trial.build) if trial.build.program else []
    except NO_RESULT:
        return False
    return all(np.isfinite(one.values).all() and not one.undefined for one in results)


def _literal(array: Array, type: str) -> str:
    """Return a scalar in MLIR's syntax. A float is given by its bits, which is exact."""
    stored = array.astype(_interpreter.dtype(type))
    if type.startswith("i"):
        return f"{int(stored)} : {type}"
    return f"0x{stored.tobytes()[::-1].hex().upper()} : {type}"
