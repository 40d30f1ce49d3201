"""The text of a pack's `run.sh`: the shell's functions, then each job's commands."""

import math
import random
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from halo_core._iree import backends, cards, runtime
from halo_core._remote.hosts import LIBRARY
from halo_core._remote.shipping import Shipped
from halo_core._run import timing
from halo_core._run.timing import Pace
from halo_core._values.devices import Device

_FUNCTIONS = Path(__file__).with_name("pack.sh")
# So that a clear change is decided, a comparison may take a few budgets to reach the fewest pairs.
_FEWEST_PAIRS, _MOST_PAIRS, _OVERRUN = 16, 500, 3
_NS = 1_000_000  # In a millisecond.
_MARK = "\0"  # No argument can hold it.

_HEAD = """\
#!/bin/sh
# Runs this pack's jobs, and writes results/ beside itself. Run again, it goes on where it was.
# Then `halo collect` judges the results, on the machine that made the pack.

unset CDPATH
case $0 in */*) cd -- "${0%/*}/" || exit 3 ;; esac
[ $# = 0 ] || { echo "run.sh takes no arguments." >&2 && exit 2; }
"""


def _variable(name: str) -> Any:
    """Return a stand-in for a value in a command, which the shell fills in."""
    return f"{_MARK}{name}{_MARK}"


def _words(argv: Sequence[str]) -> str:
    def word(text: str) -> str:
        parts = enumerate(text.split(_MARK))
        return "".join(f'"${part}"' if n % 2 else part and shlex.quote(part) for n, part in parts)

    return " \\\n    ".join(map(word, argv))


def commands(shipped: Shipped, pace: Pace) -> Iterator[str]:
    """Yield the functions that run and time a program. Each takes the name for its launch."""
    program, key, device = shipped.program, shipped.key, _variable("device")
    start = f'at=$folder/{key}/$1\n  shift\n  emulated %s "$at"'
    run = _words(runtime.command(runtime.RUN, program, device))
    yield f'run_{key}() {{\n  {start % "launch_measured"} {run} "$@"\n}}'
    flags = [f"{runtime.WARM_UP}={_variable('warm_up')}"] if pace.warm_up_ms else []
    program = structs.replace(program, benchmark_flags=(*flags, *program.benchmark_flags))
    counts = _variable("repetitions"), _variable("calls")
    time = _words(runtime.benchmark_command(program, device, *counts))
    yield f"time_{key}() {{\n  {start % 'launch'} {time}\n}}"


def intact(programs: Sequence[Shipped]) -> str:
    return " ".join(["intact", *sorted({str(path) for each in programs for path in each.files})])


def check(shipped: Shipped) -> str:
    program = shipped.program
    fits, echoed = "yes" if program.results_fit_npy else "no", " ".join(map(str, program.echoed))
    return f"check {shipped.key} {program.result_count} {fits} '{echoed}'"


def trace(shipped: Shipped) -> str:
    return f"trace {shipped.key} {shipped.program.result_count}"


def _pace(pace: Pace) -> str:
    return f"{round(pace.launch_ms * _NS)} {pace.repetitions} {pace.warm_up_ms / 1000:g}"


def measure(shipped: Shipped, pace: Pace, launches: int, spare: int, patience: int | None) -> str:
    return f"measure {shipped.key} {_pace(pace)} {launches} {spare} '{patience or ''}'"


def alternate(sides: Sequence[Shipped], pace: Pace, budget: float) -> str:
    order = f"{random.SystemRandom().getrandbits(_MOST_PAIRS):0{_MOST_PAIRS}b}"
    limits = f"{math.ceil(min(budget, 1e9) * 100)} {_FEWEST_PAIRS} {_OVERRUN}"
    return f"alternate {sides[0].key} {sides[1].key} {_pace(pace)} {limits} {order}"


def job(name: str, label: str, card: Sequence[str], steps: Sequence[str]) -> str:
    """Return a job whose steps go on until one fails. `card` is its driver, number and chip."""
    body = " &&\n    ".join(steps)
    return f"job_{name}() {{\n  {body}\n}}\njob {name} {shlex.join([label, *card])}"


def _listing(tool: Path, device: Device) -> Iterator[str]:
    argv = [f"results/.machine/{device.driver}", str(tool), *cards.listing_flags(device)]
    yield f"  emulated launch {shlex.join(argv)}"
    if vendors := backends.of(device.driver).vendor_listing:
        yield f"  {shlex.join(vendors)} >results/.machine/{vendors[0]} 2>/dev/null"


def whole(
    pack: str,
    *,
    architecture: str,
    emulator: Sequence[str],
    timeout: float,
    tool: Path,
    devices: Sequence[Device],
    jobs: Sequence[str],
) -> str:
    """Return the script. `tool` lists the cards of each device's driver."""
    settings = {
        "pack": pack,
        "architecture": architecture,
        "emulator": "\n".join(emulator),
        "timeout": math.ceil(timeout),
        "total": len(jobs),
        "fewest_repetitions": timing.FEWEST_REPETITIONS,
        "repetition_ns": round(timing.REPETITION_MS * _NS),
        "far_apart": timing.FAR_APART,
    }
    own = [
        *(f"{name}={shlex.quote(str(value))}" for name, value in settings.items()),
        "list_cards() {",
        *(line for device in devices for line in _listing(tool, device)),
        "}",
    ]
    parts = [_HEAD, "\n".join(own) + "\n", LIBRARY.read_text(), _FUNCTIONS.read_text()]
    return "\n".join([*parts, "start", *jobs, "finish\n"])
