from typing import Any

import click

from halo_core._cli.run import recording, run


@click.command("fetch")
@recording
@click.option("--refresh", is_flag=True, help="Download again each URL that has no sha256.")
def command(**values: Any) -> None:
    """Download and generate all that the cases need.

    After this, they run with --offline.
    """
    run("fetch", values)
