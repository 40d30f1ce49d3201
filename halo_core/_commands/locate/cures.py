"""Changing one thing at a time: which flags a fault needs, and which changes cure it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import attrs

from halo_core._build.fingerprint import compile_flags
from halo_core._cache.leases import Leases
from halo_core._commands.locate.isolation import hang_limit
from halo_core._commands.locate.record import Cure
from halo_core._iree import backends, configs, diagnostics, phases, targets
from halo_core._iree import flags as iree_flags
from halo_core._plan.registry import Registry
from halo_core._run import trials
from halo_core._run.trials import Trial
from halo_core._system import locks, machine
from halo_core._values.errors import Failure, HaloError, Hang
from halo_core._values.jobs import Job

_DATA_TILING = "--iree-opt-data-tiling"
_LEAST_SECONDS, _PATIENCE = 20, 5  # A tool's time limit: the last is times the job's own compile.


class Remedies(NamedTuple):
    needs: list[str]
    cures: list[Cure]
    configured: configs.Configured | None  # The dispatch at fault.


def _edited(job: Job, edit: Callable[[list[str]], list[str]]) -> Job:
    modules = [
        attrs.evolve(module, flags=edit(compile_flags(job, module)), device_flags=False)
        for module in job.modules
    ]
    variant = attrs.evolve(job.variant, flags=(), modules=modules)
    return attrs.evolve(job, flags=(), variant=variant, flags_are_settled=False)


def with_flags(job: Job, flags: Sequence[str]) -> Job:
    return _edited(job, lambda own: iree_flags.combine(own, flags))


def _without(job: Job, flag: str) -> Job:
    defaults = job.place.device.compile_flags
    job = _edited(job, lambda own: iree_flags.without(own, flag, defaults))
    if not iree_flags.names_spec(flag):
        return job
    modules = [attrs.evolve(module, tuning_spec=None) for module in job.modules]
    variant = attrs.evolve(job.variant, modules=modules, tuning_spec=None)
    return attrs.evolve(job, variant=variant, tuning_spec=None)


def still_fails(trial: Trial, changed: Job, registry: Registry) -> bool | None:
    """Tell whether a changed job fails as a trial did. False is right, and None is neither."""
    seconds = max(_LEAST_SECONDS, _PATIENCE * sum(one.seconds for one in trial.build.modules))
    cache = trial.leases.cache
    limit = hang_limit(trial) if isinstance(trial.error, Hang) else seconds
    # A job that does not compile is cured only if it then gives the right result.
    runs = trial.goal != "compile"
    inputs = trial.build.program and trial.build.program.inputs
    with Leases(cache.limited(timeout=limit), changed.label) as leases:
        goal = "check" if runs else "compile"
        tried = trials.check(changed, goal, leases, registry, traces=False, inputs=inputs or None)
    cache.supervisor.check()
    if tried.error or tried.findings.doubts:
        return True if isinstance(tried.error, Failure) and tried.stage == trial.stage else None
    return False


def search(
    job: Job, trial: Trial, phase: str | None, dispatch: str | None, registry: Registry
) -> Remedies:
    """Try each change on a trial, which is the job's own or that of a part of it."""
    is_in_codegen = phase not in phases.BEFORE_CODEGEN

    def cured(changes: dict[str, Job]) -> list[str]:
        trial.leases.log.say(f"trying {len(changes)} changes")
        with locks.helpers(machine.cores()) as pool:
            fails = functools.partial(still_fails, trial, registry=registry)
            answers = [*pool.map(fails, changes.values())]
        return [name for name, answer in zip(changes, answers, strict=True) if answer is False]

    needs = cured({flag: _without(trial.job, flag) for flag in _own_flags(job)})
    flags = [] if phase == "input" else _other_flags(trial.job, is_in_codegen=is_in_codegen)
    changes = {flag: with_flags(trial.job, [flag]) for flag in flags}
    if is_in_codegen and trial.stage != "compile":
        changes |= _on_other_driver(trial.job)
    cures = [Cure(flags=[flag]) for flag in cured(changes)]
    configured = _configured(trial, dispatch) if phase == "codegen" else None
    for variations in configs.variations(configured.config) if configured else ():
        assert configured
        tiled = {
            config: with_flags(
                trial.job, [configured.flag(config, trial.leases.scratch() / "x.mlir")]
            )
            for config in variations
        }
        if found := cured(tiled):
            return Remedies(needs, [*cures, *(Cure(config=one) for one in found)], configured)
    return Remedies(needs, cures, configured)


def _own_flags(job: Job) -> list[str]:
    """Return the flags that the job adds to its device's."""
    every = (flag for module in job.modules for flag in compile_flags(job, module))
    own = [flag for flag in dict.fromkeys(every) if flag not in job.place.device.compile_flags]
    specs = filter(None, map(job.spec, job.modules))
    named = [
        f"{iree_flags.TUNING_SPEC}={getattr(spec, 'path', job.variant.name)}" for spec in specs
    ]
    return [flag for flag in (*own, *named[:1]) if not iree_flags.prints(flag)]


def _other_flags(job: Job, *, is_in_codegen: bool) -> Iterator[str]:
    own = compile_flags(job, job.modules[-1])
    has_tiling = any(flag in (_DATA_TILING, f"{_DATA_TILING}=true") for flag in own)
    detours = backends.of(job.place.device.driver).detours if is_in_codegen else ()
    every = [
        *(targets.opt_level(level) for level in ("O0", "O2", "O3")),
        f"{_DATA_TILING}=false" if has_tiling else _DATA_TILING,
        *(f"--iree-{word}" for word in detours if not targets.is_vmvx(own)),
    ]
    return (flag for flag in every if flag not in own)


def _on_other_driver(job: Job) -> dict[str, Job]:
    place, driver = job.place, backends.of(job.place.device.driver).other_driver
    if not driver or not place.card:
        return {}
    device, card = attrs.evolve(place.device, driver=driver), attrs.evolve(place.card, uri=driver)
    return {
        f"--device={driver}": attrs.evolve(job, place=attrs.evolve(place, device=device, card=card))
    }


def _configured(trial: Trial, dispatch: str | None) -> configs.Configured | None:
    """Return the named executable or, in a part of the job, the one with the most work."""
    compiler, workload = trial.build.whole()
    try:
        every = compiler.configured(workload.recipes[-1])
    except HaloError:
        return None
    kind = diagnostics.summary(dispatch or "")

    def likeness(one: configs.Configured) -> tuple[bool, bool, int]:
        return (
            dispatch in one.dispatches,
            kind in map(diagnostics.summary, one.dispatches),
            len(one.text),
        )

    return max(every, key=likeness, default=None)
