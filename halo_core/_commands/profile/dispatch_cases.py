"""A profile's top dispatches as files that `halo bench` takes with no other option."""

import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from halo_core import _ir
from halo_core._build.fingerprint import compile_flags
from halo_core._commands.profile.record import DispatchTime, Profile
from halo_core._ir.editing import make
from halo_core._iree import standalone
from halo_core._iree.dispatches import Dispatch
from halo_core._run.trials import Trial
from halo_core._system import ownership


def write(
    folder: Path,
    record: Profile,
    trial: Trial,
    rows: Sequence[tuple[Dispatch, DispatchTime]],
    iree: str | None,
) -> None:
    """Write each dispatch as a function of tensors, and note the files in the record."""
    job, (compiler, workload) = trial.job, trial.build.whole()
    folder.mkdir(parents=True, exist_ok=True)
    flow: dict[int, _ir.IrModule] = {}
    for rank, (dispatch, row) in enumerate(rows, 1):
        if dispatch.module not in flow:
            with trial.runner.sharing():
                path = compiler.ir(workload.recipes[dispatch.module - 1], "flow")
            flow[dispatch.module] = _ir.read(path)
        if not (function := standalone.extract(flow[dispatch.module], dispatch.name)):
            why = "it takes scalars or dynamic shapes, has encodings, or only changes a layout"
            trial.leases.log.warn(f"{dispatch.name} gets no file: {why}.")
            continue
        name = re.sub(r"\W+", "_", re.sub(r"^.*?(?=dispatch_)", "", dispatch.name))[:150]
        path = folder / f"{rank:02}_{name}.mlir"
        origin = " ".join(f"{dispatch.name} of {job.label}".splitlines())
        if not ownership.is_replaceable(path):  # After --resume, the user may have edited it.
            trial.leases.log.warn(f"{path} is not halo's, and is left as it is.")
            continue
        path.write_text(f"// {origin}\n{_without_arguments(function)}", encoding="utf-8")
        ownership.vouch(path)
        row.file = str(path)
    if written := [(dispatch, row.file) for dispatch, row in rows if row.file]:
        own = compile_flags(job, job.modules[written[0][0].module - 1])
        flags = [f"--flag={flag}" for flag in own if flag not in job.place.device.compile_flags]
        where = [f"--device={record.device}", *([f"--iree={iree}"] if iree else [])]
        record.bench = ["halo", "bench", *(file for _, file in written), *where, *flags]


def _without_arguments(function: standalone.Standalone) -> str:
    """Return the function with a global for each argument, whose value the compiler cannot see."""
    declared, loads = [], []
    for number, argument in enumerate(function.arguments):
        type = argument.type
        value = "1" if "i" in type.element else "0.125"
        declared.append(f"util.global private @input{number} = dense<{value}> : {type}\n")
        load = make("util.global.load", [], type, **{"global": f"@input{number}"})
        loads += [load, _ir.Op("util.optimization_barrier", load.results, [argument])]
    return "".join(declared) + str(
        attrs.evolve(function, arguments={}, ops=[*loads, *function.ops])
    )
