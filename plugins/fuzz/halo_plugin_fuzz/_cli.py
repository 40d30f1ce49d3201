import json
import math
import tempfile
from pathlib import Path
from typing import Any

import click
import msgspec

from halo_core import UsageError
from halo_core.commands import shared_options, workbench
from halo_plugin_fuzz import _likeness
from halo_plugin_fuzz._campaign import Campaign, State

_BUDGET, _TIMEOUT = 600.0, 60.0
_SETTINGS = ("seed", "base", "like", "devices", "iree", "flags", "on")


@click.command("fuzz")
@click.option(
    "--budget",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help=f"When to stop; default {_BUDGET:g}, or never with --programs.",
)
@click.option("--programs", type=click.IntRange(1), metavar="N", help="Stop after so many.")
@click.option("--seed", type=int, default=0, metavar="N", help="Which programs; default 0.")
@click.option("--base", metavar="TOOLCHAIN", help="Report only what this one gets right.")
@click.option("--like", metavar="CASE", help="Vary the sizes and types of this case's dispatches.")
@click.option(
    "-o",
    "--output",
    "evidence",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="A new or empty folder for the reproducers; default the data folder.",
)
@shared_options
def fuzz(**values: Any) -> None:
    """Find IREE's faults with generated programs.

    Each distinct fault is reduced, gets its pass named, and is confirmed by its own script. A step
    that takes over 60 s is a hang, unless --timeout says otherwise.
    """
    given, resumed = dict(values), values["resume"]
    if (
        click.get_current_context().get_parameter_source("timeout")
        is click.core.ParameterSource.DEFAULT
    ):
        values["timeout"] = _TIMEOUT
    state = _state(resumed, repr([given[name] for name in _SETTINGS]))
    with workbench(values) as bench, tempfile.TemporaryDirectory() as scratch:
        state.folder = str(bench.folder(Path(state.folder) if state.folder else given["evidence"]))
        Path(state.folder).mkdir(parents=True, exist_ok=True)
        if given["base"]:
            bench.check([], iree=given["base"])  # A wrong name is refused at once.
        options = {name: given[name] for name in ("iree", "plugins", "offline")}
        like = given["like"] and _likeness.dispatches(
            given["like"], Path(scratch, "like"), **options
        )
        campaign = Campaign(bench, state, given["seed"], Path(scratch), given["base"], like or ())

        def save() -> None:
            if resumed:
                lines = [*campaign.faults, campaign.summary]
                rows = [*map(msgspec.to_builtins, lines)]
                rows[-1]["state"] = msgspec.to_builtins(state)
                (new := resumed.with_name(f".{resumed.name}.new")).write_text(
                    "".join(f"{json.dumps(row)}\n" for row in rows), "utf-8"
                )
                new.replace(resumed)

        seconds = given["budget"] or (math.inf if given["programs"] else _BUDGET)
        try:
            campaign.run(seconds, given["programs"] or math.inf, save)
        finally:
            for record in (*campaign.faults, campaign.summary):
                bench.keep(record)
    if not campaign.summary.judged:
        raise click.exceptions.Exit(3)
    raise click.exceptions.Exit(1 if campaign.faults else 0)


def _state(path: Path | None, settings: str) -> State:
    """Return the state that an earlier run left in the last line of its --resume file."""
    if not path or not path.exists() or not (lines := path.read_bytes().splitlines()):
        return State(settings)
    try:
        state = msgspec.convert(json.loads(lines[-1])["state"], State)
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{path} was not written by halo fuzz --resume; name a new file."
        ) from None
    if state.settings != settings:
        raise UsageError(f"{path} is of a search with another seed, device, toolchain or flags.")
    return state
