"""The records of one or more runs, sorted into what every report shows."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

import attrs

from halo_core._record_files import is_comparison
from halo_core._records import Record
from halo_core._reports import corpus, figures


@attrs.frozen
class Digest:
    # Where a device has several SKUs among the records, each one's `device` names its SKU too.
    jobs: Sequence[Record]
    comparisons: Sequence[Record]
    corpora: Sequence[corpus.Summary]
    gaps: Sequence[str]  # Why records are missing. A report with any is not all green.

    @property
    def singles(self) -> list[Record]:
        """The jobs that get a row, which those of a corpus do not."""
        return [record for record in self.jobs if not corpus.name(record)]

    @property
    def unexpected(self) -> list[Record]:
        return worst_first(
            record for record in self.jobs if record["outcome"] in figures.UNEXPECTED
        )

    @property
    def headline(self) -> str:
        counts = Counter(record["verdict"] for record in self.comparisons)
        verdicts = [f"{counts[name]} {name}" for name in figures.VERDICTS if counts[name]]
        parts = [figures.tally(self.jobs), *verdicts, "incomplete" if self.gaps else ""]
        return ", ".join(filter(None, parts)) or "nothing ran"

    @property
    def context(self) -> dict[str, list[str]]:
        """What the runs were made with, each value once."""
        found = {
            "IREE": [job["toolchain"].get("version") for job in self.jobs],
            "SKU": [job["machine"].get("sku") for job in self.jobs],
            "Labels": [label for job in self.jobs for label in job.get("labels", ())],
        }
        kept = {name: list(dict.fromkeys(filter(None, values))) for name, values in found.items()}
        return {name: values for name, values in kept.items() if values}


def worst_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: figures.OUTCOMES.index(record["outcome"]))


def distinct(records: Iterable[Record]) -> list[Record]:
    """A record given twice counts once. A job that ran twice keeps both, so no failure is lost."""
    return list({json.dumps(record, sort_keys=True): record for record in records}.values())


def _comparison(record: Record) -> Record:
    """One that could not be made shows as an error, and not as merely inconclusive."""
    verdict = "error" if record.get("outcome") == "error" else record["verdict"]
    return {"device": "", **record, "verdict": verdict}


def digest(records: Sequence[Record], bins: int = corpus.BINS, gaps: Sequence[str] = ()) -> Digest:
    jobs = [record for record in records if not is_comparison(record)]
    skus: dict[str, set[str]] = {}
    for job in jobs:
        if sku := job["machine"].get("sku"):
            skus.setdefault(job["device"], set()).add(sku)
    jobs = [
        {**job, "device": f"{job['device']} ({sku})", "command": figures.argv(job)}
        if (sku := job["machine"].get("sku")) and len(skus[job["device"]]) > 1
        else job
        for job in jobs
    ]
    comparisons = [_comparison(record) for record in records if is_comparison(record)]
    comparisons.sort(key=lambda record: figures.VERDICTS.index(record["verdict"]))
    return Digest(jobs, comparisons, corpus.summarise(jobs, bins), gaps)
