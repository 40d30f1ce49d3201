"""Where the page's charts put their points and axes, in the units of an SVG view box."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from halo_core._history.changes import ChangePoint
from halo_core._reports import figures, roofline, trends
from halo_core._values.records import JobRecord

_FLAT = 0.10  # An axis spans at least this share of its top, so that noise looks like noise.
_LEFT = 64


class Dot(NamedTuple):
    x: float
    y: float
    text: str  # What a reader gets on pointing at it.


class Tick(NamedTuple):
    place: float
    text: str


class TrendChart(NamedTuple):
    trend: trends.Trend
    dots: list[Dot]
    ticks: list[Tick]
    marks: list[tuple[float, ChangePoint]]
    dates: tuple[str, str]


class Roofline(NamedTuple):
    series: dict[str, list[tuple[JobRecord, Dot]]]  # By device and variant.
    roofs: dict[str, list[Dot]]  # The corners of each device's roof, by its description.
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def trend_chart(trend: trends.Trend, most: int) -> TrendChart:
    """Place the latest `most` runs, evenly spaced, in a box of 400 by 90."""
    series, unit = trend.series, trend.series.unit
    start = max(len(series.points) - most, 0)
    points = series.points[start:]
    low, high = min(p.value for p in points), max(p.value for p in points)
    middle, span = (low + high) / 2, max(high - low, _FLAT * abs(high)) or 1

    def x(index: float) -> float:
        return round(_LEFT + 6 + 324 * (index - start) / max(len(points) - 1, 1), 1)

    def y(value: float) -> float:
        return round(45 - 72 * (value - middle) / span, 1)

    dots = []
    for number, point in enumerate(points, start):
        release = point.iree and f"IREE {point.iree}"
        facts = [figures.quantity(point.value, unit), trends.when(point), release, point.host]
        dots.append(Dot(x(number), y(point.value), ", ".join(filter(None, facts))))
    levels = [middle - span / 2, middle, middle + span / 2]
    levels = sorted({round(level) for level in levels}) if unit == "count" else levels
    return TrendChart(
        trend,
        dots,
        [Tick(y(level), figures.quantity(level, unit)) for level in levels],
        [(x(c.first - 0.5), c) for c in trend.changes or () if c.first > start],
        (figures.moment(points[0].time), figures.moment(points[-1].time)),
    )


def roofline_chart(jobs: Sequence[JobRecord]) -> Roofline | None:
    """Place each timed kernel on logarithmic axes, in a box of 640 by 340."""
    placed = [(job, point) for job in jobs if (point := roofline.point(job))]
    if not placed:
        return None
    intensities, rates = zip(*(point for _, point in placed), strict=True)
    left, right = min(intensities) / 2, max(intensities) * 2
    bottom = min(rates) / 2
    x, x_ticks = _log_axis(left, right, _LEFT, 630)
    y, y_ticks = _log_axis(bottom, max(rates) * 2, 300, 10)
    series: dict[str, list[tuple[JobRecord, Dot]]] = {}
    for job, (intensity, rate) in placed:
        text = f"{job.label}: {figures.number(rate)} GFLOP/s at {figures.number(intensity)} FLOP/B"
        dots = series.setdefault(f"{job.device}, {job.variant}", [])
        dots.append((job, Dot(x(intensity), y(rate), text)))
    roofs = {}
    for device, variants in roofline.points(jobs).items():
        rate, bandwidth = roofline.roofs([p for points in variants.values() for p in points])
        start = max(left, bottom / bandwidth)
        corners = [(start, start * bandwidth), (rate / bandwidth, rate), (right, rate)]
        best = f"{device}: {figures.number(rate)} GFLOP/s, {figures.number(bandwidth)} GB/s"
        roofs[best] = [Dot(x(across), y(up), "") for across, up in corners]
    return Roofline(series, roofs, x_ticks, y_ticks)


def _log_axis(
    low: float, high: float, start: float, end: float
) -> tuple[Callable[[float], float], list[Tick]]:
    def place(value: float) -> float:
        return round(start + (end - start) * math.log(value / low) / math.log(high / low), 1)

    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    steps = (1, 2, 5) if len(powers) <= 3 else (1,)
    values = [step * 10.0**power for power in powers for step in steps]
    return place, [Tick(place(v), figures.number(v)) for v in values if low <= v <= high]
