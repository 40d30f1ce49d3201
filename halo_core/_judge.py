"""Holding results against their references. halo never leaves this to `iree-run-module`."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from halo_core._errors import Unavailable, UsageError
from halo_core._iree.runtime import Written
from halo_core._results import FINITE, Check, Finding, Output
from halo_core._tensors import Raw, read_raw
from halo_core._types import ELEMENTS, TensorType
from halo_core._values import Case, Checks

Array = np.ndarray[Any, Any]

_CHUNK = 1 << 20


@attrs.frozen(eq=False)
class Reference:
    """What a result should be: whole, or at the flat positions in `index`."""

    values: Array
    shape: tuple[int, ...]
    index: Array | None = None
    typed: bool = True


@attrs.define
class Verdict:
    rows: list[dict[str, Any]] = attrs.field(factory=list)  # For the record.
    failures: dict[int, list[str]] = attrs.field(factory=dict)  # By result.
    warnings: list[str] = attrs.field(factory=list)

    @property
    def message(self) -> str:
        return "\n".join(line for lines in self.failures.values() for line in lines)


def read_result(written: Written) -> Array:
    if written.type:
        return read_raw(written.path, written.type)
    try:
        return np.asarray(np.load(written.path, mmap_mode="r"))
    except (ValueError, EOFError):
        raise Unavailable(f"{written.path} is cut short: its disk may be full.") from None


def read_reference(raw: Raw) -> Reference:
    values = raw.array()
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
    verdict = Verdict()
    if not results:
        verdict.warnings.append("the function has no results, so its check cannot fail.")
    for number, result in enumerate(results):
        reference = references[number] if references else None
        if reference:
            result = _as_comparable(number, result, reference)
        findings = {FINITE: _finite(result, reference)}
        pair = None
        if reference and findings[FINITE].passed:
            pair = _pair(result, reference)
            checks = checks_for(case, number)
            if compared := {name: checks[name] for name in checks if name != FINITE}:
                findings = _apply(compared, known, pair)
            zeros = attrs.evolve(pair, actual=np.zeros_like(pair.actual))
            if all(finding.passed for finding in _apply(compared, known, zeros).values()):
                verdict.warnings.append(
                    f"all zeros would pass as output {number}, so its check cannot fail."
                )
        for name, finding in findings.items():
            row = {"output": number, "name": name, "error": finding.error, "limit": finding.limit}
            verdict.rows.append({**row, "passed": finding.passed})
            if not finding.passed:
                worst = _worst(pair, reference, finding) if pair and reference else ""
                detail = finding.detail or f"{finding.error:.3g} is over {finding.limit:.3g}."
                line = f"output {number} fails {name}: {detail}{worst}"
                verdict.failures.setdefault(number, []).append(line)
    return verdict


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


def _as_comparable(number: int, result: Array, reference: Reference) -> Array:
    """The result, if the reference is of its shape and of its type or a wider one."""
    ours, theirs = TensorType.of(result), TensorType.of(reference.values)
    wider = ELEMENTS[theirs.element].size - ELEMENTS[ours.element].size
    same_kind = ours.is_integer == theirs.is_integer
    fits = ours.element == theirs.element or (same_kind and wider >= (not ours.is_integer))
    if ours.shape != reference.shape or (reference.typed and not fits):
        wanted = TensorType(reference.shape, theirs.element)
        raise UsageError(f"output {number} is {ours}, but the expected output is {wanted}.")
    if ours.is_integer and same_kind and not wider and "i1" not in (ours.element, theirs.element):
        return result.view(theirs.dtype)  # IREE's integers are signless.
    return result


def _wide(values: Array) -> Array:
    if values.dtype.kind in "iu":
        return values
    wide = {"b": np.uint8, "c": np.complex128}.get(values.dtype.kind, np.float64)
    return values.astype(wide)


def _finite(result: Array, reference: Reference | None) -> Finding:
    """NaN never passes, and an infinity only where the reference has the same one."""
    flat, count, first = result.reshape(-1), 0, 0
    whole = reference.values.reshape(-1) if reference and reference.index is None else None
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        bad = ~np.isfinite(part)
        if whole is not None:
            wanted = whole[start : start + _CHUNK]
            if (bad := bad | ~np.isfinite(wanted)).any():
                bad &= _wide(part) != _wide(wanted)
        if not count:
            first = start + int(bad.argmax())
        count += int(bad.sum())
    if not count:
        return Finding(0, 0)
    values = f"{flat[first]}" + ("" if whole is None else f", expected {whole[first]}")
    place = _position(first, result.shape)
    detail = (
        f"{count} of {flat.size} elements are NaN or infinite. The first, {place}, is {values}."
    )
    return Finding(count, 0, detail)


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
