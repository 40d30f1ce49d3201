"""One HTML page that needs no network. `page.html` lays it out; this gathers what it shows."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2

from halo_core._reports import advice, charts, failures, figures, trends
from halo_core._reports.digest import Digest, worst_first
from halo_core._values import simulations
from halo_core._values.records import JobRecord, Record

_HERE = Path(__file__).parent
_LOG_LIMIT = 20_000
_MOST_POINTS, _FEWEST_POINTS = 200, 20  # In one trend.
_POINTS_IN_ALL = 50_000


def page(digest: Digest, lines: Sequence[trends.Trend], accepts: advice.Accepts) -> str:
    """Return the page. `accepts` tells which commands it may suggest."""
    columns = list(dict.fromkeys(job.device for job in digest.singles))
    matrix: dict[str, dict[str, list[JobRecord]]] = {}
    for job in digest.singles:
        matrix.setdefault(job.case, {}).setdefault(job.device, []).append(job)
    words = {record.word for record in digest.records}
    every_word = [*figures.OUTCOMES, *(word for one in digest.sections for word in one.words)]
    most = min(max(_POINTS_IN_ALL // (len(lines) or 1), _FEWEST_POINTS), _MOST_POINTS)
    changed_first = sorted(lines, key=lambda trend: not trend.changes)
    style, script = ((_HERE / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda path: Path(path).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template(str(_HERE / "page.html")).render(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        digest=digest,
        figures=figures,
        failures=failures,
        next_step=lambda record: advice.next_step(record, accepts),
        outcomes_of=_outcomes(digest.jobs),
        outcomes=[word for word in dict.fromkeys(every_word) if word in words],
        devices=list(dict.fromkeys(record.device for record in digest.records)),
        columns=columns,
        matrix=matrix if len(columns) > 1 else {},
        jobs=worst_first(digest.singles),
        simulated=worst_first(job for job in digest.singles if job.runner),
        counts={
            name: name.replace("_", " ").capitalize()
            for name in [*simulations.COUNTS, simulations.SHARE]
        },
        anchors={id(job): number for number, job in enumerate(digest.unexpected)},
        anchor=id,
        log=_log,
        charts=[charts.trend_chart(trend, most) for trend in changed_first],
        roofline=charts.roofline_chart(digest.jobs),
    )
    return figures.printable(text)


def _outcomes(jobs: Sequence[JobRecord]) -> Callable[[str, str, str, str], str]:
    """Return a function that gives the outcomes of the jobs behind a trend or a corpus."""
    found: dict[tuple[str, str, str], set[str]] = {}
    for job in jobs:
        found.setdefault((job.corpus or job.case, job.variant, job.device), set()).add(job.outcome)

    def outcomes(name: str, variant: str, device: str, sku: str = "") -> str:
        words = found.get((name, variant, f"{device} ({sku})")) or found.get(
            (name, variant, device)
        )
        return " ".join(sorted(words or ()))

    return outcomes


def _log(record: Record) -> str:
    text = record.full_message
    cut = len(text) - _LOG_LIMIT
    return text if cut <= 0 else f"{text[:_LOG_LIMIT]}\n({cut:,} more characters in the record.)"
