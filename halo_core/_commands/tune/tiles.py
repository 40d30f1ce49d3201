"""Lowering configs to try: tiles that fill a CPU's registers, and the neighbours of any config."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping

from halo_core._commands.profile.costs import loop_sizes
from halo_core._interpreter import named
from halo_core._ir import Dim
from halo_core._iree.specs import Config, Root

Levels = Mapping[str, list[int]]  # Each level of tiling has a size for every loop; 0 is untiled.

_LEVEL = re.compile(r"(?<!\w)(?!promote|padding)(\w+) = \[([\d, ]+)\]")
_VECTOR, _REDUCTION = "vector_common_parallel", "vector_reduction"
_WORKGROUP, _CACHE = "distribution", "cache_parallel"
_PEELING = ", {enable_loop_peeling}>"
# Rows, and vectors in each, of accumulators that stay in 16 or 32 registers.
_ACCUMULATORS = ((6, 2), (4, 3), (6, 4), (4, 2), (8, 2), (4, 4), (2, 4), (8, 1), (12, 2), (1, 8))
_LARGEST_VECTOR = 4096  # Elements. LLVM takes minutes over larger ones.


class Tiles:
    def __init__(self, root: Root) -> None:
        self._root, self._sizes = root, loop_sizes(root.op)
        self._own = _levels(root.config)
        result = named.maps_of(root.op)[-len(root.op.results)]
        self._parallel = [expr.position for expr in result if isinstance(expr, Dim)]

    @property
    def fits(self) -> bool:
        """Whether the compiler's config is for the loops that a spec meets."""
        return _VECTOR not in self._own or len(self._own[_VECTOR]) == len(self._sizes)

    def like(self, others: Iterable[Config]) -> Iterator[Config]:
        """Yield its config with the vector tiles of others that have as many loops."""
        for levels in map(_levels, others):
            if _VECTOR in self._own and len(levels.get(_VECTOR, ())) == len(self._sizes):
                yield from self._with(
                    self._root.config, {n: levels[n] for n in (_VECTOR, _REDUCTION) if n in levels}
                )

    def seeds(self) -> Iterator[Config]:
        """Yield the outer-product tiles of hand-written kernels, and then their transposes."""
        loops = [loop for loop in self._parallel if self._sizes[loop] > 1]
        if _VECTOR not in self._own or not loops:
            return
        lanes, (*others, last) = self._root.vector_bytes // 4, loops
        pairs = [(row, last) for row in reversed(others[-2:])] + [
            (last, row) for row in others[-1:]
        ]
        steps = [min(size, 1) for size in self._own.get(_REDUCTION, ())]
        for (row, column), (rows, vectors) in itertools.product(
            pairs or [(-1, last)], _ACCUMULATORS
        ):
            wanted = {row: rows, column: vectors * lanes}
            tiles = [size and wanted.get(loop, 1) for loop, size in enumerate(self._own[_VECTOR])]
            yield from self._with(self._root.config, {_VECTOR: tiles, _REDUCTION: steps})

    def neighbours(self, config: Config) -> Iterator[Config]:
        """Yield configs with one size changed, the innermost level first, or another pipeline."""
        levels = _levels(config)
        for factor in (2, 1 / 2, 4, 1 / 4, 3 / 2, 2 / 3, 8):
            for name in sorted(levels.keys() - {_CACHE}, reverse=True):
                for loop, size in enumerate(sizes := levels[name]):
                    if size and (new := size * factor) >= 1 and loop in self._sizes:
                        yield from self._with(
                            config, {name: [*sizes[:loop], round(new), *sizes[loop + 1 :]]}
                        )
            if factor == 1 / 2 and _VECTOR in levels:
                plain = config.translation.removesuffix(_PEELING)
                is_peeled = plain != config.translation
                yield config._replace(
                    translation=f"{plain}>" if is_peeled else plain[:-1] + _PEELING
                )

    def _with(self, config: Config, changes: Levels) -> Iterator[Config]:
        """Yield a config with other sizes, each moved to divide its loop and the level above."""
        levels = dict(_levels(config))
        for name in changes.keys() & levels.keys():
            levels[name] = [
                size and _fitted(size, self._sizes.get(loop, size))
                for loop, size in enumerate(changes[name])
            ]
        if _VECTOR in levels and _WORKGROUP in levels:
            levels[_WORKGROUP] = [
                size and _fitted(size, self._sizes[loop], max(inner, 1))
                for loop, (size, inner) in enumerate(
                    zip(levels[_WORKGROUP], levels[_VECTOR], strict=True)
                )
            ]
            levels[_CACHE] = levels[_WORKGROUP]
        inner = (size for name in (_VECTOR, _REDUCTION) for size in levels.get(name, ()))
        if math.prod(filter(None, inner)) <= _LARGEST_VECTOR:
            yield config._replace(
                lowering=_LEVEL.sub(lambda m: f"{m[1]} = {levels[m[1]]}", config.lowering)
            )


def _levels(config: Config) -> Levels:
    return {name: [*map(int, sizes.split(","))] for name, sizes in _LEVEL.findall(config.lowering)}


def _fitted(wanted: int, whole: int, step: int = 1) -> int:
    """Return a multiple of `step` near `wanted`: one that divides `whole`, if there is one."""
    if wanted >= whole:
        return whole
    near = range(max(math.ceil(0.7 * wanted / step), 1) * step, int(1.4 * wanted) + 1, step)
    divisors = [size for size in near if whole % size == 0]
    return min(divisors or near or [step], key=lambda size: abs(size - wanted))
