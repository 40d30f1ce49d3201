"""Holding a result against expected values, by the checks that a case names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np
from msgspec import Struct, structs

from halo_core._build import tensors
from halo_core._build.tensors import read_raw
from halo_core._values.cases import Case, Checks
from halo_core._values.errors import UsageError
from halo_core._values.programs import RawValue
from halo_core._values.results import FINITE, HARMED, ROUNDING, Check, Finding, Output
from halo_core._values.tensor_types import ELEMENTS, TensorType

Array = np.ndarray[Any, Any]

_CHUNK = 1 << 20


class Target(Struct, frozen=True, eq=False):
    """What a result should be: whole, or at the flat positions in `index`."""

    values: Array
    shape: tuple[int, ...]
    index: Array | None = None
    typed: bool = True


def read_target(raw: RawValue) -> Target:
    values = tensors.read(raw)
    if raw.index is None or raw.whole is None:
        return Target(values, values.shape, typed=raw.type is not None)
    return Target(values, raw.whole, read_raw(raw.index.path, TensorType(values.shape, "i64")))


def own_checks(case: Case, output: int) -> Checks:
    return case.checks if isinstance(case.checks, Mapping) else case.checks[output]


def checks_for(case: Case, output: int) -> Checks:
    return own_checks(case, output) or {"allclose": {}}


class Checked(NamedTuple):
    findings: dict[str, Finding]  # By check.
    failures: list[str]
    weakness: str | None = None  # Why a wrong result could well pass.
    is_too_wide: bool = False  # Whether only halo's default limit applied, and is too wide.


def check(
    number: int, result: Array, target: Target | None, checks: Checks, known: Mapping[str, Check]
) -> Checked:
    """Hold a result against its target or, if it has none, require it to be finite."""
    if target:
        result, target = as_comparable(number, result, target)
    findings, pair, weakness, is_too_wide = {FINITE: _finite(result, target)}, None, None, False
    if target and findings[FINITE].passed:
        pair = _pair(result, target)
        compared = {name: checks[name] for name in checks if name not in (FINITE, ROUNDING)}
        findings = _apply(compared, known, pair) or findings
        if compared.keys() == {"allclose"} and "atol" not in compared["allclose"]:
            is_too_wide = bool(pair.expected.any()) and _accepts(compared, known, pair, HARMED)
        if not is_too_wide and ROUNDING not in checks and all(f.passed for f in findings.values()):
            weakness = _weakness(target, pair, compared, known)
    failures = []
    for name, finding in ((name, one) for name, one in findings.items() if not one.passed):
        worst = _worst(pair, target, finding) if pair and target else ""
        detail = finding.detail or f"{finding.error:.3g} is over {finding.limit:.3g}."
        failures.append(f"output {number} fails {name}: {detail}{worst}")
    warning = weakness and f"{weakness} output {number}, so its check cannot fail."
    return Checked(findings, failures, warning, is_too_wide)


def _accepts(checks: Checks, known: Mapping[str, Check], pair: Output, factor: float) -> bool:
    """Tell whether the checks pass the expected values times a factor."""
    scaled = attrs.evolve(pair, actual=(pair.expected * factor).astype(pair.actual.dtype))
    return all(finding.passed for finding in _apply(checks, known, scaled).values())


def _weakness(
    reference: Target, pair: Output, checks: Checks, known: Mapping[str, Check]
) -> str | None:
    """Return why a wrong result could well pass. Zeros fail wherever NaN or infinity is wanted."""
    if not (finite := np.isfinite(reference.values)).all():
        return None if finite.any() else "no finite value is expected of"
    return "all zeros would pass as" if _accepts(checks, known, pair, 0) else None


def _apply(checks: Checks, known: Mapping[str, Check], pair: Output) -> dict[str, Finding]:
    findings = {}
    for name, options in checks.items():
        try:
            with np.errstate(all="ignore"):
                findings[name] = known[name].judge(pair, **options)
        except Exception as error:
            raise UsageError(f"the check {name} raised {type(error).__name__}: {error}") from None
        if not isinstance(findings[name], Finding):
            raise UsageError(f"the check {name} returned {findings[name]!r}, not a Finding.")
    return findings


def as_comparable(number: int, result: Array, reference: Target) -> tuple[Array, Target]:
    """Return both as they compare, if the reference has the result's shape and no narrower type."""
    ours, theirs = TensorType.of(result), TensorType.of(reference.values)
    wider = ELEMENTS[theirs.element].size - ELEMENTS[ours.element].size
    same_kind = ours.is_integer == theirs.is_integer
    fits = ours.element == theirs.element or (same_kind and wider >= (not ours.is_integer))
    if ours.shape != reference.shape or (reference.typed and not fits):
        wanted = TensorType(reference.shape, theirs.element)
        raise UsageError(f"output {number} is {ours}, but the expected output is {wanted}.")
    if not reference.typed and not ours.is_integer:  # A bare number means the nearest of that type.
        with np.errstate(over="ignore"):
            return result, structs.replace(reference, values=reference.values.astype(result.dtype))
    if ours.is_integer and same_kind and not wider and "i1" not in (ours.element, theirs.element):
        return result.view(theirs.dtype), reference  # IREE's integers are signless.
    return result, reference


def _wide(values: Array) -> Array:
    if values.dtype.kind in "iu":
        return values
    wide = {"b": np.uint8, "c": np.complex128}.get(values.dtype.kind, np.float64)
    return values.astype(wide)


def _finite(result: Array, reference: Target | None) -> Finding:
    """Require finite values, but for NaN and infinity where the reference has the same."""
    flat, count, first = result.reshape(-1), 0, 0
    whole = reference.values.reshape(-1) if reference and reference.index is None else None
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        bad = ~np.isfinite(part)
        if whole is not None:
            wanted = whole[start : start + _CHUNK]
            if (bad := bad | ~np.isfinite(wanted)).any():
                bad &= ~_same(_wide(part), _wide(wanted))
        if not count:
            first = start + int(bad.argmax())
        count += int(bad.sum())
    if not count:
        return Finding(0, 0)
    values = f"{flat[first]}" + ("" if whole is None else f", expected {whole[first]}")
    how = "are NaN or infinite"
    if whole is not None and not np.isfinite(whole).all():
        how = "differ in where they have NaN or an infinity"
    place = _position(first, result.shape)
    return Finding(
        count, 0, f"{count} of {flat.size} elements {how}. The first, {place}, is {values}."
    )


def _same(ours: Array, theirs: Array) -> Array:
    if "c" in (ours.dtype.kind, theirs.dtype.kind):
        return np.asarray(_same(ours.real, theirs.real) & _same(ours.imag, theirs.imag))
    return np.asarray((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))


def _pair(result: Array, reference: Target) -> Output:
    picked = result if reference.index is None else result.reshape(-1)[reference.index]
    actual, expected = (np.atleast_1d(_wide(side)) for side in (picked, reference.values))
    if not (finite := np.isfinite(expected)).all():
        if reference.index is not None:
            raise UsageError("a sampled reference must be finite.")
        actual, expected = np.where(finite, actual, 0), np.where(finite, expected, 0)
    actual.flags.writeable = expected.flags.writeable = False  # Every check sees the same arrays.
    return Output(actual=actual, expected=expected, element=TensorType.of(result).element)


def _position(flat: int, shape: tuple[int, ...]) -> str:
    return str([int(index) for index in np.unravel_index(flat, shape)])


def _worst(pair: Output, reference: Target, finding: Finding) -> str:
    if not pair.actual.size:
        return ""
    at = finding.worst
    if at is None:
        at = int(np.abs(pair.actual * 1.0 - pair.expected).argmax())
    flat = at if reference.index is None else int(reference.index.flat[at])
    actual, expected = (
        f"{value:{'d' if isinstance(value, int) else '.7g'}}"
        for value in (pair.actual.flat[at].item(), pair.expected.flat[at].item())
    )
    place = _position(flat, reference.shape)
    return f" The worst element, {place}, is {actual}, expected {expected}."
