"""Naming the pass in which a compile fails or hangs, or after which the IR is wrong."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from halo_core._build.compiling import Compiler
from halo_core._build.programs import Build
from halo_core._build.recipes import Recipe
from halo_core._interpreter import Expected
from halo_core._ir.parser import TRAILER
from halo_core._iree import passes, phases
from halo_core._iree.compiler import PRINTED
from halo_core._judge import comparator, interpreting
from halo_core._search.bisection import bisect
from halo_core._values.errors import Hang, Unavailable

_MOST_PRINTED = 1 << 30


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


def _printed(built: Build, recipe: Recipe, flags: Sequence[str]) -> Path:
    folder, compiler = built.leases.scratch(), built.whole()[0]
    compiler.print_in(folder, recipe, flags, _guard(folder, [0, 0]))
    return folder


def failing(built: Build, recipe: Recipe) -> Culprit | None:
    """Return the pass that reports an error or crashes, if it is a pass that does."""
    built.leases.log.say("finding the pass that fails")
    try:
        path = _printed(built, recipe, passes.REPRODUCING) / passes.REPRODUCER
        before = path.read_text(errors="replace") if path.exists() else ""
        if not (name := passes.reproduced(before)):
            return None
        counting = (f"--mlir-print-ir-before={name}", *passes.WHOLE_MODULE, *phases.BRIEF)
        runs = [dump.run for dump in passes.dumps(_printed(built, recipe, counting) / PRINTED)]
    except (Hang, Unavailable) as error:
        return Culprit(f"The pass was not found: {error}")
    sentence = f"It fails in the pass {name}. `{passes.REPLAY}` runs that alone."
    return Culprit(sentence, name, runs[-1] if runs else None, before)


def hanging(built: Build, compiler: Compiler, recipe: Recipe) -> tuple[Culprit, str | None] | None:
    """Return the pass that a compile is in for most of its time limit, with its phase."""
    folder, start = built.leases.scratch(), time.monotonic()
    grown = [0, start]
    built.leases.log.say("finding the pass that hangs")
    try:
        compiler.print_in(folder, recipe, passes.AROUND_EACH, _guard(folder, grown))
    except Unavailable:
        return None
    except Hang:
        # A compile that was still printing is slow, and not stuck in the pass that it had reached.
        if grown[1] < (start + time.monotonic()) / 2 and (dump := passes.running(folder / PRINTED)):
            sentence = f"It hangs in the pass {dump.name}, on the {dump.place}."
            return Culprit(sentence, dump.name, dump.run, dump.text), passes.unfinished_phase(
                folder
            )
    return None


def miscompiling(built: Build, phase: str, expected: Sequence[Expected]) -> Culprit:
    """Return the first pass, up to the end of a phase, after which the IR gives other results."""
    (compiler, workload), function = built.whole(), built.runnable().function
    *others, last = (compiler.ir(recipe, "input") for recipe in workload.recipes)
    resources = "".join(last.read_text().partition(TRAILER)[1:])
    flags = (*passes.AFTER_EACH, *phases.GENERIC, f"--compile-to={phase}")
    try:
        folder = _printed(built, workload.recipes[-1], flags)
    except (Hang, Unavailable) as error:
        return Culprit(f"The pass was not found: {error}")
    changes: list[passes.Dump] = []
    for dump in passes.dumps(folder / PRINTED):
        # The compiler also compiles a module of its own, to evaluate constants.
        is_ours = f'sym_name = "{function}"' in dump.text
        if is_ours and not (changes and changes[-1].text == dump.text):
            changes.append(dump)

    def is_wrong(dump: passes.Dump) -> bool | None:
        built.leases.log.say(f"interpreting the IR after {dump.name}")
        (path := folder / "pass.mlir").write_text(dump.text.partition(TRAILER)[0] + resources)
        try:
            results = interpreting.evaluate_files(built, [*others, path])
        except interpreting.NO_RESULT:
            return None
        if len(results) != len(expected):
            return None
        answers = {
            comparator.judge(a.values, b).answer for a, b in zip(results, expected, strict=True)
        }
        return "wrong" in answers

    good, bad = bisect(changes, is_wrong)
    if good < 0 or bad == len(changes):
        return Culprit("The pass was not found: too little of the IR between passes can be judged.")
    if bad > good + 1:
        names = ", ".join(dump.name for dump in changes[good + 1 : bad + 1])
        return Culprit(
            f"The IR cannot be judged between these passes, and one of them is wrong: {names}."
        )
    before, after = changes[good], changes[bad]
    sentence = f"The IR is right before the pass {after.name}, and wrong after it."
    return Culprit(sentence, after.name, after.run, before.text, after.text)
