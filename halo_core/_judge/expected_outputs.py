"""Holding a job's results against the expected outputs of its case."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from halo_core._build.programs import Build
from halo_core._judge import checks
from halo_core._judge.checks import Array, Target
from halo_core._judge.findings import Findings
from halo_core._system.folders import data_folder
from halo_core._values.cases import Checks
from halo_core._values.jobs import Job
from halo_core._values.records import CheckRow
from halo_core._values.results import ROUNDING, Check
from halo_core._values.tensor_types import TensorType, default_atol

if TYPE_CHECKING:
    from halo_core._interpreter import Expected

# Shares of a value. Another framework has its own constants and formulas, and a person may have
# typed only a few digits.
_EXPORTED, _TYPED = 2.0**-16, 0.01


def check(
    job: Job,
    built: Build,
    results: Sequence[Array],
    targets: Sequence[Target | None],
    known: Mapping[str, Check],
    findings: Findings,
    *,
    excuses_nan: bool = False,
) -> dict[int, float]:
    """Apply the case's checks. Return the results that need rounding's limits, each with a slack.

    With `excuses_nan`, a result that has no target need not be finite.
    """
    left = {}
    for number, result in enumerate(results):
        target, table = targets[number] if targets else None, checks.checks_for(job.case, number)
        if target and _has_wrong_shape(number, built, result, target, findings):
            continue
        found = checks.check(number, result, target, table, known)
        findings.rows += (
            CheckRow(output=number, name=name, error=f.error, limit=f.limit, passed=f.passed)
            for name, f in found.findings.items()
        )
        findings.warnings += filter(None, [found.weakness])
        if not found.failures and target and (ROUNDING in table or found.is_too_wide):
            left[number] = _TYPED if found.is_too_wide else _EXPORTED
        elif found.failures and not target and excuses_nan:
            findings.warnings += found.failures
        elif found.failures:
            findings.failures += found.failures
            findings.evidence[number] = functools.partial(_as_limits, result, target, table, found)
            if target and number in job.case.images:
                _draw(job, number, result, target, findings)
    return left


def _has_wrong_shape(
    number: int, built: Build, result: Array, target: Target, findings: Findings
) -> bool:
    """Note a result whose shape the compiler got wrong.

    A target that the function could never return is the user's error, for the checks to raise.
    """
    if target.shape == result.shape:
        return False
    declared = dict(enumerate(built.declared_results())).get(number)
    if not declared or (declared.admits(result.shape) and not declared.admits(target.shape)):
        return False
    ours, theirs = ("x".join(map(str, s)) for s in (result.shape, target.shape))
    findings.rows.append(CheckRow(output=number, name="shape", error=1, limit=0, passed=False))
    findings.failures.append(
        f"output {number} has the shape {ours}, expected {theirs}. It is declared {declared}."
    )
    findings.evidence[number] = functools.partial(_as_limits, result, target, {}, None)
    return True


def _draw(job: Job, number: int, result: Array, target: Target, findings: Findings) -> None:
    from halo_core._judge import pictures

    path = data_folder() / "pictures" / f"{job.file_name}-{number}.png"
    try:
        pictures.save(path, result, target)
    except OSError as error:
        findings.warnings.append(f"cannot save a picture of output {number}: {error}.")
    else:
        findings.pictures.append(str(path))
        findings.failures.append(f"Expected, actual and difference: {path}")


def _as_limits(
    result: Array, target: Target | None, table: Checks, found: checks.Checked | None
) -> "Expected":
    """Return a check that failed as limits on each element, which a script can apply.

    For one that is not about distance, such as `top_k`, they allow half of the result's error.
    """
    from halo_core._interpreter import Expected, elements

    element = TensorType.of(result).element
    if target is None:  # Any finite value will do.
        return Expected(np.zeros(result.shape), np.full(result.shape, 9e37), element)
    values = target.values if target.values.dtype.kind in "biu" else elements.widened(target.values)
    size, rms = np.nan_to_num(np.abs(values * 1.0), posinf=0), 1.0
    failed = [name for name, one in found.findings.items() if not one.passed] if found else []
    options = table.get(failed[0], {}) if failed else {}
    if not failed or failed[0] in ("allclose", "finite"):
        atol = options.get("atol", default_atol(element) if failed == ["allclose"] else 9e37)
        limit = atol + options.get("rtol", 0) * size
    else:
        picked = result if target.index is None else result.reshape(-1)[target.index]
        half = np.linalg.norm(elements.widened(picked) - values) / 2
        is_rms = failed[0] == "relative_rms"
        limit = np.full(values.shape, options["limit"] * np.linalg.norm(size) if is_rms else half)
        rms = 1 / math.sqrt(values.size)
    if target.index is None:
        return Expected(values, np.asarray(limit), element, rms)
    whole, limits = np.zeros(target.shape, values.dtype), np.full(target.shape, np.inf)
    whole.flat[target.index], limits.flat[target.index] = values, limit
    return Expected(whole, limits, element, rms)
