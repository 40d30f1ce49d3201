"""The state of one `locate`: its notes, and the location and folder that it ends in."""

from collections.abc import Callable
from pathlib import Path

import attrs
from msgspec import structs

from halo_core._commands.locate import reproducer
from halo_core._commands.locate.isolation import Isolator
from halo_core._commands.locate.passes import Culprit
from halo_core._commands.locate.record import Location
from halo_core._judge import comparator, interpreting
from halo_core._plan.registry import Registry
from halo_core._run.trials import Trial
from halo_core._search.bug_folder import BugFolder

_MOST_CHARACTERS = 2000  # Of a note, which may hold a tool's log.


@attrs.frozen
class Inquiry:
    trial: Trial  # The whole job's.
    registry: Registry
    folder: Path
    notes: list[str] = attrs.field(factory=list)  # What was seen, and what was ruled out.
    files: dict[str, str] = attrs.field(factory=dict)  # For the folder, by name.

    def blame(self, found: Location, culprit: Culprit | None) -> Location:
        """Return a location with its pass. That leads the notes, and the folder gets its IR."""
        if not culprit:
            return found
        self.notes.insert(0 if culprit.name else len(self.notes), culprit.sentence)
        self.files.update({"before.mlir": culprit.before, "after.mlir": culprit.after})
        return structs.replace(found, pass_=culprit.name, pass_run=culprit.run)

    @property
    def message(self) -> str:
        return "\n".join(note[:_MOST_CHARACTERS] for note in self.notes)

    def isolator(self, module: int) -> Isolator:
        return Isolator(self.trial, module, self.registry)

    def conclude(self, found: Location, write: Callable[[BugFolder], None]) -> Location:
        """Return a location with its verdict and the notes, and a folder that `write` fills."""
        if self.trial.job.place.is_simulated and self.trial.ran:
            self.notes.append("The kernels' last MLIR ran in halo's simulator, and not on a card.")
        with BugFolder.drafted(self.folder) as folder:
            write(folder)
            for name in filter(self.files.get, self.files):
                folder.write(name, self.files[name])
            folder.write_issue(self.trial.job, self.message)
        verdict = "found" if found.phase else "unexplained"
        return structs.replace(
            found, verdict=verdict, message=self.message, folder=str(folder.path)
        )

    def report(self, found: Location, part: Trial | None = None) -> Location:
        """Conclude, with a folder that repeats a part of the job or, failing that, all of it."""
        trial = self.trial
        if not found.phase and trial.findings.evidence and self._agrees_with_interpreter():
            self.notes.append(
                "The results agree with the interpreter, so the expected outputs may be wrong, or "
                "their limits too tight, or the front end's lowering wrong."
            )

        def write(folder: BugFolder) -> None:
            for each in filter(None, [part, trial]):
                folder.clear()
                reproducer.write(folder, each)
                if (status := reproducer.try_script(folder, each)) != 0:
                    break
            if status == 0:
                self.notes.append("run.sh passes here: the job's results hide the fault.")
            elif status is None:
                self.notes.append("run.sh was not tried, since this machine lacks the device.")

        return self.conclude(found, write)

    def _agrees_with_interpreter(self) -> bool:
        trial = self.trial
        try:
            pairs = zip(trial.results or [], interpreting.interpret(trial.build), strict=False)
        except interpreting.NO_RESULT:
            return False
        return all(comparator.judge(*pair).answer == "right" for pair in pairs)
