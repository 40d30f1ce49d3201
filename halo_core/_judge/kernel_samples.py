"""Judging a model that is too large to simulate: each distinct kernel, in a few workgroups."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np
from msgspec import structs

from halo_core import _ir
from halo_core._interpreter import Array, Undefined, Unsupported, elements, limits, rounding
from halo_core._interpreter.blocks import Key, Lazy, block_of
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator import SimulatedCard
from halo_core._interpreter.simulator.kernel import Kernel
from halo_core._interpreter.simulator.memory import Buffer, Resource
from halo_core._interpreter.simulator.sources import BoundTensor, Sources
from halo_core._interpreter.simulator.threads import BufferRange, Launch, Log
from halo_core._judge import comparator
from halo_core._judge.comparator import Judgement
from halo_core._values.simulations import SHARE, Hazard, Simulated

_BY_CHANCE = 3  # Workgroups, besides those at the corners of the grid.
_FLOATS = [(-1.0, 1.0), (0.1, 1.0), (1.0, 3.0)]  # Tried in turn, until a result can be judged.
_MOST_LAUNCHES = 100_000  # A loop that waits for data would never end on zeros.


class SampledCard(SimulatedCard):
    """Runs the host program on no data, to learn the first launch of each kernel."""

    is_dry = True

    def __init__(self, parameters: Iterable[tuple[str, Path]]) -> None:
        super().__init__(parameters)
        self._firsts: dict[tuple[int, str], tuple[Launch, Callable[[], Kernel]]] = {}
        self._launches = self._workgroups = 0

    def on_launch(self, module: int, launch: Launch, kernel: Callable[[], Kernel]) -> None:
        self._firsts.setdefault((module, launch.name), (launch, kernel))
        self._launches, self._workgroups = self._launches + 1, self._workgroups + launch.workgroups
        if self._launches > _MOST_LAUNCHES:
            raise Unsupported(
                "the model is too large to simulate, and its loops depend on its data."
            )

    def judge(self, streams: Sequence[Path], tell: Callable[[str], None]) -> Simulated:
        """`streams` has each module's IR at the `stream` phase."""
        sources = [Sources(_ir.read(path)) for path in streams]
        hazards, left_out, ran = list[Hazard](), dict[str, str](), 0
        for number, ((module, name), (launch, kernel)) in enumerate(self._firsts.items(), 1):
            tell(f"simulating kernel {number} of {len(self._firsts)}")
            ran += len(groups := sample(launch.grid))
            for ends in _FLOATS:
                found = _judged(sources[module], launch, kernel(), groups, ends)
                if found.answer != "cannot tell":
                    break
            if found.answer == "wrong":
                hazards.append(Hazard(name, found.sentence))
            elif found.answer == "cannot tell":
                left_out[name] = found.sentence
        right = len(self._firsts) - len(hazards) - len(left_out)
        return Simulated(
            {SHARE: 100 * ran / max(self._workgroups, 1)}, hazards, False, right, left_out
        )


def sample(grid: Sequence[int]) -> Array:
    """Return the corners of the grid, which include the first and last, and a seeded few others."""
    corners = np.array([*itertools.product(*({0, size - 1} for size in grid))]).T
    others = np.random.default_rng(0).integers(np.prod(grid), size=_BY_CHANCE)
    return np.union1d(np.ravel_multi_index(corners, grid, order="F"), others)


def _random(
    chance: np.random.Generator, ends: tuple[float, float], shape: tuple[int, ...], element: str
) -> Array:
    """Integers are small: a quantised sum must not saturate, and a wide one may be an index."""
    if elements.is_integer(element):
        low, high = (-3, 3) if 4 <= elements.bits(element) <= 8 else (0, 1)
        return chance.integers(low, high + 1, shape, np.int8).astype(elements.dtype(element))
    values = ends[0] + (ends[1] - ends[0]) * chance.random(shape, np.float32)
    return np.asarray(values).astype(elements.dtype(element))


def _judged(
    sources: Sources, launch: Launch, kernel: Kernel, groups: Array, ends: tuple[float, float]
) -> Judgement:
    rounding.noise.restart()
    monitor.restart()
    monitor.is_lazy = True
    try:
        operands = sources.operands(
            launch, functools.partial(_random, np.random.default_rng(0), ends)
        )
        launch = _with_operands(launch, operands)
        kernel.run(launch, groups)
        written = {key: one for key, one in operands.items() if one.binding.value is not one.before}
        found = [_result(launch, key, one) for key, one in written.items()]
    except (Unsupported, Undefined) as error:
        return Judgement("cannot tell", 0, 0, str(error))
    if monitor.out_of_bounds:  # The made-up operands may be at fault.
        return Judgement("cannot tell", 0, 0, f"{monitor.out_of_bounds}.")
    found[:0] = [Judgement("wrong", 0, 0, hazard.text) for hazard in launch.log.hazards.values()]
    worst_first = ("wrong", "cannot tell", "right")
    nothing = Judgement("cannot tell", 0, 0, "it writes nothing.")
    return min(found, key=lambda one: worst_first.index(one.answer), default=nothing)


def _with_operands(launch: Launch, operands: dict[tuple[int, int], BoundTensor]) -> Launch:
    buffers = [Buffer(binding.length, content=b"") for binding in launch.bindings]
    for (number, offset), operand in operands.items():
        if operand.given is not None:
            content = np.frombuffer(elements.to_bytes(operand.given, operand.element), np.uint8)
            buffers[number].data[offset:][: content.size] = content
    bindings = [BufferRange(Resource(buffer), buffer.size) for buffer in buffers]
    return attrs.evolve(launch, bindings=bindings, log=Log(), outputs={})


def _result(launch: Launch, key: tuple[int, int], operand: BoundTensor) -> Judgement:
    """Judge the elements of one result that the sampled workgroups wrote."""
    value, (span, watcher) = operand.binding.value, launch.outputs.get(key, (slice(0), None))
    if not watcher or watcher.writers is None:
        return Judgement("cannot tell", 0, 0, "the sampled workgroups leave a result unwritten.")
    buffer, count = launch.bindings[key[0]].resource.buffer, int(np.prod(value.shape))
    if watcher.writers.size != count:
        return Judgement("cannot tell", 0, 0, "its kernel packs the elements of a result.")
    written = np.flatnonzero(watcher.writers)
    most = np.bincount((watcher.writers[written] - 1) // launch.rows).max(initial=0)
    if isinstance(value, Lazy) and most * launch.workgroups < count:
        text = (
            f"its {launch.workgroups} workgroups, of {most} elements each, cannot write all {count}"
        )
        return Judgement("wrong", 0, 0, text)
    if buffer.taints is not None and (taint := buffer.taints[span].max()):
        return Judgement("wrong", 0, 0, launch.log.origins.reaching(int(taint), "its result").text)
    actual = elements.from_bytes(buffer.data[span], value.shape, operand.element)
    found = []
    for box, inside in _boxes(np.unravel_index(written, value.shape) if value.shape else ()):
        expected = limits.expected(block_of(value, box), operand.element)
        ours, values, limit = np.asarray(actual[box]), expected.values, expected.limit
        if inside and len(inside[0]) < values.size:
            ours, values, limit = ours[inside], values[inside], limit[inside]
        one = comparator.judge(
            ours, structs.replace(expected, values=values, limit=limit), lambda: True
        )
        if one.answer == "wrong":
            corner = [int(part.start) for part in box]
            return one._replace(
                sentence=f"on random operands, in the tile at {corner}, {one.sentence}"
            )
        found.append(one._replace(sentence=f"{one.doubt.reason}.") if one.doubt else one)
    return next((one for one in found if one.answer == "right"), found[0])


def _boxes(points: Sequence[Array]) -> Iterator[tuple[Key, tuple[Array, ...]]]:
    """Yield boxes that hold some points and little else, each with its points' places in it."""
    box = tuple(slice(int(axis.min()), int(axis.max()) + 1) for axis in points)
    sizes = [part.stop - part.start for part in box]
    if not points or np.prod(sizes) <= max(4 * len(points[0]), 4096):
        yield box, tuple(axis - part.start for axis, part in zip(points, box, strict=True))
        return
    # Cut where the points are furthest apart or, if they have no gaps, across the outermost axis.
    steps = [np.unique(axis) for axis in points]
    gaps = [np.diff(each).max(initial=0) for each in steps]
    widest, own = int(np.argmax(gaps)), steps[np.argmax(gaps)]
    last = own[np.diff(own).argmax()] if gaps[widest] > 1 else own[(len(own) - 1) // 2]
    for side in (points[widest] <= last, points[widest] > last):
        yield from _boxes([axis[side] for axis in points])
