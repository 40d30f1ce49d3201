"""Finding the dispatches, or the phase, that make a job crash or give a wrong result."""

import contextlib
from collections.abc import Sequence

from msgspec import structs

from halo_core._cache.leases import Leases
from halo_core._commands.locate.inquiry import Inquiry
from halo_core._commands.locate.isolation import Reduced, Symptom, hang_limit
from halo_core._commands.locate.miscompiles import Stages
from halo_core._commands.locate.record import Location
from halo_core._interpreter import Array
from halo_core._iree import source_parts, tracing
from halo_core._judge import interpreting, policy
from halo_core._judge.interpreting import NO_RESULT
from halo_core._judge.sources import Source
from halo_core._run import deep
from halo_core._run.runner import runner_for
from halo_core._run.trials import Trial
from halo_core._values.errors import Failure, Hang
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE, OTHER_DEVICE
from halo_core._values.traces import Trace

_OTHER_INPUTS = (
    "Other inputs may let the rest be judged: your own, or another range, as in "
    "--input=random:0:-8..8. A long sum in f16 or bf16 needs inputs that keep it small."
)


def find(inquiry: Inquiry) -> Location:
    trial, notes = inquiry.trial, inquiry.notes
    notes += [str(trial.error)] if trial.error else []
    if trial.ran and not trial.ran.is_whole:
        return _from_sample(inquiry)
    runner = trial.runner
    if isinstance(trial.error, Hang):  # A dispatch that the trace does not reach is run alone.
        hasty = Leases(trial.leases.cache.limited(timeout=hang_limit(trial)), trial.job.label)
        runner = runner_for(trial.job.place, trial.leases.enter_context(hasty))
    traced = deep.try_trace(trial.build, runner, trial.ran.hazards if trial.ran else ())
    trace, kind = traced.trace, "wrong" if trial.ran else "crash"
    found = Location(kind=kind, coverage=trace.coverage, left_out=trace.left_out)
    if kind == "crash":
        if _front_end(trial) and (fault := _in_front_end(inquiry, found)[0]):
            return fault
        if trace.ending and (crash := _crashing(inquiry, found, trace)):
            return crash
    if wrong := trace.faults:
        notes[:] = [f"{call.dispatch} is wrong: {call.reason}." for call in wrong]
        isolator, symptom = inquiry.isolator(wrong[0].module), Symptom("check")
        alone = isolator.of_dispatch(wrong[0].site, traced.operands(), symptom)
        found = structs.replace(found, kind="wrong", dispatches=[call.dispatch for call in wrong])
        if alone:
            found, alone = _with_codegen_pass(inquiry, found, alone)
        return _in_dispatch(inquiry, found, alone)
    notes += [f"Not every dispatch was judged: {trace.ending}"] if trace.ending else []
    notes.append(f"{trace.checked} of {trace.executed} executed dispatches are right alone.")
    if kind == "crash":
        notes += [] if trace.ending else ["The crash vanishes under tracing."]
        assert isinstance(trial.error, Failure)
        if isinstance(trial.error, Hang) and inquiry.is_short(-1):
            return inquiry.report(found)
        return inquiry.report(found, inquiry.isolator(-1).of_source(Symptom("run", trial.error)))
    results, findings = trial.results or [], trial.findings
    changes = [] if trace.ending else deep.compare_results(traced, trial.build, results, findings)
    notes += [f"The fault depends on how the program is scheduled: {line}" for line in changes]
    fails, gaps = bool(changes) or isinstance(trial.error, Failure), list[str]()
    if _front_end(trial) and (fails or not _has_other_reference(trial.job)):
        fault, gaps = _in_front_end(inquiry, found)
        if fault:
            return fault
    if fails:
        return _in_a_phase(inquiry, found)
    if is_whole := not trace.ending and not trace.left_out:
        findings.settle("wide")
    gaps += (doubt.reason for doubt in findings.doubts)
    if is_whole and not gaps and not trial.error:
        return structs.replace(found, verdict="clean", kind=None, message=inquiry.message)
    notes += gaps
    notes += [_OTHER_INPUTS] if trace.left_out or findings.doubts else []
    return structs.replace(found, verdict="unjudged", kind=None, message=inquiry.message)


def _from_sample(inquiry: Inquiry) -> Location:
    """Return what the simulator found in a model that is too large for it to run whole."""
    findings, ran = inquiry.trial.findings, inquiry.trial.ran
    assert ran and ran.simulated
    sample = ran.simulated
    wrong = [hazard.dispatch for hazard in sample.hazards if hazard.dispatch]
    coverage = (sample.right + len(wrong)) / max(
        sample.right + len(wrong) + len(sample.left_out), 1
    )
    found = Location(coverage=coverage, left_out=dict(sample.left_out))
    inquiry.notes.extend(findings.warnings)
    if wrong:
        return inquiry.report(
            structs.replace(found, kind="wrong", phase="codegen", dispatches=wrong)
        )
    return structs.replace(found, verdict="unjudged", message=inquiry.message)


def _front_end(trial: Trial) -> str | None:
    compiler, workload = trial.build.whole()
    names = (compiler.front_end(r).name for r in workload.recipes if not r.is_compiled)
    return next(filter(None, names), None)


def _has_other_reference(job: Job) -> bool:
    """Tell whether anything but the job's own front end has said what its source means."""
    is_other = job.reference not in (None, INTERPRETER, NO_REFERENCE)
    is_other &= not str(job.reference).startswith(OTHER_DEVICE)
    return is_other or policy.has_expected(job)


def _in_front_end(inquiry: Inquiry, found: Location) -> tuple[Location | None, list[str]]:
    """Return a fault in the lowering of the source, or else why that was not judged."""
    trial, isolator = inquiry.trial, inquiry.isolator(-1)
    trial.leases.log.say("judging the front end")
    answer, sentence, op = isolator.source.judge()
    name = op and source_parts.name_of(op)
    if answer != "wrong":
        note = (
            f"The front end was not judged{f' at {name}' if name else ''}: {sentence.rstrip('.')}. "
            "Give --expected_output, or --reference iree:VERSION for another release's lowering."
        )
        return None, [note] * (answer != "right")
    place = (op and source_parts.place_of(op)) or ""
    what = f"{name}{f' ({place})' if place else ''}" if name else "the source"
    inquiry.notes.insert(0, f"The front end lowers {what} wrongly: {sentence}.")
    found = structs.replace(found, phase="input", operation=name, source=place or None)
    by_source = _front_end(trial) == "torch"
    symptoms = (Symptom(stage, by_source=by_source) for stage in ("check", "run"))
    part = next(filter(None, (isolator.of_source(symptom, op) for symptom in symptoms)), None)
    shown = part.last if part else trial
    source = Source(shown.build, shown.build.whole()[1].recipes[-1], isolator.source.references)
    with contextlib.suppress(*NO_RESULT):
        found = inquiry.blame(
            found, Stages(shown, source.right(), source.references).culprit("input")
        )
    return inquiry.report(found, part), []


def _stages(trial: Trial) -> Stages:
    return Stages(trial, interpreting.interpret(trial.build))


def _with_codegen_pass(
    inquiry: Inquiry, found: Location, part: Reduced
) -> tuple[Location, Reduced]:
    """Name the pass. A reproducer that is wrong from the start was reduced to another fault."""
    with contextlib.suppress(*NO_RESULT):
        culprit, starts_right = _stages(part.last).in_dispatch(inquiry.registry)
        if not starts_right and part.last is not part.first:
            return _with_codegen_pass(inquiry, found, Reduced(part.first, part.first, None))
        found = inquiry.blame(found, culprit)
    return found, part


def _in_a_phase(inquiry: Inquiry, found: Location) -> Location:
    """Find a wrong result that no dispatch gives by itself."""
    trial, notes, part = inquiry.trial, inquiry.notes, None
    try:
        stages = _stages(trial)
        if phase := stages.phase():
            notes.append(f"The IR is wrong after the {phase} phase: {stages.sentence}.")
        elif stages.sentence:
            notes.append(f"The phases were not all judged: {stages.sentence}")
        else:
            notes.append("The IR gives the same results after the stream phase as at input.")
        part = inquiry.isolator(-1).of_source(Symptom("check"))
        if part and (small := _stages(part.last)).phase() == phase:
            stages = small
        else:
            part = None
        found = structs.replace(found, phase=phase)
        if phase:
            found = inquiry.blame(found, stages.culprit(phase))
        elif part and (culprit := stages.in_dispatch(inquiry.registry)[0]).name:
            found = inquiry.blame(structs.replace(found, phase="codegen"), culprit)
    except NO_RESULT as error:
        notes.append(f"The phases were not all judged: {error}")
    return inquiry.report(found, part)


def _in_dispatch(inquiry: Inquiry, found: Location, alone: Reduced | None) -> Location:
    inquiry.notes.append(
        f"In the reproducer, {alone.last.error}"
        if alone
        else "It could not be made to fail alone, so the reproducer is the whole job."
    )
    return inquiry.report(structs.replace(found, phase="codegen"), alone)


def _crashing(inquiry: Inquiry, found: Location, trace: Trace) -> Location | None:
    """Run alone each dispatch that the trace did not clear, on the interpreter's operands."""
    trial = inquiry.trial
    isolators = [inquiry.isolator(module) for module in range(len(trial.build.modules))]
    cleared = {(call.module, call.site) for call in trace.calls}
    cleared -= {(call.module, call.site) for call in trace.unfinished}
    crashes: dict[str, tuple[int, int, Sequence[Array]]] = {}

    def visit(module: int, site: int, operands: list[Array]) -> None:
        name = tracing.dispatch_name(isolators[module].sites[site])
        if (module, site) not in cleared and name not in crashes:
            cleared.add((module, site))
            if isolators[module].crashes(site, operands):
                crashes[name] = module, site, () if crashes else operands

    try:
        interpreting.evaluate(trial.build, "flow", visit)
        inquiry.notes.extend([] if crashes else ["No dispatch crashes alone."])
    except interpreting.NO_RESULT as error:
        inquiry.notes.append(f"Not every dispatch was run alone: {error}")
    if not crashes:
        return None
    module, site, operands = next(iter(crashes.values()))
    alone = isolators[module].of_dispatch(site, operands, Symptom("run"))
    return _in_dispatch(inquiry, structs.replace(found, dispatches=list(crashes)), alone)
