"""Judging the front end: a source's own meaning, against that of IREE's lowering of it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs
import numpy as np
from msgspec import structs

from halo_core import _interpreter, _ir
from halo_core._build import tensors
from halo_core._build.programs import Build
from halo_core._build.recipes import Recipe
from halo_core._interpreter import Array, Expected, Undefined, Unsupported
from halo_core._ir import Op, Value
from halo_core._iree import phases, source_parts
from halo_core._iree.standalone import Standalone
from halo_core._judge import comparator, interpreting, references
from halo_core._judge.interpreting import NO_RESULT
from halo_core._values.errors import Failure
from halo_core._values.programs import LocalFile
from halo_core._values.references import Reference

Inputs = Mapping[Value, Array]

_LARGEST = 64 << 20  # Bytes of a source that is read.
_SLACK = 1e-4  # Of a value: another framework has its own constants and formulas.


class Lowering(NamedTuple):
    """The verdict on a front end. `op` is the first operation that is lowered wrongly by itself."""

    answer: Literal["right", "wrong", "cannot tell"]
    sentence: str = ""
    op: Op | None = None


class Source:
    """One module of a job as it is written, whose parts can be evaluated."""

    def __init__(self, built: Build, recipe: Recipe, references: Iterable[Reference]) -> None:
        self._built, self._recipe, self._compiler = built, recipe, built.whole()[0]
        self.references = [reference for reference in references if reference.operations]
        self.size = recipe.files[recipe.source].path.stat().st_size

    @functools.cached_property
    def functions(self) -> dict[str, Standalone]:
        """Those that can be taken apart."""
        if self.size > _LARGEST or not self._compiler.printer.exists():
            return {}
        try:
            path = self._compiler.ir(self._recipe, phases.SOURCE, phases.LOCATIONS)
        except Failure:
            return {}
        return dict(source_parts.functions(_ir.read(path)))

    def called(self) -> tuple[Standalone, Inputs]:
        """Return the function that the job calls, with its inputs."""
        program, recipes = self._built.runnable(), self._built.whole()[1].recipes
        if len(recipes) > 1 or not (function := self.functions.get(program.function or "")):
            raise Unsupported("its source is not one module, with a function of one block.")
        return function, dict(
            zip(function.arguments, map(tensors.read, program.inputs), strict=False)
        )

    def meaning(self, function: Standalone, inputs: Inputs) -> list[Expected]:
        if not interpreting.keeps_types(self._built, self._recipe):
            raise Unsupported("IREE computes it in other types than its own.")
        return self._evaluate(function.module(), function, inputs)

    def lowered(self, function: Standalone, inputs: Inputs) -> list[Expected]:
        leases, recipe = self._built.leases, self._recipe
        (path := leases.scratch() / "part.mlir").write_text(str(function), "utf-8")
        files = {name: file for name, file in recipe.files.items() if name != recipe.source}
        files[path.name] = LocalFile(path, leases.cache.store.digest(path), path.name)
        part = structs.replace(recipe, source=path.name, files=files)
        return self._evaluate(_ir.read(self._compiler.ir(part, "input")), function, inputs)

    def _evaluate(self, ir: _ir.IrModule, function: Standalone, inputs: Inputs) -> list[Expected]:
        weights = [(scope, file.path) for scope, file in self._built.runnable().parameters]
        poll = interpreting.time_limit(self._built.leases.cache.supervisor)
        arrays = [inputs[value] for value in function.arguments]
        return _interpreter.evaluate(
            [ir], "main", arrays, weights, poll, references=self.references
        )

    def values(self, function: Standalone, inputs: Inputs, wanted: Iterable[Value]) -> Inputs:
        """Return the inputs, and some values that a function computes on the way."""
        results = [value for value in dict.fromkeys(wanted) if value not in inputs]
        if not results:
            return inputs
        showing = attrs.evolve(function, results=results).pruned()
        try:
            found = self.meaning(showing, inputs)
        except Unsupported:
            found = self.lowered(showing, inputs)
        return {**inputs, **dict(zip(results, map(stored, found), strict=True))}

    def right(self) -> list[Expected]:
        """Return what the job should give by its source, within the rounding of its lowering."""
        meant = self.meaning(*self.called())
        try:
            return [*map(self._limits, meant, interpreting.after(self._built, "input"))]
        except Undefined:
            share = references.fixed_share(self._built)
            return [comparator.fixed(one.values, one.element, share) for one in meant]

    def _limits(self, meant: Expected, lowered: Expected) -> Expected:
        if self._compiler.front_end(self._recipe).name != "torch":
            return meant
        return comparator.around(meant.values, structs.replace(lowered, out_of_bounds=""), _SLACK)

    def judge(self) -> Lowering:
        """Judge the whole function and then, unless that is right, each kind of operation."""
        try:
            function, inputs = self.called()
            whole = _worst(self._compared(function, inputs))
            if whole.answer == "right":
                return whole
            pieces = source_parts.Cutter(function).pieces()
            wanted = (value for piece in pieces.values() for value in piece.arguments)
            found = self._each([*pieces.items()], self.values(function, inputs, wanted))
        except NO_RESULT as error:
            return Lowering("cannot tell", str(error))
        return whole if whole.answer == "wrong" and found.answer != "wrong" else found

    def _compared(self, function: Standalone, inputs: Inputs) -> list[Lowering]:
        """Return the verdict on each result or, if the lowered IR has no meaning, one on all."""
        meant = self.meaning(function, inputs)
        try:
            lowered = self.lowered(function, inputs)
        except Undefined as error:
            return [Lowering("wrong", f"once it is lowered, {str(error).rstrip('.')}")]
        return [
            held(ours, self._limits(own, ours)) for own, ours in zip(meant, lowered, strict=True)
        ]

    def _each(self, pieces: Sequence[tuple[Op, Standalone]], values: Inputs) -> Lowering:
        """Lower many operations in one compile, and fewer where that tells too little."""
        if not pieces:
            return Lowering("right")
        joined, origins = source_parts.side_by_side(piece for _, piece in pieces)
        owners = [op for op, piece in pieces for _ in piece.results]
        try:
            found = self._compared(joined, {new: values[old] for new, old in origins.items()})
        except NO_RESULT as error:
            found = [Lowering("cannot tell", str(error))]
        if len(pieces) > 1 and len(found) != len(owners):
            middle = len(pieces) // 2
            if (first := self._each(pieces[:middle], values)).answer == "wrong":
                return first
            return _worst([first, self._each(pieces[middle:], values)])
        return _worst(one._replace(op=op) for one, op in zip(found, owners, strict=False))


def _worst(verdicts: Iterable[Lowering]) -> Lowering:
    order = ("right", "cannot tell", "wrong")
    return max(verdicts, key=lambda one: order.index(one.answer), default=Lowering("right"))


def held(ours: Expected, right: Expected) -> Lowering:
    """Hold the interpreter's result for some later IR against that for an earlier one."""
    if ours.out_of_bounds and not right.out_of_bounds:
        return Lowering("wrong", ours.out_of_bounds)
    found = comparator.judge(ours.values, right)
    return Lowering(found.answer, found.doubt.reason if found.doubt else found.sentence)


def stored(result: Expected) -> Array:
    """Return a result's values in its own type."""
    if result.values.dtype.kind in "biu":
        return result.values
    with np.errstate(all="ignore"):
        return result.values.astype(_interpreter.dtype(result.element))
