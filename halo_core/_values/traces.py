"""What the tracer is asked to run, and what it finds."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from halo_core._values.programs import MadeUp

LOG, OPERANDS = "calls.jsonl", "operands.pickle"


class TraceRequest(Struct, frozen=True, kw_only=True):
    bindings: str = ""  # The folder that holds the toolchain's `runtime` package.
    device: str = ""
    modules: list[str]
    flow: list[str]  # Each module's IR, without the traces.
    function: str
    is_async: bool
    made_up: MadeUp
    inputs: list[tuple[str, str]]  # Each tensor's type and file. One with no file is zeros.
    parameters: list[tuple[str, str]]
    folder: str  # For the log, the results, and the operands of the first call that is wrong.
    known: dict[str, str] = field(
        default_factory=dict
    )  # Why each of some dispatches is wrong, whatever its results.


class DispatchCall(Struct, frozen=True):
    """A line of the tracer's log: one call of a dispatch has started, or has been judged."""

    module: int
    site: int  # Which of the module's `flow.dispatch` operations made it.
    dispatch: str
    state: Literal["started", "right", "wrong", "left out"]
    reason: str = ""


class Trace(Struct, frozen=True):
    """The tracer's log."""

    calls: Sequence[DispatchCall] = ()
    ending: str | None = None  # How the run failed, if it did.

    def _having(self, state: str) -> list[DispatchCall]:
        """Return each dispatch's first call in a state, in program order."""
        found: dict[str, DispatchCall] = {}
        for call in sorted(self.calls, key=lambda call: (call.module, call.site)):
            if call.state == state:
                found.setdefault(call.dispatch, call)
        return list(found.values())

    def _count(self, *states: str) -> int:
        return sum(call.state in states for call in self.calls)

    @property
    def faults(self) -> list[DispatchCall]:
        return self._having("wrong")

    @property
    def unfinished(self) -> list[DispatchCall]:
        """The calls that had started when the run failed."""
        last = {(call.module, call.site): call for call in self.calls}
        return [call for call in last.values() if call.state == "started"]

    @property
    def executed(self) -> int:
        return self._count("started")

    @property
    def checked(self) -> int:
        return self._count("right", "wrong")

    @property
    def coverage(self) -> float:
        return self.checked / self.executed if self.executed else float(not self.ending)

    @property
    def left_out(self) -> dict[str, str]:
        """Each dispatch that was not judged, with the reason."""
        return {call.dispatch: call.reason for call in self._having("left out")}
