"""Drawing a batch of programs that share a dialect and their flags."""

import contextlib
import platform
import random
from collections import Counter
from collections.abc import Collection, Sequence

from halo_plugin_fuzz import _likeness, _linalg, _stablehlo
from halo_plugin_fuzz._builder import Unsuited
from halo_plugin_fuzz._causes import Cause
from halo_plugin_fuzz._programs import Program

# Each is left out of most batches. They are those that IREE's documentation offers its users.
_LEVELS = [f"--iree-opt-level=O{level}" for level in (0, 1, 3)]
_DATA_TILING = "--iree-opt-data-tiling"
_X86 = [f"--iree-llvmcpu-target-cpu={name}" for name in ("generic", "x86-64-v2", "x86-64-v3")]
_DESPITE_A_CAUSE = 0.03  # The share that is kept of the programs that a known cause may strike.
_MOST_DRAWS = 200  # For one program.


def _flags(chance: random.Random, tags: Collection[str]) -> list[str]:
    is_x86 = "cpu" in tags and "aarch64" not in tags and platform.machine() == "x86_64"
    axes = [(0.5, _LEVELS), (0.25 * ("cpu" in tags), [_DATA_TILING]), (0.35 * is_x86, _X86)]
    return [chance.choice(choices) for share, choices in axes if chance.random() < share]


def batch(
    seed: str,
    count: int,
    tags: Collection[str],
    tried: Counter[str],
    causes: Sequence[Cause],
    dispatches: Sequence[str] = (),
) -> list[Program]:
    """`tags` are the device's. With `dispatches`, the programs are variations of those."""
    chance = random.Random(seed)
    flags, dialect = _flags(chance, tags), chance.choice((_stablehlo, _linalg))
    programs: list[Program] = []
    for draws_left in reversed(range(count * _MOST_DRAWS)):
        with contextlib.suppress(Unsuited):
            builder = None if dispatches else dialect.start(chance, tried)
            program = (
                builder.finish(flags) if builder else _likeness.varied(dispatches, chance, flags)
            )
            is_stale = (
                any(cause.may_strike(program) for cause in causes) and draws_left > count * 20
            )
            if not is_stale or chance.random() < _DESPITE_A_CAUSE:
                programs.append(program)
                tried.update(builder.pairs if builder else ())
        if len(programs) == count:
            break
    return programs
