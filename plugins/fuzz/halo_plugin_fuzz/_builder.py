"""What the generators share: sizes, types, values with their data, and the choice of operations."""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from halo_plugin_fuzz._programs import Program

Shape = tuple[int, ...]

FLOATS = ("f32", "f16", "bf16")
MOST_ELEMENTS = 6000
_ELEMENTS = {"f32": 8, "f16": 2, "bf16": 1, "i32": 3, "i8": 2, "i1": 1}  # With their weights.
# Small sizes, and those around the boundaries of vectors and tiles.
_SIZES = (
    *[1, 2, 3, 4, 5] * 3,
    6,
    7,
    8,
    9,
    12,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    63,
    64,
    65,
    128,
    129,
    256,
)


class Value(NamedTuple):
    name: str
    shape: Shape
    element: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.element in FLOATS


class Unsuited(Exception):
    """An operation cannot be applied to the value that it was given."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuited


# Adds an operation on a value, and returns its result.
Step = Callable[["Builder", Value], Value]


def array(numbers: Sequence[int]) -> str:
    return f"array<i64: {listed(numbers)}>" if numbers else "array<i64>"


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


class Builder:
    """One program in the making. `tried` counts the pairs of operations in earlier ones."""

    def __init__(
        self, chance: random.Random, steps: Mapping[str, Step], tried: Counter[str]
    ) -> None:
        self.chance, self._steps, self._tried = chance, steps, tried
        self.lines: list[str] = []
        self.values: list[Value] = []
        self.features: set[str] = set()
        self.pairs: list[str] = []
        self.dynamic: dict[int, str] = {}  # The sizes that types leave open, with their values.
        self._inputs: dict[Value, str] = {}
        self._makers: dict[Value, str] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def type(self, value: Value) -> str:
        sizes = ("?" if size in self.dynamic else str(size) for size in value.shape)
        return f"tensor<{'x'.join([*sizes, value.element])}>"

    def size(self, most: int = _SIZES[-1]) -> int:
        return self.chance.choice([size for size in _SIZES if size <= max(most, 1)])

    def shape(self, rank: int, most: int = 1024) -> Shape:
        sizes: list[int] = []
        for _ in range(rank):
            sizes.append(self.size(most // math.prod(sizes)))
        return tuple(self.chance.sample(sizes, rank))

    def element(self) -> str:
        return self.chance.choices([*_ELEMENTS], [*_ELEMENTS.values()])[0]

    def maybe(self, share: float = 0.5) -> bool:
        return self.chance.random() < share

    def axes(self, value: Value, least: int = 1) -> list[int]:
        require(value.rank >= least)
        return sorted(self.chance.sample(range(value.rank), self.chance.randint(least, value.rank)))

    def argument(self, shape: Shape, element: str, data: Sequence[int] = ()) -> Value:
        """Small integers make most sums and products exact, in floats too."""
        require(math.prod(shape) <= MOST_ELEMENTS)
        choices = (0, 1) if element == "i1" else (-3, -2, -1, 0, 1, 2, 3, 4)
        numbers = data or self.chance.choices(choices, k=math.prod(shape))
        value = Value(self.name(), shape, element)
        self._inputs[value] = (
            f"{'x'.join([*map(str, shape), element])}={' '.join(map(str, numbers))}"
        )
        self.values += [] if data else [value]
        return value

    def like(self, shape: Shape, element: str) -> Value:
        """Return a value of a type: one that the program has, to be shared, or a new one."""
        same = [value for value in self.values if value[1:] == (shape, element)]
        return (
            self.chance.choice(same) if same and self.maybe(0.6) else self.argument(shape, element)
        )

    def emit(self, operation: str, text: str, shape: Shape, element: str, *variants: str) -> Value:
        """Add a line, whose `{T}` is its result's type."""
        require(math.prod(shape) <= MOST_ELEMENTS)
        value = Value(self.name(), shape, element)
        self.lines.append(f"{value.name} = {text.replace('{T}', self.type(value))}")
        self.features |= {operation, f"{operation}@{element}"}
        self.features |= {f"{operation}:{variant}" for variant in variants if variant}
        return value

    def origin(self, value: Value) -> str:
        """Return the variant of an operation that may work in place, on an argument or not."""
        return "argument" if value in self._inputs else ""

    def nested(self, start: Value, steps: Sequence[Step]) -> tuple[str, list[str], str]:
        """Return a loop's body: the value that it carries, its lines and its result."""
        outer, self.lines, carried = self.lines, [], start._replace(name=self.name())
        result = self.chance.choice(steps)(self, carried)
        inner, self.lines = self.lines, outer
        return carried.name, inner, result.name

    def step(self) -> None:
        """Add one operation, leaning towards those that have not yet followed its operand's."""
        operand = self.values[-1] if self.maybe(0.7) else self.chance.choice(self.values)
        pairs = {
            name: f"{self._makers.get(operand)} {name} {operand.element}" for name in self._steps
        }
        weights = [1 / (1 + self._tried[pair]) for pair in pairs.values()]
        (name,) = self.chance.choices([*pairs], weights)
        state = self.lines[:], self.values[:], {*self.features}, {**self._inputs}
        try:
            result = self._steps[name](self, operand)
        except Unsuited:
            self.lines, self.values, self.features, self._inputs = state
            return
        self.values.append(result)
        self._makers[result] = name
        self.pairs.append(pairs[name])

    def finish(self, flags: Sequence[str]) -> Program:
        """Return what nothing reads, and now and then a value that is read too, or an argument."""
        while len(self.pairs) < self.chance.choice((1, 2, 2, 3, 3, 4, 5, 6)):
            self.step()
        words = {word for line in self.lines for word in re.findall(r"%v\d+", line[1:])}
        results = [v for v in self.values if v.name not in words and v not in self._inputs]
        others = [value for value in self.values if value not in results]
        if others and self.maybe(0.25):
            results.append(extra := self.chance.choice(others))
            self.features.add("return:argument" if extra in self._inputs else "return:shared")
        types = [*map(self.type, results)]
        end = f"return {listed([value.name for value in results])} : {listed(types)}"
        arguments = [(value.name, self.type(value)) for value in self._inputs]
        features = frozenset([*self.features, *flags])
        return Program(
            arguments, types, [*self.lines, end], [*self._inputs.values()], [*flags], features
        )
