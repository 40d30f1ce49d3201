"""A module's dispatches, one by one: where each is used, its IR, its benchmark and its registers.

Everything here works on every release from 3.0, which the runtime's own profilers do not.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from halo_core._ir import IrModule, Op, syntax
from halo_core._iree import compiler, diagnostics
from halo_core._iree import flags as iree_flags
from halo_core._system.process import Supervisor
from halo_core._values.programs import LocalFile, Program
from halo_core._values.toolchain import Toolchain

_BENCHMARKS, _CONFIGURED, _ASSEMBLY = "benchmarks", "configured", "assembly"
_RESOURCES = {
    "vgpr_count": "vgprs",
    "sgpr_count": "sgprs",
    "vgpr_spill_count": "vgpr_spills",
    "sgpr_spill_count": "sgpr_spills",
    "group_segment_fixed_size": "shared_memory",
}
_TARGET = re.compile(r"(hal\.executable\.variant .*?target\(<[^{]*\{)(.*?)\}>\)")
_FEATURES = "cpu_features"
_DEVICE_FLAGS = ("--task_", "--hip_", "--cuda_", "--vulkan_", "--device_allocator")


@attrs.frozen
class Dispatch:
    name: str
    calls: int = 1  # Each place that it is dispatched from counts once, loop or no loop.
    places: frozenset[str] = frozenset()  # In the source.
    ir: Path | None = None
    benchmark: Path | None = None  # A dispatch of dynamic shape has none.
    function: Op | None = attrs.field(default=None, eq=False, repr=False)
    module: int = 1  # Two modules of one program may use one name.

    @property
    def operation(self) -> str:
        return diagnostics.operation(self.name)

    @property
    def kind(self) -> str:
        """The operation as a profile groups it: `matmul`, `conv`, `elementwise` and so on."""
        word = (
            "copy" if diagnostics.summary(self.name).startswith("slow_memcpy") else self.operation
        )
        if "_encoding_" in self.name:
            return "encoding"
        return re.sub(r"\d.*", "", word) or "other"

    @property
    def sizes(self) -> Counter[str]:
        return Counter(
            re.findall(r"(?<![a-wyzA-Z\d])\d+(?![a-wyz\d])", diagnostics.summary(self.name))
        )


def split_command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    return [
        str(toolchain.tool("iree-compile")),
        source,
        *flags,
        "--compile-to=executable-configurations",
        f"--iree-hal-dump-executable-benchmarks-to={_BENCHMARKS}",
        f"--iree-hal-dump-executable-configurations-to={_CONFIGURED}",
        "--mlir-print-debuginfo",
        "--mlir-print-local-scope",
        "-o",
        os.devnull,
    ]


def used_by(stream: IrModule, entry: str | None, folder: Path) -> list[Dispatch]:
    """Return the dispatches of one function in order, or those of every public one.

    `stream` is the IR after that phase, with locations. `folder` is `split_command`'s.
    """
    functions = {name: op for name, op in stream.op.symbols.items() if op.name == "util.func"}

    def callees(function: Op) -> list[str]:
        return [op.attributes["callee"][0] for op in function.walk() if op.name == "util.call"]

    def sites(name: str, callers: tuple[str, ...]) -> Iterator[Op]:
        if name in functions and name not in callers:
            yield from (op for op in functions[name].walk() if op.name == "stream.cmd.dispatch")
            for callee in callees(functions[name]):
                yield from sites(callee, (*callers, name))

    called = {callee for function in functions.values() for callee in callees(function)}
    private = {n for n, op in functions.items() if op.attributes.get("sym_visibility") == "private"}
    uses: dict[tuple[str, str], list[list[str]]] = {}
    for root in [entry] if entry else [n for n in functions if n not in called | private]:
        for site in sites(root, ()):
            executable, *_, name = site.attributes["entry_points"][0]
            # Of a call site, the innermost and the last but one tell ops apart; the last is shared.
            places = re.findall(rf"{syntax.STRING}:\d+:\d+", site.location)
            uses.setdefault((executable, name), []).append(places[:-1] or places)
    benchmarks, sources = (sorted((folder / part).glob("*")) for part in (_BENCHMARKS, _CONFIGURED))

    def file(paths: Sequence[Path], executable: str) -> Path | None:
        pattern = rf"_{re.escape(executable)}(\.mlir|_[a-z]\w*_benchmark\.mlir)$"
        return next((path for path in paths if re.search(pattern, path.name)), None)

    return [
        Dispatch(
            name,
            len(each),
            frozenset(place for places in each for place in places),
            file(sources, executable),
            file(benchmarks, executable),
            next(
                (
                    op
                    for op in stream.op.symbols[executable].walk()
                    if op.name == "func.func" and op.symbol == name
                ),
                None,
            ),
        )
        for (executable, name), each in uses.items()
    ]


def codegen_flags(flags: Sequence[str]) -> list[str]:
    """Return the flags of a module that matter to one of its dispatches, compiled alone."""
    kinds = r"--iree-(opt-level|llvmcpu|llvmgpu|codegen|rocm|hip|cuda|spirv|vulkan)"
    return [
        flag
        for flag in flags
        if re.match(kinds, iree_flags.option(flag)) and not iree_flags.names_spec(flag)
    ]


def target_flags(flags: Sequence[str]) -> list[str]:
    """Return the flags of a module that compile its dispatches from `flow` IR as they were."""
    own = codegen_flags(flags)
    return [
        flag for flag in flags if flag in own or iree_flags.option(flag).startswith("--iree-hal-")
    ]


def repeating(count: int) -> str:
    """Return the flag that runs each dispatch several times in one submission."""
    return f"--iree-hal-benchmark-dispatch-repeat-count={count}"


def device_flags(flags: Iterable[str]) -> list[str]:
    """Return those of the runtime's flags that choose its threads and its allocator."""
    return [flag for flag in flags if flag.startswith(_DEVICE_FLAGS)]


def benchmark_program(whole: Program, module: LocalFile, batch: int) -> Program:
    """Return a program of a benchmark module, with the threads and the allocator of `whole`.

    A batch shares one submission.
    """
    return Program(
        toolchain=whole.toolchain,
        modules=(module,),
        function=None,
        benchmark_flags=(
            *device_flags((*whole.run_flags, *whole.benchmark_flags)),
            f"--batch_size={batch}",
        ),
    )


def time_of(name: str, times: Sequence[tuple[str, float]]) -> float | None:
    """Return the best repetition; over the workloads of one dispatch, the mean of those."""
    best: dict[str, float] = {}
    for row, time in times:
        if re.search(rf"_{re.escape(name)}(_\d+(x\d+)*)?(_\d+)?/", row):
            best[row] = min(time, best.get(row, time))
    return sum(best.values()) / len(best) if best else None


def without_locations(ir: str) -> str:
    return re.sub(r" loc(\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\))", "", ir)


def without_shared_target(base: str, head: str) -> tuple[str, str]:
    """Return two executables' IR, less the target's attributes and CPU features that both have."""
    found = [_TARGET.search(ir) for ir in (base, head)]
    if not (found[0] and found[1]):
        return base, head
    old, new = (syntax.entries(match[2]) for match in found if match)

    def without(ir: str, own: Mapping[str, str], other: Mapping[str, str]) -> str:
        kept = {name: value for name, value in own.items() if other.get(name) != value}
        if _FEATURES in kept:
            ours, theirs = (side.get(_FEATURES, "").strip('"').split(",") for side in (own, other))
            kept[_FEATURES] = f'"{",".join(one for one in ours if one not in theirs)}"'
        text = ", ".join([*(f"{name} = {value}" for name, value in kept.items()), "..."])
        return _TARGET.sub(lambda match: f"{match[1]}{text}}}>)", ir)

    return without(base, old, new), without(head, new, old)


def assembly_command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    dump = f"--iree-hal-dump-executable-intermediates-to={_ASSEMBLY}"
    return [str(toolchain.tool("iree-compile")), source, *flags, dump, "-o", compiler.BINARY]


def resources_in(
    supervisor: Supervisor, toolchain: Toolchain, argv: Sequence[str], folder: Path
) -> dict[str, dict[str, int]]:
    compiler.invoke(supervisor, argv, folder)
    kernels = {}
    for path in sorted((folder / _ASSEMBLY).glob("*.rocmasm")):
        metadata = path.read_text(errors="replace").partition("amdhsa.kernels:")[2]
        for block in re.split(r"^  - ", metadata, flags=re.M):
            fields = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)$", block, re.M))
            if "name" in fields:
                counts = {
                    ours: int(fields[key]) for key, ours in _RESOURCES.items() if key in fields
                }
                kernels[fields["name"].strip("'\"")] = counts
    shutil.rmtree(folder / _ASSEMBLY, ignore_errors=True)
    (folder / compiler.BINARY).unlink()
    return kernels
