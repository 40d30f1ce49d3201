"""A job's outcome, from its error, its findings and its xfails."""

from collections.abc import Iterable

from halo_core._iree import backends
from halo_core._judge.findings import Findings
from halo_core._values.cases import reaches
from halo_core._values.devices import Device
from halo_core._values.errors import Failure, HaloError, UsageError
from halo_core._values.jobs import Job
from halo_core._values.records import Outcome
from halo_core._values.simulations import SIMULATOR


def outcome(
    job: Job, goal: str, stage: str, error: HaloError | None, findings: Findings
) -> tuple[Outcome, str]:
    """Return the outcome and the message of a job that was to reach `goal` and ended in `stage`."""
    doubt = "\n".join(one.reason for one in findings.doubts)
    if job.skip:
        return "skip", job.skip
    if error is None:
        for rule in job.xfails:
            is_open = rule.stage == "check" and (doubt or (rule.deep and not findings.is_deep))
            if rule.is_strict and reaches(goal, rule.stage) and not is_open:
                return "xpass", (
                    f"it was expected to fail at {rule.stage} ({rule.reason}), and passed. "
                    "Remove the xfail, or bound it by version."
                )
        return ("unchecked", doubt) if doubt else ("pass", "")
    is_misfit = isinstance(error, UsageError) and stage in ("run", "check")
    if not isinstance(error, Failure) and not (is_misfit and job.case.misfit_fails):
        return "error", str(error)
    for rule in job.xfails:
        if rule.explains(stage, str(error)):
            return "xfail", f"{rule.reason}\n{error}"
    return "fail", str(error)


def other_ways(job: Job, devices: Iterable[Device]) -> str:
    """Return what can be done with a case in place of running it on a device that is missing."""
    device, name = job.place.device, job.case.name.partition("@")[0]
    same = [other.name for other in devices if other.driver == device.driver]
    if not same or job.case.device:  # Such a case runs nowhere else.
        return ""
    usual = f"{device.driver}-{backends.of(device.driver).usual_chip}"
    target = next(choice for choice in (device.name, usual, same[0]) if choice in same)
    ways = {
        "Check its kernels with no card": f"check {name} --device {device.name} --on {SIMULATOR}",
        "Compile for one without running it": f"compile {name} --device {target}",
        "Or run on this CPU": f"bench {name}",
    }
    can_simulate = bool(backends.of(device.driver).usual_chip)
    return "".join(
        f"\n{way + ':':36} halo {words}" for way, words in [*ways.items()][not can_simulate :]
    )
