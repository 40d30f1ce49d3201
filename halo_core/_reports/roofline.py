"""A roofline plot of the records that state `info["flops"]` and `info["bytes"]`.

The roofs are the best that these records reached, not the hardware's peaks: halo does not know
those. A case near a roof is as good as the best one here, which may itself be poor.
"""

import io
from collections.abc import Iterable
from typing import NamedTuple

from halo_core._reports import corpus, figures
from halo_core._values.errors import UsageError
from halo_core._values.records import (
    JobRecord,
)

_MARKERS = "osD^vP"


class KernelPoint(NamedTuple):
    intensity: float  # FLOP/B.
    rate: float  # GFLOP/s.


class Roofs(NamedTuple):
    rate: float  # GFLOP/s.
    bandwidth: float  # GB/s.


def point(record: JobRecord) -> KernelPoint | None:
    """Return a job's place, if it passed and was timed."""
    rate, size = corpus.rate(record), corpus.positive(record.info.get("bytes"))
    return KernelPoint(record.info["flops"] / size, rate) if rate and size else None


def points(records: Iterable[JobRecord]) -> dict[str, dict[str, list[KernelPoint]]]:
    """By device and then variant, each job that passed and was timed."""
    found: dict[str, dict[str, list[KernelPoint]]] = {}
    for record in records:
        if place := point(record):
            found.setdefault(record.device, {}).setdefault(record.variant, []).append(place)
    return found


def roofs(seen: list[KernelPoint]) -> Roofs:
    return Roofs(max(p.rate for p in seen), max(p.rate / p.intensity for p in seen))


def roofline_svg(records: Iterable[JobRecord]) -> str:
    """An `<svg>` element, fit for a file. Raises `UsageError` if it would be empty."""
    records = list(records)
    if not (devices := points(records)):
        raise UsageError(
            "a roofline needs a timed job that passed, and whose case states its flops and bytes."
        )
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("a roofline needs matplotlib, which the extra `plots` brings.") from None

    settings = {"svg.fonttype": "none", "svg.hashsalt": "halo", "text.parse_math": False}
    with matplotlib.rc_context(settings):  # type: ignore[arg-type]
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.add_subplot(xscale="log", yscale="log")
        every = [p for variants in devices.values() for series in variants.values() for p in series]
        left, right = min(p.intensity for p in every) / 2, max(p.intensity for p in every) * 2
        legend = []
        for number, (device, variants) in enumerate(devices.items()):
            marker = _MARKERS[number % len(_MARKERS)]
            for variant, series in variants.items():
                x, y = zip(*series, strict=True)
                (dots,) = axes.plot(x, y, marker, markersize=4, alpha=0.6)
                legend.append((dots, f"{device}, {variant} ({len(series)})"))
            rate, bandwidth = roofs([p for series in variants.values() for p in series])
            corners = [left, rate / bandwidth, right]
            (roof,) = axes.plot(corners, [left * bandwidth, rate, rate], "--", c=dots.get_color())
            best = f"{figures.number(rate)} GFLOP/s, {figures.number(bandwidth)} GB/s"
            legend.append((roof, f"{device}, best seen: {best}"))
        axes.legend([line for line, _ in legend], [figures.printable(text) for _, text in legend])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: figures.number(value))
            axis.set_minor_formatter("")
        axes.set_xlabel("arithmetic intensity, FLOP/B (each operand and result counted once)")
        axes.set_ylabel("GFLOP/s")
        axes.set_title(
            f"{len(every)} of {len(records)} jobs. The roofs are the best of these, "
            "not the hardware's peaks.",
            fontsize="medium",
        )
        axes.grid(alpha=0.3)
        out = io.StringIO()
        figure.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return out.getvalue()[out.getvalue().index("<svg") :]
