"""The journal: finished records by their jobs' fingerprint, in a file that outlasts a stop."""

from collections.abc import Callable, Iterable
from pathlib import Path

from halo_core._history import record_files
from halo_core._system import files
from halo_core._values.errors import UsageError
from halo_core._values.records import JobRecord, Record, tag_of, to_line


class Journal:
    """The user's `--resume` file, or a search's own in the data folder."""

    def __init__(
        self,
        path: Path,
        kinds: Iterable[type[Record]],
        belongs: Callable[[Record], bool] | None = None,
    ) -> None:
        """With `belongs` the file is the user's, and is refused unless every line is this run's."""
        self.path = path
        known: dict[str, type[Record]] = {tag_of(kind): kind for kind in kinds}
        problems: list[str] = []
        is_there = path.exists()
        self.records = record_files.read(
            [path] * is_there,
            problems.append,
            lambda tag: known.get(tag, JobRecord if tag == "job" else Record),
        )
        if belongs and is_there:
            self._refuse_foreign(belongs, problems)
        # An error or a skip is no verdict, so that job runs again.
        verdicts = (r for r in self.records if r.job and r.outcome not in ("error", "skip"))
        self._by_job = {record.job: record for record in verdicts}
        self.is_damaged = bool(problems)
        if problems:  # The next line must not run on from one that was cut short.
            self.replace(self.records)

    def _refuse_foreign(self, belongs: Callable[[Record], bool], problems: list[str]) -> None:
        with self.path.open("rb") as file:
            is_ours = bool(self.records) or b'{"format": '.startswith(file.read(11))
        for problem in problems:
            if not (is_ours and problem.endswith(f"{record_files.CUT_SHORT}.")):
                raise UsageError(f"cannot resume, since the file would lose a line: {problem}")
        if not all(map(belongs, self.records)):
            raise UsageError(
                f"{self.path} is from another run, and is left as it is. Give --resume the "
                "command, targets and options that wrote it."
            )

    def recall(self, job: str | None) -> Record | None:
        return self._by_job.get(job) if job else None

    def append(self, record: Record) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with files.writing(self.path), self.path.open("ab", buffering=0) as file:
            line = to_line(record).encode()
            while line:  # One write, unless the disk is full: pytest's workers share the file.
                line = line[file.write(line) :]

    def replace(self, records: Iterable[Record]) -> None:
        """Leave only these records in the file."""
        files.replace(self.path, "".join(map(to_line, records)).encode())

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
