"""Finding inputs that a call overwrote, which `bench` would then time other data on."""

import filecmp
from collections.abc import Iterator, Mapping
from pathlib import Path

from halo_core._build.programs import Build
from halo_core._values.programs import RawValue


def overwritten(built: Build, echoed: Mapping[int, Path]) -> Iterator[int]:
    """Yield each input that the call changed, and that its function does not declare an output."""
    inputs = built.runnable().inputs
    changed = [position for position, path in echoed.items() if not _holds(path, inputs[position])]
    declared = _outputs(built) if changed else []
    return (position for position in changed if position not in declared)


def _holds(path: Path, value: RawValue) -> bool:
    if value.data:
        return filecmp.cmp(path, value.data.path, shallow=False)
    with path.open("rb") as file:
        return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(1 << 20), b""))


def _outputs(built: Build) -> list[int]:
    """Return the arguments that the function declares as storage for results, or as consumed."""
    (compiler, workload), program = built.whole(), built.runnable()
    name, recipe = program.function or "", workload.recipes[-1]
    if recipe.is_compiled:
        declaration = built.modules[-1].interface.exports[name].declaration
        parts = dict(enumerate(declaration.split("%input")[1:]))
        # torch's front end keeps no declaration, so any of its inputs may be mutable.
        return [
            n
            for n in range(len(program.inputs))
            if "iree.abi.output" in parts.get(n, "iree.abi.output")
        ]

    def find(_: Path) -> dict[str, list[int]]:

        module = compiler.module(recipe, "abi").op
        function = module.symbols.get(f"{name}$async") or module.symbols[name]
        written = {
            value
            for op in function.walk()
            if op.name in ("hal.tensor.alias", "hal.tensor.transients")
            or "consume" in op.attributes
            for value in op.operands
        }
        found = [n for n, value in enumerate(function.body.arguments) if value in written]
        if not compiler.front_end(recipe):  # The source itself may ask for a sort in place.
            own = compiler.module(recipe, "input").op.symbols[name]
            sorts = (op for op in own.body.ops if op.name == "iree_linalg_ext.sort")
            written = {value for op in sorts for value in op.operands}
            found += [n for n, value in enumerate(own.body.arguments) if value in written]
        return {"outputs": found}

    key = ["outputs", built.modules[-1].binary.digest, name]
    return list(built.leases.facts(key, find)["outputs"])
