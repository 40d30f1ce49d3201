from typing import Any, NoReturn

import click

from halo_core._commands.run.planning import plan
from halo_core._console import options, reporting
from halo_core._console.running import running
from halo_core._values.records import exit_status

_shared = options.group(
    options.job, options.shard, options.json_file, options.keeping, reporting.formats
)


def _run(goal: str, values: dict[str, Any]) -> NoReturn:
    with running(values) as console:
        console.drive(*plan(console.session, goal))
    raise click.exceptions.Exit(exit_status(console.records, needs_check=goal != "measure"))


@click.command("fetch")
@_shared
@click.option("--refresh", is_flag=True, help="Download again each URL that has no sha256.")
def fetch_command(**values: Any) -> None:
    """Download and generate all that the cases need.

    After this, they run with --offline.
    """
    _run("fetch", values)


@click.command("compile")
@_shared
@options.cluster
def compile_command(**values: Any) -> None:
    """Compile cases, and count their dispatches.

    This needs no device, weights or inputs.
    """
    _run("compile", values)


@click.command("check")
@_shared
@options.anywhere
@click.option("--deep", is_flag=True, help="Judge each dispatch too, on the inputs that it had.")
@options.many("--output", "outputs", "@FILE", "Save the next result, as .npy or raw elements.")
def check_command(**values: Any) -> None:
    """Run cases, and judge their results.

    A TARGET is a case (sdxl.vae@mini), a prefix (sdxl), a glob, a model's file or URL, or a
    folder of tests. The flags of iree-run-module and --iree-* flags may follow as they are.
    """
    _run("check", values)


@click.command("bench")
@_shared
@options.anywhere
@options.measuring
@options.baseline
@options.one("--peer", metavar="NAME", help="Time a plugin's runtime in turn with IREE.")
def bench_command(**values: Any) -> None:
    """Check cases, then time those that are right.

    A TARGET is a case (sdxl.vae@mini), a prefix (sdxl), a glob or a model's file.
    """
    _run("measure", values)
