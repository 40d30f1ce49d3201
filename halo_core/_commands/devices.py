from typing import Any

import click

from halo_core._console import options
from halo_core._console.reporting import width
from halo_core._console.running import running
from halo_core._reports.table import columns


@click.command("devices")
@options.plugins
@options.iree
@options.json_file
def devices_command(**values: Any) -> None:
    """List devices, and show which of them this machine has."""
    rows = [["device", "driver", "tags", "here", "sku"]]
    with running(values) as console:
        session, write = console.session, console.write
        for name, device in session.registry.devices.items():
            place = session.place(name, runs=True)
            card, tags = place.card, sorted(device.tags)
            found = [card.name, card.sku] if card else ["no (compile only)", ""]
            rows.append([name, device.driver, " ".join(tags), *found])
            write(
                {
                    "device": name,
                    "driver": device.driver,
                    "tags": tags,
                    "available": card is not None,
                    "sku": card and card.sku,
                    "message": place.problem or "",
                }
            )
    if values["json_file"] != "-":
        click.echo(columns(rows, width=width(to_stderr=False)))
