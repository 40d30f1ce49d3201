"""One job's files: gathering them, compiling them, and the call that they add up to."""

from collections.abc import Sequence

from halo_core import _build, _ingredients, _synthetic, _tensors
from halo_core._errors import UsageError, nearest
from halo_core._iree import runtime
from halo_core._materialise import Local, materialise
from halo_core._plan import Job
from halo_core._store import fingerprint
from halo_core._values import Module
from halo_core._workshop import Desk


def _is_zeros(value: _tensors.Raw) -> bool:
    if value.data is None:
        return value.type is not None or not float(value.literal)
    with value.data.path.open("rb") as file:
        return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(1 << 16), b""))


class Workload:
    """Fill it in order: `fetch_sources`, `fetch_data` if it is to run, then `compile`."""

    def __init__(self, job: Job, desk: Desk) -> None:
        self._job = job
        self._desk = desk
        self.builder = _build.Builder(desk, job.toolchain)
        self.recipes: list[_build.Recipe] = []
        self.weights: dict[str, list[Local]] = {}
        self.inputs: list[_tensors.Raw] = []
        self.expected: list[_tensors.Raw | None] = []
        self.run_flags: list[str] = []
        self.benchmark_flags: list[str] = []
        self.compiled: list[_build.Compiled] = []

    def fetch_sources(self) -> None:
        self.recipes = [self._recipe(module) for module in self._job.modules]

    def _recipe(self, module: Module) -> _build.Recipe:
        desk, spec = self._desk, self._job.spec(module)
        flags = _ingredients.compile_flags(self._job, module)
        source = materialise(desk, module.source)
        return _build.recipe(desk, source, flags, materialise(desk, spec) if spec else None)

    def fetch_data(self) -> None:
        case, desk = self._job.case, self._desk
        self.inputs = [_tensors.prepare(desk, value) for value in case.inputs]
        self.expected = [None if v is None else _tensors.prepare(desk, v) for v in case.expected]
        if any(value.index for value in self.inputs):
            raise UsageError("an input cannot be a .npz sample; give a .npy file.")
        if any(value.data for value in self.inputs) and all(map(_is_zeros, self.inputs)):
            desk.warn("every input is all zeros.")
        self.weights = _synthetic.gather(desk, self._job.toolchain, case.parameters)

    def check_runtime_flags(self) -> None:
        job = self._job
        shared = [*job.place.device.run_flags, *job.case.run_flags]
        self.run_flags = self.builder.runtime_flags(shared, runtime.RUN)
        own = [*job.case.benchmark_flags, *job.benchmark_flags]
        self.benchmark_flags = self.builder.runtime_flags(own, runtime.BENCHMARK)

    def compile(self) -> None:
        for recipe in self.recipes:
            self.compiled.append(self.builder.compile(recipe))
            self.builder.warn_if_spec_is_idle(recipe, self.compiled[-1])

    def total(self, fact: str) -> float | None:
        """A figure from the compiler, summed over the modules that have it."""
        values = [module.facts[fact] for module in self.compiled if fact in module.facts]
        return sum(values) if values and len(self.compiled) == len(self.recipes) else None

    def function(self) -> tuple[str, int]:
        """The function to call and its number of results, once the case is seen to fit it."""
        functions = self.compiled[-1].facts["functions"]
        name = self._job.case.function
        if name is None and len(functions) != 1:
            raise UsageError(
                f"the module has {len(functions)} public functions; name one with --function."
                + nearest("", functions)
            )
        name = name or next(iter(functions))
        if name not in functions:
            raise UsageError(f"the module has no public function {name}.{nearest(name, functions)}")
        arguments, results = functions[name]
        if len(self.inputs) != arguments:
            raise UsageError(f"{name} takes {arguments} input(s), and has {len(self.inputs)}.")
        if self.expected and len(self.expected) != results:
            raise UsageError(
                f"{name} has {results} result(s), but {len(self.expected)} expected output(s). "
                "To leave one out, give (ignored) on the command line, or None in a case."
            )
        return name, results

    def check_weights(self) -> None:
        sources = [recipe.files[recipe.source] for recipe in self.recipes]
        self.builder.check_weights(sources, self.weights)

    def call(self) -> runtime.Call:
        place = self._job.place
        return runtime.Call(
            place.card.uri if place.card else place.device.driver,
            [module.binary.path for module in self.compiled],
            self.function()[0],
            [(scope, file.path) for scope, files in self.weights.items() for file in files],
            [value.argument() for value in self.inputs],
            self.run_flags,
        )

    @property
    def fingerprint(self) -> str:
        """What was compiled and run, by content, with nothing of the toolchain."""
        weights: dict[str, Sequence[str]] = {
            scope: [file.digest for file in files] for scope, files in self.weights.items()
        }
        return fingerprint(
            [recipe.content for recipe in self.recipes],
            self._job.case.function,
            weights,
            [value.content for value in self.inputs],
            self.run_flags,
            self.benchmark_flags,
        )[:32]
