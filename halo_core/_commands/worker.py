import os
from pathlib import Path
from typing import Any

import click

from halo_core import _cluster
from halo_core._console import options
from halo_core._console.progress import Lines
from halo_core._iree.toolchains import is_release
from halo_core._plan import hardware
from halo_core._run.session import Session
from halo_core._system import machine


@click.command("worker")
@click.argument("scheduler")
@click.option(
    "--host", metavar="ADDRESS", help="Listen at this address of the machine; default 127.0.0.1."
)
@click.option("--name", metavar="NAME", help="Its name in messages and records; default HOST-PID.")
@options.jobs
@click.option("--sku", metavar="NAME", help="Take its cards to be this SKU.")
@options.many(
    "--iree", "toolchains", "VERSION_OR_PATH", "Offer this toolchain, and not the installed one."
)
@options.tls
def worker_command(
    scheduler: str, host: str | None, name: str | None, toolchains: tuple[str, ...], **values: Any
) -> None:
    """Offer this machine's cores and devices to a Dask scheduler.

    SCHEDULER is its address, such as tcp://127.0.0.1:8786. A worker runs whatever code the
    scheduler sends it, and the scheduler takes code from anyone who can connect.
    """
    _cluster.require()
    from halo_core._cluster import launch, protocol

    chosen = options.parse({**values, "iree": next(iter(toolchains), None)})
    name = name or f"{os.uname().nodename}-{os.getpid()}"
    lines = Lines()
    with Session(chosen, lines) as session:
        for choice in toolchains:
            session.find_toolchain(choice)
        devices = session.registry.devices
        places = hardware.survey(devices, session.probe, chosen.sku, devices)
        slots = {device: len(found) for device, found in places.items() if found}
        cards = {p.card.uri for found in places.values() for p in found if p.card}
        cores = chosen.jobs or machine.cores()
        offer = ", ".join(f"{count} {device}" for device, count in slots.items())
        names = map(session.named, toolchains)
        folders = [c if is_release(c) else str(Path(c).expanduser().absolute()) for c in names]
        launch.serve(
            scheduler,
            chosen,
            host=host,
            name=name,
            resources={protocol.CORES: cores, **slots},
            threads=cores + len(cards),
            own={"iree": folders, "sku": chosen.sku},
            say=lambda text: lines.say(f"{name} ({cores} core(s), {offer}) {text}"),
        )
    lines.say(f"{name} has stopped, since the scheduler has closed or dismissed it.")
