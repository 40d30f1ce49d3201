"""Judging each call of a dispatch from its traces, one call at a time."""

import functools
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from halo_core import _interpreter, _ir
from halo_core._interpreter import Array, Dispatches
from halo_core._ir import Type
from halo_core._ir.dataflow import Node
from halo_core._iree import tracing
from halo_core._iree.tracing import Buffer
from halo_core._judge import comparator, made_up
from halo_core._system.faults import as_halo_error
from halo_core._values.traces import LOG, OPERANDS, DispatchCall, TraceRequest


def _arrays(buffers: Iterator[Buffer], types: Sequence[Type]) -> Iterator[Array]:
    for type in types:
        raw, shape = next(buffers)
        if type.kind == "scalar" and type.element in tracing.WIDE:
            raw += next(buffers)[0]
        yield _interpreter.from_bytes(raw, shape, type.element)


class DispatchJudge:
    """Takes a run's traces as they come, and logs a verdict on each call of a dispatch."""

    def __init__(self, request: TraceRequest) -> None:
        flow, function, data = request.flow, request.function, request.made_up
        modules, self._known = [_ir.read(Path(path)) for path in flow], request.known
        self._modules, self._folder = [*map(Dispatches, modules)], Path(request.folder)

        @functools.cache
        def dependents(number: int) -> set[Node]:
            entry = function if number == len(flow) - 1 else None
            return made_up.dependents(modules[number].op, entry, data) if data else set()

        self._dependents = dependents
        self._first_fault = (len(flow), 0)  # Its module and site; at first, past them all.
        # A call's operands or results, until the other arrives. Either may come first.
        self._pending: dict[tuple[int, int], dict[str, list[Buffer]]] = {}

    def take(self, key: tracing.TraceKey, buffers: list[Buffer]) -> None:
        site = self._modules[key.module].sites[key.site]
        call = DispatchCall(key.module, key.site, tracing.dispatch_name(site), "started")
        sides = self._pending.setdefault(key[:2], {})
        sides[key.side] = buffers
        if len(sides) == 2:
            del self._pending[key[:2]]
            try:
                call = self._judged(call, sides)
            except Exception as error:
                reason = str(as_halo_error(error))
                call = msgspec.structs.replace(call, state="left out", reason=reason)
        with (self._folder / LOG).open("ab") as log:
            log.write(msgspec.json.encode(call) + b"\n")

    def _judged(self, call: DispatchCall, sides: dict[str, list[Buffer]]) -> DispatchCall:
        module = self._modules[call.module]
        site = module.sites[call.site]
        operands = list(_arrays(iter(sides["operands"]), site.operand_types))
        expected = module.expected(site, operands)
        results = _arrays(iter(sides["results"]), site.types)

        def is_made_up() -> bool:
            return any(
                v.type.is_tensor and v in self._dependents(call.module) for v in site.operands
            )

        found = [
            comparator.judge(*pair, is_made_up) for pair in zip(results, expected, strict=True)
        ]
        wrong = [f"output {n}: {j.sentence}" for n, j in enumerate(found) if j.sentence]
        if wrong := [self._known[call.dispatch]] if call.dispatch in self._known else wrong:
            if (call.module, call.site) < self._first_fault:
                self._first_fault = call.module, call.site
                (self._folder / OPERANDS).write_bytes(pickle.dumps(operands))
            return msgspec.structs.replace(call, state="wrong", reason="; ".join(wrong))
        if doubts := [(number, j.doubt) for number, j in enumerate(found) if j.doubt]:
            reason = "; ".join(f"output {number}: {doubt.reason}" for number, doubt in doubts) + "."
            return msgspec.structs.replace(call, state="left out", reason=reason)
        return msgspec.structs.replace(call, state="right")
