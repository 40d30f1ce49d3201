"""From a PyTorch model to its MLIR, its weights and its example inputs."""

import json
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection

from halo_core import UsageError
from halo_core.export import import_program, to_numpy, type_of
from halo_plugin_torch import _dimensions, _models
from halo_plugin_torch._dimensions import Axis

_FIND_COMPILER = "from iree.compiler.tools import binaries as b; print(b.find_tool('iree-compile'))"
# By default IREE computes doubles as floats, but still declares them as the function's doubles.
_KEEP_F64 = "--iree-input-demote-f64-to-f32=false"


def to_mlir(
    folder: Path,
    sources: Sequence[Path],
    dims: Mapping[str, int | None],
    shapes: Sequence[Sequence[int]],
    python: Sequence[str],
) -> None:
    model = _models.build(sources[0])
    tensors, dynamic = _dimensions.sized(model, dims, shapes)
    if model.program:
        _refuse_other_sizes(model.program, tensors, dynamic)
    compiler = subprocess.check_output([*python, "-c", _FIND_COMPILER], text=True).strip()
    with _models.explained("PyTorch cannot export it"):
        program = model.program or _exported(model, tensors, dynamic)
        values = (node.meta.get("val") for node in program.graph.nodes)
        has_doubles = any(getattr(value, "dtype", None) == torch.float64 for value in values)
        warnings = import_program(program, folder, Path(compiler))
    inputs = [(str(type_of(tensor)), f"input{n}.bin") for n, tensor in enumerate(tensors)]
    for tensor, (_, file) in zip(tensors, inputs, strict=True):
        (folder / file).write_bytes(to_numpy(tensor).tobytes())
    about = {
        "arguments": [type for type, _ in inputs],
        "inputs": inputs,
        "flags": [_KEEP_F64] * has_doubles,
        "warnings": warnings,
    }
    (folder / "module.json").write_text(json.dumps(about))


def _exported(
    model: _models.Model, tensors: Sequence[torch.Tensor], dynamic: Collection[Axis]
) -> ExportedProgram:
    examples = [tensor.clone() for tensor in tensors]  # One that is given twice is two inputs.
    for number, axis in dynamic:  # Export takes a size of 1 for a constant.
        size = max(examples[number].shape[axis], 2)
        examples[number] = _dimensions.resized(examples[number], axis, size)
    shapes: Any = ShapesCollection()  # type: ignore[no-untyped-call]
    for number, example in enumerate(examples):
        shapes[example] = {axis: Dim.DYNAMIC for n, axis in dynamic if n == number}
    arguments, keywords = model.examples.holding(examples)
    with torch.no_grad():
        return torch.export.export(
            model.module,
            arguments,
            keywords,
            dynamic_shapes=shapes if dynamic else None,
            strict=False,
        )


def _refuse_other_sizes(
    program: ExportedProgram, tensors: Sequence[torch.Tensor], dynamic: Collection[Axis]
) -> None:
    names = program.graph_signature.user_inputs
    nodes = (node for node in program.graph.nodes if node.name in names)
    inputs = [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]
    for number, (node, tensor) in enumerate(zip(inputs, tensors, strict=True)):
        for axis, size in enumerate(node.meta["val"].shape):
            if isinstance(size, int) and (size != tensor.shape[axis] or (number, axis) in dynamic):
                raise UsageError(
                    f"{node.name}:{axis} was exported as {size}. Export it again with "
                    "dynamic_shapes, or name a script that builds it, as model.py:NAME."
                )
