"""Naming the phase and the pass after which the IR is wrong, by interpreting it."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from halo_core import _ir
from halo_core._build.recipes import Recipe
from halo_core._commands.locate import cures
from halo_core._commands.locate.passes import Culprit, printed
from halo_core._interpreter import Expected, Undefined, stages
from halo_core._ir.parser import TRAILER
from halo_core._iree import flags as iree_flags
from halo_core._iree import kernels, passes, phases
from halo_core._iree.compiler import PRINTED
from halo_core._iree.passes import Dump
from halo_core._judge import comparator, interpreting, sources
from halo_core._judge.interpreting import NO_RESULT
from halo_core._plan.registry import Registry
from halo_core._run.trials import Trial
from halo_core._search.bisection import bisect
from halo_core._values.errors import Hang, Unavailable
from halo_core._values.references import Reference

# For one stage of code generation, and for all. Late stages run one small operation at a time.
_STAGE_SECONDS, _SEARCH_SECONDS = 20, 120
_PHASES = (*phases.INTERPRETED[1:], "stream")

State = Mapping[str, Dump]  # Each dispatch's function at one stage.


class Stages:
    """Judges the IR that one trial's compile passes through. None is "cannot tell"."""

    def __init__(
        self, trial: Trial, right: Sequence[Expected], references: Sequence[Reference] = ()
    ) -> None:
        self._trial, self._built, self._right = trial, trial.build, right
        self._compiler, workload = trial.build.whole()
        *self._imported, self._recipe = workload.recipes
        self._references = references
        self._obstacle = ""  # What last kept a stage from being judged.
        self.sentence = ""  # What the last stage that was wrong gave, or why one was not judged.

    def phase(self) -> str | None:
        """Return the first phase after the front end whose IR is wrong, if one is sure to be."""
        sentences = {}

        def is_wrong(phase: str) -> bool | None:
            self._built.leases.log.say(f"interpreting the {phase} phase")
            answer = self._is_wrong(_ir.read(self._compiler.ir(self._recipe, phase)))
            sentences[phase] = self.sentence
            return answer

        last = next((n for n in (-1, -2) if (answer := is_wrong(_PHASES[n])) is not None), None)
        if last is None or not answer:
            self.sentence = sentences[_PHASES[-1]] if last != -1 else ""
            return None
        good, bad = bisect(_PHASES[:last], is_wrong)
        self.sentence = sentences[_PHASES[bad]]
        return _PHASES[bad] if bad == good + 1 else None

    def culprit(self, phase: str) -> Culprit:
        """Return the first pass, up to the end of a phase, after which the IR is wrong."""
        start = phases.SOURCE if phase == "input" else "input"
        try:
            first = self._compiler.ir(self._recipe, start).read_text()
            flags = (*passes.AFTER_EACH, *phases.GENERIC, f"--compile-to={phase}")
            log = printed(self._built, self._recipe, flags) / PRINTED
        except (Hang, Unavailable) as error:
            return Culprit(f"The pass was not found: {error}")
        resources = "".join(first.partition(TRAILER)[1:])
        changes = [Dump(False, "", "", 0, first)] * (phase == "input")
        protected: set[Dump] = set()  # Those from before the copies on write are made.
        has_copied = False
        for dump in passes.dumps(log):
            # The compiler also compiles a module of its own, to evaluate constants.
            if f'sym_name = "{self._built.runnable().function}"' in dump.text:
                has_copied |= dump.name == passes.COPY_ON_WRITE
                if not changes or changes[-1].text != dump.text:
                    changes.append(dump)
                    protected |= set() if has_copied else {dump}

        def is_wrong(dump: Dump) -> bool | None:
            self._built.leases.log.say(f"interpreting the IR after {dump.name}")
            ir = _ir.parse(dump.text.partition(TRAILER)[0] + resources)
            return self._is_wrong(ir, copies_on_write=dump in protected)

        good, bad = bisect(changes, is_wrong)
        return _between(changes, good, bad, changes[good].text, self._obstacle)

    def in_dispatch(self, registry: Registry) -> tuple[Culprit, bool]:
        """Return the pass of code generation at fault, and whether its first IR is right."""
        if any(map(iree_flags.runs_a_tool, self._recipe.flags)):
            return Culprit("No pass is named, since a tool changes the executables."), True
        try:
            hosts = [self._host(recipe) for recipe in (*self._imported, self._recipe)]
            log = printed(self._built, self._recipe, (*passes.IN_OWN_SCOPE, *phases.GENERIC))
        except (*NO_RESULT, Unavailable) as error:
            return Culprit(f"The pass was not found: {error}"), True
        functions, globals_ = passes.dispatch_stages(log / PRINTED)
        steps, end = [*_steps(functions)], time.monotonic() + _SEARCH_SECONDS
        parsed = functools.cache(lambda text: _ir.parse(text).op.body.ops[0])

        def is_wrong(step: tuple[Dump, State]) -> bool | None:
            def find(name: str) -> _ir.Op | None:
                text = step[1][name].text if name in step[1] else globals_.get(name)
                return parsed(text) if text else None

            self._built.leases.log.say(f"interpreting the dispatch after {step[0].name}")
            seconds = min(_STAGE_SECONDS, end - time.monotonic())
            return self._judged(lambda: self._on_buffers(hosts, seconds, find))

        good, bad = bisect(steps, is_wrong)
        if steps and good == len(steps) - 1:
            return self._after_mlir(registry), True
        dumps = [dump for dump, _ in steps]
        before = steps[good][1].get(dumps[bad].place) if 0 <= good < bad < len(steps) else None
        return _between(dumps, good, bad, before.text if before else "", self._obstacle), bad != 0

    def _host(self, recipe: Recipe) -> _ir.IrModule:
        return _ir.read(self._compiler.ir(recipe, "executable-targets"), emptied=kernels.LOWERED)

    def _after_mlir(self, registry: Registry) -> Culprit:
        """Bisect LLVM's passes, each time by a run of the binary."""
        sentence = "Each dispatch's last MLIR is right"

        def is_wrong(count: int) -> bool | None:
            self._built.leases.log.say(f"running with {count} of LLVM's passes")
            tried = cures.with_flags(self._trial.job, [passes.llvm_limit(count)])
            return cures.still_fails(self._trial, tried, registry)

        if self._trial.job.place.is_simulated or is_wrong(0) is not False:
            return Culprit(f"{sentence}, and no optional pass of LLVM's is to blame.")
        log = printed(self._built, self._recipe, [passes.llvm_limit(-1)]) / PRINTED
        names = passes.llvm_passes(log.read_text(errors="replace"))
        good, bad = bisect(range(1, len(names) + 1), is_wrong)
        if bad != good + 1 or bad == len(names):
            return Culprit(f"{sentence}, and so is the result without LLVM's optional passes.")
        limits = f"{passes.llvm_limit(bad)}, and wrong with {passes.llvm_limit(bad + 1)}"
        sentence = f"LLVM's pass {names[bad]} makes it wrong: the result is right with {limits}."
        return Culprit(sentence, names[bad], names[: bad + 1].count(names[bad]))

    def _is_wrong(self, ir: _ir.IrModule, *, copies_on_write: bool = False) -> bool | None:
        if not any(op.name.startswith("stream.") for op in ir.op.walk()):
            return self._judged(lambda: self._on_tensors(ir))
        others = [_ir.read(self._compiler.ir(recipe, "stream")) for recipe in self._imported]
        return self._judged(
            lambda: self._on_buffers([*others, ir], copies_on_write=copies_on_write)
        )

    def _judged(self, verdicts: Callable[[], list[sources.Lowering]]) -> bool | None:
        try:
            found = verdicts()
        except Undefined as error:
            found = [sources.Lowering("wrong", str(error).rstrip("."))]
        except NO_RESULT as error:
            found = [sources.Lowering("cannot tell", str(error))]
        if wrong := [one.sentence for one in found if one.answer == "wrong"]:
            self.sentence = wrong[0]
            return True
        # A result that cannot be judged counts only if it is one that the job got wrong.
        wanted = self._trial.findings.evidence.keys() or range(len(found))
        doubts = [one for n, one in enumerate(found) if one.answer != "right" and n in wanted]
        self.sentence = found[0].sentence if len(found) != len(self._right) else ""
        self.sentence = self.sentence or "".join(one.sentence for one in doubts[:1])
        self._obstacle = self.sentence.rstrip(".") or self._obstacle
        return None if self.sentence else False

    def _on_tensors(self, ir: _ir.IrModule) -> list[sources.Lowering]:
        others = [self._compiler.ir(recipe, "input") for recipe in self._imported]
        results = interpreting.evaluate_files(
            self._built, [*others, ir], references=self._references
        )
        return [*map(sources.held, results, self._right)]

    def _on_buffers(
        self,
        modules: Sequence[_ir.IrModule],
        seconds: float = math.inf,
        find: stages.Lookup = lambda name: None,
        *,
        copies_on_write: bool = False,
    ) -> list[sources.Lowering]:
        program, supervisor = self._built.runnable(), self._built.leases.cache.supervisor
        outcome = stages.evaluate(
            modules,
            program.function or "",
            [*map(interpreting.on_buffer, program.inputs)],
            [(scope, file.path) for scope, file in program.parameters],
            interpreting.time_limit(supervisor.limited(timeout=seconds)),
            find,
            copies_on_write=copies_on_write,
        )
        if outcome.hazard and not any(right.undefined for right in self._right):
            return [sources.Lowering("wrong", outcome.hazard)]
        if outcome.overwrites and self._trial.overwritten and not self._trial.findings.evidence:
            return [sources.Lowering("wrong", "the call overwrites an input")]
        found = map(comparator.judge, outcome.results, self._right)
        return [
            sources.Lowering(j.answer, j.doubt.reason if j.doubt else j.sentence) for j in found
        ]


def _steps(functions: Mapping[str, Sequence[Dump]]) -> Iterator[tuple[Dump, State]]:
    """Yield each pass that changes a function, with the IR of all the functions after it.

    They go through their pipelines side by side, since they must agree on their data's layouts.
    """
    state = {name: dumps[0] for name, dumps in functions.items()}
    yield from ((dumps[0], state) for dumps in [*functions.values()][:1])
    for row in itertools.zip_longest(*functions.values()):
        changed = [
            d for d in row if d and _ir.renumbered(d.text) != _ir.renumbered(state[d.place].text)
        ]
        for name in dict.fromkeys(dump.name for dump in changed):
            same = {dump.place: dump for dump in changed if dump.name == name}
            state = state | same
            yield max(same.values(), key=lambda dump: len(dump.text)), state


def _between(dumps: Sequence[Dump], good: int, bad: int, before: str, obstacle: str) -> Culprit:
    """Return the pass between the last right IR and the first wrong one, or else the range."""
    if good < 0:
        return Culprit("The pass was not found: no IR between the passes is known to be right.")
    if bad == good + 1 and bad < len(dumps):
        after = dumps[bad]
        sentence = f"The IR is right before the pass {after.name}, and wrong after it."
        return Culprit(sentence, after.name, after.run, before, after.text)
    names = ", ".join(dict.fromkeys(dump.name for dump in dumps[good + 1 : bad + 1]))
    if bad < len(dumps):
        return Culprit(
            f"One of these passes is wrong: {names}. They were not told apart: {obstacle}."
        )
    return Culprit(
        f"The IR is right after {dumps[good].name}, and was not judged any further ({obstacle})."
    )
