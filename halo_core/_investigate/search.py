"""What a search for a fault gathers, and how it ends: in a location and a folder."""

import tempfile
from pathlib import Path

import attrs
from msgspec import structs

from halo_core._investigate import fault_report
from halo_core._investigate.isolation import Isolator
from halo_core._judge import comparator, interpreting
from halo_core._plan.registry import Registry
from halo_core._run.trials import Trial
from halo_core._system.files import files_under
from halo_core._system.folders import data_folder
from halo_core._values.records import Location

_MOST_CHARACTERS = 2000  # Of a note, which may hold a tool's log.


@attrs.frozen
class Search:
    trial: Trial  # The whole job's.
    registry: Registry
    folder: Path | None
    notes: list[str] = attrs.field(factory=list)  # What was seen, and what was ruled out.

    @property
    def message(self) -> str:
        return "\n".join(note[:_MOST_CHARACTERS] for note in self.notes)

    def isolator(self, module: int) -> Isolator:
        return Isolator(self.trial, module, self.registry)

    def conclude(self, found: Location) -> tuple[Location, Path]:
        """Return a location with its verdict, the notes and a folder, which this makes."""
        parent = self.folder or data_folder() / "faults"
        parent.mkdir(parents=True, exist_ok=True)
        prefix = f"{self.trial.job.file_name}-"
        made = self.folder or Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        verdict = "found" if found.phase else "unexplained"
        return structs.replace(found, verdict=verdict, message=self.message, folder=str(made)), made

    def report(self, found: Location, part: Trial | None = None) -> Location:
        """Conclude, with a folder that repeats a part of the job or, failing that, all of it."""
        found, folder = self.conclude(found)
        trial = self.trial
        if not found.phase and trial.findings.evidence and self._agrees_with_interpreter():
            self.notes.append(
                "The results agree with the interpreter, so the expected outputs may be wrong, or "
                "their limits too tight, or the front end's lowering wrong."
            )
        for each in filter(None, [part, trial]):
            for path in files_under(folder):
                path.unlink()
            commands = fault_report.write_script(each, folder)
            if (status := fault_report.try_script(each, folder)) != 0:
                break
        if status == 0:
            self.notes.append("run.sh passes here: the job's results hide the fault.")
        elif status is None:
            self.notes.append("run.sh was not tried, since the device is on another machine.")
        fault_report.write_issue(trial.job, commands, self.message, folder)
        return structs.replace(found, message=self.message)

    def _agrees_with_interpreter(self) -> bool:
        trial = self.trial
        try:
            pairs = zip(
                trial.results or [], interpreting.interpret(trial.build, trial.leases), strict=False
            )
        except interpreting.NO_RESULT:
            return False
        return all(comparator.judge(*pair).answer == "right" for pair in pairs)
