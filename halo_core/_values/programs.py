"""A compiled job, ready to run: its modules, weights, inputs and call."""

import re
from pathlib import Path

from msgspec import Struct, structs

from halo_core._values.tensor_types import TensorType
from halo_core._values.toolchain import Toolchain


class LocalFile(Struct, frozen=True):
    """A file on this machine, with the sha256 of its content."""

    path: Path
    digest: str
    name: str  # What the user calls it.


class RawValue(Struct, frozen=True):
    """An input or an expected output as IREE takes it: a file of raw elements, or a literal."""

    type: TensorType | None  # A bare number has none.
    data: LocalFile | None = None
    literal: str = ""
    # For a sample of a larger result: its positions there, and that result's shape.
    index: LocalFile | None = None
    whole: tuple[int, ...] | None = None
    is_storage: bool = False  # A bare buffer for a result to be written to: `&` before an input.

    @property
    def content(self) -> object:
        files = (file and file.digest for file in (self.data, self.index))
        return [self.literal, self.type, *files, *["&"] * self.is_storage]


class MadeUp(Struct, frozen=True):
    """Which of a call's data is halo's own, and not the user's or the case's."""

    arguments: tuple[int, ...] = ()
    weights: bool = False

    def __bool__(self) -> bool:
        return bool(self.arguments or self.weights)


class Program(Struct, frozen=True, kw_only=True):
    """All that a runner needs to call one function. Each file is known by its digest."""

    toolchain: Toolchain
    modules: tuple[LocalFile, ...]  # Dependencies first.
    function: str | None  # None times every benchmark in the module.
    result_count: int = 0
    parameters: tuple[tuple[str, LocalFile], ...] = ()  # Each with its scope.
    inputs: tuple[RawValue, ...] = ()
    run_flags: tuple[str, ...] = ()
    benchmark_flags: tuple[str, ...] = ()
    # False where a result is known to have a type that a `.npy` file cannot hold.
    results_fit_npy: bool = True
    # Whether the last result is the log of the `check.expect_*` operations that the call reached.
    logs_assertions: bool = False
    is_dispatch_benchmark: bool = False
    made_up: MadeUp = MadeUp()
    # The inputs that the function returns before its results, as they are after the call.
    echoed: tuple[int, ...] = ()

    @property
    def timed(self) -> "Program":
        """The program as `iree-benchmark-module` takes it, which calls a dispatch's by itself."""
        if not self.is_dispatch_benchmark:
            return self
        only = f"--benchmark_filter=^BM_{re.escape(self.function or '')}/"
        return structs.replace(self, function=None, inputs=(), run_flags=(only, *self.run_flags))
