"""What plugins declare about references: ways to compute the outputs that a case should give."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from halo_core._values.cases import Case

INTERPRETER, NO_REFERENCE = "interpreter", "none"
# The references that take an argument, as in `device:vmvx`.
OTHER_DEVICE, OTHER_TOOLCHAIN = "device:", "iree:"


@attrs.frozen(kw_only=True)
class Call:
    """One call of a case's function, with its files on this machine."""

    case: Case
    function: str
    sources: Sequence[Path]  # For a model that was imported: its own file, then its companions.
    inputs: Sequence[Any]  # NumPy arrays.
    parameters: Sequence[tuple[str, Path]]  # Each with its scope.


@attrs.frozen
class Operation:
    """One operation of a source in the torch dialect, such as `torch.aten.relu` or `onnx.Relu`."""

    name: str
    operands: Sequence[Any]  # NumPy arrays, numbers, strings, None, and lists of those.
    attributes: Mapping[str, Any]  # Its own, and those of its function.
    result_count: int


@attrs.frozen
class Reference:
    """A way to compute outputs: `compute(call)` returns a NumPy array for each result.

    Its results are cached by the call's content and by `version`, so change that with the code.
    With `load`, `--peer` can time it: `load(call, threads)` returns a function that makes the call.
    With `operations`, `locate` judges the front end by it: each key starts the names of those that
    its function computes, from an `Operation` to a list of results.
    """

    name: str
    compute: Callable[[Call], Sequence[Any]]
    version: str = attrs.field(default="", kw_only=True)
    load: Callable[[Call, int], Callable[[], object]] | None = attrs.field(
        default=None, kw_only=True
    )
    operations: Mapping[str, Callable[[Operation], Sequence[Any]]] = attrs.field(
        factory=dict, kw_only=True, hash=False
    )
