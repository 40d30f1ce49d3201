"""The reduction passes for a function in its source's own dialect, of which they know nothing."""

from collections.abc import Iterator, Sequence

from halo_core._commands.locate import cuts
from halo_core._commands.locate.cuts import Reproducer
from halo_core._ir import IrModule, Op, Value
from halo_core._ir.tree import FUNCTIONS
from halo_core._iree.standalone import Standalone
from halo_core._search.reduction import halves


def functions(module: IrModule) -> Iterator[Standalone]:
    """Yield each function that is one block, with the globals and the functions beside it."""
    every = module.op.body.ops
    for op in (op for op in every if op.name in FUNCTIONS and len(op.blocks) == 1):
        *ops, end = op.body.ops
        others = [other for other in every if other is not op and other.symbol != "main"]
        arguments = dict.fromkeys(op.body.arguments, -1)
        yield Standalone(arguments, ops, end.operands, others, module.trailer).with_needed_symbols()


def _is_tensor(value: Value) -> bool:
    return value.type.text.partition("<")[0].endswith("tensor")  # As `!torch.vtensor` does too.


def _unread(ops: Sequence[Op]) -> list[Value]:
    read = {value for op in ops for value in op.uses}
    return [value for op in ops for value in op.results if _is_tensor(value) and value not in read]


def shorter(whole: Reproducer) -> Iterator[Reproducer]:
    """Keep the first half of the operations, then three quarters, and so on."""
    ops = whole.function.ops
    places = [number for number, op in enumerate(ops) if any(map(_is_tensor, op.results))]
    dropped = len(places)
    while dropped := dropped // 2:
        kept = ops[: places[-dropped - 1] + 1]
        yield whole.changed(ops=kept, results=_unread(kept))


def fewer_results(whole: Reproducer) -> Iterator[Reproducer]:
    results = whole.function.results
    for part in (part for part in halves(results) if len(part) < len(results)):
        yield whole.changed(results=[value for value in results if value not in part])


def as_arguments(whole: Reproducer) -> Iterator[Reproducer]:
    """Take what some operations give as arguments."""
    function = whole.function
    inner = [
        op for op in function.ops if op.results and set(op.results).isdisjoint(function.results)
    ]
    for part in halves([op for op in inner if all(map(_is_tensor, op.results))]):
        given = dict.fromkeys((value for op in part for value in op.results), -1)
        ops = [op for op in function.ops if op not in part]
        yield whole.changed(arguments={**function.arguments, **given}, ops=ops)


PASSES = (shorter, fewer_results, as_arguments, shorter, cuts.fewer_flags)
