"""`halo pack`: programs, runtime tools and a script that runs them, in one folder."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs
from msgspec import structs

from halo_core._build.programs import Build
from halo_core._cache.leases import Leases
from halo_core._iree import backends, cpus, runtime, runtimes
from halo_core._judge import policy
from halo_core._plan import hardware
from halo_core._plan.registry import Registry
from halo_core._remote import script, shipping
from halo_core._remote.shipping import Shipped
from halo_core._run import gates, recording, timing, trials
from halo_core._run.driver import Driver, Sink
from halo_core._run.judging import build_with_inputs, reference_build
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._run.trials import Trial
from halo_core._system import files
from halo_core._values.cases import reaches
from halo_core._values.devices import Device, Place, chip_of
from halo_core._values.errors import HaloError, UsageError
from halo_core._values.jobs import Job
from halo_core._values.programs import Program
from halo_core._values.records import UNEXPECTED, Record

# What halo writes in a pack, and `run.sh` before its first job. Any other file is the user's.
_OWN = re.compile(r"run\.sh|files/[0-9a-f]{64}[\w.]*|runtime/[0-9a-f]{16}/.*|results/\.?machine/.*")
_UNTIMED = {"dispatches", "binary_size", "transient_memory", "compile_time", "peak_memory"}
_PATIENCE = 5  # Seconds. Launches that took no longer get spare ones with no golden in sight.


class Contents(NamedTuple):
    """A pack's index: its architecture, devices and programs."""

    architecture: str
    devices: dict[str, str]  # What each `--device` came to mean.
    # By a job's label and then a program's key, the folder in `results/jobs` that has its launches.
    programs: dict[str, dict[str, str]]


def _architecture(device: Device, asked: str | None) -> str:
    """Return the architecture of the machine that a device is in."""
    own = runtimes.architecture_of(device)
    if any(map(cpus.is_target_flag, device.compile_flags)):
        own = own or runtimes.here()
    if own and asked not in (None, own):
        raise UsageError(f"{device.name} is for {own}, not for --arch {asked}.")
    return own or asked or runtimes.here()


class Places:
    """Settles what each `--device` means, with no card: the pack's machine will have that."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.meanings: dict[str, str] = {}
        self.cards: dict[str, str | None] = {}  # The card's number or UUID, by device.

    def place(self, choice: hardware.Choice) -> Place:
        session = self._session
        name, number = choice.parts(session.registry.devices)

        def resolve(text: str) -> Place:
            return session.place_here(attrs.evolve(choice, text=text, runs=False))

        if not (found := resolve(choice.text)).problem:
            name = found.device.name
        elif chip := backends.of(name).usual_chip:
            session.warn(
                f"no card here tells what --device {name} is, so the pack is for {name}-{chip}. "
                "For another, name it in full."
            )
            name = f"{name}-{chip}"
        else:
            return found
        if self.cards.setdefault(name, number) != number:
            raise UsageError(f"a pack runs {name} on one card; make one pack for each.")
        self.meanings[choice.text] = name if number is None else f"{name}:{number}"
        return resolve(name)


@attrs.frozen(kw_only=True)
class _Packing(Task):
    """Builds each job's program, and hands it to the writer while its files are held."""

    add: Callable[[Sequence[Trial]], None]

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        trial = trials.unstarted(job, self.goal, leases, registry)
        if not trial.is_sound:
            return trial
        with trial.runner.sharing():
            trial = structs.replace(
                trial, build=(built := build_with_inputs(job, "check", policy.QUICK, leases))
            )
            try:
                if built.program:  # These compile here, in parallel; the writer finds them cached.
                    _reference(trial), _traced(trial)
            except HaloError as error:
                return structs.replace(trial, build=Build(leases), stage=self.goal, error=error)
            finally:
                leases.log.idle()
        return structs.replace(
            trial, stage=built.stage if built.error else self.goal, error=built.error
        )

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        self.add(prepared)
        records = [recording.record(trial, registry) for trial in prepared]
        return next((record for record in records if record.outcome in UNEXPECTED), records[-1])


def _reference(trial: Trial) -> Program | None:
    """Return the program of another toolchain that is the reference: it runs on the same device."""
    other = trial.job.reference_job
    is_there = other and other.place == trial.job.place
    return reference_build(other, trial.build).program if other and is_there else None


def _traced(trial: Trial) -> Program | None:
    if not trial.job.deep:
        return None
    from halo_core._run import deep

    return deep.traced_program(trial.build)


class Writer:
    def __init__(
        self,
        session: Session,
        architecture: str | None,
        folder: Path,
        places: Places,
        task: Task,
        units: Sequence[Unit],
    ) -> None:
        self._session, self._folder = session, folder
        self._places, self._task, self.units = places, task, units
        self._numbers = {unit[-1].label: number for number, unit in enumerate(units, 1)}
        self._jobs: dict[int, str] = {}
        self._programs: dict[str, dict[str, str]] = {}
        self._devices: dict[str, Device] = {}
        self._tool = Path()
        running = (u[-1] for u in units if not u[-1].skip and u[-1].case.last_stage != "compile")
        found = {_architecture(job.place.device, architecture) for job in running}
        if len(found) > 1:
            raise UsageError(f"a pack is for one machine, not for {' and '.join(sorted(found))}.")
        self._architecture = next(iter(found), runtimes.here())

    def clear(self) -> None:
        """Remove an earlier pack's own files, unless it has results."""
        if (self._folder / "results/jobs").exists():
            raise UsageError(
                f"{self._folder} has results. Collect and remove them, or give another -o."
            )
        for path in files.files_under(self._folder):
            if _OWN.fullmatch(str(path.relative_to(self._folder))):
                path.unlink()
        for path in sorted(self._folder.glob("r*/**/"), reverse=True):
            if path.relative_to(self._folder).parts[0] in ("runtime", "results"):
                with contextlib.suppress(OSError):  # It holds a file of the user's.
                    path.rmdir()

    def fill(self, take: Sink) -> Contents | None:
        """Build and add every unit. Return the contents, if there is anything to run."""
        self._session.observer.started(len(self.units), 0)
        task = _Packing(goal="compile", add=self.add)
        Driver(self._session).run(self.units, task, lambda _, record: take(record))
        contents = Contents(self._architecture, self._places.meanings, self._programs)
        return contents if self._jobs else None

    def add(self, prepared: Sequence[Trial]) -> None:
        """Add a unit's files and commands. A side that was not built has none."""
        head = prepared[-1].job
        number, device = self._numbers[head.label], head.place.device
        sound = [trial for trial in prepared if trial.build.program]
        if not sound:
            return
        shipped: dict[str, Shipped] = {}

        def ship(trial: Trial, program: Program) -> Shipped:
            tools = runtimes.for_device(trial.leases, program.toolchain, device, self._architecture)
            one = shipping.ship(
                structs.replace(program, toolchain=tools), self._session.cache.store
            )
            self._programs.setdefault(trial.job.label, {})[one.key] = str(number)
            self._copy(one)
            return shipped.setdefault(one.key, one)

        steps = [*self._checks(sound, ship), *self._timings(prepared, ship)]
        used, pace = list(shipped.values()), timing.pace(device)
        chip = None if backends.of(device.driver).has_portable_code else chip_of(device)
        card = [device.driver, self._places.cards.get(device.name) or "", chip or ""]
        lines = [line for one in used for line in script.commands(one, pace)]
        job = script.job(str(number), head.label, card, [script.intact(used), *steps])
        self._jobs[number] = "\n".join(["", *lines, job])
        self._devices[device.name] = attrs.evolve(device, run_flags=used[0].program.run_flags)

    def _checks(
        self, sound: Sequence[Trial], ship: Callable[[Trial, Program], Shipped]
    ) -> Iterator[str]:
        yield "hold shared"
        for trial in sound:
            yield script.check(ship(trial, trial.build.echoing()))
            if reference := _reference(trial):
                yield script.check(ship(trial, reference))
            if traced := _traced(trial):
                yield script.trace(ship(trial, traced))
        yield '[ -z "$has_failed" ]'

    def _timings(
        self, prepared: Sequence[Trial], ship: Callable[[Trial, Program], Shipped]
    ) -> Iterator[str]:
        head, task = prepared[-1], self._task
        device = head.job.place.device
        is_timed = reaches(head.job.reach("measure"), "measure")
        if not is_timed or not all(trial.build.program for trial in prepared):
            return
        yield '{ [ -n "$is_native" ] || return 0; }'
        programs, budget = task.to_launch(prepared)
        if budget is None:
            launches = task.launches or timing.LAUNCHES
            # A corpus's mean is confirmed by whole runs, each with a first launch of its own.
            spare = math.ceil(gates.MORE_LAUNCHES / launches) * (launches + 1)
            spare = spare if self._session.options.baseline else gates.MORE_LAUNCHES
            patience = None if self._is_gated(head.job) else _PATIENCE
            yield "hold alone"
            for program in programs:
                one = ship(head, program)
                yield script.measure(one, timing.pace(device), launches, spare, patience)
        elif programs:
            sides = [*map(ship, prepared, programs)]
            pace = timing.pace(device, timing.paired_launch_ms(budget))
            yield "hold alone"
            yield script.alternate(sides, pace, budget)

    def _is_gated(self, job: Job) -> bool:
        """Tell whether a time may be held against a golden, on whatever SKU the machine is."""
        tables = self._session.catalogue.expectations(job.case)
        goldens = (golden for table in tables for golden in table.goldens.get(job.case.name, ()))
        return bool(self._session.options.baseline) or any(
            g.metric not in _UNTIMED for g in goldens
        )

    def _copy(self, shipped: Shipped) -> None:
        self._tool = shipped.program.toolchain.tool(runtime.RUN)
        for name, file in {**shipped.files, **shipped.tools}.items():
            if not (target := self._folder / name).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                with files.writing(target):
                    shutil.copyfile(file.path, target)
                if name in shipped.tools:
                    target.chmod(0o755)

    def write_script(self, pack: str) -> None:
        """Write `run.sh`, whose results carry the pack's name."""
        devices = self._devices.values()
        text = script.whole(
            pack,
            architecture=self._architecture,
            emulator=next((device.emulator for device in devices if device.emulator), ()),
            timeout=self._session.options.timeout,
            tool=self._tool,
            devices=list({device.driver: device for device in devices}.values()),
            jobs=[self._jobs[number] for number in sorted(self._jobs)],
        )
        files.replace(self._folder / "run.sh", os.fsencode(text))
        (self._folder / "run.sh").chmod(0o755)
