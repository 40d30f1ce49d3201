from collections.abc import Callable, Sequence
from typing import Any

import click

from halo_core._console import options, reporting
from halo_core._console.running import running
from halo_core._system.ownership import claimed
from halo_core._values.options import CompareOptions, SideOptions
from halo_core._values.records import OK, UNAVAILABLE, Record, exit_status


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
@options.anywhere
@options.json_file
@reporting.comparison_formats
def compare_command(**values: Any) -> None:
    """Compare two toolchains, variants or sets of flags.

    Both sides are checked, then timed in shuffled pairs until the answer is clear. A slowdown is
    traced to its dispatches. A head that is slower or broken exits 1.
    """
    from halo_core._commands.compare.task import plan

    base, head, deciding = parse(values)
    with claimed(deciding.evidence), running(values) as console:
        console.drive(*plan(console.session, base, head, deciding, timed_calls=True))
    raise click.exceptions.Exit(status(console.records, is_strict=values["strict"]))


def parse(values: dict[str, Any]) -> tuple[SideOptions, SideOptions, CompareOptions]:
    """Take the options of `sides` out of a command's arguments."""
    base, head = (
        SideOptions(*(values.pop(name + part) for part in ("", "_variant", "_flags")))
        for name in ("base", "head")
    )
    return base, head, options.take(CompareOptions, values)


def status(records: Sequence[Record], *, is_strict: bool) -> int:
    is_undecided = any(r.word == "inconclusive" and r.outcome == "pass" for r in records)
    return exit_status(records) or (UNAVAILABLE if is_strict and is_undecided else OK)
