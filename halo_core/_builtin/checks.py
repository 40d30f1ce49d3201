"""The ways to judge a result. NumPy is imported late, to keep listing fast."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from halo_core._values.hooks import hookimpl
from halo_core._values.results import Check, Finding, Output
from halo_core._values.tensor_types import default_atol

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]


@hookimpl
def halo_checks() -> Iterator[Check]:
    for judge in (allclose, exact, relative_rms, cosine, top_k, finite):
        yield Check(judge.__name__, judge)


def allclose(output: Output, atol: float | None = None, rtol: float = 0.0) -> Finding:
    """Require every element to be within `atol + rtol * |expected|`.

    Report the nearest to failing.
    """
    import numpy as np

    atol = default_atol(output.element) if atol is None else atol
    _require(0 <= atol < math.inf and 0 <= rtol < math.inf, "atol and rtol must be finite, from 0")
    distance = _distance(output)
    if not distance.any():
        return Finding(0, atol)
    slack = rtol * abs(output.expected.reshape(-1) * 1.0)
    allowed = atol + slack
    off = distance > allowed
    if not off.any():
        worst = int(np.where(distance > 0, distance / allowed, 0).argmax())
        return Finding(distance[worst], allowed[worst])
    worst = int(np.where(off, distance - slack, -np.inf).argmax())
    detail = (
        f"{int(off.sum())} of {off.size} elements are off at atol={atol:g}, rtol={rtol:g}; "
        f"atol={_rounded_up(distance[worst] - slack[worst])} would have passed."
    )
    return Finding(distance[worst], allowed[worst], detail, worst=worst)


def exact(output: Output) -> Finding:
    """Require every element to be equal, and -0 to be told from 0."""
    import numpy as np

    actual, expected = output.actual, output.expected
    off = _distance(output) != 0
    for part in (np.real, np.imag) if actual.dtype.kind in "fc" else ():
        off |= (np.signbit(part(actual)) != np.signbit(part(expected))).reshape(-1)
    count = int(off.sum())
    worst = int(off.argmax()) if count else None
    return Finding(count, 0, f"{count} of {off.size} elements differ.", worst=worst)


def relative_rms(output: Output, limit: float) -> Finding:
    """Require the RMS of the difference, over that of the reference, to be at most `limit`."""
    _require(0 <= limit < math.inf, "limit must be finite, from 0")
    distance, scale = _distance(output), _rms(output.expected)
    error = _rms(distance) / scale if scale else math.inf if distance.any() else 0.0
    off = int((distance > limit * scale).sum())
    detail = (
        f"the error is {error:.3g}, over the limit of {limit:g}; {off} of {distance.size} "
        f"elements are off by more. limit={_rounded_up(error)} would have passed."
    )
    return Finding(error, limit, detail)


def cosine(output: Output, minimum: float) -> Finding:
    """Require a cosine similarity of at least `minimum`. This is blind to scale."""
    _require(-1 <= minimum <= 1, "minimum must be from -1 to 1")
    ours, theirs = _rms(output.actual), _rms(output.expected)
    if not _distance(output).any():
        similarity = 1.0
    elif ours and theirs:
        similarity = float(((output.actual / ours).conj() * (output.expected / theirs)).real.mean())
    else:
        similarity = 0.0
    off = int((_distance(output) > math.sqrt(2 * (1 - minimum)) * theirs).sum())
    detail = (
        f"the similarity is {similarity:.6g}, under the minimum of {minimum:g}; {off} of "
        f"{output.actual.size} elements are off by more than that allows on average. "
        f"minimum={math.floor(similarity * 1e6) / 1e6:g} would have passed."
    )
    return Finding(max(1 - similarity, 0), 1 - minimum, detail)


def top_k(output: Output, k: int = 1, minimum: float = 1.0) -> Finding:
    """Require that a share of the `k` largest, along the last axis, agree with the reference."""
    import numpy as np

    width = output.actual.shape[-1]
    _require(1 <= k < width and 0 <= minimum <= 1, f"k must be 1 to {width - 1}, minimum 0 to 1")
    actual, expected = (side.reshape(-1, width) for side in (output.actual, output.expected))
    wanted = expected >= np.partition(expected, -k)[:, [-k]]
    # Ties go against the result, or a constant one would agree with everything.
    chosen = np.lexsort((~wanted, actual))[:, -k:]
    agreed = np.take_along_axis(wanted, chosen, axis=1)
    agreement = int(agreed.sum()) / agreed.size
    detail = (
        f"the top {k} agree {agreement:.1%}, under the minimum of {minimum:.1%}; "
        f"{int((~agreed.all(axis=1)).sum())} of {len(agreed)} rows are off. "
        f"minimum={math.floor(agreement * 1e4) / 1e4:g} would have passed."
    )
    return Finding(1 - agreement, 1 - minimum, detail)


def finite(output: Output) -> Finding:
    """Refuse NaN and infinity. halo asks this of every result before any other check."""
    import numpy as np

    return Finding(int((~np.isfinite(output.actual)).sum()), 0)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise ValueError(f"{rule}.")


def _distance(output: Output) -> "Array":
    """Return how far apart each pair is.

    Integers are subtracted as integers: float64 drops low bits.
    """
    import numpy as np

    actual, expected = output.actual.reshape(-1), output.expected.reshape(-1)
    if np.result_type(actual, expected).kind in "iu":
        high, low = (pick(actual, expected).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return np.asarray(high - low, np.float64)
    return np.asarray(abs(actual - expected))


def _rms(values: "Array") -> float:
    sizes = abs(values * 1.0)
    largest = float(sizes.max(initial=0))  # Scaled first, since squares overflow and underflow.
    return largest * math.sqrt(((sizes / largest) ** 2).mean()) if largest else 0.0


def _rounded_up(value: float) -> str:
    """Three digits that are no less than `value`, so that the advice works as printed."""
    if not 0 < value < math.inf:
        return f"{value:g}"
    step = 10.0 ** (math.floor(math.log10(value)) - 2)
    return f"{(math.floor(value / step + 1e-6) + 1) * step:.3g}"
