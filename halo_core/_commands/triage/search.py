"""Triage: which jobs changed between two toolchains, where each change began, and why."""

import contextlib
import math
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from msgspec import UNSET

from halo_core._cache.store import fingerprint
from halo_core._commands.bisect.candidates import Candidates
from halo_core._commands.bisect.probes import DispatchFinder, Lister, Probes, Reporter, blamed
from halo_core._commands.bisect.record import Boundary
from halo_core._commands.bisect.search import (
    VERDICTS,
    ToolchainSearch,
    least_step,
    size,
    state,
    symptom_of,
)
from halo_core._commands.compare.record import Comparison, Side
from halo_core._commands.compare.slowdown_folder import TITLE
from halo_core._commands.triage.record import Change, Group, Triage
from halo_core._commands.triage.report import count_jobs, issue
from halo_core._iree import diagnostics
from halo_core._search.bug_folder import BugFolder
from halo_core._system import files, ownership
from halo_core._values.errors import Exhausted, HaloError, Stopped, UsageError
from halo_core._values.jobs import Job
from halo_core._values.records import Fault
from halo_core._values.simulations import SIMULATOR

# Each symptom with its word, the most harmful first.
_CHANGES = {
    "wrong": "broke",
    "uncompilable": "broke",
    "slow": "slower",
    None: "undecided",
    "right": "fixed",
    "fast": "faster",
}
_GAIN_TITLE = "# A speed-up in IREE, measured by going back: the head is the older toolchain"


@attrs.define(eq=False)
class _Lead:
    change: Change
    ends: Comparison | None = None
    is_tried: bool = False
    evidence: str | None = None  # A folder about this job.

    @property
    def has_one_dispatch(self) -> bool:
        assert self.ends
        counts = (side.metrics.get("dispatches") for side in (self.ends.base, self.ends.head))
        return any(count and count.value == 1 for count in counts)

    @property
    def likeness(self) -> object:
        """What is known, before any search, to be equal for jobs with one cause."""
        assert self.ends
        return self.change.symptom, state(self.ends.base), _signature(_fault(self.ends), None)


def _failing(found: Comparison) -> Side:
    return found.base if symptom_of(found) == "right" else found.head


def _fault(found: Comparison) -> Fault | None:
    """Return the fault of the side that fails. A change in time has none."""
    return None if symptom_of(found) in VERDICTS else _failing(found).fault or None


def _signature(fault: Fault | None, dispatch: str | None) -> str:
    return diagnostics.in_dispatch(fault, dispatch).signature if fault else _kind(dispatch)


def _kind(dispatch: str | None) -> str:
    return diagnostics.operation(dispatch) if dispatch else ""


def _key(change: Change, fault: Fault | None) -> tuple[str | None, ...]:
    """Return what the jobs of one group share."""
    # A change in time that spans toolchains has no one first.
    step = change.main_step
    since = step.last_good if change.symptom in VERDICTS else None
    return _signature(fault, change.dispatch), change.symptom, step.first_bad, since


def _take_back(change: Change, step: Boundary, again: Comparison) -> None:
    """Drop a step that did not show a second time, and the change too if that was all of it."""
    change.first, change.steps = None, []
    doubt = f"{step.last_good} to {step.first_bad} showed no such change when tried again."
    if again.outcome == "error":
        doubt = f"Not traced: {again.message}"
    elif (step.last_good, step.first_bad) == (change.good, change.bad):
        change.change, change.symptom = "undecided", None
    change.message = f"{doubt}\n{change.message}".strip()


def _is_settled(found: Comparison) -> bool:
    """Tell whether a comparison that shows no change rules one out.

    A ratio just inside the threshold never gives `same`, so its interval may reach twice as far.
    """
    if found.outcome in ("error", "unchecked") or (state(found.base) is None) != (
        state(found.head) is None
    ):
        return False
    if found.verdict == "same" or found.ratio is None:
        return True
    limit = 1 + (found.threshold or 0)
    reach = max(map(size, found.interval)) if found.interval else math.inf
    return size(found.ratio) <= limit and reach <= limit**2


def _harm(members: Sequence[Change]) -> tuple[int, float, int]:
    """Return a key that sorts the most harmful first."""
    loss = sum(math.log(size(member.ratio)) for member in members)
    return list(_CHANGES).index(members[0].symptom), -loss, -len(members)


@attrs.define(kw_only=True)
class TriageSearch:
    """One triage. `findings` holds what is known, however `run` ends."""

    _probes: Probes
    _candidates: Candidates
    _jobs: Mapping[str, Job]
    _goods: Mapping[str, str]  # Where each job starts, by its label.
    _bad: str
    _threshold: float
    _times: bool
    _work: Path  # For each job's own evidence.
    _output: Path  # For each group's folder.
    _check: Callable[[], None]  # Raises when the run is over.
    _say: Callable[[str], None]
    _open: dict[str, _Lead] = attrs.field(init=False, factory=dict)  # All but the unchanged.
    _groups: dict[object, Group] = attrs.field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        for label, good in self._goods.items():
            job = self._jobs[label]
            change = Change(
                case=job.case.name,
                device=job.place.device.name,
                variant=job.variant.name,
                runner=SIMULATOR if job.place.is_simulated else UNSET,
                change="undecided",
                good=good,
                bad=self._bad,
                message="the run ended before it was checked.",
            )
            self._open[label] = _Lead(change)

    def run(self) -> None:
        """Do the work in order of harm, so that a deadline cuts off what matters least."""
        self._say(f"checking {count_jobs(len(self._goods))}")
        checked = self._compare_ends(list(self._goods), None)
        if all(found.cause == "usage" for found in checked.values()):
            raise UsageError(next(iter(checked.values())).message)
        self._follow_all("wrong", "uncompilable")
        if untimed := [label for label, found in checked.items() if self._needs_timing(found)]:
            self._say(f"timing {count_jobs(len(untimed))}")
            self._compare_ends(untimed, self._threshold)
        self._follow_all(*filter(None, _CHANGES))  # A job may break while it is timed.

    def findings(self, good: str, gap: str) -> Triage:
        groups = sorted(self._groups.values(), key=lambda group: _harm(group.members))
        loose = [[one.change] for one in self._open.values() if not one.change.group]
        every = sorted([*(group.members for group in groups), *loose], key=_harm)
        changes = [change for members in every for change in members]
        return Triage(
            good=good, bad=self._bad, jobs=len(self._goods), changes=changes, groups=groups, gap=gap
        )

    def _needs_timing(self, checked: Comparison) -> bool:
        is_right = state(checked.base) == state(checked.head) == "right"
        can_time = self._times and self._jobs[checked.label].case.last_stage == "measure"
        return is_right and can_time and checked.outcome == "pass" and checked.verdict != "same"

    def _compare_ends(
        self, labels: Sequence[str], threshold: float | None
    ) -> dict[str, Comparison]:
        answers: dict[str, Comparison] = {}
        for good in dict.fromkeys(self._goods[label] for label in labels):
            own = {label for label in labels if self._goods[label] == good}
            answers |= self._probes.compare(own, good, self._bad, threshold, among=len(self._goods))
        for label, found in answers.items():
            finding = self._open[label]
            finding.ends, change = found, finding.change
            change.ratio, change.interval = found.ratio, found.interval
            change.message = found.message
            if symptom := symptom_of(found):
                change.change, change.symptom = _CHANGES[symptom], symptom
            elif threshold is None and self._needs_timing(found):
                change.message = "it is right, but the run ended before it was timed."
            elif _is_settled(found):
                del self._open[label]
        self._check()
        return answers

    def _untried(self, *symptoms: str) -> list[_Lead]:
        """Return the changes still to follow: the largest first, then the smallest job."""

        def order(one: _Lead) -> object:
            assert one.ends
            binary = (one.ends.base.metrics or one.ends.head.metrics).get("binary_size")
            return _harm([one.change]), (binary and binary.value) or 0, one.change.label

        found = (one for one in self._open.values() if one.change.symptom in symptoms)
        return sorted((one for one in found if not one.is_tried), key=order)  # type: ignore[arg-type]

    def _follow_all(self, *symptoms: str) -> None:
        while untried := self._untried(*symptoms):
            first, *rest = untried
            first.is_tried = True
            with self._noting(first):
                self._follow(first, [one for one in rest if one.likeness == first.likeness])

    @contextlib.contextmanager
    def _noting(self, finding: _Lead) -> Iterator[None]:
        """Let the other jobs go on after an error that concerns this one."""
        try:
            yield
        except (Stopped, Exhausted):
            raise
        except HaloError as error:
            finding.change.message = f"Not traced: {error}\n{finding.change.message}".strip()

    def _follow(self, first: _Lead, others: Sequence[_Lead]) -> None:
        """Bisect one job, and explain it with the others that change at the same step."""
        change = first.change
        assert first.ends
        self._say(f"bisecting {change.label}, which became {change.symptom}")
        search = ToolchainSearch(
            self._candidates.names(change.good, change.bad),
            self._probes.probe(change.label),
            self._threshold,
            self._candidates.nights,
        )
        change.steps, change.skipped = search.follow(first.ends), search.skipped
        step, change.first = change.main_step, change.steps[0].first_bad
        is_timed = change.symptom in VERDICTS
        explain = self._attribute if is_timed else self._locate
        explain(first, [first], step)
        if not change.group:
            return
        # Any job would be confirmed at a range that was never narrowed.
        is_narrow = set(step.between) <= search.skipped.keys()
        if is_narrow and (others := [one for one in others if one.change.good == change.good]):
            self._say(f"trying {len(others)} more at {step.last_good} to {step.first_bad}")
            explain(first, others, step)

    def _accept(self, finding: _Lead, step: Boundary, ratio: float | None = None) -> None:
        if not finding.is_tried:
            finding.is_tried, finding.change.first = True, step.first_bad
            finding.change.steps = [Boundary(step.last_good, step.first_bad, ratio, step.between)]

    def _locate(self, first: _Lead, findings: Sequence[_Lead], step: Boundary) -> None:
        """Group the jobs whose state changes at a step, each by its diagnostic or its dispatch."""
        assert first.ends
        symptom, labels = first.change.symptom, {one.change.label for one in findings}
        faulty = step.last_good if symptom == "right" else step.first_bad
        threshold = self._threshold if first.ends.head.stage == "measure" else None
        # No search asks this question, so even the first job runs again.
        sides = (step.last_good, step.first_bad)
        found = self._probes.compare(labels, *sides, threshold, explains=True)
        self._check()
        confirmed = [one for one in findings if symptom_of(found[one.change.label]) == symptom]
        if first in findings and not confirmed:
            _take_back(first.change, step, found[first.change.label])
        for one in confirmed:
            self._accept(one, step)
        others = (one.change.label for one in confirmed if one is not first)
        runs = {label for label in others if state(_failing(found[label])) == "wrong"}
        traced = self._probes.locate(runs, faulty, DispatchFinder())
        self._check()
        for one in confirmed:
            change, fault = one.change, _fault(found[one.change.label])
            if change.label in traced:
                change.dispatch = traced[change.label].dispatch
            elif fault:
                change.dispatch = fault.dispatch
            if one is first or _key(change, fault) not in self._groups:
                task = Reporter(folder=self._work)
                located = self._probes.locate([change.label], faulty, task)[change.label]
                self._check()
                change.dispatch, one.evidence = located.dispatch, located.folder
                change.pass_ = located.pass_
            self._join(one, fault)

    def _attribute(self, first: _Lead, findings: Sequence[_Lead], step: Boundary) -> None:
        """Group the jobs whose time first changes at a step, each by its dispatch."""
        is_loss = first.change.symptom == "slow"
        # A gain is explained as the loss that undoing it would be.
        sides = (step.last_good, step.first_bad) if is_loss else (step.first_bad, step.last_good)
        least = min(least_step(one.change.ratio, self._threshold) for one in findings)
        labels = {one.change.label for one in findings}
        named = self._lone_dispatches(first, findings, step)
        found = self._probes.compare(named, *sides, least)
        found |= self._probes.compare(labels - named.keys(), *sides, least, explains=True)
        self._check()
        for one in findings:
            change, record = one.change, found[one.change.label]
            if one is not first and not self._begins_at(change, step, record):
                continue
            if record.verdict in ("same", "faster"):
                _take_back(change, step, record)
                continue
            self._accept(one, step, record.ratio and record.ratio ** (1 if is_loss else -1))
            old, new = blamed(record)
            change.dispatch = named.get(change.label) or (new if is_loss else old or new)
            one.evidence = record.folder or None
            self._join(one, None)

    def _lone_dispatches(
        self, first: _Lead, findings: Sequence[_Lead], step: Boundary
    ) -> dict[str, str]:
        """Return the dispatch of each job that has just one, of the kind blamed in the first job.

        Timing that alone would only repeat the job's own comparison.
        """
        if not (kind := _kind(first.change.dispatch)):
            return {}
        labels = {one.change.label for one in findings if one.has_one_dispatch}
        listed = self._probes.locate(labels, step.first_bad, Lister())
        names = {label: found.dispatch for label, found in listed.items()}
        return {label: name for label, name in names.items() if name and _kind(name) == kind}

    def _begins_at(self, change: Change, step: Boundary, record: Comparison) -> bool:
        """Tell whether a job's time changes most at a step, and had not changed so before it."""
        least = least_step(change.ratio, self._threshold)
        if record.verdict != "slower" or size(record.ratio) < 1 + least:
            return False
        if size(change.ratio) / size(record.ratio) > size(record.ratio):
            return False
        if step.last_good == change.good or size(change.ratio) / size(record.ratio) < 1 + least:
            return True
        earlier = self._probes.one(change.label, change.good, step.last_good, least)
        return symptom_of(earlier) != change.symptom

    def _join(self, finding: _Lead, fault: Fault | None) -> None:
        """Add a job to the group of its cause, and write that group's folder."""
        change = finding.change
        if (group := self._groups.get(key := _key(change, fault))) is None:
            kind = "" if fault and fault.symptom == "compile" else _kind(change.dispatch)
            words = [
                change.change,
                Path(change.main_step.first_bad).name,
                kind,
                fingerprint(key)[:4],
            ]
            name, details = re.sub(r"[^\w.]+", "-", " ".join(words)), ""
            with BugFolder.drafted(self._output / name) as folder:
                if finding.evidence and (evidence := Path(finding.evidence)).is_dir():
                    shutil.copytree(evidence, folder.path, dirs_exist_ok=True)
                    texts = (evidence / file for file in ("issue.md", "summary.md"))
                    details = next((text.read_text("utf-8") for text in texts if text.exists()), "")
                    if change.symptom == "fast":
                        folder.write("summary.md", details.replace(TITLE, _GAIN_TITLE, 1))
            cause = f"{kind} dispatches" if kind else fault.diagnostic if fault else ""
            path = str(folder.path)
            group = Group(name=name, cause=cause, members=[], folder=path, details=details)
            self._groups[key] = group
        group.members.append(change)
        change.group, change.folder, change.group_cause = group.name, group.folder, group.cause
        change.fault = diagnostics.in_dispatch(fault, change.dispatch) if fault else UNSET
        files.replace(Path(group.folder, "issue.md"), issue(group).encode())
        ownership.vouch(Path(group.folder))
