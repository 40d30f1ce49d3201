"""What a pack's machine and an SSH host share: reading what `host.sh` wrote, and the runner.

All that comes from another machine is data, and is read with limits.
"""

import abc
import re
from collections.abc import Sequence
from pathlib import Path

import attrs
from msgspec import structs

from halo_core._build.compiling import Compiler
from halo_core._cache.leases import Leases
from halo_core._iree import cards, cpus, runtime
from halo_core._iree import flags as iree_flags
from halo_core._plan import hardware
from halo_core._remote import shipping
from halo_core._remote.shipping import Shipped
from halo_core._run.runner import Runner
from halo_core._run.session import Session
from halo_core._system import machine, process
from halo_core._system.process import Finished
from halo_core._values.devices import Card, Device, Place
from halo_core._values.errors import Failure, HaloError, Hang, Unavailable
from halo_core._values.programs import Program
from halo_core._values.records import Machine

LIBRARY = Path(__file__).with_name("host.sh")

_TEXT_LIMIT = 16 << 20
_LOG_LIMIT = 64 << 10
_NAME_LIMIT = 200
_OUTPUT = "--output=@"
_SHELL_SIGNALS = range(129, 193)  # The statuses that a shell gives for them.


def text(path: Path, limit: int = _TEXT_LIMIT) -> str:
    """Return a file's text or, of a long one, its start and its end. A missing one is empty."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        data, size = file.read(limit // 2), path.stat().st_size
        if size > limit:
            data += b"\n[...]\n"
            file.seek(size - limit // 2)
        return (data + file.read(limit // 2)).decode(errors="replace")


@attrs.frozen
class Identity:
    """A machine, as `describe` found it."""

    machine: Machine
    architecture: str
    features: frozenset[str]
    has_flock: bool
    is_emulated: bool  # As in a container for another architecture, where `uname` plays along.

    @classmethod
    def read(cls, folder: Path) -> "Identity":
        lines = [line[:_NAME_LIMIT] for line in text(folder / "system").splitlines()]
        if len(lines) < 5 or not re.fullmatch(r"[1-9][0-9]{0,5}", lines[4]):
            raise Unavailable("the machine did not describe itself; it needs uname and nproc.")
        host, system, release, architecture, cores = lines[:5]
        cpu = machine.parse_cpuinfo(text(folder / "cpuinfo"))
        name = machine.cpu_name(cpu, architecture)[:_NAME_LIMIT]
        return cls(
            Machine(host=host, os=f"{system} {release} {architecture}", cpu=name, cores=int(cores)),
            architecture,
            frozenset((cpu.get("flags") or cpu.get("Features", "")).split()),
            has_flock="flock" in lines[5:],
            is_emulated=architecture == "aarch64" and "vendor_id" in cpu,
        )


def finished(stem: Path, tool: str, timeout: float) -> Finished:
    """Return how a `launch` went, or raise as a tool that is run here would."""
    clock = r"([0-9]{1,12}\.[0-9]+)"
    found = re.fullmatch(rf"(timeout|[0-9]{{1,3}}) {clock} {clock}\n", _part(stem, "end"))
    if not found:
        raise Unavailable(f"how {tool} ended was not recorded; that machine's disk may be full.")
    if found[1] == "timeout":
        raise Hang(process.Supervisor(timeout).timed_out(tool))
    status = 128 - int(found[1]) if int(found[1]) in _SHELL_SIGNALS else int(found[1])
    if signalled := re.search(r"terminated by signal ([1-6]?[0-9])\b", _part(stem, "rss")):
        status = -int(signalled[1])
    stdout, stderr = _part(stem, "out"), _part(stem, "err", _LOG_LIMIT)
    seconds = float(found[3]) - float(found[2])
    return process.unless_stopped(Finished(status, stdout, stderr, seconds), tool)


def _part(stem: Path, suffix: str, limit: int = _TEXT_LIMIT) -> str:
    return text(stem.with_name(f"{stem.name}.{suffix}"), limit)


def _numbers(line: str) -> list[int]:
    return [int(word) for word in re.findall(r"-?[0-9]{1,20}", line)]


class DescribedHost(abc.ABC):
    """Another machine, as a session uses it: for places, whose runners run there."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._load = (0.0, 0.0, 0.0)

    @property
    @abc.abstractmethod
    def identity(self) -> Identity: ...

    @abc.abstractmethod
    def runner(self, place: Place, leases: Leases) -> "HostRunner": ...

    @abc.abstractmethod
    def tools_architecture(self, device: Device) -> str:
        """Return the architecture of the runtime tools that run a device's modules."""

    @abc.abstractmethod
    def _listing(self, device: Device) -> tuple[Finished, str]:
        """Return the runtime's `--dump_devices` for a device's driver, and the vendor's list."""

    def place(self, choice: hardware.Choice) -> Place:
        devices, accepts = self._session.registry.devices, self._session.accepts
        return attrs.evolve(hardware.resolve(choice, devices, self._probe, accepts), host=self)

    def _probe(self, device: Device) -> Sequence[Card]:
        identity, wanted = self.identity, self.tools_architecture(device)
        name = identity.machine.host
        try:
            done, vendor_listing = self._listing(device)
        except Failure as error:
            raise Unavailable(f"on {name}, {error}") from None
        if done.status and (device.is_cpu or not done.stdout):
            raise Unavailable(
                f"IREE's runtime for {wanted} does not start on {name}, which is "
                f"{identity.architecture}.\n{done.stderr}"
            )
        if not device.is_cpu:
            return cards.listed(device.driver, done, vendor_listing, f" on {name}")
        if wanted != identity.architecture or identity.is_emulated:
            return [cards.emulated(device)]
        return [cards.cpu(device, identity.machine.cpu or "", identity.machine.cores or 0)]

    def load(self) -> tuple[float, float, float]:
        return self._load

    def add_load(self, stem: Path) -> None:
        """Count what the processor did during a launch, from /proc's lines before and after it."""
        lines = [*_part(stem, "load", _LOG_LIMIT).splitlines(), "", "", ""]
        before, after, own = map(_numbers, lines[:3])
        # The columns: user, nice, system, idle, iowait, irq, softirq, steal.
        if len(ticks := [now - then for then, now in zip(before[:8], after, strict=False)]) == 8:
            more = sum(ticks), sum(ticks) - ticks[3] - ticks[4], sum(own[10:14])
            total, busy, ours = map(sum, zip(self._load, more, strict=True))
            self._load = total, busy, ours


class HostRunner(Runner, abc.ABC):
    """Runs on another machine. A subclass says how a launch is made there, and brought here."""

    def __init__(self, place: Place, leases: Leases, host: DescribedHost, timeout: float) -> None:
        super().__init__(place, leases)
        self._host, self._timeout = host, timeout

    @abc.abstractmethod
    def _call(self, shipped: Shipped, kind: str, argv: Sequence[str], folder: Path) -> Path:
        """Launch a tool, and bring what it wrote into `folder`. Return the stem of its files.

        `kind` is that of the results' files, or "types" or "time". `argv` has outputs in `folder`.
        """

    def run(self, program: Program, folder: Path, *, measure_memory: bool = False) -> runtime.Ran:
        shipped = self._shipped(program)
        peaks: list[int] = []  # In KiB.

        def invoke(argv: Sequence[str]) -> Finished:
            kind = "types" if argv[-1] == runtime.TYPES_ONLY else "npy"
            if argv[-1].startswith(f"{_OUTPUT}{folder}") and argv[-1].endswith(".bin"):
                kind = "bin"
            stem = self._call(shipped, kind, argv, folder)
            peaks[:] = _numbers(_part(stem, "rss", _LOG_LIMIT))[-1:]
            return finished(stem, runtime.RUN, self._timeout)

        self._log.say("running")
        ran = runtime.run(invoke, shipped.program, self.device, folder)
        if measure_memory and peaks:
            return structs.replace(ran, peak_memory=1024 * peaks[0])
        return ran

    def trace(self, program: Program, folder: Path) -> Finished:
        shipped = self._shipped(program)
        argv = runtime.trace_command(shipped.program, self.device, folder)
        return finished(self._call(shipped, "trace", argv, folder), runtime.RUN, self._timeout)

    def _launch(self, program: Program, repetitions: int, calls: int) -> Finished:
        shipped = self._shipped(program)
        argv = runtime.benchmark_command(shipped.program, self.device, repetitions, calls)
        stem = self._call(shipped, "time", argv, self._leases.scratch())
        self._host.add_load(stem)
        return finished(stem, runtime.BENCHMARK, self._timeout)

    def describe(self) -> Machine:
        try:
            return self._host.identity.machine
        except HaloError:  # The job says why.
            return Machine()

    def check_cpu(self, compiler: Compiler, flags: Sequence[str]) -> None:
        aimed = [flag for flag in iree_flags.expand(flags) if cpus.is_target_flag(flag)]
        if self.place.is_emulated or not aimed:
            return
        identity = self._host.identity
        there, target = identity.machine, compiler.target_cpu(aimed)
        if (architecture := cpus.architecture(target)) != identity.architecture:
            raise Unavailable(
                f"the module is compiled for {architecture}, and {there.host} is "
                f"{identity.architecture}. Name a device for that, such as cpu-aarch64."
            )
        advice = "Name its CPU, as with --flag=--iree-llvmcpu-target-cpu=x86-64-v3."
        if lacking := cpus.unlisted(target, identity.features):
            raise Unavailable(
                f"the module is compiled for a CPU with {', '.join(lacking)}, which {there.host} "
                f"lacks. {advice}"
            )
        if any(map(iree_flags.targets_host, aimed)) and there.cpu != machine.cpu_name():
            self._log.warn(
                f"it is compiled for this machine's {machine.cpu_name()}, and runs on "
                f"{there.host}'s {there.cpu}. {advice}"
            )

    def _architecture(self) -> str:
        return self._host.tools_architecture(self.place.device)

    def _shipped(self, program: Program) -> Shipped:
        return shipping.ship(self._with_tools(program), self._leases.cache.store)
