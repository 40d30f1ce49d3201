"""VM modules that call a job's function and return more than it does. They leave it unchanged."""

import json
from collections.abc import Sequence

from halo_core._iree.modules import Interface

FLAGS = ("--compile-mode=vm",)
_REFERENCE = "!vm.ref<?>"


def echoing(module: Interface, name: str, arguments: Sequence[int]) -> str:
    """Return the MLIR of a function that calls `name`, and returns some arguments first."""
    return _wrapper(module, [name], arguments, logs=False)


def logging(module: Interface, names: Sequence[str]) -> str:
    """Return the MLIR of a function that calls each, and returns the log of assertions last.

    Only one that is called alone may have arguments and results.
    """
    return _wrapper(module, names, (), logs=True)


def _wrapper(module: Interface, names: Sequence[str], echoed: Sequence[int], *, logs: bool) -> str:
    first = module.exports[names[0]]
    takes, gives = ", ".join(first.arguments), ", ".join(first.results)
    arguments = ", ".join(f"%a{number}" for number in range(len(first.arguments)))
    results = [f"%r{number}" for number in range(len(first.results))]
    assigned = f"{', '.join(results)} = " if results else ""
    callees = [_symbol(f"{module.name}.{name}") for name in names]
    values = ", ".join([*(f"%a{number}" for number in echoed), *results, *["%log"] * logs])
    returns = ", ".join([*[_REFERENCE] * len(echoed), *first.results, *[_REFERENCE] * logs])
    fences = 'attributes {iree.reflection = {iree.abi.model = "coarse-fences"}} '
    lines = [
        "vm.module public @halo_driver {",
        *(f"vm.import private {c}({typed(first.arguments)}) -> ({gives})" for c in callees),
        *[f"vm.import private @check.take() -> {_REFERENCE}"] * logs,
        f"vm.func private @call({typed(first.arguments)}) -> ({returns}) "
        f"{fences * first.is_async}{{",
        *(f"  {assigned}vm.call {c}({arguments}) : ({takes}) -> ({gives})" for c in callees),
        *[f"  %log = vm.call @check.take() : () -> {_REFERENCE}"] * logs,
        f"  vm.return {values} : {returns}",
        "}",
        f"vm.export @call as({_symbol(names[0])[1:]})",
        "}",
    ]
    return "\n".join(lines)


def typed(types: Sequence[str]) -> str:
    return ", ".join(f"%a{number}: {type}" for number, type in enumerate(types))


def _symbol(name: str) -> str:
    return "@" + json.dumps(name, ensure_ascii=False)
