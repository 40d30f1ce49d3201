"""What a command's records show in every report. A record names its section's class."""

import pkgutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from halo_core._reports import figures
from halo_core._reports.table import Paint
from halo_core._values.records import Record

R = TypeVar("R", bound=Record)


class NextStep(NamedTuple):
    """A command that tells more about a record. Options that it does not take are left out."""

    purpose: str
    verb: str
    words: Sequence[str]


class Section(Generic[R]):
    """The records of one command. A subclass gives `text`, and overrides what else it can."""

    command = ""
    words: Sequence[str] = figures.OUTCOMES  # How its records can end, the worst first.
    template: Path | None = None  # Its part of the page, which gets it as `section`.

    def __init__(self, records: Iterable[R]) -> None:
        self.records = list(records)

    @property
    def worst_first(self) -> list[R]:
        order = [*self.words, *figures.OUTCOMES]
        return sorted(self.records, key=lambda record: order.index(record.word))

    def headline(self) -> list[str]:
        counts = Counter(record.word for record in self.worst_first)
        return [f"{count} {word}" for word, count in counts.items()]

    def context(self) -> dict[str, list[str | None]]:
        """Return what the records were made with, by heading."""
        return {}

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        raise NotImplementedError

    def unexplained(self) -> list[R]:
        """Return those whose messages `text` leaves to the list of failures."""
        return [record for record in self.records if record.outcome == "error"]

    def markdown(self) -> Iterator[str]:
        from halo_core._reports.markdown import pre

        yield f"\n### {self.command.capitalize()}\n\n{pre(self.text())}"

    def tests(self) -> Iterator[tuple[R, str, str]]:
        """Yield each record that JUnit counts, with the outcome that it counts as and its text."""
        return ((record, record.outcome, record.full_message) for record in self.records)

    @staticmethod
    def next_step(record: R) -> NextStep | None:
        return None


def class_of(record: Record) -> type[Section[Any]] | None:
    return pkgutil.resolve_name(record.section) if record.section else None


def sections_of(records: Iterable[Record]) -> list[Section[Any]]:
    groups: dict[type[Section[Any]], list[Record]] = {}
    for record in records:
        if kind := class_of(record):
            groups.setdefault(kind, []).append(record)
    return [kind(own) for kind, own in groups.items()]
