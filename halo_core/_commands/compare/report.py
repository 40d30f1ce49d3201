"""Comparisons in every report."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halo_core._commands.compare import text as wording
from halo_core._commands.compare.record import Comparison
from halo_core._reports import advice, figures
from halo_core._reports.markdown import code, details, escaped, heading, job_name, loud, table_row
from halo_core._reports.section import NextStep, Section
from halo_core._reports.table import Paint
from halo_core._search.dispatch_times import METHODS

_MOST_IN_SUMMARY, _MOST_ON_PAGE = 10, 15  # Dispatches.
_FLAT = 0.10  # The least reach of the page's axis, in log ratio.
_HEAD_ALONE = {"--head": "--iree", "--head-flag": "--flag", "--head-variant": "--variant"}
_ONE_SIDED = {"--base-flag", "--head-flag", "--base-variant", "--head-variant"}


class Comparisons(Section[Comparison]):
    command, words, template = "compare", wording.VERDICTS, Path(__file__).with_suffix(".html")
    wording, methods = wording, METHODS

    def context(self) -> dict[str, list[str | None]]:
        return {
            "Base IREE": [record.base.toolchain.version for record in self.records],
            "Head IREE": [record.head.toolchain.version for record in self.records],
        }

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        return "\n\n".join(wording.text(self.records, paint, width))

    def unexplained(self) -> list[Comparison]:
        return [record for record in self.records if record.word in wording.STOPPED]

    def tests(self) -> Iterator[tuple[Comparison, str, str]]:
        return ((record, record.word, "\n".join(_lines(record))) for record in self.worst_first)

    def markdown(self) -> Iterator[str]:
        yield "\n### Comparisons"
        yield heading("Case", "Device", "Verdict", "Head ÷ base", "Base", "Head", "Notes")
        for record in self.worst_first:
            notes = [record.full_message or wording.blame(record), *record.warnings]
            yield table_row(
                [
                    job_name(record),
                    code(record.device),
                    loud(record.word, record.word in wording.BAD_VERDICTS),
                    wording.ratio(record),
                    *(code(wording.side_text(record, which)) for which in ("base", "head")),
                    "<br>".join(code(note[:200]) for note in notes if note),
                ]
            )
        for record in self.worst_first:
            if record.dispatches and record.word != "same":
                rows = [
                    heading("Base dispatch", "Head dispatch", "Base", "Head", "Change").lstrip()
                ]
                for pair in wording.leading(record, _MOST_IN_SUMMARY):
                    names = [code(name or "") for name in (pair.base, pair.head)]
                    times = map(wording.dispatch_time, (pair.base_ms, pair.head_ms))
                    change = loud(escaped(wording.dispatch_change(pair)), bool(pair.blamed))
                    rows.append(table_row([*names, *times, change]))
                if record.unexplained_ms is not None:
                    rows.append(f"\nOutside every dispatch: {record.unexplained_ms:+.3g} ms")
                title = (
                    f"{record.label}: largest {'gains' if record.word == 'faster' else 'losses'}"
                )
                yield details(title, "\n".join(rows) + "\n")

    def drawn(self) -> list[dict[str, Any]]:
        """Intervals share one logarithmic axis with 1 at its middle. Places are percentages."""
        ratios = [
            r for record in self.worst_first for r in (record.ratio, *wording.interval(record))
        ]
        reach = max([_FLAT, *(abs(math.log(ratio)) for ratio in ratios if ratio and ratio > 0)])

        def place(ratio: float | None) -> float | None:
            return round(50 + 46 * math.log(ratio) / reach, 1) if ratio and ratio > 0 else None

        shown = []
        for record in self.worst_first:
            pairs = wording.leading(record, _MOST_ON_PAGE)
            longest = max([ms or 0 for pair in pairs for ms in (pair.base_ms, pair.head_ms)] or [0])
            ends = [place(end) for end in wording.interval(record)]
            shown.append(
                {
                    "record": record,
                    "flags": wording.flags_apart(record),
                    "point": place(record.ratio),
                    "ends": ends if None not in ends else [],
                    "pairs": pairs,
                    "more": len(record.dispatches) - len(pairs),
                    "scale": 100 / longest if longest else 0,
                }
            )
        return shown

    @staticmethod
    def next_step(record: Comparison) -> NextStep | None:
        words = (record.command or [])[2:]
        given = {advice.option(word): word.partition("=")[2] for word in words}
        shared = [word for word in words if advice.option(word) != "--iree"]
        head = [_renamed(word) for word in (shared if "--head" in given else words)]
        if not words or record.word != "slower":
            return advice.to_locate(head) if words and record.word == "broken" else None
        good, bad = (
            given.get(f"--{name}") or given.get("--iree") or side.toolchain.version
            for name, side in (("base", record.base), ("head", record.head))
        )
        if good and bad and good != bad and not _ONE_SIDED & given.keys():
            ends = [f"--good={good}", f"--bad={bad}"]
            return NextStep("Find the release that did it", "bisect", [*shared, *ends])
        return advice.to_profile(head)


def _renamed(word: str) -> str:
    option, equals, value = word.partition("=")
    return _HEAD_ALONE.get(option, option) + equals + value


def _lines(record: Comparison) -> Iterator[str]:
    yield f"{record.word} {wording.ratio(record)}".rstrip()
    yield from filter(None, [record.full_message])
    yield from (f"{w}: {text}" for w in ("base", "head") if (text := wording.side_text(record, w)))
    yield from (f"warning: {text}" for text in record.warnings)
    for pair in record.dispatches:
        base, head = (
            figures.quantity(ms, "ms") or "unknown" for ms in (pair.base_ms, pair.head_ms)
        )
        yield f"{pair.head or pair.base or 'unnamed'}: {base} to {head}"
