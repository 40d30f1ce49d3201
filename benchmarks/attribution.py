"""How often `halo compare` names a dispatch that was slowed on purpose, and how long that takes.

The head adds a chain of sines, times zero, to each value that one dispatch yields. Its results stay
the same.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

from halo_core._commands.compare.record import Comparison
from halo_core._commands.compare.task import plan
from halo_core._run.driver import SelectionRun
from halo_core._run.session import Session
from halo_core._system import files
from halo_core._system.folders import data_folder
from halo_core._system.progress import Observer
from halo_core._values.options import CompareOptions, Options, SideOptions
from halo_core._values.records import Record


class Clock(Observer):
    """Notes when a comparison has its verdict, and turns to the dispatches."""

    decided = 0.0

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        if text == "listing the dispatches":
            self.decided = time.monotonic()


def slowing(dispatch: int, sines: int) -> str:
    """Return a sed script for the executables of a module."""
    values = [r"\1", *(f"%sine{n}" for n in range(sines))]
    lines = [
        *(f"{new} = math.sin {old}" for old, new in itertools.pairwise(values)),
        "%zero = arith.constant 0.0",
        f"%nothing = arith.mulf {values[-1]}, %zero",
        r"%same = arith.addf \1, %nothing",
        "linalg.yield %same",
    ]
    body = r"\n".join(rf"{line} : \2" for line in lines)
    start = f"func.func @main.*_dispatch_{dispatch}_"
    return rf"/{start}/,$ s/linalg.yield (%\w+) : (f16|f32)/{body}/"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="sdxl.clip@mini")
    parser.add_argument("--dispatch", type=int, default=1, help="its number")
    parser.add_argument("--sines", type=int, default=1)
    parser.add_argument("--budget", type=float, default=30, help="seconds for each comparison")
    parser.add_argument("--comparisons", type=int, default=10)
    arguments = parser.parse_args()
    clock, hits = Clock(), 0
    options = Options(targets=(arguments.case,))
    with tempfile.TemporaryDirectory() as folder, Session(options, clock) as session:
        script = slowing(arguments.dispatch, arguments.sines)
        # The script's path is in the compile's key, so it lies where a later run finds it.
        files.replace(path := data_folder() / "slowing.sed", script.encode())
        head = SideOptions(flags=(f"--iree-hal-preprocess-executables-with=sed -E -f {path}",))
        deciding = CompareOptions(budget=arguments.budget, evidence=Path(folder))
        pairs, task = plan(session, SideOptions(), head, deciding)
        for _ in range(arguments.comparisons):
            records: list[Record] = []
            SelectionRun(pairs, [records.append], session, task).execute()
            (record,) = (found for found in records if isinstance(found, Comparison))
            if not record.dispatches:
                print(f"{record.word}: {record.message} {record.warnings}")
                continue
            share = (record.dispatches[0].loss_ms or 0) / record.loss_ms
            hits += f"_dispatch_{arguments.dispatch}_" in (record.dispatch or "") and share >= 0.7
            blamed = sum(bool(row.blamed) for row in record.dispatches)
            seconds = time.monotonic() - clock.decided
            print(
                f"{record.ratio:.2f}x; {record.dispatch or 'none'} has {share:.0%} of the loss; "
                f"{blamed} blamed; attribution took {seconds:.0f} s",
                flush=True,
            )
    print(f"first, with at least 70% of the loss: {hits} of {arguments.comparisons}")


if __name__ == "__main__":
    main()
