"""A table of what operations mean, by their names."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from halo_core._interpreter.errors import Unsupported
from halo_core._ir import Op
from halo_core._ir.tree import SEGMENTS

Handler = TypeVar("Handler", bound=Callable[..., Any])

# Attributes that allow or steer optimisations, and leave the result as it is.
_HINTS = {
    *("fastmath", "overflowFlags", "isExact", "nonNeg", "nofold", "mapping", "branch_weights"),
    *("lowering_config", "compilation_info", "decomposition_config", "doc", "library_call"),
    *("inlining_policy", "arg_attrs", "res_attrs", "affinity", "no_inline", SEGMENTS),
    *("root_op", "alignment", "nontemporal"),
}


class Operators:
    """A handler's keyword-only parameters are the attributes that it knows.

    One for `dialect.*` takes the rest of a dialect, and reads the attributes itself.
    """

    def __init__(self, owner: str, hints: Iterable[str] = ()) -> None:
        self._owner, self._hints = owner, _HINTS.union(hints)
        self._handlers: dict[str, tuple[Callable[..., Any], set[str]]] = {}

    def register(self, *names: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            parameters = inspect.signature(handler).parameters.values()
            known = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
            self._handlers.update(dict.fromkeys(names, (handler, known)))
            return handler

        return add

    def find(self, op: Op) -> tuple[Callable[..., Any], dict[str, Any]]:
        """Return an operation's handler, and the attributes to give it."""
        if op.name not in self._handlers:
            if whole := self._handlers.get(f"{op.name.partition('.')[0]}.*"):
                return whole[0], {}
            raise Unsupported(f"{self._owner} does not know the operation {op.name}.")
        handler, known = self._handlers[op.name]
        given = {
            "global_" if name == "global" else name: value
            for name, value in op.attributes.items()
            # An attribute with a dialect's prefix is no part of the operation's definition.
            if "." not in name and name not in self._hints
        }
        for name in sorted(given.keys() - known):
            raise Unsupported(f"{self._owner} does not know the attribute {name} of {op.name}.")
        return handler, given
