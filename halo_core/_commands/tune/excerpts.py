"""Jobs that make only some of a job's dispatches, on random operands, and so compile quickly."""

import functools
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

from halo_core import _ir
from halo_core._build.fingerprint import compile_flags
from halo_core._build.programs import Build, build
from halo_core._cache.leases import Leases
from halo_core._commands.profile import costs
from halo_core._commands.profile.record import DispatchTime, Profile
from halo_core._commands.profile.task import Profiler
from halo_core._commands.tune.arena import Search
from halo_core._iree import dispatches, phases, standalone, tracing
from halo_core._iree import flags as iree_flags
from halo_core._run.trials import Trial
from halo_core._search import dispatch_times
from halo_core._system import files
from halo_core._values.artifacts import File
from halo_core._values.cases import Case, Module, Variant
from halo_core._values.errors import Unavailable
from halo_core._values.jobs import Job

SEPARATOR = ":"  # Between a case's name and its dispatch's.
# A dispatch that is shorter is repeated, or waking the threads would be most of its time.
_LEAST_MS, _MOST_REPEATS = 1.0, 64


class Excerpts:
    def __init__(self, search: Search, job: Job, leases: Leases, folder: Path) -> None:
        """The files go to `folder`."""
        self._search, self.whole, self._leases, self._folder = search, job, leases, folder
        self._flows: dict[int, _ir.IrModule] = {}

    @functools.cached_property
    def built(self) -> Build:
        """The whole job, with nothing compiled until it is asked for."""
        return build(self.whole, "compile", self._leases, compiles=False)

    def profile(self) -> list[DispatchTime]:
        """Return the dispatches, the slowest first. Where none is timed, the largest are first."""
        if self.whole.place.is_emulated:
            listed = dispatch_times.listed(Trial(self.whole, "compile", self.built))
            listed.sort(key=lambda one: -one.calls * (costs.cost(one.function).flops or 0))
            return [DispatchTime(name=d.name, calls=d.calls, module=d.module) for d in listed]
        task = Profiler(goal="check", launches=3, top=0, iree=None, is_only_job=True, traces=False)
        (found,) = self._search.ask(task, [(self.whole,)], Profile)
        if found.outcome != "pass":
            raise Unavailable(f"{found.label} cannot be profiled: {found.message}")
        return found.dispatches

    def site(self, row: DispatchTime) -> _ir.Op | None:
        """Return a call of a dispatch, if it takes nothing but plain tensors of static shapes."""
        for site in tracing.sites(self._flow(row.module)):
            if tracing.dispatch_name(site) == row.name:
                types = (*site.operand_types, *site.types)
                return site if all(t.is_tensor and t == t.plain for t in types) else None
        return None

    def job(self, rows: Sequence[DispatchTime]) -> Job | None:
        """Return the job of those of `rows` that have a site in the first one's module."""
        rows = [row for row in rows if row.module == rows[0].module and self.site(row)]
        if not rows:
            return None
        job, flow = self.whole, self._flow(rows[0].module)
        sites = list(filter(None, map(self.site, rows)))
        parts = [standalone.with_executable(flow, site, {}) for site in sites]
        function = standalone.Standalone(
            {value: -1 for part in parts for value in part.arguments},
            [op for part in parts for op in part.ops],
            [value for part in parts for value in part.results],
            list(dict.fromkeys(op for part in parts for op in part.symbols)),
        )
        flags = dispatches.target_flags(compile_flags(job, job.modules[rows[0].module - 1]))
        ms = sum((row.ms or _LEAST_MS) / row.calls for row in rows) if rows[0].ms else _LEAST_MS
        accumulates = any(max(s.attributes.get("tied_operands") or [-1]) >= 0 for s in sites)
        if ms < _LEAST_MS and not accumulates:
            flags.append(
                dispatches.repeating(min(2 ** math.ceil(math.log2(_LEAST_MS / ms)), _MOST_REPEATS))
            )
        more = f"+{len(rows) - 1}" * (len(rows) > 1)
        case = Case(
            f"{job.case.name}{SEPARATOR}{rows[0].name}{more}",
            [Module(File(self.write(str(function))), flags, device_flags=False)],
            function="main",
            inputs=["random"],
            run_flags=dispatches.device_flags(
                iree_flags.expand([*job.case.run_flags, *job.case.benchmark_flags])
            ),
        )
        return Job(
            case=case,
            place=job.place,
            variant=Variant("default"),
            toolchain=job.toolchain,
            benchmark_flags=job.benchmark_flags,
        )

    def write(self, text: str) -> Path:
        """Return a file of MLIR that is named by its content."""
        path = self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.mlir"
        if not path.exists():
            files.replace(path, text.encode())
        return path

    def _flow(self, module: int) -> _ir.IrModule:
        if module not in self._flows:
            compiler, workload = self.built.whole()
            path = compiler.ir(workload.recipes[module - 1], "flow", *phases.WITHOUT_WEIGHTS)
            self._flows[module] = _ir.read(path)
        return self._flows[module]
