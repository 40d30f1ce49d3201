from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import click

from halo_core._cli import options, output, reporting
from halo_core._cli.progress import progress
from halo_core._records import Record, exit_status
from halo_core._reports import comparisons, figures
from halo_core._session import Session


def _side(name: str) -> Callable[[options.F], options.F]:
    return options.group(
        click.option(
            f"--{name}", metavar="VERSION_OR_PATH", help=f"The {name}'s IREE; default --iree."
        ),
        click.option(f"--{name}-variant", metavar="NAME", help=f"The {name}'s variant."),
        options.many(f"--{name}-flag", f"{name}_flags", "FLAG", f"A compiler flag for the {name}."),
    )


@click.command("compare")
@_side("base")
@_side("head")
@options.deciding
@click.option("--always-measure", is_flag=True, help="Time the sides even if they are identical.")
@click.option("--compile-only", is_flag=True, help="Compare what the compiler made; run nothing.")
@click.option(
    "-o",
    "--output",
    "evidence",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to put a folder for each slowdown; default the data folder.",
)
@options.job
@options.shard
@options.cluster
@options.json_file
@reporting.comparison_formats
def command(**values: Any) -> None:
    """Compare two toolchains, variants or sets of flags.

    Both sides are checked, then timed in shuffled pairs until the answer is clear. A slowdown is
    traced to its dispatches. A head that is slower or broken exits 1.
    """
    from halo_core._compare import Comparer, Settings, Side

    chosen = options.parse(values)
    reports = reporting.Reports.parse(values, [*chosen.plugins, *chosen.expectations])
    for name in ("base", "head"):
        values[name] = Side(*(values.pop(name + part) for part in ("", "_variant", "_flags")))
    settings = Settings(**{k: v for k, v in values.items() if k in attrs.fields_dict(Settings)})
    records: list[Record] = []
    gaps = ["the run was stopped before its end."]
    try:
        with progress() as observer, Session(chosen, observer) as session:
            comparer = Comparer(session, settings)
            observer.total = len(comparer.pairs)
            with output.json_lines(values["json_file"]) as write:

                def emit(record: Record) -> None:
                    write(record)
                    records.append(record)
                    for text in record["warnings"]:
                        session.warn(text)
                    observer.finished(len(records), f"{figures.label(record)}: {record['verdict']}")

                comparer.run(emit)
                gaps = []
    finally:
        if records:
            text = "\n\n".join(comparisons.text(records, output.paint))
            reports.publish(records, gaps, list, text)
    raise click.exceptions.Exit(exit_status(records))
