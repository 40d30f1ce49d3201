"""Finding the dispatches, or the phase, that make a job crash or give a wrong result."""

from collections.abc import Sequence

from msgspec import structs

from halo_core._commands.locate import passes
from halo_core._commands.locate.inquiry import Inquiry
from halo_core._commands.locate.record import Location
from halo_core._interpreter import Array
from halo_core._iree import phases, tracing
from halo_core._judge import comparator, interpreting, policy
from halo_core._run import deep
from halo_core._run.trials import Trial
from halo_core._search.bisection import bisect
from halo_core._values.errors import Failure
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
    traced = deep.try_trace(trial.build, trial.runner, trial.ran.hazards if trial.ran else ())
    trace, kind = traced.trace, "wrong" if trial.ran else "crash"
    found = Location(kind=kind, coverage=trace.coverage, left_out=trace.left_out)
    if kind == "crash" and trace.ending and (crash := _crashing(inquiry, found, trace)):
        return crash
    if wrong := trace.faults:
        notes[:] = [f"{call.dispatch} is wrong: {call.reason}." for call in wrong]
        alone = inquiry.isolator(wrong[0].module).smallest(
            wrong[0].site, traced.operands(), "check"
        )
        found = structs.replace(found, kind="wrong", dispatches=[call.dispatch for call in wrong])
        return _in_dispatch(inquiry, found, alone)
    notes += [f"Not every dispatch was judged: {trace.ending}"] if trace.ending else []
    notes.append(f"{trace.checked} of {trace.executed} executed dispatches are right alone.")
    if kind == "crash":
        notes += [] if trace.ending else ["The crash vanishes under tracing."]
        return inquiry.report(found)
    results, findings = trial.results or [], trial.findings
    changes = [] if trace.ending else deep.compare_results(traced, trial.build, results, findings)
    notes += [f"The fault depends on how the program is scheduled: {line}" for line in changes]
    if changes or isinstance(trial.error, Failure):
        if phase := _wrong_phase(inquiry):
            expected = interpreting.interpret(trial.build)
            found = inquiry.blame(found, passes.miscompiling(trial.build, phase, expected))
        return inquiry.report(structs.replace(found, phase=phase))
    if is_whole := not trace.ending and not trace.left_out:
        findings.settle("wide")
    gaps = [*(doubt.reason for doubt in findings.doubts), *_unjudged_front_end(trial)]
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


def _unjudged_front_end(trial: Trial) -> list[str]:
    """Return a note if nothing but the job's own front end has said what its source means."""
    job, (compiler, workload) = trial.job, trial.build.whole()
    is_other = job.reference not in (None, INTERPRETER, NO_REFERENCE)
    if policy.has_expected(job) or (is_other and not str(job.reference).startswith(OTHER_DEVICE)):
        return []
    return [
        f"The front end was not judged: the interpreter starts from IREE's lowering of {dialect}. "
        "Give --expected_output, or --reference iree:VERSION for another release's lowering."
        for dialect in dict.fromkeys(filter(None, map(compiler.front_end, workload.recipes)))
    ]


def _in_dispatch(inquiry: Inquiry, found: Location, alone: Trial | None) -> Location:
    inquiry.notes.append(
        f"In the reproducer, {alone.error}"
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
    alone = isolators[module].smallest(site, operands, "run")
    return _in_dispatch(inquiry, structs.replace(found, dispatches=list(crashes)), alone)


def _wrong_phase(inquiry: Inquiry) -> str | None:
    """Return the first phase after which the IR means something else, by bisection."""
    trial, later, sentences = inquiry.trial, phases.INTERPRETED[1:], dict[str, str]()

    def is_wrong(phase: str) -> bool:
        results = interpreting.interpret(trial.build, phase=phase)
        for ours, right in zip(results, expected, strict=True):
            if (found := comparator.judge(ours.values, right)).answer == "wrong":
                sentences[phase] = found.sentence
        return phase in sentences

    try:
        expected = interpreting.interpret(trial.build)
        if is_wrong(later[-1]):
            phase = later[bisect(later[:-1], is_wrong)[1]]
            inquiry.notes.append(f"The IR is wrong after the {phase} phase: {sentences[phase]}.")
            return phase
        inquiry.notes.append("The IR gives the same results at the flow phase as at input.")
    except interpreting.NO_RESULT as error:
        inquiry.notes.append(f"The phases were not all judged: {error}")
    return None
