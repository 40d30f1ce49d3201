"""What the simulator finds, as the judge's findings."""

from msgspec import structs

from halo_core._build.programs import Build
from halo_core._iree.runtime import Ran
from halo_core._judge.findings import Findings
from halo_core._run.runner import Runner
from halo_core._values.records import CheckRow
from halo_core._values.simulations import SHARE

_MOST_NAMED = 5


def with_hazards(found: Findings, ran: Ran, name: str = "hazards") -> Findings:
    """Return the findings with a run's hazards first, since they explain the rest."""
    if not ran.hazards:
        return found
    row = CheckRow(name=name, error=len(ran.hazards), limit=0, passed=False)
    failures = [*map(str, ran.hazards), *found.failures]
    return structs.replace(found, rows=[row, *found.rows], failures=failures)


def sampled(built: Build, runner: Runner, ran: Ran) -> tuple[Ran, Findings]:
    """Judge a call that was too large to simulate whole, by a sample of each kernel."""
    from halo_core._run.simulation import SimulatorRunner

    assert isinstance(runner, SimulatorRunner)
    compiler, workload = built.whole()
    streams = [compiler.ir(recipe, "stream") for recipe in workload.recipes]
    sample, found = runner.sample(built.runnable(), streams), Findings()
    kernels = sample.right + len(sample.hazards) + len(sample.left_out)
    found.warnings.append(
        f"it is too large to simulate whole. Its {kernels} distinct kernel(s) ran on random "
        f"operands, in {sample.counts[SHARE]:.2g}% of its workgroups;"
        " its own results were not computed."
    )
    if sample.right and not sample.hazards:
        found.rows.append(CheckRow(name="sampled kernels", error=0, limit=0, passed=True))
    for name, reason in [*sample.left_out.items()][:_MOST_NAMED]:
        found.doubt(f"{name} was not judged: {reason}", "void")
    if not kernels:
        found.doubt("it launches no kernel.", "void")
    ran = structs.replace(ran, simulated=sample)
    return ran, with_hazards(found, ran, "sampled kernels")
