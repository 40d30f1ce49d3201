from typing import Any

import click

from halo_core._cli import options
from halo_core._cli.run import recording, run


@click.command("compile")
@recording
@options.cluster
def command(**values: Any) -> None:
    """Compile cases, and count their dispatches.

    This needs no device, weights or inputs.
    """
    run("compile", values)
