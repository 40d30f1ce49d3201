"""From a job's run to the judge's findings: what has to be run, and in which order."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from halo_core._build.programs import Build, build
from halo_core._cache.leases import Leases
from halo_core._judge import policy
from halo_core._judge.findings import Findings
from halo_core._plan.registry import Registry
from halo_core._run.runner import runner_for
from halo_core._system.faults import as_halo_error
from halo_core._values.errors import Unavailable
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER

if TYPE_CHECKING:
    from halo_core._judge.checks import Array


def build_with_inputs(job: Job, goal: str, budget: float, leases: Leases) -> Build:
    """Build a job, with its random inputs in the ranges that suit it."""
    built = build(job, goal, leases)
    if not built.program or not built.whole()[1].open_ranges or job.is_from_first_pack:
        return built
    compiler, workload = built.whole()
    if job.reference == INTERPRETER:
        budget = policy.THOROUGH
    elif not policy.reference(job):  # Nothing else would interpret it.
        budget = policy.QUICK

    def choose(_: Path) -> dict[str, object]:
        from halo_core._judge import inputs

        return {"ranges": list(inputs.choose(built, budget).items())}

    key = ["ranges", compiler.digest, workload.untuned.fingerprint, [*workload.open_ranges], budget]
    try:
        ranges = {n: (low, high) for n, (low, high) in leases.facts(key, choose)["ranges"]}
        chosen = built.with_ranges(ranges)
    except Exception as error:
        return structs.replace(built, program=None, error=as_halo_error(error))
    for position, (low, high) in ranges.items():
        if (type := workload.inputs[position].type) and not type.is_integer:
            leases.log.warn(
                f"floats from -1 to 1 give NaN or zeros, so these are from {low:g} to {high:g}."
            )
    return chosen


def findings(
    job: Job,
    built: Build,
    results: Sequence["Array"],
    budget: float,
    registry: Registry,
    *,
    traces: bool = True,
) -> Findings:
    """Judge a job's results and, where that cannot tell or the job asks for it, each dispatch."""
    from halo_core._judge.results import ResultJudge

    judge = ResultJudge(job, built, registry.checks, budget)
    found = judge.judge(results, lambda: computed(job, built, registry))
    is_wanted = job.deep or (job.case.deep and budget > policy.QUICK)
    is_needed = (
        found.doubts
        and not found.failures
        and (found.reference or policy.has_expected(job) or budget == policy.THOROUGH)
    )
    is_possible = not any(recipe.is_compiled for recipe in built.whole()[1].recipes)
    if traces and results and (job.deep or ((is_wanted or is_needed) and is_possible)):
        from halo_core._run import deep

        traced = deep.try_trace(built, runner_for(job.place, built.leases))
        deep.conclude(traced, built, results, found)
    return found


def computed(job: Job, built: Build, registry: Registry) -> list["Array"]:
    """Return the results of a reference that is a plugin's, or another device or toolchain."""
    from halo_core._judge import references
    from halo_core._run import outputs

    if not (other := job.reference_job):
        return references.from_plugin(registry.references[job.reference or ""], job, built)
    if other.place.problem:
        raise Unavailable(other.place.problem)
    there = reference_build(other, built)
    ran = runner_for(other.place, built.leases).run(there.runnable(), built.leases.scratch())
    if not ran.is_whole or ran.hazards:
        raise Unavailable(
            str(ran.hazards[0]) if ran.hazards else "it is too large to simulate whole."
        )
    return outputs.read(ran, there)


def reference_build(other: Job, built: Build) -> Build:
    """Build the job that is another's reference, on that one's inputs."""
    there = build(other, "check", built.leases)
    return there.with_inputs(built.runnable().inputs) if there.program else there
