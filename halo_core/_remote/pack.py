"""`halo pack`: programs, runtime tools and a script that runs them, in one folder."""

import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs
from msgspec import structs

from halo_core._build.programs import Build
from halo_core._cache.leases import Leases
from halo_core._investigate import compare
from halo_core._iree import backends, cpus, runtime, runtimes
from halo_core._judge import policy
from halo_core._plan import hardware, shards
from halo_core._plan.registry import Registry
from halo_core._remote import manifest, script, shipping
from halo_core._remote.manifest import Manifest, Request
from halo_core._remote.shipping import Shipped
from halo_core._run import gates, recording, timing, trials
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

_OWN = ("files", "runtime", "run.sh", "results")
_UNTIMED = {"dispatches", "binary_size", "transient_memory", "compile_time", "peak_memory"}
_PATIENCE = 5  # Seconds. Launches that took no longer get spare ones with no golden in sight.


def write(session: Session, request: Request, folder: Path, take: Callable[[Record], None]) -> bool:
    """Write a pack, if any job has a program, and give `take` the record of each job's compile."""
    session.elsewhere = places = _Places(session)
    units, task = manifest.plan(session, request.sides)
    chosen = shards.split([unit[-1] for unit in units], session.options.shard)
    writer = _Writer(session, request, folder, places, task, [units[number] for number in chosen])
    _clear(folder)
    session.observer.started(len(chosen), 0)
    session.executor.run(
        writer.units, _Packing(goal="compile", add=writer.add), lambda _, record: take(record)
    )
    return writer.finish()


def _clear(folder: Path) -> None:
    """Leave an unfinished pack in the folder. Only an earlier pack with no results gives way."""
    if folder.exists() and any(folder.iterdir()) and not manifest.is_pack(folder):
        raise UsageError(f"{folder} is neither empty nor a pack; give -o a folder of its own.")
    if (folder / "results/jobs").exists():
        raise UsageError(f"{folder} has results. Collect and remove them, or give another -o.")
    files.replace(folder / manifest.NAME, b'{"halo_pack": %d}' % manifest.FORMAT)
    for path in (folder / name for name in _OWN):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _architecture(device: Device, asked: str | None) -> str:
    """Return the architecture of the machine that a device is in."""
    own = runtimes.architecture_of(device)
    if any(map(cpus.is_target_flag, device.compile_flags)):
        own = own or runtimes.here()
    if own and asked not in (None, own):
        raise UsageError(f"{device.name} is for {own}, not for --arch {asked}.")
    return own or asked or runtimes.here()


class _Places:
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
                return structs.replace(trial, build=Build(), stage=self.goal, error=error)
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
    return reference_build(other, trial.build, trial.leases).program if other and is_there else None


def _traced(trial: Trial) -> Program | None:
    if not trial.job.deep:
        return None
    from halo_core._run import deep

    return deep.traced_program(trial.build, trial.leases)


class _Writer:
    def __init__(
        self,
        session: Session,
        request: Request,
        folder: Path,
        places: _Places,
        task: Task,
        units: Sequence[Unit],
    ) -> None:
        self._session, self._request, self._folder = session, request, folder
        self._places, self._task, self.units = places, task, units
        self._numbers = {unit[-1].label: number for number, unit in enumerate(units, 1)}
        self._jobs: dict[int, str] = {}
        self._programs: dict[str, dict[str, str]] = {}
        self._devices: dict[str, Device] = {}
        self._tool = Path()
        running = (u[-1] for u in units if not u[-1].skip and u[-1].case.last_stage != "compile")
        found = {_architecture(job.place.device, request.architecture) for job in running}
        if len(found) > 1:
            raise UsageError(f"a pack is for one machine, not for {' and '.join(sorted(found))}.")
        self._architecture = next(iter(found), runtimes.here())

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
        if not isinstance(task, compare.Comparator):
            launches = task.launches or timing.LAUNCHES
            # A corpus's mean is confirmed by whole runs, each with a first launch of its own.
            spare = math.ceil(gates.MORE_LAUNCHES / launches) * (launches + 1)
            spare = spare if self._request.options.baseline else gates.MORE_LAUNCHES
            patience = None if self._is_gated(head.job) else _PATIENCE
            yield "hold alone"
            for program in (head.build.runnable(), *head.build.timed_calls().values()):
                one = ship(head, program)
                yield script.measure(one, timing.pace(device), launches, spare, patience)
        elif task.deciding.always_measure or not compare.are_identical(*prepared):
            sides = [ship(trial, trial.build.runnable()) for trial in prepared]
            budget = task.deciding.budget
            pace = timing.pace(device, compare.launch_ms(budget))
            yield "hold alone"
            yield script.alternate(sides, pace, budget)

    def _is_gated(self, job: Job) -> bool:
        """Tell whether a time may be held against a golden, on whatever SKU the machine is."""
        tables = self._session.catalogue.expectations(job.case)
        goldens = (golden for table in tables for golden in table.goldens.get(job.case.name, ()))
        return bool(self._request.options.baseline) or any(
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

    def finish(self) -> bool:
        """Write the script and the manifest, if there is anything to run."""
        if not self._jobs:
            (self._folder / manifest.NAME).unlink()
            return False
        made = Manifest(
            nonce=os.urandom(8).hex(),
            request=self._request,
            architecture=self._architecture,
            devices=self._places.meanings,
            programs=self._programs,
        )
        data, devices = manifest.encode(made), self._devices.values()
        text = script.whole(
            manifest.identify(data),
            architecture=self._architecture,
            emulator=next((device.emulator for device in devices if device.emulator), ()),
            timeout=self._request.options.timeout,
            tool=self._tool,
            devices=list({device.driver: device for device in devices}.values()),
            jobs=[self._jobs[number] for number in sorted(self._jobs)],
        )
        files.replace(self._folder / "run.sh", os.fsencode(text))
        (self._folder / "run.sh").chmod(0o755)
        manifest.vouch(manifest.identify(data))
        files.replace(self._folder / manifest.NAME, data)
        return True
