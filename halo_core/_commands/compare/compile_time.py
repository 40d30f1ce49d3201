"""Whether the head takes longer to compile, and in which passes."""

import time
from collections import Counter

from halo_core._commands.compare.record import CompileGrowth
from halo_core._iree import compiler, passes
from halo_core._run.trials import Trial

_GROWTH, _LEAST_SECONDS = 1.25, 0.25
_ROUNDS = 2
_LEAST_SHARE, _MOST_PASSES = 0.1, 5  # A pass is named for this much of the growth.


def growth(base: Trial, head: Trial) -> CompileGrowth | None:
    """The cached times, taken beside other work, only raise the question. New ones answer it."""
    if not _has_grown(*(sum(m.seconds for m in side.build.modules) for side in (base, head))):
        return None
    with head.runner.alone():
        head.leases.log.say("timing the compiler's passes")
        rounds = []
        for _ in range(_ROUNDS):
            rounds.append([_timed(base), _timed(head)])
            (old, before), (new, after) = (
                min(side, key=lambda one: one[0]) for side in zip(*rounds, strict=True)
            )
            if not _has_grown(old, new):
                return None
    added = (after - before).most_common(_MOST_PASSES)
    named = {name: round(more, 2) for name, more in added if more >= _LEAST_SHARE * (new - old)}
    return CompileGrowth(round(old, 2), round(new, 2), named)


def _has_grown(old: float, new: float) -> bool:
    return old > 0 and new > max(_GROWTH * old, old + _LEAST_SECONDS)


def _timed(trial: Trial) -> tuple[float, Counter[str]]:
    """Compile past the cache. Return the seconds of it all, and those of each pass."""
    (tool, workload), start, each = trial.build.whole(), time.monotonic(), Counter[str]()
    for recipe in (recipe for recipe in workload.recipes if not recipe.is_compiled):
        tool.print_in(folder := trial.leases.scratch(), recipe, passes.TIMING)
        each.update(passes.times((folder / compiler.PRINTED).read_text(errors="replace")))
    return time.monotonic() - start, each
