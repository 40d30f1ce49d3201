"""Change points in a series."""

import functools
import importlib.util
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from halo_core._history.series import Series
from halo_core._values.expectations import TIME_TOLERANCE
from halo_core._values.results import is_time

MISSING = "finding where times changed needs ruptures: install halo-core with its history extra."

WINDOW = 2000  # The search is quadratic at worst, so it covers this many of the latest runs.
_FEWEST = 6
_SHORTEST = 3  # Runs that make a level.
_SMALLEST_CHANGE = 0.03
_LEAST_NOISE = 0.005
_OUTLIER = 3.0
_PENALTY = 4.0


class ChangePoint(NamedTuple):
    first: int  # The index of the first point at the new level.
    before: float
    after: float


@functools.cache
def _has_ruptures() -> bool:
    return importlib.util.find_spec("ruptures") is not None


def noise(values: Sequence[float]) -> float:
    """Return the relative standard deviation between runs, unmoved by a few steps or outliers."""
    steps = [abs(math.log(after / before)) for before, after in itertools.pairwise(values)]
    return statistics.median(steps) / (0.6745 * math.sqrt(2))


def find(series: Series) -> list[ChangePoint] | None:
    """Return the changes: of a count whenever it differs, and of a time when it holds a new level.

    None means that the search needs ruptures, which is absent.
    """
    values = [point.value for point in series.points]
    if not is_time(series.unit):
        pairs = enumerate(itertools.pairwise(values), 1)
        return [ChangePoint(index, *pair) for index, pair in pairs if pair[0] != pair[1]]
    start = max(len(values) - WINDOW, 0)
    recent = values[start:]
    if len(recent) < _FEWEST or min(recent) <= 0:
        return []
    # Few runs say little about their own noise, so a change among them has to be plainer.
    sigma = max(noise(recent), _LEAST_NOISE) * (1 + 10 / len(recent))
    if math.log(max(recent) / min(recent)) < max(_SMALLEST_CHANGE, 2 * sigma):
        return []
    if not _has_ruptures():
        return None
    edges = [start, *(start + end for end in _ends(recent, sigma))]
    # Segments that hardly differ are one level.
    while len(edges) > 2:
        levels = [statistics.median(values[a:b]) for a, b in itertools.pairwise(edges)]
        steps = list(itertools.pairwise(levels))
        least, at = min((abs(math.log(b / a)), n) for n, (a, b) in enumerate(steps, 1))
        if least >= _SMALLEST_CHANGE:
            return [ChangePoint(edge, *step) for edge, step in zip(edges[1:-1], steps, strict=True)]
        del edges[at]
    return []


def at_start(series: Series) -> ChangePoint | None:
    """Return how a series' first level differs from the last of the workload that it replaces."""
    if not series.previous:
        return None
    old, new = ([point.value for point in one.points] for one in (series.previous, series))
    if not is_time(series.unit):
        return ChangePoint(0, old[-1], new[0]) if old[-1] != new[0] else None
    if min(*old, *new) <= 0:
        return None
    before, after = statistics.median(old[-_SHORTEST:]), statistics.median(new[:_SHORTEST])
    spread = max((noise(one[-WINDOW:]) for one in (old, new) if len(one) >= _SHORTEST), default=0.0)
    least = max(_SMALLEST_CHANGE, _OUTLIER * spread) if spread else math.log1p(TIME_TOLERANCE)
    return ChangePoint(0, before, after) if abs(math.log(after / before)) >= least else None


def _ends(values: Sequence[float], sigma: float) -> list[int]:
    """Return where segments end, by PELT on the logarithms with lone spikes smoothed away."""
    import numpy as np
    import ruptures
    from scipy.ndimage import median_filter

    logs = np.log(values) / sigma
    smooth = median_filter(logs, 7, mode="mirror")
    signal = np.where(abs(logs - smooth) > _OUTLIER, smooth, logs)
    search = ruptures.KernelCPD(kernel="linear", min_size=_SHORTEST).fit(signal - signal.mean())
    return [int(end) for end in search.predict(pen=_PENALTY * math.log(len(values)))]
