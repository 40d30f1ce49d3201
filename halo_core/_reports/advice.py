"""The command to run next on a job that failed or got slower."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from halo_core._reports import figures
from halo_core._reports.section import NextStep, class_of
from halo_core._values.records import JobRecord, Record

# Returns the options that a command takes, and none if there is no such command.
Accepts = Callable[[str], Collection[str]]

_FAULTS = ("compile", "run", "check")  # The stages at which `locate` has something to find.


class Advice(NamedTuple):
    purpose: str
    command: str


def next_step(record: Record, accepts: Accepts) -> Advice | None:
    """Return what tells more about a record that failed, if a command does."""
    section = class_of(record)
    if not (step := section.next_step(record) if section else _for_job(record)):
        return None
    taken = accepts(step.verb)
    kept = [word for word in step.words if not word.startswith("-") or option(word) in taken]
    return Advice(step.purpose, figures.shell_line(record, ["halo", step.verb, *kept]))


def to_locate(words: Sequence[str], stage: str = "check") -> NextStep | None:
    # `locate` takes --output for its folder.
    kept = [word for word in words if option(word) != "--output"]
    step = NextStep("Find the dispatch or phase at fault", "locate", kept)
    is_compiled = bool(words) and words[0].lower().endswith(".vmfb")  # It needs the source.
    return step if stage in _FAULTS and not is_compiled else None


def to_profile(words: Sequence[str]) -> NextStep:
    return NextStep("See where the time goes", "profile", words)


def _for_job(record: Record) -> NextStep | None:
    if not isinstance(record, JobRecord) or record.outcome != "fail":
        return None
    words = figures.argv(record)[2:]
    if not (over := [row for row in record.gates if row.status == "fail"]):
        return to_locate(words, record.stage)
    # A baseline has runs behind it, which a golden need not have.
    if (
        any(row.metric == "latency" and row.source != "history" for row in over)
        and not record.corpus
    ):
        return to_profile(words)
    kept = [word for word in words if option(word) == "--history"]
    series = [record.corpus or record.case, f"--metric={over[0].metric}", *kept]
    return NextStep("See when it changed", "history", series)


def option(word: str) -> str:
    return word.partition("=")[0]
