"""A job summary in GitHub's Markdown: failures first, and never past a given size."""

import html
import re
from collections.abc import Iterable, Iterator

from halo_core._reports import corpus, figures
from halo_core._reports.digest import Digest, worst_first
from halo_core._values.records import JobRecord, Record

GITHUB_LIMIT = 1 << 20  # Bytes, for all that one step writes.

_LOG_LIMIT = 2000
_MOST_LOGS = 50
_CUT = "\n**The summary is cut here, to fit its size limit.** The records hold the rest.\n"


def markdown(digest: Digest, limit: int | None = None) -> str:
    return fitted(_blocks(digest), limit)


def fitted(every: Iterable[str], limit: int | None) -> str:
    """With `limit`, at most that many bytes: whole blocks go from the end, and a line says so."""
    blocks = [figures.printable(block) + "\n" for block in every]
    sizes = [len(block.encode()) for block in blocks]
    if limit is None or (total := sum(sizes)) <= limit:
        return "".join(blocks)
    while blocks and total + len(_CUT) > limit:
        blocks.pop()
        total -= sizes.pop()
    return "".join([*blocks, _CUT]) if len(_CUT) <= limit else ""


def escaped(text: str) -> str:
    """One line in which Markdown and HTML find nothing of their own."""
    line = " ".join(text.splitlines())
    return re.sub(r"[&<>\\`*_\[\]|~!#$@]|:(?=\S)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", line)


def code(text: str) -> str:
    """GitHub makes no link, mention or emoji of code."""
    if re.fullmatch(r"\w[\w.@/+=,() -]*", text):
        return f"`{text}`"
    return f"<code>{escaped(text)}</code>" if text else ""


def pre(text: str) -> str:
    return f"<pre>{html.escape(text, quote=False)}</pre>\n"


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*names: str) -> str:
    return f"\n{table_row(names)}\n{table_row('---' for _ in names)}"


def loud(word: str, is_bad: bool) -> str:
    return f"**{word}**" if is_bad else word


def _blocks(digest: Digest) -> Iterator[str]:
    yield f"## {digest.title}: {escaped(digest.headline)}"
    context = [f"{name}: {', '.join(map(code, seen))}" for name, seen in digest.context.items()]
    if context:
        yield f"\n{' · '.join(context)}"
    for gap in digest.gaps:
        yield f"\n**Incomplete:** {code(gap)}"
    if digest.ungated:
        yield f"\n{digest.ungated} `halo accept` makes goldens of a run."
    if unexpected := digest.unexpected:
        yield "\n### Failures"
        yield from _jobs(unexpected)
    for section in digest.sections:
        yield from section.markdown()
    for record in unexpected[:_MOST_LOGS]:
        text = record.full_message
        text = text[:_LOG_LIMIT] + ("\n..." if len(text) > _LOG_LIMIT else "")
        title = f"{record.label}: {record.outcome} at {record.stage}"
        yield details(title, pre(text) + "\n" + pre(figures.command(record)))
    if len(unexpected) > _MOST_LOGS:
        yield f"\nThe records hold the logs of the other {len(unexpected) - _MOST_LOGS}."
    for summary in digest.corpora:
        yield f"\n### Corpus {code(summary.title)}\n\n{pre(corpus.text(summary))}"
    if others := [job for job in digest.singles if job.outcome not in figures.UNEXPECTED]:
        yield "\n### Other jobs" if unexpected else "\n### Jobs"
        yield from _jobs(worst_first(others))


def details(title: str, body: str) -> str:
    summary = f"<summary><code>{html.escape(' '.join(title.splitlines()))}</code></summary>"
    return f"\n<details>{summary}\n\n{body}\n</details>"


def job_name(record: Record) -> str:
    variant = record.variant
    return code(record.case) + ("" if variant == "default" else f" {code(variant)}")


def _jobs(records: list[JobRecord]) -> Iterator[str]:
    yield heading("Case", "Device", "Outcome", *figures.SHOWN.values(), "Error", "Notes")
    for record in records:
        extra = [name for name in figures.gated(record) if name not in figures.GATED]
        notes = [
            *record.message.splitlines()[:1],
            *(f"{n} {figures.metric(record, n)}, {figures.against(record, n)}" for n in extra),
            *record.warnings,
        ]
        yield table_row(
            [
                job_name(record),
                code(record.device),
                loud(record.outcome, record.outcome in figures.UNEXPECTED),
                *(_metric(record, name) for name in figures.SHOWN),
                escaped(figures.error(record).replace("<=", "≤")) or figures.shortfall(record),
                "<br>".join(code(note[:200]) for note in notes),
            ]
        )


def _metric(record: JobRecord, name: str) -> str:
    row = figures.gate(record, name)
    is_bad = row is not None and row.status in ("fail", "noisy")
    standing = loud(escaped(figures.against(record, name)), is_bad) if row else ""
    return "<br>".join(filter(None, [escaped(figures.metric(record, name)), standing]))
