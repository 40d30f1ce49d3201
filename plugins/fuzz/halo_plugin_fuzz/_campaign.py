"""The search: batches of programs, each hit confirmed alone, and one report for each cause."""

import hashlib
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

from msgspec import Struct, convert, field, structs, to_builtins

from halo_core import UsageError
from halo_core.commands import JobRecord, Location, Workbench
from halo_plugin_fuzz import _causes, _generation
from halo_plugin_fuzz._causes import Cause
from halo_plugin_fuzz._programs import Program, as_case, at_line
from halo_plugin_fuzz._records import Found, Summary

# These are fixed, so that a seed gives the same programs on any machine. Workers share a round.
_BATCH, _BATCHES, _LOCATED_AT_ONCE = 12, 6, 2
_MOST_ERRORS = 24  # Jobs in a row that could not be tried: something is wrong with the set-up.

Hit = tuple[Program, JobRecord]  # A program that fails alone.


class State(Struct):
    """All that a search has learnt, which `--resume` goes on from."""

    settings: str
    summary: Summary = field(default_factory=Summary)
    batches: int = 0
    tried: dict[str, int] = field(default_factory=dict)
    causes: list[Cause] = field(default_factory=list)
    groups: list[list[Program]] = field(default_factory=list)  # To be checked.
    hits: list[Hit] = field(default_factory=list)  # To be located.
    folder: str = ""


class Campaign:
    def __init__(
        self,
        bench: Workbench,
        state: State,
        seed: int,
        scratch: Path,
        base: str | None,
        dispatches: Sequence[str],
    ) -> None:
        self._bench, self._state, self._seed, self._scratch = bench, state, seed, scratch
        self._base, self._dispatches, self._summary = base, dispatches, state.summary
        self._errors = 0

    def run(self, seconds: float, programs: float, save: Callable[[], None]) -> None:
        """Go on until either limit, which counts what an earlier run did too."""
        state, summary = self._state, self._summary
        start = time.monotonic() - summary.seconds
        while summary.seconds < seconds and (
            summary.programs < programs or state.groups or state.hits
        ):
            if len(state.hits) >= _LOCATED_AT_ONCE or (
                state.hits and self._is_ending(seconds, programs)
            ):
                self._examine()
            else:
                self._generate(programs)
                self._check()
            summary.seconds = round(time.monotonic() - start, 1)
            save()
            self._bench.say(str(self.summary))
        # What has failed in a batch is worth the few seconds that it takes to confirm and report.
        if state.hits and not self.summary.faults:
            self._examine()
            summary.seconds = round(time.monotonic() - start, 1)
            save()

    def _is_ending(self, seconds: float, programs: float) -> bool:
        return self._summary.programs >= programs or self._summary.seconds > 0.8 * seconds

    @property
    def faults(self) -> list[Found]:
        ranked = sorted(self._state.causes, key=lambda cause: _causes.RANKS.index(cause.symptom))
        return [cause.record for cause in ranked if cause.record]

    @property
    def summary(self) -> Summary:
        state, waiting = self._state, sum(map(len, self._state.groups))
        return structs.replace(
            self._summary,
            programs=self._summary.programs - waiting,
            faults=len(self.faults),
            unexamined=len(state.hits),
        )

    def _generate(self, most: float) -> None:
        state, tried, tags = self._state, Counter(self._state.tried), self._bench.device_tags
        for _ in range(_BATCHES):
            if count := int(min(_BATCH, most - self._summary.programs)):
                seed, state.batches = f"{self._seed} {state.batches}", state.batches + 1
                programs = _generation.batch(
                    seed, count, tags, tried, state.causes, self._dispatches
                )
                if not programs:
                    raise UsageError("none of the case's dispatches can be given other sizes.")
                state.groups.append(programs)
                self._summary.programs += len(programs)
        state.tried = dict(tried)

    def _check(self) -> None:
        groups = self._state.groups
        cases = [as_case(group, self._scratch, f"fuzz.batch{n}") for n, group in enumerate(groups)]
        records, self._state.groups = self._bench.check(cases), []
        for group, record in zip(groups, records, strict=True):
            self._errors = (self._errors + 1) * (record.outcome == "error")
            if self._errors > _MOST_ERRORS:
                raise UsageError(f"no program can be tried: {record.message}")
            if len(group) == 1:
                self._take(group[0], record)
            else:
                self._state.groups += filter(None, self._suspects(group, record))

    def _suspects(self, group: list[Program], record: JobRecord) -> list[list[Program]]:
        """Count the programs that a batch clears, and return the groups to check again."""
        if record.outcome == "pass":
            self._summary.judged += len(group)
            return []
        rows = [row for row in record.checks if row.name in ("rounding", "shape", "input")]
        if not rows or any(not row.passed for row in record.checks if row not in rows):
            line = re.search(r"\.mlir:(\d+):\d+: error", record.message)
            if line and (blamed := at_line(group, int(line[1]))) is not None:
                return [[group[blamed]], group[:blamed] + group[blamed + 1 :]]
            return [group[start::3] for start in range(3)]
        results = [n for n, program in enumerate(group) for _ in program.results]
        inputs = [n for n, program in enumerate(group) for _ in program.inputs]
        owners = [(inputs if row.name == "input" else results)[row.output] for row in rows]
        failed = {owner for owner, row in zip(owners, rows, strict=True) if not row.passed}
        is_judged = [owners.count(n) == len(program.results) for n, program in enumerate(group)]
        if cause := next((c for c in self._state.causes if _causes.OVERWRITE in c.symptom), None):
            for number in {n for n, row in zip(owners, rows, strict=True) if row.name == "input"}:
                failed.remove(number)
                is_judged[number] = True
                self._count(cause)
        self._summary.judged += sum(is_judged[n] for n in range(len(group)) if n not in failed)
        return [[group[number]] for number in sorted(failed)]

    def _take(self, program: Program, record: JobRecord) -> None:
        """Count a program that was checked alone."""
        if record.outcome != "pass" and _causes.is_unsupported(record):
            self._summary.unsupported += 1
            named = _causes.operations_in(record.fault.diagnostic if record.fault else "")
            self._cause("unsupported", "compile").learn(program, named & program.features)
            return
        self._summary.judged += record.outcome in ("pass", "fail", "xfail", "xpass")
        self._summary.known += record.outcome == "xfail"
        if record.outcome == "fail" and record.fault and not self._is_explained(program, record):
            self._state.hits.append((program, record))

    def _is_explained(self, program: Program, record: JobRecord) -> bool:
        cause = next((one for one in self._state.causes if one.explains(program, record)), None)
        if cause:
            self._count(cause)
            cause.generalise(program)
        return cause is not None

    def _count(self, cause: Cause) -> None:
        self._summary.known += cause.is_known
        if cause.record:
            cause.record.programs += 1

    def _cause(self, key: str, symptom: str) -> Cause:
        causes = self._state.causes
        if not (same := [cause for cause in causes if cause.key == key]):
            causes += (same := [Cause(key, symptom)])
        return same[0]

    def _examine(self) -> None:
        """Locate the next few hits. Those that wait may then turn out to have the same cause."""
        hits = sorted(self._state.hits, key=lambda hit: (_causes.rank(hit[1]), len(hit[0].body)))
        chosen, waiting = list[Hit](), list[Hit]()
        for hit in hits:
            is_apart = not any(_causes.are_alike(hit[1], other) for _, other in chosen)
            (chosen if is_apart and len(chosen) < _LOCATED_AT_ONCE else waiting).append(hit)
        cases = [as_case([program], self._scratch) for program, _ in chosen]
        if self._base:
            are_new = [one.outcome == "pass" for one in self._bench.check(cases, iree=self._base)]
            self._summary.known += are_new.count(False)
            chosen, cases = [*compress(chosen, are_new)], [*compress(cases, are_new)]
        located = self._bench.locate(cases, self._scratch / "located")
        for (program, record), found in zip(chosen, located, strict=True):
            # Only a fault that the folder's own script repeats is reported.
            if found.folder and found.kind and "run.sh passes" not in found.message:
                self._add(program, record, found)
        self._state.hits = [hit for hit in waiting if not self._is_explained(*hit)]

    def _add(self, program: Program, record: JobRecord, found: Location) -> None:
        assert record.fault and found.folder
        key = _causes.key_of(found, program)
        cause = self._cause(key, _causes.symptom_of(record))
        cause.signatures.add(record.fault.signature)
        cause.learn(program, _causes.essentials(found))
        if cause.record or cause.is_known:
            return self._count(cause)
        words = re.sub(r"\W+", "-", key.partition(" compile: ")[0].removeprefix("iree-"))
        if found.kind == "compile":
            words += f"-{hashlib.sha256(key.encode()).hexdigest()[:4]}"
        name = f"{found.kind}.{words}"
        (again,) = self._bench.check([as_case([program], self._scratch, f"fuzz.found.{name}")])
        if again.outcome == "xfail":
            cause.is_known = True
            return self._count(cause)
        folder = Path(self._state.folder, name)
        shutil.rmtree(folder, ignore_errors=True)  # An interrupted run may have begun it.
        shutil.move(found.folder, folder)
        (folder / "program.mlir").write_text(program.function("@main"), "utf-8")
        own = {"record": Found().record, "case": f"fuzz.found.{name}", "folder": str(folder)}
        cause.record = convert(to_builtins(found) | own, Found)
        self._bench.say(f"found {cause.record.case}")
        return None
