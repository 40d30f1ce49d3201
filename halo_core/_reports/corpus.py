"""One summary for each corpus, in place of a row for each of its cases.

A record belongs to the corpus that `info["corpus"]` names. `info["corpus_size"]` says how many
members the whole corpus has, and `info["flops"]` turns a latency into a rate.
"""

import bisect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from halo_core._reports import figures
from halo_core._values.errors import UsageError
from halo_core._values.records import (
    SOUND,
    JobRecord,
)

BINS = 10
MOST_BINS = 1000
RATE = "GFLOP/s"

_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
_WORST = 5
_BAR_WIDTH = 40


class Bin(Struct, frozen=True):
    low: float
    high: float
    count: int


class Speedup(Struct, frozen=True):
    """One variant against another, on the cases that passed under both."""

    over: str
    ratio: float  # The geometric mean of their time over this one's.
    cases: int


class Summary(Struct, frozen=True, kw_only=True):
    """A corpus on one device, compiled one way. Only members that passed have a figure."""

    corpus: str
    device: str
    variant: str
    size: int  # Of the whole corpus, of which `-k` may have let through fewer.
    ran: int
    tally: str
    measured: int
    unit: str  # GFLOP/s where every member states its flops, and otherwise ms.
    mean: float | None
    percentiles: Mapping[int, float]
    histogram: Sequence[Bin]
    worst: Sequence[tuple[str, float]]  # The slowest, worst first.
    nearest_limit: Sequence[tuple[str, float]]  # Error as a share of its limit, among passes.
    not_passed: Mapping[str, Sequence[str]]  # Every such case, by outcome.
    speedup: Speedup | None = None

    @property
    def title(self) -> str:
        variant = "" if self.variant == "default" else f", {self.variant}"
        return f"{self.corpus} on {self.device}{variant}"

    @property
    def is_partial(self) -> bool:
        """A mean over part of a corpus cannot be compared with a mean over all of it."""
        return self.measured < self.size


def positive(value: object) -> float | None:
    """`value`, if it is a number that has a logarithm."""
    return value if isinstance(value, int | float) and 0 < value < math.inf else None


def latency(record: JobRecord) -> float | None:
    """In milliseconds. The time of a wrong answer does not count."""
    if record.outcome not in SOUND:
        return None
    return positive(record.metrics["latency"].value) if "latency" in record.metrics else None


def rate(record: JobRecord) -> float | None:
    """In GFLOP/s."""
    flops, ms = positive(record.info.get("flops")), latency(record)
    return flops / ms / 1e6 if flops and ms else None


def summarise(records: Iterable[JobRecord], bins: int = BINS) -> list[Summary]:
    """Records outside every corpus are left out. Of two records of one job, the later counts."""
    if not 1 <= bins <= MOST_BINS:
        raise UsageError(f"a histogram has 1 to {MOST_BINS} bins, not {bins}.")
    groups: dict[tuple[str, str], dict[str, dict[str, JobRecord]]] = {}
    for record in records:
        if corpus := record.corpus:
            variants = groups.setdefault((corpus, record.device), {})
            variants.setdefault(record.variant, {})[record.case] = record
    summaries = []
    for (corpus, _), variants in groups.items():
        base = "default" if "default" in variants else next(iter(variants))
        for variant, members in variants.items():
            speedup = None if variant == base else _speedup(base, variants[base], members)
            summaries.append(_summary(corpus, list(members.values()), bins, speedup))
    return summaries


def _summary(corpus: str, members: list[JobRecord], bins: int, speedup: Speedup | None) -> Summary:
    has_rates = all(positive(record.info.get("flops")) for record in members)
    figure = rate if has_rates else latency
    timed = sorted((value, record.case) for record in members if (value := figure(record)))
    values = [value for value, _ in timed]
    shares = sorted(((_share_of_limit(record), record.case) for record in members), reverse=True)
    by_outcome = {
        outcome: [record.case for record in members if record.outcome == outcome]
        for outcome in figures.OUTCOMES
        if outcome != "pass"
    }
    return Summary(
        corpus=corpus,
        device=members[0].device,
        variant=members[0].variant,
        size=max(len(members), int(positive(members[0].info.get("corpus_size")) or 0)),
        ran=len(members),
        tally=figures.tally(members),
        measured=len(values),
        unit=RATE if has_rates else "ms",
        mean=_geometric_mean(values) if values else None,
        percentiles={rank: _percentile(values, rank) for rank in _PERCENTILES if values},
        histogram=_histogram(values, bins),
        worst=[(case, value) for value, case in (timed if has_rates else timed[::-1])[:_WORST]],
        nearest_limit=[(case, share) for share, case in shares[:_WORST] if share],
        not_passed={outcome: cases for outcome, cases in by_outcome.items() if cases},
        speedup=speedup,
    )


def _geometric_mean(values: Sequence[float]) -> float:
    from statistics import geometric_mean  # Late, since it is slow to import.

    return geometric_mean(values)


def _speedup(
    over: str, base: Mapping[str, JobRecord], own: Mapping[str, JobRecord]
) -> Speedup | None:
    ratios = [
        theirs / ours
        for case, record in own.items()
        if case in base and (theirs := latency(base[case])) and (ours := latency(record))
    ]
    return Speedup(over, _geometric_mean(ratios), len(ratios)) if ratios else None


def _share_of_limit(record: JobRecord) -> float:
    rows = record.checks if record.outcome == "pass" else ()
    return max(((row.error or 0) / row.limit for row in rows if row.limit), default=0.0)


def _percentile(ordered: Sequence[float], rank: int) -> float:
    place = (len(ordered) - 1) * rank / 100
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def _histogram(ordered: Sequence[float], bins: int) -> list[Bin]:
    """Bins of equal ratio, since a corpus spans orders of magnitude. The last holds its top."""
    if not ordered:
        return []
    low, high = ordered[0], ordered[-1]
    bins = bins if low < high else 1
    edges = [*(low * (high / low) ** (step / bins) for step in range(bins)), high]
    starts = [*(bisect.bisect_left(ordered, edge) for edge in edges[:-1]), len(ordered)]
    return [Bin(edges[n], edges[n + 1], starts[n + 1] - starts[n]) for n in range(bins)]


def text(summary: Summary) -> str:
    return figures.printable("\n  ".join(_lines(summary)))


def _lines(summary: Summary) -> Iterator[str]:
    number, unit = figures.number, summary.unit
    absent = summary.size - summary.ran
    yield f"{summary.title}: {summary.tally}" + (f", {absent} not run" if absent else "")
    if summary.mean is not None:
        scope = f"all {summary.size} cases"
        if summary.is_partial:
            scope = f"only {summary.measured} of {summary.size} cases: not the corpus's mean"
        yield f"geometric mean  {number(summary.mean)} {unit}, over {scope}"
        labels = {0: "min", 50: "median", 100: "max"}
        points = summary.percentiles.items()
        yield "percentiles     " + ", ".join(
            f"{labels.get(rank, f'p{rank}')} {number(value)}" for rank, value in points
        )
    if found := summary.speedup:
        yield (
            f"against {found.over}: {number(found.ratio)} times as fast, "
            f"on the {found.cases} of {summary.size} cases that passed under both"
        )
    if summary.histogram:
        yield f"histogram, {unit}"
        yield from _bars(summary.histogram)
        yield "slowest"
        yield from _ranked([(case, f"{number(value)} {unit}") for case, value in summary.worst])
    elif summary.nearest_limit:
        yield "nearest to their limit of error"
        yield from _ranked([(case, f"{share:.1%}") for case, share in summary.nearest_limit])
    for outcome, cases in summary.not_passed.items():
        yield f"{outcome} ({len(cases)})"
        yield from (f"  {case}" for case in cases)


def _bars(histogram: Sequence[Bin]) -> Iterator[str]:
    most = max(bin.count for bin in histogram)
    edges = [(figures.number(bin.low), figures.number(bin.high)) for bin in histogram]
    width = max(len(edge) for pair in edges for edge in pair)
    for bin, (low, high) in zip(histogram, edges, strict=True):
        bar = "#" * math.ceil(bin.count / most * _BAR_WIDTH)
        yield f"  {low:>{width}} to {high:>{width}}  {bin.count:>{len(str(most))}} {bar}".rstrip()


def _ranked(rows: Sequence[tuple[str, str]]) -> Iterator[str]:
    width = max(len(case) for case, _ in rows)
    return (f"  {case:<{width}}  {figure}" for case, figure in rows)
