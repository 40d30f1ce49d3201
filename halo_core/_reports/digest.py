"""The records of one or more runs, sorted into what every report shows."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, structs

from halo_core._reports import corpus, figures
from halo_core._reports.section import Section, sections_of
from halo_core._values.records import UNFIT, JobRecord, Record, to_dict
from halo_core._values.simulations import SIMULATED


class Digest(Struct, frozen=True):
    # Where a device has several SKUs among the records, each one's `device` names its SKU too.
    jobs: Sequence[JobRecord]
    sections: Sequence[Section[Any]]  # Those of every other command.
    corpora: Sequence[corpus.Summary]
    gaps: Sequence[str]  # Why records are missing. A report with any is not all green.
    title: str = "halo"
    as_saved: Sequence[JobRecord] = ()  # The jobs, with their devices' own names.

    @property
    def records(self) -> list[Record]:
        return [*self.jobs, *(record for section in self.sections for record in section.records)]

    @property
    def singles(self) -> list[JobRecord]:
        """The jobs that get a row, which those of a corpus do not."""
        return [record for record in self.jobs if not record.corpus]

    @property
    def unfit(self) -> list[JobRecord]:
        """The jobs that need another device, if others ran. In a terminal they get no rows."""
        found = [job for job in self.singles if job.outcome == "skip" and job.cause == UNFIT]
        return found if len(found) < len(self.jobs) else []

    @property
    def unexpected(self) -> list[JobRecord]:
        return worst_first(record for record in self.jobs if record.outcome in figures.UNEXPECTED)

    @property
    def ungated(self) -> str:
        """The one sentence on the figures that have no golden, if there are any."""
        jobs = [job for job in self.singles if job.outcome != "skip"]
        lacking = [[n for n in figures.gated(job) if not figures.gate(job, n)] for job in jobs]
        names = [
            word for name, word in figures.GATED.items() if any(name in own for own in lacking)
        ]
        if not names:
            return ""
        where = f" in {sum(map(bool, lacking))} of {len(jobs)} jobs" if len(jobs) > 1 else ""
        return f"Not gated{where}, having no golden: {', '.join(names)}."

    @property
    def headline(self) -> str:
        parts = [
            figures.tally(self.jobs),
            *(part for section in self.sections for part in section.headline()),
            "incomplete" if self.gaps else "",
        ]
        return ", ".join(filter(None, parts)) or "nothing ran"

    @property
    def context(self) -> dict[str, list[str]]:
        """What the runs were made with, each value once."""
        every = self.records
        times = sorted({figures.moment(record.time) for record in every if record.time})
        found: dict[str, list[str | None]] = {
            "Date": [" to ".join(dict.fromkeys(times[:1] + times[-1:]))],
            "IREE": [job.toolchain.version for job in self.jobs],
        }
        for name, values in (pair for one in self.sections for pair in one.context().items()):
            found.setdefault(name, []).extend(values)
        found["SKU"] = [record.machine.sku for record in every]
        found["Labels"] = [label for record in every for label in record.labels]
        kept = {name: list(dict.fromkeys(filter(None, values))) for name, values in found.items()}
        return {name: values for name, values in kept.items() if values}


def worst_first(records: Iterable[JobRecord]) -> list[JobRecord]:
    return sorted(records, key=lambda record: figures.OUTCOMES.index(record.outcome))


def distinct(records: Iterable[Record]) -> list[Record]:
    """A record given twice counts once. A job that ran twice keeps both, so no failure is lost."""
    return list(
        {json.dumps(to_dict(record), sort_keys=True): record for record in records}.values()
    )


def marked(record: Record) -> Record:
    """Return a record whose device says so if it was simulated: that must not pass for a card."""
    if not record.runner:
        return record
    words = figures.argv(record) if isinstance(record, JobRecord) else record.command
    return structs.replace(record, device=f"{record.device} ({SIMULATED})", command=words)


def digest(records: Sequence[Record], bins: int = corpus.BINS, gaps: Sequence[str] = ()) -> Digest:
    saved = [record for record in records if isinstance(record, JobRecord)]
    records = [*map(marked, records)]
    jobs = [record for record in records if isinstance(record, JobRecord)]
    skus: dict[str, set[str]] = {}
    for job in jobs:
        if sku := job.machine.sku:
            skus.setdefault(job.device, set()).add(sku)
    jobs = [
        structs.replace(job, device=f"{job.device} ({sku})", command=figures.argv(job))
        if (sku := job.machine.sku) and len(skus[job.device]) > 1
        else job
        for job in jobs
    ]
    return Digest(jobs, sections_of(records), corpus.summarise(jobs, bins), gaps, as_saved=saved)
