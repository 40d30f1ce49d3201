"""Decompose whatever a compiler cannot lower, until it can."""

import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch.export import ExportedProgram

from halo_core._iree import diagnostics, phases, toolchains
from halo_core._values.errors import HaloError
from halo_core.export._graph import Graph, NotImported, Table, aten, layer_of, line_of

_SHOWING = ("--mlir-print-ir-after-failure", phases.LOCATIONS, phases.GENERIC[1], *phases.BRIEF)
_LEFT_OVER = r'= torch\.(?:aten|prims|operator)\b.*"module.mlir":(\d+)'

Import = Callable[[ExportedProgram], Graph]


class Lowered(NamedTuple):
    graph: Graph
    decomposed: list[str]
    problem: str | None  # A sentence on what is still left.


def _batch_norm(x: torch.Tensor, *operands: Any) -> tuple[torch.Tensor, ...]:
    weight, bias, mean, variance, _, epsilon = operands
    wide, shape = torch.promote_types(x.dtype, torch.float32), (-1, *[1] * (x.ndim - 2))
    scale = torch.rsqrt(variance.to(wide) + epsilon) * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return (x * scale.reshape(shape) + shift.reshape(shape)).to(x.dtype), mean, variance


# Where PyTorch's own decomposition leads to what IREE cannot lower either.
_OWN: Table = {
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
}


def _decomposition(operator: Any) -> Callable[..., Any] | None:
    tables: Sequence[Any] = (_OWN, torch.export.default_decompositions(), decomposition_table)
    return next((table[operator] for table in tables if operator in table), None)


def _refused(
    graph: Graph, compiler: Path, rewrite: Callable[[str], str] | None
) -> tuple[list[torch.fx.Node], str]:
    """Return the nodes that a compiler's front end fails on, and its error."""
    plain = graph.module.get_asm(enable_debug_info=False)
    text = rewrite(plain) if rewrite else plain
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.mlir").write_text(text, "utf-8")
        argv = [str(compiler), "module.mlir", "--compile-to=input", *_SHOWING, "-o", os.devnull]
        done = subprocess.run(argv, cwd=folder, capture_output=True, errors="replace")
    if not done.returncode:
        return [], ""
    error = diagnostics.first_error(done.stderr.splitlines()) or (0, "the compiler crashes")
    numbered = re.findall(r"^module.mlir:(\d+):\d+: error", done.stderr, re.M)
    # The last pass names whichever operation comes first, such as a constant, of all that are left.
    left = done.stderr.partition("torch-finalizing-backend-type-conversion")[2]
    numbered = re.findall(_LEFT_OVER, left) or numbered
    lines = text.splitlines()
    named = [lines[int(number) - 1] for number in numbered]
    unknown = [line for line in lines if 'torch.operator "torch.aten.' in line]
    located = graph.module.get_asm(enable_debug_info=True, use_local_scope=True).splitlines()
    pairs = (re.fullmatch(r" *(%\S+)(?: %\S+)* = .*:(\d+)\)+", line) for line in located)
    numbers = {found[1]: int(found[2]) for found in pairs if found}
    names = (line.split()[0] for line in (*named, *unknown) if line.strip())
    return [graph.nodes[numbers[name]] for name in names if name in numbers], error[1]


def lowered(
    program: ExportedProgram,
    table: Table,
    to_graph: Import,
    compiler: Path | None = None,
    rewrite: Callable[[str], str] | None = None,
) -> Lowered:
    """`table` has the decompositions to start with, and `compiler` is an `iree-compile`."""
    compiler, added = compiler or toolchains.installed().tool("iree-compile"), Table()
    while True:
        graph = None
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
                graph = to_graph(program.run_decompositions(table | added))
            nodes, error = _refused(graph, compiler, rewrite)
        except NotImported as refusal:
            nodes, error = [refusal.node], str(refusal)
        targets = {node.target for node in nodes} - added.keys() - table.keys()
        if more := {target: how for target in targets if (how := _decomposition(target))}:
            added |= more
            continue
        problem = _problem(nodes, error) if error else None
        if not graph:
            raise HaloError(problem)
        return Lowered(graph, sorted(map(str, added)), problem)


def _problem(nodes: Sequence[torch.fx.Node], error: str) -> str:
    if not nodes:
        return f"IREE cannot lower the model: {error.partition(': %')[0][:300]}"
    (file, line), layer = line_of(nodes[0]), layer_of(nodes[0])
    place = f"{file}, line {line}{f', in {layer}' if layer else ''}"
    cause = error.partition(": %")[0][:300]
    return f"IREE cannot lower {nodes[0].target} ({place}), and it has no decomposition: {cause}"
