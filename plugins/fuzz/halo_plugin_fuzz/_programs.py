"""A generated program, and the case that runs some of them in one module."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from halo_core import Case, File, Module


class Program(Struct, frozen=True):
    """A function of tensors, with its inputs.

    A feature is an operation's name, alone or followed by `:VARIANT` or `@TYPE`, or else a flag.
    """

    arguments: list[tuple[str, str]]  # Each one's name and type.
    results: list[str]  # Their types.
    body: list[str]  # Its lines, with the return.
    inputs: list[str]
    flags: list[str]
    features: frozenset[str]

    def function(self, heading: str) -> str:
        arguments = ", ".join(f"{name}: {type}" for name, type in self.arguments)
        body = "".join(f"  {line}\n" for line in self.body)
        return f"func.func {heading}({arguments}) -> ({', '.join(self.results)}) {{\n{body}}}\n"


def operation_of(feature: str) -> str:
    return re.split("[:@]", feature)[0]


def module_text(programs: Sequence[Program]) -> str:
    """Return a `main` that calls each program, with all their arguments and all their results."""
    if len(programs) == 1:
        return programs[0].function("@main")
    arguments, calls, results = list[tuple[str, str]](), list[str](), list[str]()
    for number, program in enumerate(programs):
        own = {f"%a{number}_{n}": type for n, (_, type) in enumerate(program.arguments)}
        names = [f"%r{number}_{n}" for n in range(len(program.results))]
        type = f"({', '.join(own.values())}) -> ({', '.join(program.results)})"
        calls.append(f"{', '.join(names)} = func.call @p{number}({', '.join(own)}) : {type}")
        arguments += own.items()
        results += names
    types = [type for program in programs for type in program.results]
    end = f"return {', '.join(results)} : {', '.join(types)}"
    main = Program(arguments, types, [*calls, end], [], [], frozenset())
    called = (program.function(f"private @p{n}") for n, program in enumerate(programs))
    return "".join([*called, main.function("@main")])


def at_line(programs: Sequence[Program], line: int) -> int | None:
    """Return the position of the program that has a line of their module."""
    for number, program in enumerate(programs):
        if (line := line - program.function("@p").count("\n")) <= 0:
            return number
    return None


def as_case(programs: Sequence[Program], folder: Path, name: str = "") -> Case:
    """Write the module of programs that share their flags."""
    text, inputs = module_text(programs), [value for one in programs for value in one.inputs]
    digest = hashlib.sha256(repr((text, inputs, programs[0].flags)).encode()).hexdigest()[:12]
    (path := folder / f"{digest}.mlir").write_text(text, "utf-8")
    module = Module(File(path), programs[0].flags)
    return Case(name or f"fuzz.{digest}", [module], function="main", inputs=inputs)
