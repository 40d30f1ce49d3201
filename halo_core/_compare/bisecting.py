"""Finding, in an ordered list of toolchains, the first in which a case went bad."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence

import attrs

from halo_core import _build
from halo_core._compare.comparing import Settings, Side
from halo_core._compare.pairs import Comparer
from halo_core._errors import HaloError, Stopped, Unavailable, UsageError
from halo_core._folders import data_folder
from halo_core._records import Record
from halo_core._session import Session
from halo_core._store import fingerprint
from halo_core._workload import Workload
from halo_core._workshop import Desk

# A step is worth naming if it holds this share of the whole loss, in log ratio, or is this large.
_LEAST_SHARE = 0.15
_LARGE_STEP = 0.10

# Compares two toolchains; with no threshold, it only checks them.
Probe = Callable[[str, str, float | None], Record]


@attrs.frozen
class Step:
    last_good: str
    first_bad: str
    ratio: float | None = None
    # Toolchains between the two: they were skipped, or none of them made a clear step.
    between: Sequence[str] = ()


@attrs.define
class Search:
    names: Sequence[str]
    probe: Probe
    threshold: float
    symptom: str | None = None  # "slow", "wrong" or "uncompilable".
    skipped: dict[str, str] = attrs.field(factory=dict)

    def steps(self) -> tuple[Record, list[Step]]:
        """The comparison of the two ends, and each step between them, oldest first."""
        ends = self.probe(self.names[0], self.names[-1], self.threshold)
        if ends["outcome"] == "error":
            raise (UsageError if ends["cause"] == "usage" else Unavailable)(ends["message"])
        if ends["base"]["outcome"] not in ("pass", "xpass"):
            raise UsageError(f"the good end, {self.names[0]}, is not good: {ends['message']}")
        if ends["verdict"] == "broken":
            self.symptom = "uncompilable" if ends["head"]["stage"] == "compile" else "wrong"
            return ends, [self._first_broken()]
        if ends["verdict"] != "slower":
            return ends, []
        self.symptom = "slow"
        least = max(self.threshold, min(ends["ratio"] ** _LEAST_SHARE - 1, _LARGE_STEP))
        return ends, list(self._slow_steps(0, len(self.names) - 1, ends["ratio"], least))

    def _middles(self, low: int, high: int) -> Iterator[int]:
        """The toolchains between two, nearest the middle first, less those that were skipped."""
        for index in sorted(range(low + 1, high), key=lambda index: abs(2 * index - low - high)):
            if self.names[index] not in self.skipped:
                yield index

    def _try(self, low: int, index: int, threshold: float | None) -> Record | None:
        """The comparison, or None if the later toolchain can say nothing about the symptom."""
        name = self.names[index]
        try:
            found = self.probe(self.names[low], name, threshold)
        except Stopped:
            raise
        except HaloError as error:
            self.skipped[name] = str(error)
            return None
        head = found["head"]
        other_fault = found["verdict"] == "broken" and (
            self.symptom == "slow" or (self.symptom == "wrong" and head["stage"] == "compile")
        )
        if found["outcome"] in ("error", "skip") or other_fault:
            self.skipped[name] = found["message"]
            return None
        return found

    def _step(self, low: int, high: int, ratio: float | None = None) -> Step:
        return Step(self.names[low], self.names[high], ratio, self.names[low + 1 : high])

    def _first_broken(self) -> Step:
        low, high = 0, len(self.names) - 1
        while (index := next(self._middles(low, high), None)) is not None:
            if found := self._try(0, index, None):
                compiles = found["head"]["stage"] != "compile"
                is_bad = found["verdict"] == "broken" and compiles == (self.symptom == "wrong")
                low, high = (low, index) if is_bad else (index, high)
        return self._step(low, high)

    def _slow_steps(self, low: int, high: int, ratio: float, least: float) -> Iterator[Step]:
        """Split a slow range, and go into each half that is slow itself."""
        for index in self._middles(low, high):
            if not (first := self._try(low, index, least)):
                continue
            second = self.probe(self.names[index], self.names[high], least)
            halves = [(low, index, first), (index, high, second)]
            if not (slow := [half for half in halves if half[2]["verdict"] == "slower"]):
                break
            for start, end, found in slow:
                yield from self._slow_steps(start, end, found["ratio"], least)
            return
        yield self._step(low, high, ratio)


class Journal:
    """A `Probe` that keeps its answers until the search ends, so that it can be resumed."""

    def __init__(
        self, session: Session, settings: Settings, told: Callable[[Record, bool], None]
    ) -> None:
        self._session, self._settings, self._told = session, settings, told
        job, *others = session.plan(runs=True)
        if others:
            raise UsageError(f"bisect takes one job, and this selects {len(others) + 1}.")
        if job.place.problem:
            raise Unavailable(f"{job.label}: {job.place.problem}")
        with Desk(session.shop, job.label) as desk:
            workload = Workload(job, desk)
            workload.fetch_sources()
            workload.fetch_data()
            question = fingerprint(
                workload.fingerprint,
                [value.content if value else None for value in workload.expected],
                repr((job.case.checks, job.case.run_flags, job.benchmark_flags, job.place.card)),
                settings.budget,
            )
        session.shop.observer.idle(job.label)
        self._folder = data_folder() / "bisects" / question[:32]

    def __call__(self, base: str, head: str, threshold: float | None) -> Record:
        names = fingerprint([base, head], [self._content(base), self._content(head)], threshold)
        path = self._folder / f"{names[:32]}.json"
        if path.exists():
            kept: Record = json.loads(path.read_bytes())
            self._told(kept, True)
            return kept
        settings = attrs.evolve(
            self._settings,
            base=Side(base),
            head=Side(head),
            threshold=threshold or 0.0,
            check_only=threshold is None,
            explain=False,
        )
        found: list[Record] = []
        Comparer(self._session, settings).run(found.append)
        self._session.shop.supervisor.check()
        if found[0]["outcome"] != "error":
            self._folder.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text(json.dumps(found[0]))
            path.with_suffix(".part").replace(path)
        self._told(found[0], False)
        return found[0]

    def _content(self, name: str) -> object:
        """A local build may have been rebuilt since."""
        return _build.toolchain_digest(self._session.shop.store, self._session.find_toolchain(name))

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
