"""Computing a job's right outputs, and holding its results against them."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from halo_core._build import tensors
from halo_core._build.programs import Build
from halo_core._cache.store import make_key
from halo_core._interpreter import Array, Expected, distance
from halo_core._iree import signatures
from halo_core._judge import comparator
from halo_core._judge.checks import Target
from halo_core._judge.findings import Doubt, Findings
from halo_core._judge.interpreting import NO_RESULT, interpret, is_made_up
from halo_core._system.faults import describe
from halo_core._values.errors import HaloError, UsageError
from halo_core._values.jobs import Job
from halo_core._values.references import Call, Reference
from halo_core._values.results import HARMED, ROUNDING
from halo_core._values.tensor_types import TensorType

# For a program that is not interpreted: the RMS error, as a share of the RMS, that a type allows.
_FIXED = {"f64": 1e-9, "f32": 1e-3, "f16": 3e-2, "bf16": 1e-1}
_QUANTISED = 0.2
_COMPILED = 3e-2  # A `.vmfb` file does not tell its types.
# Against a format's own runtime: the least relative error that fails, and the margin over rounding.
_LEAST_SHARE, _MARGIN = 1e-3, 100


def call(job: Job, built: Build) -> Call:
    """Return a job's call, as a plugin's reference takes it."""
    workload, program = built.whole()[1], built.runnable()
    sources = [recipe.files[recipe.source] for recipe in workload.recipes]
    return Call(
        case=job.case,
        function=program.function or "",
        sources=[file.path for file in (workload.original.files if workload.original else sources)],
        inputs=[tensors.read(value) for value in program.inputs],
        parameters=[(scope, file.path) for scope, file in program.parameters],
    )


def from_plugin(reference: Reference, job: Job, built: Build) -> list[Array]:
    workload, program = built.whole()[1], built.runnable()

    def compute(folder: Path) -> None:
        built.leases.log.say(f"running {reference.name}")
        try:
            arrays = [np.asarray(array) for array in reference.compute(call(job, built))]
        except HaloError:
            raise
        except Exception as error:
            raise UsageError(f"it raised {describe(error)}") from None
        if len(arrays) != program.result_count:
            raise UsageError(f"it gave {len(arrays)} result(s), not {program.result_count}.")
        for number, array in enumerate(arrays):
            # A .npy file cannot name bf16 or f8.
            wide = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
            np.save(folder / f"{number}.npy", wide)

    key = make_key("tensor", reference.name, reference.version, job.case.name, workload.fingerprint)
    folder = built.leases.ensure(key, compute).folder
    return [np.load(folder / f"{number}.npy") for number in range(program.result_count)]


def hold(
    built: Build, number: int, result: Array, expected: Expected, against: str, findings: Findings
) -> comparator.Judgement:
    """Hold one result against limits, and note the answer."""
    found = comparator.judge(result, expected, functools.partial(is_made_up, built, number))
    is_not_finite = comparator.blankness(expected.values) not in (None, "zero")
    if found.answer == "right" and is_not_finite and built.runnable().inputs:
        doubt = Doubt("on these inputs, even its right values are all NaN or infinite", "void")
        found = found._replace(answer="cannot tell", doubt=doubt)
    findings.add(number, ROUNDING, found, against)
    if found.answer == "wrong":
        findings.evidence[number] = lambda: expected
    return found


def hold_against_values(
    job: Job,
    built: Build,
    results: Sequence[Array],
    targets: Mapping[int, tuple[Target, float]],
    against: str,
    budget: float,
    findings: Findings,
) -> None:
    """Hold results against another implementation's, each with a slack, within rounding."""
    try:
        exact: Sequence[Expected] = interpret(built, budget)
    except NO_RESULT as error:
        exact = ()
        findings.warnings.append(f"fixed limits apply, since {error}")
    for number, (target, slack) in targets.items():
        result, own = results[number], exact[number] if exact else None
        if (index := target.index) is not None:
            result = result.reshape(-1)[index]
            own = own and _sampled(own, index)
        if not own:
            element, share = TensorType.of(result).element, max(fixed_share(built), slack)
            hold(
                built,
                number,
                result,
                comparator.fixed(target.values, element, share),
                against,
                findings,
            )
            continue
        expected = comparator.around(target.values, own, slack)
        if comparator.excess_width(expected) and _is_close_reference(job, built, result, against):
            expected = _measured_limits(result, target.values, own) or expected
        hold(built, number, result, expected, against, findings)


def _sampled(expected: Expected, index: Array) -> Expected:
    values, limit = (array.reshape(-1)[index] for array in (expected.values, expected.limit))
    return structs.replace(expected, values=values, limit=limit, undefined=0, ties=None)


def fixed_share(built: Build) -> float:
    """Return the fixed limit for a program's narrowest type. One with no floats must be exact."""
    compiler, workload = built.whole()
    if any(recipe.is_compiled for recipe in workload.recipes):
        return _COMPILED
    modules = [compiler.module(recipe, "global-optimization").op for recipe in workload.recipes]
    shares = [_FIXED.get(type, _QUANTISED) for ir in modules for type in signatures.float_types(ir)]
    return _QUANTISED if any(map(signatures.quantises, modules)) else max(shares, default=0.0)


def _is_close_reference(job: Job, built: Build, result: Array, name: str) -> bool:
    """Tell whether a float comes from an f32 model that is held against its format's own runtime.

    Such runtimes compute narrower floats in f32, and a quantised value may land on its neighbour.
    """
    if not job.importer or name != job.importer.reference or result.dtype.kind != "f":
        return False
    compiler, workload = built.whole()
    ir = compiler.module(workload.recipes[-1], "input").op
    rounds = any(op.name.startswith("math.round") for op in ir.walk())
    return signatures.float_types(ir) <= {"f32", "f64"} and not rounds


def _measured_limits(result: Array, reference: Array, exact: Expected) -> Expected | None:
    """Return limits for a result whose derived ones are wide, as one floor in a deep model makes
    them. Whichever side is nearer to the exact values shows how much rounding there is.
    """
    if exact.out_of_bounds or not result.shape == reference.shape == exact.values.shape:
        return None
    stray = min(distance(side, exact.values, exact.element) for side in (result, reference))
    share = max(_LEAST_SHARE, _MARGIN * stray)
    return comparator.fixed(reference, exact.element, share) if share < 1 - HARMED else None
