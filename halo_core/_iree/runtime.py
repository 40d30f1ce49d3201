"""Calling a compiled function with `iree-run-module`, and timing it."""

import json
import math
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from halo_core._iree import flags as iree_flags
from halo_core._iree import modules
from halo_core._system.files import refuse_cut_files
from halo_core._system.process import Finished, Supervisor
from halo_core._values.errors import (
    Exhausted,
    Failure,
    ToolFailure,
    Unavailable,
    UsageError,
    nearest,
)
from halo_core._values.programs import Program, RawValue
from halo_core._values.simulations import Hazard, Simulated
from halo_core._values.tensor_types import TensorType
from halo_core._values.toolchain import Toolchain

RUN, BENCHMARK = "iree-run-module", "iree-benchmark-module"
TYPES_ONLY = "--output_max_element_count=1"
ALLOCATOR, WARM_UP = "--device_allocator", "--benchmark_min_warmup_time"

# Runs a command wherever the runner is.
Invoke = Callable[[Sequence[str]], Finished]

_HALOS_OWN = re.compile(
    r"--(module|function|input|output|parameters|device|help|expected_.*|dispatch_statistics"
    r"|benchmark_(format|filter|out.*|list_tests|dry_run|.*aggregates_only))"
)
# What the help text leaves out of its list of values.
_UNLISTED = re.compile(r"--(device_allocator|task_topology_cpu_ids|executable_plugin|time_unit)")
_MISFIT = (
    r"(?s)mismatch; expected.*hal\.buffer_view\.assert|parsing function inputs"
    r"|input list and function mismatch|flag '.*' not recognized|FLAGS ERROR"
    r"|NOT_FOUND;.*(parameter|no provider registered|required module)"
    r"|parameter range out of bounds"
)
_OTHER_RELEASE = (
    r"(bytecode|module 'hal\w*') version mismatch|required module features"
    r"|import function hal\S* signature mismatch|required import 'hal"
)
_NO_DEVICE = (
    r"creating (driver for device|device|default device)|INCOMPATIBLE; HAL dev"
    r"|Could not open '/lib|version `GLIBC"  # From an emulator, and from an old system's loader.
)
_NO_MEMORY = r"hipErrorOutOfMemory|(CUDA|VK)_ERROR_OUT_OF_\w*MEMORY|HSA_STATUS_ERROR_OUT_OF_RES"
_DISK = r"(failed|unable) to open file"
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}

# A child's peak memory starts at its parent's, so a small process stands between halo and the tool.
_MEASURE_MEMORY = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=file)
if os.WIFSIGNALED(status):
    if os.WTERMSIG(status) != 9:
        __import__("signal").signal(os.WTERMSIG(status), 0)
    os.kill(os.getpid(), os.WTERMSIG(status))
sys.exit(os.WEXITSTATUS(status))
"""


class Written(Struct, frozen=True):
    """A result on disk: raw elements of `type` or, without one, a `.npy` file."""

    path: Path
    type: TensorType | None = None


class Ran(Struct, frozen=True):
    argv: Sequence[str]
    seconds: float
    results: Sequence[Written]
    inputs: Mapping[int, Path]  # The bytes of those that were echoed, by position.
    peak_memory: int | None = None
    simulated: Simulated | None = None

    @property
    def hazards(self) -> Sequence[Hazard]:
        return self.simulated.hazards if self.simulated else ()

    @property
    def is_whole(self) -> bool:
        """Whether the call ran to its results. The simulator runs only a sample of a large one."""
        return not self.simulated or self.simulated.is_whole


def argument(value: RawValue) -> str:
    """Return an input or an expected output as the tools spell it."""
    text = f"{value.type}=@{value.data.path}" if value.data else value.literal
    return f"&{text}" if value.is_storage else text


def command(tool: str, program: Program, device: str) -> list[str]:
    """Return the command with which either tool calls the program's function."""
    program = program.timed if tool == BENCHMARK else program
    return [
        str(program.toolchain.tool(tool)),
        f"--device={device}",
        *(f"--module={module.path}" for module in program.modules),
        *(f"--parameters={scope}{'=' * bool(scope)}{f.path}" for scope, f in program.parameters),
        *([f"--function={program.function}"] if program.function else []),
        *(f"--input={argument(value)}" for value in program.inputs),
        *program.run_flags,
    ]


def options(supervisor: Supervisor, toolchain: Toolchain, tool: str) -> list[str]:
    done = supervisor.run([toolchain.tool(tool), "--help"])
    text = done.stdout + done.stderr
    return iree_flags.known_options(re.sub(r"^# (?=--\w+=)", "", text, flags=re.M))


def check_flags(flags: Sequence[str], known: Collection[str], tool: str) -> None:
    """Refuse an unknown flag: `iree-benchmark-module` would ignore it, and report a time."""
    for flag in flags:
        name = flag.partition("=")[0]
        if _HALOS_OWN.fullmatch(name):
            raise UsageError(f"{name} is halo's to set; leave it out of the flags for {tool}.")
        if name in ("--batch_size", "--batch_concurrency") and flag != f"{name}=1":
            raise UsageError(f"{flag} would divide the time of one call; leave it out.")
        if name not in known and not _UNLISTED.fullmatch(name):
            raise UsageError(f"{tool} has no flag {name}.{nearest(name, known)}")


def refuse_if_out_of_memory(log: str) -> None:
    """Raise if a card could not hold the job, which says nothing about IREE."""
    if re.search(_NO_MEMORY, log):
        raise Exhausted(f"the card is out of memory; another program may be using it.\n{log}")


def refuses_a_size(error: UsageError) -> bool:
    return re.search(r"shape dimension \d+ mismatch", str(error)) is not None


def _raise_for(done: Finished, tool: str, detail: str = "") -> None:
    if not done.status and not detail:
        return
    log = re.sub(r"\x1b\[\d+m", "", f"{detail}\n{done.stderr}").strip()
    log = re.sub(r"^\s*\S+\.[ch]c?:\d+: ", "", log, flags=re.M)
    refuse_if_out_of_memory(log)
    if re.search(_OTHER_RELEASE, log):
        raise modules.unloadable("the module", log)
    if re.search(_MISFIT, log):
        cause = re.sub(r"; while invoking native.*?(?=`|\Z)", ". ", log, count=1, flags=re.S)
        if "but have f64" in log:
            cause += "\nIREE turns f64 into f32 unless --iree-input-demote-f64-to-f32=false."
        raise UsageError(f"the inputs, weights or flags do not fit the function: {cause}")
    if re.search(_NO_DEVICE, log) or done.status in (126, 127):
        raise Unavailable(f"the device cannot run this module.\n{log}")
    if re.search(_DISK, log):
        raise Unavailable(f"{tool} could not read or write a file.\n{log}")
    raise ToolFailure(tool, done.ending if done.status else "reported an error", log)


def run(invoke: Invoke, program: Program, device: str, folder: Path) -> Ran:
    """Call the function, and leave its results in `folder`.

    Only `.npy` output carries a type, and it cannot hold bf16 or f8. Those take two calls: one
    that prints the types, and one that writes the bytes. A failed `.npy` call comes first where
    `results_fit_npy` was a wrong guess.
    """
    base, count = command(RUN, program, device), program.result_count
    inputs = {position: folder / f"{position}.input" for position in program.echoed}

    def write(results: list[Written]) -> tuple[Finished, Ran]:
        paths = [*inputs.values(), *(result.path for result in results)]
        argv = [*base, *(f"--output=@{path}" for path in paths)]
        done = invoke(argv)
        return done, Ran(argv, done.seconds, results, inputs)

    if program.results_fit_npy:
        done, ran = write([Written(folder / f"{index}.npy") for index in range(count)])
    if not program.results_fit_npy or (done.status and "unsupported data encoding" in done.stderr):
        done = invoke([*base, TYPES_ONLY])
        _raise_for(done, RUN)
        printed = re.findall(r"^result\[\d+\]: (?:hal\.buffer_view\n)?(\w+)=", done.stdout, re.M)
        if len(printed := printed[len(inputs) :]) != count:
            raise UsageError(f"{program.function} returns something other than tensors or scalars.")
        types = enumerate(map(TensorType.parse, printed))
        done, ran = write([Written(folder / f"{index}.bin", type) for index, type in types])
    _raise_for(done, RUN)
    refuse_cut_files(folder)  # The tool ignores a failed flush.
    for index, result in enumerate(ran.results):
        size = result.path.stat().st_size if result.path.exists() else None
        if size is None or (size != result.type.nbytes if result.type else size == 0):
            text = f"{RUN} reported success but did not write all of result {index}"
            raise Unavailable(f"{text} to {result.path}.") if size else Failure(f"{text}.")
    return ran


def trace_command(program: Program, device: str, folder: Path) -> list[str]:
    """Return a call that leaves each result's bytes in `folder`, as `N.trace`."""
    outputs = (f"--output=@{folder}/{index}.trace" for index in range(program.result_count))
    return [*command(RUN, program, device), *outputs]


def benchmark_command(program: Program, device: str, repetitions: int, calls: int) -> list[str]:
    """Return one launch: repetitions of a number of calls each. The program's flags come last."""
    return [
        *command(BENCHMARK, program, device),
        "--benchmark_format=json",
        f"--benchmark_min_time={calls}x",
        f"--benchmark_repetitions={repetitions}",
        *program.benchmark_flags,
    ]


def with_peak_memory(argv: Sequence[str], file: Path) -> list[str]:
    """Return a command that runs `argv`, and writes its peak memory in bytes to `file`."""
    return [sys.executable, "-IS", "-c", _MEASURE_MEMORY, str(file), *argv]


def named_times(done: Finished) -> list[tuple[str, float]]:
    """Return each repetition's benchmark and ms per call. A failed call can have status 0."""
    try:
        start = re.search(r"^\{", done.stdout, re.M)
        report, _ = json.JSONDecoder().raw_decode(done.stdout, start.start() if start else 0)
        rows = [row for row in report["benchmarks"] if row["run_type"] == "iteration"]
        errors = [row.get("error_message", "error") for row in rows if row.get("error_occurred")]
        times = [] if errors else [r["real_time"] * _MILLISECONDS[r["time_unit"]] for r in rows]
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        rows, errors, times = [], [], []
    _raise_for(done, BENCHMARK, errors[0] if errors else "")
    if not times or not all(0 < time < math.inf for time in times):
        raise Failure(f"{BENCHMARK} reported no time.\n{done.stderr}")
    return [(row.get("name", ""), time) for row, time in zip(rows, times, strict=True)]


def expectation_flags(
    expected: Sequence[str | None], atol: float, rtol: float, known: Collection[str]
) -> list[str]:
    """Return flags with which `iree-run-module` compares results itself, without halo."""
    limits = {f"--expected_{type}_threshold": atol for type in ("f16", "bf16", "f32", "f64")}
    limits["--expected_rtol"] = rtol
    return [
        *(f"--expected_output={value or '(ignored)'}" for value in expected),
        *(f"{name}={limit:g}" for name, limit in limits.items() if name in known),
    ]
