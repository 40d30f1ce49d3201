"""Control flow, calls, globals and dispatches: `scf`, `cf`, `func`, `util`, `hal` and `flow`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import constants, shapes
from halo_core._interpreter.arith import choose
from halo_core._interpreter.errors import Undefined, Unsupported
from halo_core._interpreter.frame import Branch, Frame, operator
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.shapes import Static, Values
from halo_core._interpreter.tensor import Tensor, undefined
from halo_core._ir import Elements, Op, Symbol, Value


class Binding:
    """A tensor that a dispatch reads or writes."""

    def __init__(self, value: Tensor) -> None:
        self.value = value


@operator("func.return", "util.return", "flow.return", "scf.yield", "scf.condition")
@operator("linalg.yield", "tensor.yield", "iree_linalg_ext.yield", "util.optimization_barrier")
def forward(frame: Frame, op: Op, *values: Any) -> list[Any]:
    return list(values)


@operator("util.assume.int")
def assume(frame: Frame, op: Op, *values: Any, assumptions: Any) -> list[Any]:
    return list(values)


@operator("scf.if")
def if_(frame: Frame, op: Op, condition: Tensor) -> list[Any]:
    if frame.indices is not None and (condition.data.size != 1 or condition.radius is not None):
        first, second = (frame.run(region) if region else [] for region in op.regions)
        return [choose(condition, a, b) for a, b in zip(first, second, strict=True)]
    region = op.regions[0 if int(condition) else 1]
    return frame.run(region) if region else []


@operator("scf.for")
def for_(frame: Frame, op: Op, low: Tensor, high: Tensor, step: Tensor, *carried: Any) -> list[Any]:
    state, count = list(carried), low.wide().data
    while (active := count < high.data).any():
        after = frame.run(op.regions[0], [Tensor(count), *state])
        if not active.all():
            after = [choose(Tensor(active), a, b) for a, b in zip(after, state, strict=True)]
        state, count = after, count + step.data
    monitor.is_in_doubt |= any(bound.radius is not None for bound in (low, high, step))
    return state


@operator("scf.forall")
def forall(
    frame: Frame,
    op: Op,
    low: Values,
    high: Values,
    step: Values,
    outputs: Values,
    *,
    staticLowerBound: Static,
    staticUpperBound: Static,
    staticStep: Static,
) -> list[Tensor]:
    bounds = map(shapes.mixed, (staticLowerBound, staticUpperBound, staticStep), (low, high, step))
    shared = dict(zip(op.body.arguments[len(staticStep) :], outputs, strict=True))
    for point in itertools.product(*map(range, *bounds)):
        # Each iteration sees the others' updates, as it will in a buffer. IREE relies on that.
        for target, key, part in frame.run(op.regions[0], [*map(Tensor, point), *shared.values()]):
            shared[target] = shapes.inserted(shared[target], key, part)
    return list(shared.values())


@operator("scf.forall.in_parallel")
def in_parallel(frame: Frame, op: Op) -> list[Any]:
    return [frame.execute(inner) for block in op.blocks for inner in block.ops]


@operator("tensor.parallel_insert_slice")
def parallel_insert_slice(
    frame: Frame,
    op: Op,
    source: Values,
    target: Values,
    *dynamic: Values,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> tuple[Value, tuple[slice, ...], Tensor]:
    """Return which of its loop's results to update, where, and with what."""
    return op.operands[1], shapes.window(target[0].shape, dynamic, **op.attributes), source[0]


@operator("scf.while")
def while_(frame: Frame, op: Op, *carried: Any) -> list[Any]:
    state = list(carried)
    while True:
        condition, *state = frame.run(op.regions[0], state)
        if condition.data.size != 1:
            raise Unsupported("the interpreter cannot run scf.while inside a linalg body.")
        if not int(condition):
            return state
        state = frame.run(op.regions[1], state)


@operator("scf.index_switch")
def switch(frame: Frame, op: Op, index: Tensor, *, cases: Static) -> list[Any]:
    region = op.regions[cases.index(int(index)) + 1 if int(index) in cases else 0]
    return frame.run(region)


@operator("scf.execute_region", "flow.dispatch.region")
def region(frame: Frame, op: Op, *_: Any) -> list[Any]:
    return frame.run(op.regions[0])


@operator("cf.br")
def branch(frame: Frame, op: Op, *arguments: Any) -> Branch:
    return Branch(0, arguments)


@operator("cf.cond_br")
def branch_if(frame: Frame, op: Op, condition: Values, then: Values, otherwise: Values) -> Branch:
    return Branch(0, then) if int(condition[0]) else Branch(1, otherwise)


@operator("cf.switch")
def branch_by_value(
    frame: Frame,
    op: Op,
    flag: Values,
    default: Values,
    arguments: Values,
    *,
    case_operand_segments: Static,
    case_values: Elements | None = None,
) -> Branch:
    cases = constants.array(case_values).tolist() if case_values else []
    if int(flag[0]) not in cases:
        return Branch(0, default)
    case = cases.index(int(flag[0]))
    start = sum(case_operand_segments[:case])
    return Branch(case + 1, arguments[start : start + case_operand_segments[case]])


@operator("cf.assert")
def assert_(frame: Frame, op: Op, condition: Tensor, *, msg: str) -> None:
    # Inside a body IREE drops assertions, and a read out of bounds is undefined by itself.
    if frame.indices is None and condition.radius is None and not np.all(condition.data):
        raise Undefined(f"the program's own assertion fails on these inputs: {msg}")


@operator("func.call", "util.call")
def call(frame: Frame, op: Op, *arguments: Any, callee: Symbol, tied_operands: Any = ()) -> Any:
    return frame.module.call(callee[0], arguments)


@operator("util.global.load")
def load_global(frame: Frame, op: Op, *, global_: Symbol, is_immutable: bool = False) -> Any:
    return frame.module.load(global_[0])


@operator("util.global.store")
def store_global(frame: Frame, op: Op, value: Any, *, global_: Symbol) -> None:
    frame.module.globals[global_[0]] = value


@operator("util.global.address")
def address(frame: Frame, op: Op, *, global_: Symbol, is_immutable: bool = False) -> str:
    return global_[0]


@operator("util.global.load.indirect")
def load_indirect(frame: Frame, op: Op, name: str, *, is_immutable: bool = False) -> Any:
    return frame.module.load(name)


@operator("util.global.store.indirect")
def store_indirect(frame: Frame, op: Op, value: Any, name: str) -> None:
    frame.module.globals[name] = value


@operator("util.null", "hal.devices.get", "hal.fence.create", "hal.fence.signal", "hal.fence.join")
@operator("hal.fence.await", "flow.tensor.trace")
def synchronize(frame: Frame, op: Op, *_: Any, flags: Any = 0, key: str = "") -> Tensor:
    return Tensor(0)


@operator("hal.tensor.alias", "hal.tensor.transients")
def alias(frame: Frame, op: Op, *_: Any) -> Any:
    return frame.values[op.operands[0]]


@operator("hal.tensor.barrier")
def barrier(frame: Frame, op: Op, *values: Any) -> list[Any]:
    return list(values[:-1])


@operator("hal.buffer_view.dim")
def dim(frame: Frame, op: Op, value: Tensor, *, index: int) -> Tensor:
    return Tensor(value.shape[index])


def _run_dispatch(frame: Frame, op: Op, arguments: Sequence[Any], sizes: Values) -> list[Tensor]:
    """Run a dispatch's body once. Its arguments come first, then its results that are not tied."""
    body = frame.module.find(op.attributes["entry_points"][0]) if not op.regions else op
    types = [argument.type for argument in body.body.arguments]
    bound = [
        Binding(a) if t.kind == "binding" else a for a, t in zip(arguments, types, strict=False)
    ]
    tied, rest, outputs = (
        op.attributes.get("tied_operands") or [-1] * len(op.types),
        iter(sizes),
        [],
    )
    for type, operand in zip(op.types, tied, strict=True):
        shape = type.sizes(rest)
        if operand < 0:
            bound.append(Binding(undefined(shape, type.element)))
        outputs.append((bound[operand if operand >= 0 else -1], shape))
    Frame(frame.module).run(body.regions[0], bound)
    return [binding.value.reshape(shape) for binding, shape in outputs]


@operator("flow.dispatch", "flow.dispatch.workgroups")
def dispatch(
    frame: Frame,
    op: Op,
    workload: Values,
    arguments: Values,
    _: Values,
    sizes: Values,
    *,
    entry_points: Any = (),
    tied_operands: Any = (),
) -> list[Tensor]:
    if not op.regions:
        frame.module.on_dispatch(op, frame.operands(op))
    return _run_dispatch(frame, op, arguments, sizes)


@operator("stream.binding.subspan")
def subspan(frame: Frame, op: Op, binding: Any, offset: Tensor, *sizes: Tensor) -> Any:
    """Whoever calls the dispatch gives bindings that make their own views."""
    return binding.view(op.types[0], int(offset), op.types[0].sizes(iter(sizes)))


@operator("iree_tensor_ext.dispatch.tensor.load", "flow.dispatch.tensor.load")
def load_binding(
    frame: Frame,
    op: Op,
    source: Sequence[Binding],
    _: Values,
    *dynamic: Values,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> Tensor:
    whole = source[0].value
    key = shapes.window(whole.shape, dynamic, **op.attributes)
    return shapes.rank_reduced(whole[key], op)


@operator("iree_tensor_ext.dispatch.tensor.store", "flow.dispatch.tensor.store")
def store_binding(
    frame: Frame,
    op: Op,
    value: Values,
    target: Sequence[Binding],
    _: Values,
    *dynamic: Values,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> None:
    key = shapes.window(target[0].value.shape, dynamic, **op.attributes)
    target[0].value = shapes.inserted(target[0].value, key, value[0])
