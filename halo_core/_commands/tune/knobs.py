"""GPU configs to try: solutions of the constraints that the compiler states for a dispatch."""

import contextlib
import functools
import operator
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import z3

from halo_core._ir import Op, Value, syntax
from halo_core._iree.specs import Config, Root

_KNOB = re.compile(r'#iree_codegen\.smt\.(?:int|one_of)_knob<"(\w+)"(?:, \[(.*?)\])?>')
_FIELD = re.compile(r"\w+ = (?:\[[^=]*\]|@\w+@)")
_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "smt.and": z3.And,
    "smt.or": z3.Or,
    "smt.not": z3.Not,
    "smt.implies": z3.Implies,
    "smt.ite": z3.If,
    "smt.eq": operator.eq,
    "smt.distinct": z3.Distinct,
    "smt.int.add": z3.Sum,
    "smt.int.mul": z3.Product,
    "smt.int.sub": operator.sub,
    "smt.int.div": operator.truediv,
    "smt.int.mod": operator.mod,
}
_PREDICATES = (operator.lt, operator.le, operator.gt, operator.ge)
_PATIENCE_MS, _MOST_MISSES = 300, 40


class Knobs:
    """One pipeline's knobs. Raises KeyError if its constraints have an unknown operation."""

    def __init__(self, root: Root, constraints: Op) -> None:
        self._own, self._pipeline = root.config, constraints.properties["pipeline"]
        template = constraints.properties["knobs"]
        self._choices = {name: syntax.split(listed) for name, listed in _KNOB.findall(template)}
        self._template = _KNOB.sub(r"@\1@", template)
        self._solver, values = z3.Solver(), dict[Value, Any]()
        self._solver.set(timeout=_PATIENCE_MS)
        values |= {value: z3.Int(f"size {n}") for n, value in enumerate(constraints.body.arguments)}
        for op in constraints.body.ops:
            operands = [values[value] for value in op.operands]
            if op.name.endswith("assert"):
                self._solver.add(operands[0])
            else:
                values[op.results[0]] = _term(op, operands)

    def near(self, config: Config, chance: random.Random) -> Config | None:
        """Return a legal config that changes one knob of `config`, and as few others as it can."""
        held, pins = self._read(config), list[Any]()
        first, *rest = chance.sample(sorted(self._choices), len(self._choices))
        if options := self._choices[first]:
            held[first] = chance.randrange(len(options))
        else:
            held[first] = int(held.get(first, 2 ** chance.randrange(6)) * chance.choice((0.5, 2)))
        model = None
        for name in (name for name in (first, *rest) if name in held):
            if self._solver.check(*pins, pin := z3.Int(name) == held[name]) == z3.sat:
                model, pins = self._solver.model(), [*pins, pin]
            elif model is None:
                return None
        assert model is not None
        return self._config({n: model.eval(z3.Int(n), True).as_long() for n in self._choices})

    def _read(self, config: Config) -> dict[str, int]:
        """Return the knobs' values in a config, as far as it has the template's fields."""
        text, values = " ".join(config), dict[str, int]()
        for field in _FIELD.findall(self._template):
            if found := re.search(re.sub(r"@\w+@", r"(\\d+)", re.escape(field)), text):
                values |= zip(re.findall(r"@(\w+)@", field), map(int, found.groups()), strict=True)
        for name, options in self._choices.items():
            values.update((name, n) for n, one in enumerate(options) if one.rstrip(">") in text)
        return values

    def _config(self, values: Mapping[str, int]) -> Config:
        def spelled(found: re.Match[str]) -> str:
            options, value = self._choices[found[1]], values[found[1]]
            return options[value] if options else str(value)

        fields = syntax.entries(re.sub(r"@(\w+)@", spelled, self._template)[1:-1])
        sizes = (f"{name} = {fields.pop(name)}" for name in ("workgroup_size", "subgroup_size"))
        translation = f"pipeline = {self._pipeline} {' '.join(sizes)}"
        if options := fields.pop("gpu_pipeline_options", None):
            more = f", {{gpu_pipeline_options = #iree_gpu.pipeline_options<{options[1:-1]}>}}"
        else:
            more = "".join(re.findall(r", \{.*\}", self._own.translation))
        decomposition = fields.pop("decomposition_config", "")
        return Config(
            f"#iree_gpu.lowering_config<{syntax.dictionary(fields)}>",
            f"#iree_codegen.translation_info<{translation}{more}>",
            decomposition,
        )


def _term(op: Op, operands: list[Any]) -> Any:
    given = op.attributes
    match op.name.removeprefix("iree_codegen."):
        case "smt.int.constant":
            return z3.IntVal(given["value"])
        case "smt.knob" | "smt.declare_fun":
            return z3.Int(given.get("name") or given["namePrefix"])
        case "smt.int.cmp":
            return _PREDICATES[given["pred"]](*operands)
        case "smt.lookup":
            pairs = zip(given["keys"], given["values"], strict=True)
            return functools.reduce(
                lambda rest, p: z3.If(operands[0] == p[0], p[1], rest), pairs, 0
            )
    return _OPERATIONS[op.name](*operands)


def pipelines(root: Root) -> list[Knobs]:
    """Return the knobs of each pipeline whose constraints halo can read."""
    found = []
    for constraints in root.constraints:
        with contextlib.suppress(KeyError):
            found.append(Knobs(root, constraints))
    return found


def neighbours(every: list[Knobs], config: Config, chance: random.Random) -> Iterator[Config]:
    """Yield legal configs near one, until new ones become rare."""
    seen, misses = {config}, 0
    while misses < _MOST_MISSES:
        found = chance.choice(every).near(config, chance)
        misses = misses + 1 if found is None or found in seen else 0
        if found and not misses:
            seen.add(found)
            yield found
