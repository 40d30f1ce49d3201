"""Each job's outcomes, run after run and whatever its workload, and where they turned."""

from collections import Counter
from typing import NamedTuple

import attrs

from halo_core._history import series
from halo_core._history.series import Key, Point
from halo_core._values.cases import STAGES, reaches
from halo_core._values.records import JobRecord, Record

FAILING = ("fail", "xfail")


class Turn(NamedTuple):
    """A job began to fail, or stopped."""

    last: Point | None  # None if it never passed the stage at which it fails.
    first: Point


@attrs.define
class Outcomes:
    key: Key  # With no workload.
    corpus: str | None = None
    points: list[Point] = attrs.field(factory=list)  # Oldest first.

    @property
    def turns(self) -> list[Turn]:
        """A pass counts only for the stages that it reached, and an error or a skip for none."""
        turns: list[Turn] = []
        passes: dict[str, Point] = {}  # The latest, for each stage.
        failing: Point | None = None
        for point in (point for point in self.points if point.stage in STAGES):
            if point.outcome in FAILING:
                if not failing:
                    turns.append(Turn(passes.get(point.stage), point))
                failing = point
            elif point.outcome in ("pass", "xpass"):
                passes |= {stage: point for stage in STAGES if reaches(point.stage, stage)}
                if failing and reaches(point.stage, failing.stage):
                    turns.append(Turn(failing, point))
                    failing = None
        return turns


class OutcomeCollector:
    """Takes records in any order."""

    def __init__(self) -> None:
        self._jobs: dict[Key, Outcomes] = {}

    def add(self, record: Record) -> None:
        if isinstance(record, JobRecord) and record.time and record.outcome != "skip":
            key = series.key(record)._replace(workload="")
            if (found := self._jobs.get(key)) is None:
                found = self._jobs[key] = Outcomes(key)
            found.corpus = record.corpus or found.corpus
            found.points.append(series.point(record))

    @property
    def shared_skus(self) -> set[str]:
        """The SKUs that have several hosts."""
        hosts = {(key.sku, p.host) for key, one in self._jobs.items() for p in one.points if p.host}
        return {sku for sku, count in Counter(sku for sku, _ in hosts).items() if count > 1}

    def troubled(self) -> list[Outcomes]:
        """Return the jobs that did not always pass. A record that was given twice counts once."""
        found = [one for one in self._jobs.values() if any(p.outcome != "pass" for p in one.points)]
        for one in found:
            one.points = sorted(dict.fromkeys(one.points), key=lambda point: point.time)
        return sorted(found, key=lambda one: one.key)
