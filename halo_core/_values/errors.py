"""The kinds of error: the user's, the machine's and IREE's."""

from collections.abc import Callable, Iterable
from typing import Self


class HaloError(Exception):
    """A problem with a message fit to show without a traceback."""

    def edited(self, edit: Callable[[str], str]) -> Self:
        """Return the error with other words, such as other names for its files."""
        return type(self)(*map(edit, self.args))


class UsageError(HaloError):
    """The command, a declaration or a file is wrong. Exit status 2."""


class Unavailable(HaloError):
    """A download, the disk or a device failed. Exit status 3."""


class Absent(Unavailable):
    """A server says that it has no such file."""


class Exhausted(Unavailable):
    """The machine ran out of disk or memory, or reached a limit on them."""


class Killed(Exhausted):
    """Something outside halo ended a tool."""


class Failure(HaloError):
    """IREE crashed, hung or gave a wrong answer: the only kind that an xfail can expect."""


class ToolFailure(Failure):
    """A tool gave up or crashed by itself, as it would again."""

    def __init__(self, tool: str, ending: str, log: str) -> None:
        super().__init__(tool, ending, log)
        self.tool, self.ending, self.log = tool, ending, log

    def __str__(self) -> str:
        return f"{self.tool} {self.ending}.\n{self.log}"


class Hang(Failure):
    """A tool outlasted its time limit."""


class Stopped(HaloError):
    """The whole run is ending, on a signal or at its deadline."""


def is_misspelling(word: str, known: Iterable[str]) -> bool:
    """Say whether `word` is none of the known names, but nearly one."""
    if word in (names := set(known)):
        return False
    import difflib

    return bool(difflib.get_close_matches(word, names, cutoff=0.8))


def nearest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the spellings closest to `word`, or else a few known names."""
    import difflib

    names = sorted(set(known))
    if close := difflib.get_close_matches(word, names, n=3):
        return f" Did you mean {' or '.join(close)}?"
    if not names:
        return ""
    return f" Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
