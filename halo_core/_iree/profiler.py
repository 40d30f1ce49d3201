"""The runtime's own profiler, which notes when each dispatch of a real run starts and ends."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from halo_core._system.process import Supervisor
from halo_core._values.devices import Device
from halo_core._values.errors import Failure, Unavailable
from halo_core._values.programs import Program
from halo_core._values.toolchain import Toolchain

_TOOL = "iree-profile"
_OUTPUT = "--device_profiling_output"
# Flags that would add calls which halo does not count, or that the profiler refuses.
_IN_THE_WAY = ("--benchmark_", "--device_profiling_", "--print_device_statistics")


class BadProfile(Unavailable):
    """A profile lacks events or cannot be read, which is no fault of the model."""


class Span(NamedTuple):
    """One execution of a dispatch, from its first workgroup's start to its last one's end."""

    start_ms: float
    end_ms: float
    executable: int  # Each module's dispatches are linked into executables of its own.
    name: str


class _Event(Struct):
    op: str
    key: str | None
    executable_id: int
    start_host_time_ns: int
    end_host_time_ns: int


def obstacle(toolchain: Toolchain, device: Device, options: Collection[str]) -> str | None:
    """Return why a run cannot be profiled, if so. `options` are the benchmark tool's."""
    if not device.is_cpu:
        return f"halo has no profiler for the {device.driver} driver"
    if _OUTPUT not in options:
        return "a runtime before 3.12 has no profiler"
    if not toolchain.tool(_TOOL).is_file():
        return f"the build lacks {_TOOL}"
    return None


def recording(program: Program, file: Path, flush_ms: int = 0) -> Program:
    """Return the program, with flags that make each timed launch write its profile to `file`.

    The profiler holds 4096 events, and drops the rest until the repetition ends. With `flush_ms`
    a thread empties it that often; that takes time, and now and then garbles the file.
    """
    kept = [flag for flag in program.benchmark_flags if not flag.startswith(_IN_THE_WAY)]
    own = ["--device_profiling_mode=host-execution", f"{_OUTPUT}={file}"]
    own += [f"--device_profiling_flush_interval_ms={flush_ms}"] if flush_ms else []
    return structs.replace(program, benchmark_flags=(*kept, *own))


def spans(supervisor: Supervisor, toolchain: Toolchain, file: Path) -> list[Span]:
    """Return the dispatches in a profile, in the order of their starts, and remove the file."""
    text = file.with_suffix(".jsonl")
    argv = [toolchain.tool(_TOOL), "export", "--format=ireeperf-jsonl", f"--output={text}", file]
    done = supervisor.run(list(map(str, argv)), writes=file.parent)
    if done.status:
        raise BadProfile(f"{_TOOL} {done.ending}.\n{done.stderr}")
    decode, events = msgspec.json.Decoder(_Event).decode, []
    try:
        with text.open("rb") as lines:
            for line in lines:
                if b'_type":"host_execution_event"' in line:
                    events.append(decode(line))
                elif b'"category":"truncated_chunk"' in line:
                    raise BadProfile("the dispatches come faster than the profiler can record them")
    except msgspec.DecodeError as error:
        raise BadProfile(f"{_TOOL} wrote an event that halo cannot read: {error}") from None
    finally:
        file.unlink()
        text.unlink()
    found = [
        Span(e.start_host_time_ns / 1e6, e.end_host_time_ns / 1e6, e.executable_id, e.key or "")
        for e in events
        if e.op == "dispatch"
    ]
    if not all(span.name for span in found):
        raise Failure("the module does not name its dispatches.")
    return sorted(found)
