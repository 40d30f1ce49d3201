"""The records of `halo tune`. docs/tune.md describes their keys."""

from typing import ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType, field

from halo_core._values.records import Figure, Record


class Candidate(Record, kw_only=True):
    """One way to compile the job. The untuned job is the one with no flags."""

    section: ClassVar[str] = "halo_core._commands.tune.report:Tunings"

    record: str = "candidate"
    kind: Literal["candidate"] = "candidate"
    flags: list[str] = field(default_factory=list)
    stage: str = ""
    binary: str | None = None  # A digest of its modules.
    aliases: list[list[str]] = field(default_factory=list)  # Flags that give the same bytes.
    compile_seconds: float = 0
    run_seconds: float = 0
    launches: int = 0
    latency_ms: Figure = None  # In the search, which favours lucky launches.
    # For a candidate of one dispatch alone.
    dispatch: str | UnsetType = UNSET
    config: str | UnsetType = UNSET


class Standings(Record, kw_only=True):
    """How the jobs of a race did. Each is known by its place in the unit."""

    samples_ms: dict[int, list[float]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)


class TunedDispatch(Struct, kw_only=True):
    """A dispatch that the spec matches."""

    name: str
    config: str
    ratio: Figure  # Of its entry's dispatches alone, on fresh samples.
    pipeline: str = ""
    entry: str = ""


class Tuning(Record, kw_only=True):
    section: ClassVar[str] = "halo_core._commands.tune.report:Tunings"

    record: str = "tuning"
    kind: Literal["tuning"] = "tuning"
    verdict: Literal["faster", "same", "inconclusive"] = "inconclusive"
    flags: list[str] = field(default_factory=list)
    spec: str | None = None
    dispatches: list[TunedDispatch] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)  # Why a dispatch has no entry.
    ratio: Figure = None
    flags_ratio: Figure = None  # Of the best flags alone, where a spec was searched after them.
    interval: list[Figure] | None = None
    untuned_ms: Figure = None
    tuned_ms: Figure = None
    dropped: list[str] = field(default_factory=list)  # Flags of the best that added nothing.
    untried: int = 0  # Candidates that were due when the time ran out.
    seconds: float = 0
