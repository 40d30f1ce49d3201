"""Holding results against their references. halo never leaves this to `iree-run-module`."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from msgspec import Struct, field, structs

from halo_core._build import tensors
from halo_core._build.tensors import read_raw
from halo_core._values.cases import Case, Checks
from halo_core._values.errors import UsageError
from halo_core._values.programs import RawValue
from halo_core._values.records import CheckRow
from halo_core._values.results import FINITE, Check, Finding, Output
from halo_core._values.tensor_types import ELEMENTS, TensorType

Array = np.ndarray[Any, Any]

_CHUNK = 1 << 20


class Reference(Struct, frozen=True, eq=False):
    """What a result should be: whole, or at the flat positions in `index`."""

    values: Array
    shape: tuple[int, ...]
    index: Array | None = None
    typed: bool = True


class Verdict(Struct):
    rows: list[CheckRow] = field(default_factory=list)
    failures: dict[int, list[str]] = field(default_factory=dict)  # By result.
    warnings: list[str] = field(default_factory=list)


def read_reference(raw: RawValue) -> Reference:
    values = tensors.read(raw)
    if raw.index is None or raw.whole is None:
        return Reference(values, values.shape, typed=raw.type is not None)
    return Reference(values, raw.whole, read_raw(raw.index.path, TensorType(values.shape, "i64")))


def checks_for(case: Case, output: int) -> Checks:
    chosen = case.checks if isinstance(case.checks, Mapping) else case.checks[output]
    return chosen or {"allclose": {}}


def judge(
    case: Case,
    results: Sequence[Array],
    references: Sequence[Reference | None],
    known: Mapping[str, Check],
) -> Verdict:
    """Hold each result against its reference or, if it has none, require it to be finite."""
    verdict = Verdict()
    if not results:
        verdict.warnings.append("the function has no results, so its check cannot fail.")
    for number, result in enumerate(results):
        reference = references[number] if references else None
        if reference:
            result, reference = _as_comparable(number, result, reference)
        findings = {FINITE: _finite(result, reference)}
        pair = None
        if reference and findings[FINITE].passed:
            pair = _pair(result, reference)
            checks = checks_for(case, number)
            if compared := {name: checks[name] for name in checks if name != FINITE}:
                findings = _apply(compared, known, pair)
            if weakness := _weakness(reference, pair, compared, known):
                verdict.warnings.append(f"{weakness} output {number}, so its check cannot fail.")
        for name, finding in findings.items():
            error, limit, passed = finding.error, finding.limit, finding.passed
            row = CheckRow(output=number, name=name, error=error, limit=limit, passed=passed)
            verdict.rows.append(row)
            if not passed:
                worst = _worst(pair, reference, finding) if pair and reference else ""
                detail = finding.detail or f"{finding.error:.3g} is over {finding.limit:.3g}."
                line = f"output {number} fails {name}: {detail}{worst}"
                verdict.failures.setdefault(number, []).append(line)
    return verdict


def _weakness(
    reference: Reference, pair: Output, checks: Checks, known: Mapping[str, Check]
) -> str | None:
    """Return why a wrong result could well pass. Zeros fail wherever NaN or infinity is wanted."""
    if not (finite := np.isfinite(reference.values)).all():
        return None if finite.any() else "no finite value is expected of"
    zeros = attrs.evolve(pair, actual=np.zeros_like(pair.actual))
    passes = all(finding.passed for finding in _apply(checks, known, zeros).values())
    return "all zeros would pass as" if passes else None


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


def _as_comparable(number: int, result: Array, reference: Reference) -> tuple[Array, Reference]:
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


def _finite(result: Array, reference: Reference | None) -> Finding:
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


def _pair(result: Array, reference: Reference) -> Output:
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


def _worst(pair: Output, reference: Reference, finding: Finding) -> str:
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
