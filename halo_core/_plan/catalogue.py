"""The cases that there are, with what is expected of them, and the jobs that they make."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs
from msgspec import structs

from halo_core._iree.targets import is_vmvx
from halo_core._plan import expectations, goldens, targets
from halo_core._plan.expectations import Expectations
from halo_core._plan.registry import Plugin, Registry, Warn, discover
from halo_core._plan.selection import CaseSelection, select, unmet
from halo_core._values.artifacts import File, Url
from halo_core._values.cases import Case, Variant, clean_flags
from halo_core._values.devices import Place, matching
from halo_core._values.errors import UsageError, nearest
from halo_core._values.expectations import Xfail
from halo_core._values.importers import suffix
from halo_core._values.jobs import Job
from halo_core._values.options import Options
from halo_core._values.toolchain import Toolchain


class Catalogue:
    """The plugins' cases, and those of the targets that are files. It touches no device."""

    def __init__(self, options: Options, warn: Warn, cases: Sequence[Case] = ()) -> None:
        """`cases` stand beside the plugins' own, in place of any of the same name."""
        self._options, self._warn = options, warn
        self._load = functools.cache(expectations.load)
        self.targets = targets.expand(options.targets)
        only_files = self.targets and all(map(targets.is_own_file, self.targets))
        only_files = only_files and not options.expectations
        self.registry = Registry(
            discover(options.plugins, warn),
            self.targets,
            warn,
            has_cases=lambda plugin: not only_files or plugin.version is None,  # For speed.
        )
        files = targets.file_cases(self.targets, options, self.registry.importers)
        found = {**self.registry.cases, **{case.name: case for case in (*files, *cases)}}
        self.cases = targets.adjusted(found, options)

    @functools.cached_property
    def selection(self) -> CaseSelection:
        owners = {name: plugin.name for name, plugin in self.registry.owners.items()}
        return select(self.cases, owners, self.targets, self._options.names, self._options.tags)

    def why_empty(self) -> UsageError:
        if self.cases:
            return UsageError("nothing is selected: no case is left after -m and -k.")
        return UsageError("there are no cases: install a plugin, or name an .mlir file.")

    def jobs(
        self, placed: Sequence[tuple[Case, Place]], variants: Sequence[str], toolchain: Toolchain
    ) -> list[Job]:
        """Return a job for each variant of each case. One that cannot be made is a skip."""
        offered: set[str] = set()
        jobs: list[Job] = []
        for case, place in placed:
            for tag in matching(case.overrides, place.device):
                case = attrs.evolve(case, **case.overrides[tag])
            available = self.registry.variants(case, place.device, toolchain)
            offered.update(available)
            jobs += map(
                self._with_importer, self._jobs(case, place, variants, available, toolchain)
            )
        if self._options.dims and jobs and not any(job.importer for job in jobs):
            raise UsageError(
                "--dim sizes a model that halo imports. For MLIR, give the inputs their shapes."
            )
        for name in variants:
            if jobs and name not in offered and not any(job.place.problem for job in jobs):
                hint = nearest(name, offered)
                raise UsageError(f"no selected case has a variant {name!r}.{hint}")
        self.report_strays([job.case for job in jobs])
        if not jobs:
            raise self.why_empty()
        return sorted(jobs, key=lambda job: self.selection.order[job.case.name])

    def job(self, case: Case, place: Place, toolchain: Toolchain) -> Job:
        """Return the job of a case that a command made, and that is in no selection."""
        available = self.registry.variants(case, place.device, toolchain)
        return next(self._jobs(case, place, ["default"], available, toolchain))

    def _jobs(
        self,
        case: Case,
        place: Place,
        variants: Sequence[str],
        available: Mapping[str, Variant],
        toolchain: Toolchain,
    ) -> Iterator[Job]:
        options, files = self._options, self.expectations(case)
        xfails = list(self._xfails(case, files))
        every = [golden for file in files for golden in file.goldens.get(case.name, ())]
        needs = [] if place.problem else unmet(case, place.device)
        spec = options.tuning_spec
        # What is known of the CPU's back end says nothing of VMVX.
        is_other = xfails and is_vmvx(place.device.compile_flags)
        tags = place.device.tags - {"cpu"} if is_other else place.device.tags
        for name in variants:
            skip = case.skip or (f"it needs a device {_with(needs)}." if needs else None)
            if name not in available and not place.problem:
                skip = skip or f"it has no variant {name} on this device."
            own = [golden for golden in every if golden.variant == name]
            yield Job(
                case=case,
                place=place,
                variant=available.get(name) or Variant(name),
                toolchain=toolchain,
                flags=clean_flags(options.flags),
                tuning_spec=None if spec is None else Url(spec) if "://" in spec else File(spec),
                benchmark_flags=clean_flags(options.benchmark_flags),
                xfails=tuple(r for r in xfails if r.applies(tags, name, toolchain.version)),
                goldens=goldens.choose(own, place),
                golden_warnings=tuple(goldens.near_misses(own, place)),
                skip=skip,
                outputs=options.outputs,
                deep=options.deep,
            )

    def _xfails(self, case: Case, files: Sequence[Expectations]) -> Iterator[Xfail]:
        """Yield a case's rules. A plugin's cannot know what the user's own flags or spec mend."""
        options = self._options
        for file in files:
            is_strict = file.path in options.expectations or not (
                options.flags or options.tuning_spec
            )
            for rule in file.xfails:
                if rule.covers(case.name):
                    yield rule if is_strict else structs.replace(rule, is_strict=False)

    def _with_importer(self, job: Job) -> Job:
        """Return the job with the importer of its format, if it is not MLIR, and its reference."""
        if not (importer := self.registry.importers.get(ending := suffix(job.modules[-1].source))):
            return job
        reference = None if job.case.expected else importer.reference
        if reference and reference not in self.registry.references:
            raise UsageError(f"no plugin offers {reference}, the reference of {ending} files.")
        dims = _dims(self._options.dims)
        return attrs.evolve(job, importer=importer, dims=dims, reference=reference)

    def expectations(self, case: Case) -> list[Expectations]:
        """Return the plugin's own file, the case's own tables, and then the user's files."""
        owner = self.registry.owners.get(case.name)
        found = [self._load(owner.expectations)] if owner and owner.expectations else []
        if case.expectations:
            found.append(expectations.parse(case.expectations, f"the case {case.name}"))
            for text in found[-1].strays([case.name], lambda _: ()):
                self._warn(text)
        return [*found, *map(self._load, self._options.expectations)]

    def report_strays(self, cases: Sequence[Case]) -> None:
        """Warn of rules that match no case, in every file that speaks for one of `cases`."""
        owners = dict.fromkeys(self.registry.owners.get(case.name) for case in cases)
        files = [(owner.expectations, [owner]) for owner in owners if owner and owner.expectations]
        files += [(path, self.registry.plugins) for path in self._options.expectations]
        for path, plugins in files:
            for text in self._load(path).strays(self.cases, functools.partial(_made, plugins)):
                self._warn(text)


def _with(needs: Sequence[str]) -> str:
    return re.sub(r"^with not (\S+)$", r"without \1", f"with {' and '.join(needs)}")


def _made(plugins: Sequence[Plugin], names: Sequence[str]) -> set[str]:
    """Return the cases that plugins make when asked for `names`, as for a kernel's shape."""
    try:
        return set(Registry(plugins, names, lambda _: None).cases)
    except UsageError:  # One name that a plugin refuses must not hide the rest.
        half = len(names) // 2
        return _made(plugins, names[:half]) | _made(plugins, names[half:]) if half else set()


def _dims(texts: Sequence[str]) -> tuple[tuple[str, int | None], ...]:
    """Return each `--dim` as a name and a size, which is None for one that stays dynamic."""
    dims: dict[str, int | None] = {}
    for text in texts:
        if not (found := re.fullmatch(r"([^=]+?)\s*=\s*([0-9]{1,18}|\?)", text.strip())):
            raise UsageError(f"--dim is NAME=SIZE, or NAME=? to stay dynamic, and not {text!r}.")
        size = None if found[2] == "?" else int(found[2])
        if dims.setdefault(found[1], size) != size:
            raise UsageError(f"--dim gives {found[1]} two sizes.")
    return tuple(dims.items())
