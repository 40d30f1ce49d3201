from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click

from halo_core._cli import options, output, reporting
from halo_core._cli.run import drive
from halo_core._reports import comparisons
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._values.options import Deciding, Setup
from halo_core._values.records import OK, UNAVAILABLE, Comparison, Record, exit_status


def _side(name: str) -> Callable[[options.F], options.F]:
    return options.group(
        options.one(
            f"--{name}", metavar="VERSION_OR_PATH", help=f"The {name}'s IREE; default --iree."
        ),
        options.one(f"--{name}-variant", metavar="NAME", help=f"The {name}'s variant."),
        options.many(f"--{name}-flag", f"{name}_flags", "FLAG", f"A compiler flag for the {name}."),
    )


sides = options.group(
    _side("base"),
    _side("head"),
    options.deciding,
    click.option(
        "--always-measure", is_flag=True, help="Time the sides even if they are identical."
    ),
)
strict = click.option("--strict", is_flag=True, help="Exit 3 if a comparison is inconclusive.")


@click.command("compare")
@sides
@click.option("--compile-only", is_flag=True, help="Compare what the compiler made; run nothing.")
@options.folder("evidence", "Where to put a folder for each slowdown; default the data folder.")
@strict
@options.job
@options.keeping
@options.baseline
@options.shard
@options.cluster
@options.on
@options.json_file
@reporting.comparison_formats
def command(**values: Any) -> None:
    """Compare two toolchains, variants or sets of flags.

    Both sides are checked, then timed in shuffled pairs until the answer is clear. A slowdown is
    traced to its dispatches. A head that is slower or broken exits 1.
    """
    from halo_core._investigate.compare import plan

    base, head, deciding = parse(values)
    run(values, lambda session: plan(session, base, head, deciding, timed_calls=True))


def parse(values: dict[str, Any]) -> tuple[Setup, Setup, Deciding]:
    """Take the options of `sides` out of a command's arguments."""
    base, head = (
        Setup(*(values.pop(name + part) for part in ("", "_variant", "_flags")))
        for name in ("base", "head")
    )
    return base, head, options.take(Deciding, values)


def run(
    values: dict[str, Any],
    plan: Callable[[Session], tuple[list[Unit], Task]],
    again: Sequence[str] = (),
) -> NoReturn:
    """Make the comparisons, show them, and exit."""

    def text(records: Sequence[Record]) -> str:
        found = [record for record in records if isinstance(record, Comparison)]
        width = reporting.width(to_stderr=values["json_file"] == "-")
        return "\n\n".join(comparisons.text(found, output.paint, width))

    records = drive(values, plan, text, again)
    is_undecided = any(r.word == "inconclusive" and r.outcome == "pass" for r in records)
    status = exit_status(records) or (UNAVAILABLE if values["strict"] and is_undecided else OK)
    raise click.exceptions.Exit(status)
