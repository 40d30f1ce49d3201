"""Import an exported program as MLIR whose weights are named parameters."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from iree.compiler import ir
from iree.compiler.extras import fx_importer
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, TensorArgument
from torch.utils._pytree import tree_map_only

from halo_core._values.errors import HaloError
from halo_core.export._tensors import type_of
from halo_core.export._weights import Stored

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]  # Decompositions, by the operator that each replaces.
Locate = Callable[[Sequence[str], torch.Tensor], Stored | None]


class Graph(NamedTuple):
    module: Any  # MLIR's. Each operation's location has its node's number as its column.
    nodes: Sequence[torch.fx.Node]
    weights: dict[str, torch.Tensor]  # Those that the graph reads, by key.
    shapes: list[tuple[int, ...]]  # Of the results.


class NotImported(Exception):
    """The importer gave up on a node."""

    def __init__(self, node: torch.fx.Node, cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.node = node


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Compute `scaled_dot_product_attention` as two matrix products and a softmax."""
    if enable_gqa:
        repeats = query.shape[-3] // key.shape[-3]
        key, value = key.repeat_interleave(repeats, -3), value.repeat_interleave(repeats, -3)
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.transpose(-1, -2)
    if is_causal:
        attn_mask = torch.arange(query.shape[-2])[:, None] >= torch.arange(key.shape[-2])
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.float().softmax(-1).to(value.dtype) @ value


def _in_float32(norm: Any, x: torch.Tensor, *arguments: Any, **options: Any) -> Any:
    if x.dtype not in (torch.float16, torch.bfloat16):
        return NotImplemented
    wide = tree_map_only(torch.Tensor, torch.Tensor.float, (x, *arguments))
    return norm(*wide, **options).to(x.dtype)


class _Parameters(fx_importer.FxImporterHooks):  # type: ignore[misc]
    """Turns each weight that the graph reads into a global, loaded from a named parameter."""

    def __init__(
        self, state: Iterable[tuple[str, torch.Tensor]], scope: str, locate: Locate
    ) -> None:
        self.scope, self.locate = scope, locate
        self.used: dict[str, torch.Tensor] = {}
        self.names: dict[int, list[str]] = defaultdict(list)
        for name, tensor in state:
            self.names[id(tensor)].append(name)

    def resolve_literal(self, gni: Any, literal: Any, info: Any = None) -> Any:
        names = self.names.get(id(literal))
        stored = self.locate(names, literal) if names else None
        if stored is None:
            return None
        # Builtin tensors hold signless integers.
        type = f"tensor<{type_of(literal.new_empty(literal.shape, dtype=stored.dtype))}>"
        type = type.replace("ui", "i")
        symbol = ir.FlatSymbolRefAttr.get(f"weight.{stored.key}")
        if stored.key not in self.used:
            self.used[stored.key] = literal
            scope, key = ir.StringAttr.get(self.scope), ir.StringAttr.get(stored.key)
            value = f"#flow.parameter.named<{scope}::{key}> : {type}"
            declaration = ir.Module.parse(f"util.global private {symbol} = {value}")
            function = ir.InsertionPoint.current.block.owner
            declaration.body.operations[0].move_before(function)
        loaded = ir.Operation.create(
            "util.global.load", results=[ir.Type.parse(type)], attributes={"global": symbol}
        )
        weight = ir.Operation.create(
            "torch_c.from_builtin_tensor",
            results=[gni._cc.create_vtensor_type(stored.dtype, literal.shape)],
            operands=[loaded.result],
        ).result
        if stored.dtype == literal.dtype:
            return weight
        return gni._convert_type(weight, torch.Tensor, literal.dtype, literal.shape)


def decompositions(*, decompose_attention: bool = False, widen_norms: bool = False) -> Table:
    # IREE cannot legalise `concat`, which is another name for `cat`.
    table: Table = {aten.concat.default: aten.cat.default}
    if decompose_attention:
        table[aten.scaled_dot_product_attention.default] = _attention
    if widen_norms:
        for norm in (aten.group_norm.default, aten.layer_norm.default):
            table[norm] = partial(_in_float32, norm)
    return table


def mutated(program: ExportedProgram) -> list[str]:
    """Return the inputs and buffers that a decomposed program changes in place."""
    signature = program.graph_signature
    return [*signature.user_inputs_to_mutate.values(), *signature.buffers_to_mutate.values()]


def layer_of(node: torch.fx.Node) -> str:
    """Return the name of the innermost module that a node came from, such as `layers.3.mlp`."""
    stack = node.meta.get("nn_module_stack") or {"": ("",)}
    return str([*stack.values()][-1][0]).partition("@")[0]


def line_of(node: torch.fx.Node) -> tuple[str, int]:
    """Return the innermost file and line, outside PyTorch if there is one, that made a node."""
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if "/torch/" not in frame[0].rpartition("-packages")[2]]
    file, line = (own or frames or [("model", 0)])[-1]
    return Path(file).name, int(line)


class _Locating(fx_importer.ContextCache):  # type: ignore[misc]
    nodes: list[torch.fx.Node]  # In the order of their import.

    def get_node_location(self, node: torch.fx.Node) -> Any:
        self.nodes.append(node)
        place = ir.Location.file(*line_of(node), len(self.nodes) - 1, context=self._c)
        return ir.Location.name(name, place, self._c) if (name := layer_of(node)) else place


def _keep_tensors(program: ExportedProgram) -> None:
    """Leave a graph its tensors as arguments and results, and none of PyTorch's assertions."""
    graph, signature = program.graph, program.graph_signature
    pairs = zip(graph.output_node().args[0], signature.output_specs, strict=True)
    results = [
        value
        for value, spec in pairs
        if spec.kind == OutputKind.USER_OUTPUT and isinstance(spec.arg, TensorArgument)
    ]
    graph.output_node().args = (tuple(results),)
    for node in reversed(graph.nodes):
        is_input = node.op == "placeholder" and isinstance(node.meta.get("val"), torch.Tensor)
        if not node.users and node.op != "output" and not is_input:
            graph.erase_node(node)


def imported(program: ExportedProgram, *, name: str, scope: str, locate: Locate) -> Graph:
    """Import a program, whose graph is used up by that."""
    _keep_tensors(program)
    results: Any = program.graph.output_node().args[0]
    shapes = [tuple(node.meta["val"].shape) for node in results]
    # The importer looks for every buffer in the state dict, which lacks the non-persistent ones.
    buffers = program.graph_signature.buffers
    state = [
        *program.state_dict.items(),
        *((n, t) for n, t in program.constants.items() if n in buffers),
    ]
    program.state_dict.update(program.constants)
    parameters = _Parameters(state, scope, locate)
    importer = fx_importer.FxImporter(hooks=parameters)
    importer._cc = places = _Locating(importer._c, py_attr_tracker=importer._py_attr_tracker)
    places.nodes = []
    try:
        importer.import_frozen_program(program)
    except Exception as error:
        if isinstance(error, HaloError) or not places.nodes:
            raise
        raise NotImported(places.nodes[-1], error) from error
    operation = importer.module_op
    operation.attributes["sym_name"] = ir.StringAttr.get(name, operation.context)
    return Graph(operation, places.nodes, parameters.used, shapes)
