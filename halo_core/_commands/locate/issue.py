"""The sections of a located fault's `issue.md`, for IREE's tracker."""

import difflib
import re
from collections.abc import Iterator

from packaging.version import Version

from halo_core._commands.locate import patterns, report, reproducer
from halo_core._commands.locate.record import Location
from halo_core._iree import releases, toolchains
from halo_core._iree.configs import Configured
from halo_core._run.trials import Trial
from halo_core._search.bisection import bisect
from halo_core._search.bug_folder import BugFolder, fenced

_MOST_LINES, _WIDEST = 120, 240  # Of a diff.


def title(found: Location) -> str:
    if found.pass_:
        return f"{report.FAULTS[found.kind or 'wrong']} in the pass {found.pass_}"
    return report.finding(found).partition(";")[0].rstrip(".")


def diff(before: str, after: str) -> str:
    """Return the lines that a pass changed, whatever the names of their values."""
    old, new = before.splitlines(), after.splitlines()
    was, now = ([re.sub(r"[%#]\w+", "", line).strip() for line in side] for side in (old, new))
    lines = []
    for group in difflib.SequenceMatcher(None, was, now).get_grouped_opcodes(1):
        lines.append(f"@@ -{group[0][1] + 1} +{group[0][3] + 1} @@")
        for kind, a, b, c, d in group:
            lines += [("-" if kind != "equal" else " ") + line for line in old[a:b]]
            lines += [f"+{line}" for line in new[c:d] if kind != "equal"]
    cut = [line if len(line) <= _WIDEST else f"{line[:_WIDEST]} ..." for line in lines]
    return "\n".join(cut[:_MOST_LINES] + ["..."] * (len(cut) > _MOST_LINES))


def sections(
    found: Location, job: Trial, shown: Trial, configured: Configured | None
) -> Iterator[tuple[str, str]]:
    """Yield headings with their Markdown. `run.sh` repeats the trial `shown`."""
    if found.diff:
        text = f"Run {found.pass_run} of the pass turns `before.mlir` into `after.mlir`:"
        yield "What the pass changes", f"{text}\n\n{fenced(found.diff, 'diff')}"
    lines = [
        f"In the {name}, output {number} {patterns.describe(trial.results[number], limits())}"
        for trial, name in {shown: "reproducer", job: "whole program"}.items()
        if trial.results
        for number, limits in trial.findings.evidence.items()
    ]
    if lines:
        yield "The wrong elements", "\n\n".join(lines)
    if configured and (configured.config or configured.pipeline):
        yield "The lowering config", fenced(f"{configured.pipeline}\n{configured.config}", "mlir")
    changes = [*(f"without {flag}" for flag in found.needs), *(f"with {c}" for c in found.cures)]
    if changes:
        yield "What cures it", "Each was tried alone. It is right:\n\n" + fenced("\n".join(changes))


def later_releases(folder: BugFolder, shown: Trial) -> str:
    """Return what `run.sh` does on the newer releases that are at hand. None is downloaded."""
    leases, own = shown.leases, shown.job.toolchain.version
    at_hand = {*releases.cached(leases.cache.store), toolchains.installed().version or ""} - {""}
    later = sorted((one for one in at_hand if own and Version(one) > Version(own)), key=Version)

    def passes(release: str) -> bool:
        return reproducer.try_script(folder, shown, releases.resolve(leases, release)) == 0

    if not later:
        return "No newer release was at hand to try." if own else ""
    if not passes(later[-1]):
        return f"`run.sh` fails on {later[-1]} too, the newest release that was at hand."
    last_bad, first_good = bisect(later[:-1], passes)
    return (
        f"Of the releases at hand ({', '.join([str(own), *later])}), the newest with the fault is "
        f"{[*later, own][last_bad]}: `run.sh` passes on {later[first_good]}."
    )
