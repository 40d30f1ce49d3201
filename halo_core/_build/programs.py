"""The one way from a job to a program: fetch its files, compile them, and fit the call."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field, structs

from halo_core._build import idle_specs, importing, random_inputs, tensors, weights
from halo_core._build.compiling import Compiled, Compiler, outline
from halo_core._build.files import fetch, local_in
from halo_core._build.fingerprint import compile_flags
from halo_core._build.recipes import Recipe, recipe
from halo_core._cache.leases import Leases
from halo_core._cache.store import fingerprint, make_key
from halo_core._iree import runtime, signatures, wrappers
from halo_core._iree.modules import Function, Interface
from halo_core._system.faults import as_halo_error
from halo_core._values.artifacts import Synthetic, Value
from halo_core._values.cases import DISPATCH, Module, reaches
from halo_core._values.errors import Failure, HaloError, Unavailable, UsageError, nearest
from halo_core._values.jobs import Job
from halo_core._values.programs import LocalFile, MadeUp, Program, RawValue
from halo_core._values.references import NO_REFERENCE


class Workload(Struct, frozen=True, kw_only=True):
    """A job's files and flags, with nothing of the toolchain."""

    recipes: Sequence[Recipe]
    function: str | None
    weights: Mapping[str, Sequence[LocalFile]] = field(default_factory=dict)
    inputs: Sequence[RawValue] = ()
    timed_calls: Mapping[str, Sequence[RawValue]] = field(default_factory=dict)
    expected: Sequence[RawValue | None] = ()
    run_flags: Sequence[str] = ()
    benchmark_flags: Sequence[str] = ()
    original: importing.Original | None = None  # What the module was imported from.
    made_up: MadeUp = MadeUp()
    open_ranges: Mapping[int, str] = field(default_factory=dict)  # Random inputs with no range.

    @property
    def fingerprint(self) -> str:
        """A digest of what is compiled and run, by content."""
        recipes, weights = self.recipes, self.weights
        if self.original:  # Each toolchain imports in its own way, and the work is the same.
            recipes, weights = [self.original.in_place_of_source(r) for r in recipes], {}
        return fingerprint(
            [recipe.content for recipe in recipes],
            self.function,
            {scope: [file.digest for file in files] for scope, files in weights.items()},
            [value.content for value in self.inputs],
            self.run_flags,
            self.benchmark_flags,
            *([name, [v.content for v in values]] for name, values in self.timed_calls.items()),
        )[:32]

    @property
    def untuned(self) -> "Workload":
        """The workload with no tuning spec, which has no bearing on what its results should be."""
        return structs.replace(self, recipes=[recipe.untuned for recipe in self.recipes])


class Build(Struct, frozen=True):
    """The state of a job's build: its stage, its modules and program, or its error."""

    leases: Leases  # They keep its files.
    stage: str = "fetch"
    error: HaloError | None = None
    compiler: Compiler | None = None
    workload: Workload | None = None
    modules: Sequence[Compiled] = ()
    program: Program | None = None
    echo: LocalFile | None = None  # A module that calls the function, and returns its inputs too.

    def whole(self) -> tuple[Compiler, Workload]:
        """Return the compiler and the workload, or raise what kept the files from being fetched."""
        if self.compiler is None or self.workload is None:
            raise self.error or UsageError("the job was not built.")
        return self.compiler, self.workload

    def runnable(self) -> Program:
        """Return the program, or raise what kept it from being made."""
        if self.program is None:
            raise self.error or UsageError("the job is only compiled, and cannot run.")
        return self.program

    def echoing(self) -> Program:
        """Return the program as it is run for a check, which shows what became of its inputs."""
        program = self.runnable()
        if not self.echo:
            return program
        return structs.replace(
            program, modules=(*program.modules, self.echo), echoed=_tensors(self)
        )

    def with_inputs(self, inputs: Sequence[RawValue]) -> "Build":
        workload = structs.replace(self.whole()[1], inputs=inputs)
        program = self.program and structs.replace(self.program, inputs=tuple(inputs))
        return structs.replace(self, workload=workload, program=program)

    def with_ranges(self, ranges: random_inputs.Ranges) -> "Build":
        """Return the build, with some random inputs drawn anew."""
        workload = self.whole()[1]
        inputs = list(workload.inputs)
        for position, ends in ranges.items():
            inputs[position] = random_inputs.prepare(
                self.leases, workload.open_ranges[position], position, ends
            )
        return self.with_inputs(inputs)

    def timed_calls(self) -> dict[str, Program]:
        """Return the program of each further call that the case asks to have timed."""
        return {
            name: structs.replace(self.runnable(), inputs=tuple(inputs))
            for name, inputs in self.whole()[1].timed_calls.items()
        }

    def source_admits_inputs(self) -> bool:
        """Tell whether the inputs have shapes that the source allows: a front end may narrow it."""
        program, recipe = self.runnable(), self.whole()[1].recipes[-1]
        if recipe.is_compiled:
            return False
        source = outline(self.leases, program.toolchain, recipe.files[recipe.source])
        shapes = [value.type.shape if value.type else () for value in program.inputs]
        return signatures.admits(source, program.function or "", shapes)

    def declared_results(self) -> list[signatures.Declared | None]:
        """Return the types that the source gives the function's results."""
        compiler, workload = self.whole()
        return _declared(compiler, workload.recipes[-1], self.runnable().function, "output")


def build(job: Job, goal: str, leases: Leases, *, compiles: bool = True) -> Build:
    """Take a job as far as `goal` needs, short of running it. What goes wrong is in the result."""
    goal, done = job.reach(goal), Build(leases)
    try:
        is_known = any(rule.stage == "compile" for rule in job.xfails)
        compiler = Compiler(
            leases, job.toolchain, keeps_failures=is_known, simulates=job.place.is_simulated
        )
        done, misfit = structs.replace(done, compiler=compiler), None
        if original := importing.original(job, leases) if job.importer else None:
            done = structs.replace(done, stage="compile")  # Where a failed import counts.
            job = importing.imported(job, goal, original, compiler.digest, leases)
            done = structs.replace(done, stage="fetch")
        try:
            workload = _gather(job, goal, compiler, leases)
        except UsageError as error:
            if not (job.case.misfit_fails and job.xfails):
                raise
            # A suite's own harness compiles first, and its lists of failures count on that.
            workload, misfit = _gather(job, "compile", compiler, leases), error
        done = structs.replace(done, workload=structs.replace(workload, original=original))
        if compiles and reaches(goal, "compile"):
            done = structs.replace(done, stage="compile")
            done = structs.replace(done, modules=[_compile(compiler, r) for r in workload.recipes])
            idle_specs.warn(compiler, workload.recipes, done.modules, leases)
        if reaches(goal, "run"):
            done = structs.replace(done, stage="run")
            if misfit:
                raise misfit
            sources = [r.files[r.source] for r in workload.recipes if not r.is_compiled]
            compiler.check_weights(sources, workload.weights)
            done = structs.replace(done, program=_program(job, done))
            done = structs.replace(done, echo=_echo(job, done))
    except Exception as error:
        return structs.replace(done, error=as_halo_error(error))
    return done


def _gather(job: Job, goal: str, compiler: Compiler, leases: Leases) -> Workload:
    case, run_flags, benchmark_flags = job.case, [], []
    if reaches(goal, "run"):  # First, so that a misspelt flag costs no download.
        shared = [*job.place.device.run_flags, *case.run_flags]
        run_flags = compiler.runtime_flags(shared, runtime.RUN)
        own = [*case.benchmark_flags, *job.benchmark_flags]
        # A dispatch's benchmark really makes that many calls, so its time is right.
        batch = [flag for flag in own if DISPATCH in case.tags and flag.startswith("--batch_size=")]
        own = [flag for flag in own if flag not in batch]
        benchmark_flags = [*compiler.runtime_flags(own, runtime.BENCHMARK), *batch]
    recipes = [_recipe(job, module, leases) for module in job.modules]
    if all(r.is_compiled for r in recipes) and (job.flags or job.variant.flags or job.tuning_spec):
        raise UsageError(
            "a .vmfb file is compiled already, so compiler flags would change nothing."
        )
    if goal == "compile":
        return Workload(recipes=recipes, function=case.function)

    def declared(side: str) -> list[signatures.Declared | None]:
        return _declared(compiler, recipes[-1], case.function, side)

    def prepare(value: Value, side: str, position: int) -> RawValue:
        def element() -> str | None:
            type = dict(enumerate(declared(side))).get(position)
            return type.element if type else None

        return tensors.prepare(leases, value, element)

    given = random_inputs.spelled_out(case.inputs, lambda: declared("input"))
    inputs = [
        random_inputs.prepare(leases, str(value), position)
        if random_inputs.is_random(value)
        else prepare(value, "input", position)
        for position, value in enumerate(given)
    ]
    expected = [None if v is None else prepare(v, "output", n) for n, v in enumerate(case.expected)]
    made_up = MadeUp(
        tuple(
            n
            for n, v in enumerate(inputs)
            if random_inputs.is_random(given[n]) or (v.type and not v.data and not v.is_storage)
        ),
        any(isinstance(file, Synthetic) for files in case.parameters.values() for file in files),
    )
    calls = {n: [tensors.prepare(leases, v) for v in vs] for n, vs in case.timed_calls.items()}
    if any(value.index for values in (inputs, *calls.values()) for value in values):
        raise UsageError("an input cannot be a .npz sample; give a .npy file.")
    if any(value.data for value in inputs) and all(map(_is_zeros, inputs)):
        leases.log.warn("every input is all zeros.")
    return Workload(
        recipes=recipes,
        function=case.function,
        weights=weights.gather(leases, job.toolchain, case.parameters),
        inputs=inputs,
        timed_calls=calls,
        expected=expected,
        run_flags=run_flags,
        benchmark_flags=benchmark_flags,
        made_up=made_up,
        open_ranges={n: str(v) for n, v in enumerate(given) if random_inputs.has_open_range(v)},
    )


def _recipe(job: Job, module: Module, leases: Leases) -> Recipe:
    flags, spec = compile_flags(job, module), job.spec(module)
    return recipe(
        leases, fetch(leases, module.source), flags, fetch(leases, spec) if spec else None
    )


def _is_zeros(value: RawValue) -> bool:
    if value.data is None:
        return value.type is not None or not value.literal.strip("+-0.")
    with value.data.path.open("rb") as file:
        return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(1 << 16), b""))


def _compile(compiler: Compiler, recipe: Recipe) -> Compiled:
    if recipe.printing:
        compiler.show_printing(recipe)
    return compiler.compile(recipe)


def _declared(
    compiler: Compiler, recipe: Recipe, function: str | None, side: str
) -> list[signatures.Declared | None]:
    """Return the types of each "input" or each "output" of a function, or of the only one."""
    if not recipe.is_compiled:
        return compiler.declared(recipe, function, side)
    interface = compiler.compile(recipe).interface
    found = interface.exports[_function(interface, function)]
    unknown = [None] * len(found.inputs if side == "input" else found.results)
    return signatures.reflected(found.declaration, side) or list(unknown)


def _function(interface: Interface, name: str | None) -> str:
    functions = interface.functions
    if name is None and len(functions) != 1:
        raise UsageError(
            f"the module has {len(functions)} public functions; name one with --function."
            + nearest("", functions)
        )
    if (name := name or next(iter(functions))) not in interface.exports:
        raise UsageError(f"the module has no public function {name}.{nearest(name, functions)}")
    return name


def _signature(compiler: Compiler, recipe: Recipe, name: str, function: Function) -> str:
    """Return a function's types as `--input` spells them. One that is no tensor is the VM's."""

    def listed(side: str, in_vm: Sequence[str]) -> str:
        declared = dict(enumerate(_declared(compiler, recipe, name, side)))
        own = ("buffer" if type.startswith("!") else f"scalar {type}" for type in in_vm)
        return ", ".join(str(declared.get(number) or type) for number, type in enumerate(own))

    return f"{name}({listed('input', function.inputs)}) -> ({listed('output', function.results)})"


def _program(job: Job, built: Build) -> Program:
    """Return the program, once the case is seen to fit the function that it calls."""
    (compiler, workload), interface = built.whole(), built.modules[-1].interface
    has_assertions = any(module.interface.has_assertions for module in built.modules)
    # With no function named, a module of nothing but tests has them all called in turn.
    are_tests = not any(f.arguments or f.results for f in interface.functions.values())
    tests = [*interface.functions] if has_assertions and are_tests and not workload.function else []
    name = tests[0] if tests else _function(interface, workload.function)
    function = interface.exports[name]
    arguments, results = len(function.inputs), len(function.results)
    if len(workload.inputs) != arguments:
        signature = _signature(compiler, workload.recipes[-1], name, function)
        raise UsageError(
            f"{name} takes {arguments} input(s), and has {len(workload.inputs)}: {signature}."
        )
    if workload.expected and len(workload.expected) != results:
        raise UsageError(
            f"{name} has {results} result(s), but {len(workload.expected)} expected output(s). "
            "To leave one out, give (ignored) on the command line, or None in a case."
        )
    modules = [module.binary for module in built.modules]
    if job.place.is_simulated:
        if has_assertions or function.is_dispatch_benchmark:
            raise Unavailable("the simulator cannot run a check test or a dumped benchmark.")
        modules = [compiler.loadable(recipe, "compile to MLIR") for recipe in workload.recipes]
    if has_assertions:
        recorder, driver = _for_assertions(job, built, tests or [name])
        modules = [recorder, *modules, driver]
    return Program(
        toolchain=job.toolchain,
        modules=tuple(modules),
        function=name,
        result_count=results + has_assertions,
        parameters=tuple((scope, f) for scope, files in workload.weights.items() for f in files),
        inputs=tuple(workload.inputs),
        run_flags=tuple(workload.run_flags),
        benchmark_flags=tuple(workload.benchmark_flags),
        results_fit_npy=all(not e or not e.type or e.type.fits_npy for e in workload.expected),
        logs_assertions=has_assertions,
        is_dispatch_benchmark=function.is_dispatch_benchmark,
        made_up=workload.made_up,
    )


def _for_assertions(
    job: Job, built: Build, functions: Sequence[str]
) -> tuple[LocalFile, LocalFile]:
    """Return the module that logs assertions, and the one that calls `functions` for that log."""
    from halo_core._iree import assertions

    if job.reference not in (None, NO_REFERENCE) or job.deep:
        raise UsageError("the module has assertions of its own: leave out --reference and --deep.")

    imports = {name: f for module in built.modules for name, f in module.interface.imports.items()}
    flags = assertions.target_flags(compile_flags(job, job.modules[-1]))
    driver = wrappers.logging(built.modules[-1].interface, functions)
    recorder = own_module(assertions.recorder(imports), flags, built)
    return recorder, own_module(driver, wrappers.FLAGS, built)


def _tensors(built: Build) -> tuple[int, ...]:
    """Return the positions of the inputs that are tensors."""
    program = built.runnable()
    types = built.modules[-1].interface.exports[program.function or ""].inputs
    pairs = enumerate(zip(program.inputs, types, strict=True))
    return tuple(n for n, (v, type) in pairs if v.type and type[0] == "!" and not v.is_storage)


def _echo(job: Job, built: Build) -> LocalFile | None:
    program = built.runnable()
    is_unneeded = program.logs_assertions or job.is_from_first_pack or job.place.is_simulated
    if is_unneeded or not (echoed := _tensors(built)):
        return None
    text = wrappers.echoing(built.modules[-1].interface, program.function or "", echoed)
    return own_module(text, wrappers.FLAGS, built)


def own_module(text: str, flags: Sequence[str], built: Build) -> LocalFile:
    """Compile a module that halo wrote to go with the job's."""

    def write(folder: Path) -> None:
        (folder / "halo.mlir").write_text(text, "utf-8")

    entry = built.leases.ensure(make_key("generate", "module", text), write)
    source = local_in(entry, "halo.mlir", "halo's own module")
    try:
        return built.whole()[0].binary(Recipe("halo.mlir", flags, {"halo.mlir": source}))
    except Failure as error:  # No xfail may take this for the failure of a test.
        raise Unavailable(f"halo's own module for the call does not compile: {error}") from None
