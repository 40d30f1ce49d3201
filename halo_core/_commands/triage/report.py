"""A triage's changes in every report, and each group's bug report."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from halo_core._commands.triage.record import WORDS, Change, Group, Triage
from halo_core._reports import failures, figures, table
from halo_core._reports.digest import Digest, marked
from halo_core._reports.markdown import code, details, escaped, heading, pre, table_row
from halo_core._reports.section import Section

_BECAME = {
    "wrong": "Wrong results or a crash",
    "uncompilable": "A compile failure",
    "slow": "A slowdown",
    "right": "A fix",
    "fast": "A speed-up",
}
_COLUMNS = ("Job", "Change", "Dispatch", "Notes")
_MOST_ROWS = 10  # Of one group, in a terminal.
_ISSUE_LIMIT = 20_000


def count_jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"


def title(group: Group) -> str:
    first = group.members[0]
    cause = f": {failures.shorten(group.cause, 160)}" if group.cause else ""
    return f"{_BECAME[first.symptom or '']} from {first.main_step.first_bad}{cause}"


def boundary(group: Group) -> str:
    step = group.members[0].main_step
    doubt = f" It may lie in {', '.join(step.between)}." if step.between else ""
    jobs = count_jobs(len(group.members))
    return f"{jobs} changed from {step.last_good} to {step.first_bad}.{doubt}"


def cells(change: Change) -> list[str]:
    """Return a job's row, for `_COLUMNS`."""
    amount = change.symptom or ""
    if change.ratio:
        ends = [f"{end:.2f}" for end in change.interval or () if end]
        amount = f"{change.ratio:.2f}x" + (f" [{', '.join(ends)}]" if ends else "")
    steps = ", ".join(
        f"{step.ratio:.2f}x at {step.first_bad}" for step in change.steps if step.ratio
    )
    reason = [failures.shorten(line, 200) for line in change.message.splitlines()[:1]]
    if change.first and not change.group:
        reason.append(f"It begins at {change.first}.")
    return [marked(change).label, amount, change.dispatch or "", steps or " ".join(reason)]


def _table(changes: Sequence[Change], *, words: bool = False) -> Iterator[str]:
    yield heading(*_COLUMNS)
    for change in changes:
        job, amount, *rest = cells(change)
        amount = f"{change.change} {amount}".strip() if words else amount
        yield table_row([code(job), amount, *map(code, rest)])


def issue(group: Group) -> str:
    """Return a bug report: when the change began, whom it touches, and one job's details."""
    first = group.members[0]
    lines = [
        f"# {escaped(title(group))}\n",
        escaped(boundary(group)),
        f"They were found by comparing {code(first.good)} with {code(first.bad)}.",
        *_table(group.members),
    ]
    old = code(first.main_step.last_good)
    if first.symptom == "right":
        lines.append(f"\nWhat follows is the fault as it was in {old}.")
    elif first.symptom == "fast":
        lines.append(f"\nThe gain was measured by going back: below, the head is {old}.")
    if group.details:
        lines.append(f"\nThe files in this folder are about {code(first.label)}.\n")
    else:
        lines.append(f"\n{pre(first.message)}" if first.message else "")
    untitled = re.sub(r"\A# .*\n+", "", group.details)
    return figures.printable("\n".join([*lines, untitled]))


def shown_issue(group: Group) -> str:
    whole = issue(group)
    return whole if len(whole) <= _ISSUE_LIMIT else f"{whole[:_ISSUE_LIMIT]}\n(The file has more.)"


class Changes(Section[Change]):
    command, words, template = "triage", WORDS, Path(__file__).with_suffix(".html")
    title, boundary = staticmethod(title), staticmethod(boundary)
    cells, shown_issue = staticmethod(cells), staticmethod(shown_issue)

    def __init__(self, records: Iterable[Change], whole: Triage | None = None) -> None:
        """Saved records lack what only the `whole` has: the count of jobs, and groups' details."""
        super().__init__(records)
        self._whole, members = whole, dict[str, list[Change]]()
        for change in self.records:
            if change.group:
                members.setdefault(change.group, []).append(change)
        saved = [
            Group(name=name, cause=own[0].group_cause, members=own, folder=own[0].folder or "")
            for name, own in members.items()
        ]
        self.groups = whole.groups if whole else saved

    def headline(self) -> list[str]:
        counts = ", ".join(super().headline()) or "none changed"
        if not (found := self._whole):
            return [counts]
        if not found.jobs:
            return [f"nothing new: this selection is triaged up to {found.good}."]
        return [f"IREE {found.good} to {found.bad}, {count_jobs(found.jobs)}: {counts}"]

    def ungrouped(self) -> dict[str, list[Change]]:
        """Return the changes that are in no group, under their headings."""
        loose = [change for change in self.records if not change.group]
        parts = {
            "Changed, and not traced": [change for change in loose if change.change != "undecided"],
            "Undecided": [change for change in loose if change.change == "undecided"],
        }
        return {name: changes for name, changes in parts.items() if changes}

    def text(self, paint: table.Paint = str, width: int | None = None) -> str:
        def rows(changes: Sequence[Change]) -> Iterator[str]:
            shown = [[change.change, *cells(change)] for change in changes[:_MOST_ROWS]]
            lines = table.columns([[""] * len(shown[0]), *shown], paint).splitlines()
            yield from (f"  {line}" for line in lines if line)
            if len(changes) > _MOST_ROWS:
                yield f"  and {len(changes) - _MOST_ROWS} more"

        parts = [
            [
                figures.printable(f"{title(group)}\n  {boundary(group)}"),
                *rows(group.members),
                f"  To send: {group.folder}/issue.md",
            ]
            for group in self.groups
        ]
        parts += [[f"{name}:", *rows(changes)] for name, changes in self.ungrouped().items()]
        gap = self._whole and self._whole.gap
        parts.append([*self.headline(), *([f"Incomplete: {gap}"] if gap else [])])
        return "\n\n".join("\n".join(lines) for lines in parts)

    def markdown(self) -> Iterator[str]:
        for group in self.groups:
            yield f"\n### {group.members[0].change}: {escaped(title(group))}"
            yield f"\n{escaped(boundary(group))}"
            yield from _table(group.members)
            yield details(f"{group.folder}/issue.md", pre(shown_issue(group)))
        for name, changes in self.ungrouped().items():
            yield f"\n### {name}"
            yield from _table(changes, words=True)

    def tests(self) -> Iterator[tuple[Change, str, str]]:
        outcomes = {"broke": "broken", "undecided": "inconclusive"}
        return ((one, outcomes.get(one.change, one.change), one.message) for one in self.records)


def digest_of(found: Triage) -> Digest:
    gaps = [f"{found.gap} The same command goes on from here."] if found.gap else []
    return Digest([], [Changes(found.changes, found)], [], gaps, "halo triage")
