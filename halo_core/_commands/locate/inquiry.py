"""The state of one `locate`: its notes, and the location and folder that it ends in."""

from collections.abc import Callable
from pathlib import Path

import attrs
from msgspec import structs

from halo_core._commands.locate import cures, issue, reproducer
from halo_core._commands.locate.isolation import Isolator, Reduced
from halo_core._commands.locate.passes import Culprit
from halo_core._commands.locate.record import Location
from halo_core._iree import diagnostics, phases
from halo_core._iree import flags as iree_flags
from halo_core._iree.configs import Configured
from halo_core._judge import comparator, interpreting
from halo_core._plan.registry import Registry
from halo_core._run.trials import Trial
from halo_core._search.bug_folder import BugFolder
from halo_core._values.errors import Failure, Hang

_FEW_LINES = 30
_MOST_CHARACTERS = 2000  # Of a note, which may hold a tool's log.
# A job that is past either is too slow to compile for each change, so a part of it stands in.
_QUICK_SECONDS, _QUICK_BYTES = 5, 64 << 10


@attrs.define
class Inquiry:
    trial: Trial  # The whole job's.
    registry: Registry
    folder: Path
    notes: list[str] = attrs.field(factory=list)  # What was seen, and what was ruled out.
    _files: dict[str, str] = attrs.field(factory=dict)  # For the folder, by name.
    _configured: Configured | None = None

    def blame(self, found: Location, culprit: Culprit | None) -> Location:
        """Return a location with its pass. That leads the notes, and the folder gets its IR."""
        if not culprit:
            return found
        self.notes.insert(0 if culprit.name else len(self.notes), culprit.sentence)
        before, after = culprit.before, culprit.after
        if after:
            before, after = self._readable(before), self._readable(after)
            found = structs.replace(found, diff=issue.diff(before, after))
        self._files |= {"before.mlir": before, "after.mlir": after}
        return structs.replace(found, pass_=culprit.name, pass_run=culprit.run)

    def _readable(self, ir: str) -> str:
        leases = self.trial.leases
        (path := leases.scratch() / "pass.mlir").write_text(ir, "utf-8")
        return phases.reprinted(leases.cache.supervisor, self.trial.job.toolchain, path) or ir

    @property
    def message(self) -> str:
        return "\n".join(diagnostics.trimmed(note)[:_MOST_CHARACTERS] for note in self.notes)

    def isolator(self, module: int) -> Isolator:
        return Isolator(self.trial, module, self.registry)

    def is_short(self, module: int) -> bool:
        """Tell whether a source is not worth reducing where each try may take a time limit."""
        recipe = self.trial.build.whole()[1].recipes[module]
        path = recipe.files[recipe.source].path
        return path.stat().st_size < _QUICK_BYTES and path.read_bytes().count(b"\n") <= _FEW_LINES

    def conclude(self, found: Location, write: Callable[[BugFolder], Trial | None]) -> Location:
        """Return a location with its verdict and the notes, and a folder that `write` fills.

        That returns the trial whose fault the script was seen to repeat.
        """
        if self.trial.job.place.is_simulated and self.trial.ran:
            self.notes.append("The kernels' last MLIR ran in halo's simulator, and not on a card.")
        found = structs.replace(found, verdict="found" if found.phase else "unexplained")
        found.dispatch = found.dispatches[0] if found.dispatches else None
        if found.dispatch:
            compiler, workload = self.trial.build.whole()
            places = (compiler.places(recipe).get(found.dispatch) for recipe in workload.recipes)
            found.source = next(filter(None, places), None)
        found.kind = "hang" if isinstance(self.trial.error, Hang) else found.kind
        with BugFolder.drafted(self.folder) as folder:
            shown = write(folder)
            for name in filter(self._files.get, self._files):
                folder.write(name, self._files[name])
            sections = issue.sections(found, self.trial, shown or self.trial, self._configured)
            releases = issue.later_releases(folder, shown) if shown else ""
            folder.write_issue(self.trial, issue.title(found), self.message, sections, releases)
        return structs.replace(found, message=self.message, folder=str(folder.path))

    def report(self, found: Location, part: Reduced | None = None) -> Location:
        """Conclude, with a folder that repeats a part of the job or, failing that, all of it."""
        trial = self.trial
        if not found.phase and trial.findings.evidence and self._agrees_with_interpreter():
            self.notes.append(
                "The results agree with the interpreter, so the expected outputs may be wrong, or "
                "their limits too tight, or the front end's lowering wrong."
            )
        else:
            found = self._with_cures(found, part)
        found = structs.replace(found, operation=found.operation or (part and part.operation))

        def write(folder: BugFolder) -> Trial | None:
            for each in [part.last, trial] if part else [trial]:
                folder.clear()
                reproducer.write(folder, each)
                if (status := reproducer.try_script(folder, each)) != 0:
                    break
            if status == 0:
                self.notes.append("run.sh passes here: the job's results hide the fault.")
            elif status is None:
                self.notes.append("run.sh was not tried, since this machine lacks the device.")
            return each if status else None

        return self.conclude(found, write)

    def _with_cures(self, found: Location, part: Reduced | None) -> Location:
        trial, recipes = self.trial, self.trial.build.whole()[1].recipes
        seconds = sum(module.seconds for module in trial.build.modules)
        size = sum(recipe.files[recipe.source].path.stat().st_size for recipe in recipes)
        is_quick = seconds < _QUICK_SECONDS if trial.build.modules else size < _QUICK_BYTES
        if not (is_quick and isinstance(trial.error, Failure) and not trial.findings.doubts):
            if not part:
                return found
            trial = part.first
        # What such a tool does to an executable may hinge on any change.
        has_tool = any(iree_flags.runs_a_tool(flag) for one in recipes for flag in one.flags)
        dispatch, phase = next(iter(found.dispatches), None), "input" if has_tool else found.phase
        remedies = cures.search(self.trial.job, trial, phase, dispatch, self.registry)
        if trial is not self.trial and (remedies.needs or remedies.cures):
            self.notes.append("Its needs and cures were tried on the operations at fault alone.")
        self._configured = remedies.configured
        return structs.replace(found, needs=remedies.needs, cures=remedies.cures)

    def _agrees_with_interpreter(self) -> bool:
        trial = self.trial
        try:
            pairs = zip(trial.results or [], interpreting.interpret(trial.build), strict=False)
        except interpreting.NO_RESULT:
            return False
        return all(comparator.judge(*pair).answer == "right" for pair in pairs)
