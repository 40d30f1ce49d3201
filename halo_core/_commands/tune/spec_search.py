"""Writing a tuning spec: sharing the budget among dispatches, and proving the model's gain."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from halo_core._build.fingerprint import compile_flags
from halo_core._build.programs import build
from halo_core._commands.profile.record import DispatchTime
from halo_core._commands.tune import flag_search
from halo_core._commands.tune.arena import Arena, Search
from halo_core._commands.tune.dispatch_search import DispatchSearch
from halo_core._commands.tune.excerpts import Excerpts
from halo_core._commands.tune.record import Candidate, TunedDispatch, Tuning
from halo_core._iree import diagnostics, phases, specs
from halo_core._system import files, ownership
from halo_core._values.artifacts import File
from halo_core._values.jobs import Job
from halo_core._values.version import __version__

_LEAST_SHARE = 0.01  # Of the model's time. A smaller dispatch could not move the verdict.
_CONFIRMING = 4.0  # Seconds for each entry.
_PROOF, _PROOF_RUNS = 0.05, 40  # Besides its compile: a share of the time, and runs of the model.


class SpecSearch:
    def __init__(
        self, search: Search, arena: Arena, excerpts: Excerpts, listed: list[Candidate]
    ) -> None:
        """`arena` has the untuned job. `listed` gets the candidates, however the search ends."""
        self._search, self._arena, self._excerpts, self._listed = search, arena, excerpts, listed

    def run(self, record: Tuning, path: Path) -> None:
        searches = self._searches(record)
        try:
            self._explore(searches)
        finally:
            self._listed += (one for search in searches for one in search.candidates())
        ratios = {one: ratio for one in searches if one.best and (ratio := one.confirm())}
        record.left_alone |= {one.rows[0].name: one.obstacle for one in searches if one.obstacle}
        unsettled = [one for one in searches if not one.is_settled and not one.obstacle]
        if self._arena.job.place.is_emulated:
            right = sum(one.outcome == "pass" for one in self._listed)
            record.message = (
                f"nothing was timed, so there is no spec. {right} of {len(self._listed)} "
                "candidates are right here. To time them on a card, add --on ssh://HOST."
            )
        elif ratios:
            self._prove(record, ratios, path)
        elif record.verdict != "faster":
            is_tuned = any(one.is_settled for one in searches)
            record.verdict = "same" if is_tuned and not unsettled else "inconclusive"
            record.message = (
                "no config that was tried is faster than the compiler's own."
                if is_tuned or unsettled
                else "it has no dispatch that a spec can tune."
            )

    def _searches(self, record: Tuning) -> list[DispatchSearch]:
        """Return a search for each root operation that takes enough of the time."""
        excerpts = self._excerpts
        rows, (compiler, workload) = excerpts.profile(), excerpts.built.whole()
        roots = [
            {root.dispatch: root for root in compiler.roots(r.untuned)} for r in workload.recipes
        ]
        groups: dict[str, list[DispatchTime]] = {}
        for row in rows:
            if (root := roots[row.module - 1].get(row.name)) and excerpts.site(row):
                groups.setdefault(root.pattern, []).append(row)
            elif (row.share or 0) >= 5 * _LEAST_SHARE:
                record.left_alone[row.name] = "it has no reduction, or is dynamic or data-tiled."
        return [
            DispatchSearch(self._search, excerpts, roots[own[0].module - 1][own[0].name], own, job)
            for own in groups.values()
            if sum(1 if row.share is None else row.share for row in own) >= _LEAST_SHARE
            and (job := excerpts.job(own[:1]))
        ]

    def _explore(self, searches: Sequence[DispatchSearch]) -> None:
        """Give each round to the search that promises most."""
        search, untuned = self._search, self._arena.untuned
        proof = (
            1.5 * untuned.compile_seconds + _PROOF_RUNS * untuned.run_seconds + _PROOF * search.left
        )
        last = search.end - min(proof, search.left / 2) * (not self._arena.job.place.is_emulated)
        while live := [one for one in searches if not one.is_settled and not one.obstacle]:
            winners = [one.best for one in searches if one.best]
            if time.monotonic() > (end := last - _CONFIRMING * len(winners)):
                return
            max(live, key=lambda one: one.promise).step(winners, end)

    def _prove(self, record: Tuning, ratios: Mapping[DispatchSearch, float], path: Path) -> None:
        """Compare the whole model under the spec with the untuned one, and keep a faster spec."""
        searches = {_name(one, n): one for n, one in enumerate(ratios, 1)}
        entries = [_entry(name, one, ratios[one]) for name, one in searches.items()]
        text, job, matches = self._spec(entries)
        if len(kept := [entry for entry in entries if entry.name in matches.values()]) < len(
            entries
        ):
            for name in searches.keys() - matches.values():
                record.left_alone[searches[name].rows[0].name] = (
                    "its entry matches nothing in the model."
                )
            if not kept:
                record.message = record.message or "no entry matches the whole model."
                return
            text, job, matches = self._spec(kept)
        self._search.say(f"comparing the whole model, with {len(kept)} entries in its spec")
        seconds = self._search.left - 1.2 * self._arena.untuned.compile_seconds
        found = self._search.compare(self._arena.job, job, max(seconds, 2))
        if record.verdict == "faster" and not flag_search.improves(found, record):
            ratio = f" Its ratio is {found.ratio:.3f}." if found.ratio else ""
            record.message = f"a spec does not beat the flags.{ratio}"
            return
        flag_search.conclude(record, found, "the spec", self._search.threshold)
        configs = {entry.name: entry.config for entry in kept}
        record.dispatches = [
            TunedDispatch(
                name=name,
                config=configs[entry].lowering,
                ratio=ratios[searches[entry]],
                pipeline=configs[entry].translation,
                entry=entry,
            )
            for name, entry in matches.items()
        ]
        if record.verdict == "faster":
            files.replace(path, text.encode())
            ownership.vouch(path)
            record.spec = str(path.absolute())

    def _spec(self, entries: Sequence[specs.Entry]) -> tuple[str, Job, dict[str, str]]:
        """Return a spec's text, the job that has it, and each dispatch's entry."""
        excerpts, job = self._excerpts, self._excerpts.whole
        machine, text = self._arena.untuned.machine, specs.text(entries)
        supervisor = self._search.session.cache.supervisor
        text = (
            phases.reprinted(supervisor, job.toolchain, excerpts.write(text), in_place=True) or text
        )
        hardware = machine.gpu or f"{machine.cpu}, {machine.cores} cores"
        heading = [
            f" {__version__} for {job.case.name}, with IREE {job.toolchain.version or '(local)'}.",
            f"Target: {job.place.device.name}, {hardware}.",
            f"Flags: {' '.join(compile_flags(job, job.modules[-1]))}",
            "Give it to iree-compile as --iree-codegen-tuning-spec-path=FILE, beside those flags.",
        ]
        text = specs.commented(text, heading, entries)
        tuned = attrs.evolve(job, tuning_spec=File(excerpts.write(text)))
        compiler, workload = build(tuned, "compile", excerpts.built.leases, compiles=False).whole()
        return text, tuned, {d: e for r in workload.recipes for d, e in compiler.matches(r).items()}


def _name(search: DispatchSearch, number: int) -> str:
    return re.sub(r"\W", "_", f"match_{number}_{diagnostics.summary(search.rows[0].name)}")


def _entry(name: str, search: DispatchSearch, ratio: float) -> specs.Entry:
    assert search.best
    row, others = search.rows[0], len(search.rows) - 1
    where = " ".join(
        filter(
            None, [row.name, row.source and f"({row.source})", f"and {others} more" * bool(others)]
        )
    )
    comment = f"{where}: {ratio:.2f} of the time with the compiler's own config."
    return specs.Entry(name, search.root.pattern, search.best, " ".join(comment.splitlines()))
