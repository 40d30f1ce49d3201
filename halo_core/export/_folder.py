"""Write the folder that `exported_case` reads."""

import contextlib
import json
import lzma
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from halo_core._values.errors import HaloError, UsageError
from halo_core._values.exported import FORMAT, GRAPH, MANIFEST
from halo_core.export._graph import Graph, decompositions, imported, mutated
from halo_core.export._lowering import lowered
from halo_core.export._tensors import (
    Examples,
    Input,
    as_torch,
    run_in_float32,
    write_input,
    write_reference,
)
from halo_core.export._weights import Own, Weights, move_off_meta, save

SAMPLE = 1 << 16
_MODEL_LIBRARIES = ("diffusers", "transformers", "timm", "torchvision")


def export(
    module: torch.nn.Module | ExportedProgram,
    inputs: Sequence[Input] | None,
    folder: str | os.PathLike[str],
    *,
    weights: Weights | None = None,
    reference: bool | Sequence[torch.Tensor | None] = True,
    name: str = "module",
    scope: str = "model",
    decompose_attention: bool = False,
    widen_norms: bool = False,
    rewrite: Callable[[str], str] | None = None,
    sample: int = SAMPLE,
    whole_rows: bool = False,
    config: Mapping[str, Any] | None = None,
) -> None:
    """Export `module(*inputs)` to `folder`, replacing an earlier export there.

    Args:
        module: Is put in eval mode and, for a reference, filled with `weights`. Or a program
            of `torch.export`, for which `inputs` may be None to take its examples.
        inputs: Tensors, or `halo_core.seeded_tensor(...)` for those too big to store.
        weights: `Own()`, the default, `Seeded(...)` or `Published(...)`.
        reference: True runs the module in f32. False stores none, and needs no memory for
            weights. A list gives results computed elsewhere, with None for any that has none.
        name: The MLIR module's name: another module can call it as `NAME.main`.
        scope: The parameter scope. Modules that are linked together need one each.
        decompose_attention: Write attention as matrix products and a softmax.
        widen_norms: Compute f16 and bf16 group and layer norms in f32, as PyTorch does. IREE sums
            them in their own type, which overflows on large pictures.
        rewrite: Changes the MLIR text, for example to define custom operators.
        sample: A reference with more elements than this is stored as a strided sample.
        whole_rows: Sample whole rows of the last axis, as the `top_k` check needs.
        config: JSON values that say how the module was built, for the manifest.
    """
    folder, weights = Path(folder), weights or Own()
    _check_folder(folder)
    call: Examples | None
    if isinstance(module, ExportedProgram):
        program, call = module, Examples.of(*(module.example_inputs or ((), {})))
        module, inputs = program.module(), call.tensors if inputs is None else inputs
    else:
        _check_has_values(module, weights)
        move_off_meta(module.eval())
        call = None
        with torch.no_grad():
            # Export would take one tensor, given twice, for a single input.
            examples = tuple(as_torch(value).clone() for value in inputs or ())
            program = torch.export.export(module, examples, strict=False)

    def to_graph(decomposed: ExportedProgram) -> Graph:
        if changed := mutated(decomposed):
            raise UsageError(
                f"The module changes {changed[0]} in place; return the new value instead."
            )
        return imported(decomposed, name=name, scope=scope, locate=weights._stored)

    table = decompositions(decompose_attention=decompose_attention, widen_norms=widen_norms)
    graph, decomposed, problem = lowered(program, table, to_graph, rewrite=rewrite)
    if problem:
        raise HaloError(problem)
    if decomposed:
        print(f"halo decomposed {', '.join(decomposed)} for IREE.", file=sys.stderr)
    text, inputs = graph.module.get_asm(enable_debug_info=False), inputs or ()
    text = rewrite(text) if rewrite else text
    if reference is True:
        weights._load(module, graph.weights)
        reference = run_in_float32(module, inputs, call)
    results = [None] * len(graph.shapes) if reference is False else reference
    _check_shapes(results, graph.shapes)

    with _replacing(folder) as new:
        scopes = {scope: weights._write(module, graph.weights, new)} if graph.weights else {}
        _write(new, text, scopes, inputs, results, sample, whole_rows, config)


def import_program(program: ExportedProgram, folder: Path, compiler: Path) -> list[str]:
    """Write an importer's `module.mlir`, with locations, and its weights in the scope `model`.

    `compiler` is the `iree-compile` that has to lower it. Return sentences for the user.
    """
    weights, notes = Own(), dict[str, None]()

    def to_graph(decomposed: ExportedProgram) -> Graph:
        for changed in mutated(decomposed):
            notes[f"the model changes {changed} in place, which IREE's module does not keep."] = (
                None
            )
        return imported(decomposed, name="module", scope="model", locate=weights._stored)

    graph, decomposed, problem = lowered(
        program, decompositions(widen_norms=True), to_graph, compiler
    )
    (folder / "module.mlir").write_text(graph.module.get_asm(enable_debug_info=True), "utf-8")
    if graph.weights:
        save(graph.weights, folder / "model.safetensors")
    said = decomposed and f"{', '.join(decomposed)} had to be decomposed for this toolchain."
    return [*filter(None, [problem, said or None]), *notes]


def export_mlir(
    text: str,
    inputs: Sequence[Input],
    folder: str | os.PathLike[str],
    *,
    reference: Sequence[torch.Tensor | None],
    sample: int = SAMPLE,
    whole_rows: bool = False,
    config: Mapping[str, Any] | None = None,
) -> None:
    """Export MLIR text with a function `main`, such as a driver of other modules."""
    _check_folder(Path(folder))
    with _replacing(Path(folder)) as new:
        _write(new, text, {}, inputs, reference, sample, whole_rows, config)


@contextlib.contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose files replace those of `folder` if nothing goes wrong."""
    with tempfile.TemporaryDirectory() as new:
        yield Path(new)
        folder.mkdir(parents=True, exist_ok=True)
        for pattern in ("input[0-9]*", "output[0-9]*", "weights.json", "weights.safetensors"):
            for stale in folder.glob(pattern):
                stale.unlink()
        for path in Path(new).iterdir():
            shutil.move(path, folder / path.name)


def _write(
    folder: Path,
    text: str,
    scopes: Mapping[str, Any],
    inputs: Sequence[Input],
    results: Sequence[torch.Tensor | None],
    sample: int,
    whole_rows: bool,
    config: Mapping[str, Any] | None,
) -> None:
    manifest = {
        "format": FORMAT,
        "function": "main",
        "parameters": scopes,
        "inputs": [write_input(folder / f"input{i}", value) for i, value in enumerate(inputs)],
        "expected": [
            None if x is None else write_reference(folder / f"output{i}", x, sample, whole_rows)
            for i, x in enumerate(results)
        ],
        "versions": _versions(),
        "config": config or {},
    }
    (folder / GRAPH).write_bytes(lzma.compress(text.encode()))
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def _check_folder(folder: Path) -> None:
    if folder.exists() and not (folder / GRAPH).exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds files that are not an export; choose a new folder.")


def _check_has_values(module: torch.nn.Module, weights: Weights) -> None:
    for name, buffer in module.named_buffers():
        if buffer.is_meta:
            raise UsageError(f"The buffer {name} has no values: build it under no_weights().")
    if isinstance(weights, Own) and any(parameter.is_meta for parameter in module.parameters()):
        raise UsageError("The module has no weights of its own: pass weights=Seeded().")


def _check_shapes(
    results: Sequence[torch.Tensor | None], shapes: Sequence[tuple[int, ...]]
) -> None:
    given = [None if result is None else tuple(result.shape) for result in results]
    if len(given) != len(shapes) or any(
        mine not in (None, theirs) for mine, theirs in zip(given, shapes, strict=True)
    ):
        raise UsageError(f"The references have shapes {given}, and the results {list(shapes)}.")


def _versions() -> dict[str, str]:
    names = ["torch", "iree-base-compiler", *(n for n in _MODEL_LIBRARIES if n in sys.modules)]
    return {name: metadata.version(name) for name in names}
