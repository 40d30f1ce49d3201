"""The records of `halo fuzz`, and their part in every report."""

from collections.abc import Callable
from typing import ClassVar

from halo_core.commands import Location, Record, Section


class Found(Location, kw_only=True):
    """One distinct fault, where `locate` found it in the first program that met it."""

    record: str = "fuzz fault"
    programs: int = 1

    @property
    def label(self) -> str:
        return f"{super().label}, met by {self.programs} program{'s' * (self.programs != 1)}"


class Summary(Record, kw_only=True):
    section: ClassVar[str] = f"{__name__}:Summaries"

    record: str = "fuzz summary"
    case: str = "fuzz"
    programs: int = 0
    judged: int = 0
    faults: int = 0
    seconds: float = 0
    unsupported: int = 0  # By IREE's own word.
    known: int = 0  # They met a fault that an xfail expects, or that the base has too.
    unexamined: int = 0  # They failed, and the budget ended before they were located.

    def __str__(self) -> str:
        unjudged = self.programs - self.judged - self.unsupported
        counts = {
            "could not be judged": unjudged,
            "are not supported by IREE": self.unsupported,
            "met a known fault": self.known,
            "failed, and were not examined": self.unexamined,
        }
        others = "".join(f"; {count} {words}" for words, count in counts.items() if count)
        judged = f"{self.judged} of {self.programs} programs judged in {self.seconds:.0f} s"
        return f"{self.faults} distinct fault(s); {judged}{others}"


class Summaries(Section[Summary]):
    command = "fuzz"

    def headline(self) -> list[str]:
        return [*map(str, self.records)]

    def text(self, paint: Callable[..., str] = str, width: int | None = None) -> str:
        return "\n".join(self.headline())
