"""Naming the pass in which a compile fails or hangs."""

import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from halo_core._build.programs import Build
from halo_core._build.recipes import Recipe
from halo_core._iree import passes, phases
from halo_core._iree.compiler import PRINTED
from halo_core._values.errors import Hang, Unavailable

_MOST_PRINTED = 1 << 30
_REPLAY_SECONDS = 2


class Culprit(NamedTuple):
    """A sentence on the pass at fault, and its name if that is sure."""

    sentence: str
    name: str | None = None
    run: int | None = None
    before: str = ""
    after: str = ""


def _guard(folder: Path, grown: list[float]) -> Callable[[], None]:
    """Return a watcher of a compile that prints. It keeps the size, and when that last changed."""

    def watch() -> None:
        if (size := (folder / PRINTED).stat().st_size) > _MOST_PRINTED:
            raise Unavailable("the IR of all its passes is over 1 GiB.")
        if size != grown[0]:
            grown[:] = size, time.monotonic()

    return watch


def printed(built: Build, recipe: Recipe, flags: Sequence[str]) -> Path:
    """Compile with more flags, and return the folder that has the log."""
    folder, compiler = built.leases.scratch(), built.whole()[0]
    compiler.print_in(folder, recipe, flags, _guard(folder, [0, 0]))
    return folder


def failing(built: Build, recipe: Recipe) -> Culprit | None:
    """Return the pass that reports an error or crashes, if it is a pass that does."""
    built.leases.log.say("finding the pass that fails")
    try:
        path = printed(built, recipe, passes.REPRODUCING) / passes.REPRODUCER
        before = path.read_text(errors="replace") if path.exists() else ""
        if not (name := passes.reproduced(before)):
            return _crashing(built, recipe)
        counting = (f"--mlir-print-ir-before={name}", *passes.WHOLE_MODULE, *phases.BRIEF)
        runs = [dump.run for dump in passes.dumps(printed(built, recipe, counting) / PRINTED)]
    except (Hang, Unavailable) as error:
        return Culprit(f"The pass was not found: {error}")
    sentence = f"It fails in the pass {name}. `{passes.REPLAY}` runs that alone."
    return Culprit(sentence, name, runs[-1] if runs else None, before)


def _crashing(built: Build, recipe: Recipe) -> Culprit | None:
    """Return the pass that had begun and not ended: some crashes leave no reproducer."""
    if not (dump := passes.running(printed(built, recipe, passes.AROUND_EACH) / PRINTED)):
        return None
    sentence = f"It fails in the pass {dump.name}, on the {dump.place}."
    return Culprit(sentence + _replay(built, dump), dump.name, dump.run, dump.text)


def _replay(built: Build, dump: passes.Dump) -> str:
    """Return a sentence with the command that runs a pass alone, if that fails or hangs too."""
    (folder := built.leases.scratch()).joinpath(passes.REPRODUCER).write_text(dump.text, "utf-8")
    _, *arguments = argv = passes.alone(dump)
    tool, supervisor = built.whole()[0].printer, built.leases.cache.supervisor
    try:
        fails = (
            supervisor.limited(timeout=_REPLAY_SECONDS).run([tool, *arguments], folder).status < 0
        )
    except Hang:
        fails = True
    except Unavailable:
        fails = False
    return f" `{shlex.join(argv)}` runs that alone." if fails else ""


def hanging(built: Build, recipe: Recipe) -> tuple[Culprit, str | None] | None:
    """Return the pass that a compile is in for most of its time limit, with its phase."""
    folder, start = built.leases.scratch(), time.monotonic()
    grown = [0, start]
    built.leases.log.say("finding the pass that hangs")
    try:
        built.whole()[0].print_in(folder, recipe, passes.AROUND_EACH, _guard(folder, grown))
    except Unavailable:
        return None
    except Hang:
        # A compile that was still printing is slow, and not stuck in the pass that it had reached.
        if grown[1] < (start + time.monotonic()) / 2 and (dump := passes.running(folder / PRINTED)):
            sentence = f"It hangs in the pass {dump.name}, on the {dump.place}."
            sentence += _replay(built, dump)
            return Culprit(sentence, dump.name, dump.run, dump.text), passes.unfinished_phase(
                folder
            )
    return None
