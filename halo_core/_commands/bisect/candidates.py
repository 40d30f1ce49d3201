"""The releases and nights between two toolchains."""

import functools
from collections.abc import Callable, Sequence

from packaging.version import Version

from halo_core._cache.leases import Leases
from halo_core._iree import nightlies, releases, toolchains
from halo_core._iree.toolchains import is_release
from halo_core._run.session import Session
from halo_core._values.errors import Unavailable, UsageError


class Candidates:
    """The toolchains that a search may try between its ends."""

    def __init__(self, session: Session, via: Sequence[str], *, nights: bool) -> None:
        """With `nights`, a step between releases is narrowed to a night."""
        self._session, self._via, self._wants_nights = session, [*map(session.named, via)], nights
        self._nights: list[str] | None = None
        self._releases = functools.cache(lambda: self._list(releases.published))
        self._night = functools.cache(self._find_night)
        if nights:  # A page that is out of reach should show before the search.
            self._nights = self._list(releases.nights)

    def _list(self, find: Callable[[Leases], list[str]]) -> list[str]:
        with Leases(self._session.cache, "releases") as leases:
            return find(leases)

    def is_before(self, first: str, second: str) -> bool:
        """Order two versions. A release is an earlier night, promoted, and its nights go on."""
        if not any(map(nightlies.is_nightly, (first, second))):
            return Version(first) < Version(second)
        if (dates := [*map(self._night, (first, second))])[0] and dates[1]:
            return dates[0] < dates[1]
        return Version(first) < Version(second)

    def _find_night(self, version: str) -> str:
        if not nightlies.is_nightly(version):
            version = toolchains.promoted_from(self._session.find_toolchain(version)) or ""
        return nightlies.night(version)

    def check(self, good: str, bad: str) -> None:
        if not self._via and is_release(good) and is_release(bad) and self.is_before(bad, good):
            raise UsageError(
                f"--good {good} is later than --bad {bad}. To go backwards, use --via."
            )

    def names(self, good: str, bad: str) -> list[str]:
        """Return the ends with, between them, those from `--via` or else the releases."""
        if self._via or not (is_release(good) and is_release(bad)):
            return [good, *self._via, bad]
        # A release has to be installed to tell its date, so only those of the ends' versions are.
        first, last = (Version(Version(end).base_version) for end in (good, bad))
        between = [
            name
            for name in self._releases()
            if (self.is_before(good, name) if Version(name) == first else Version(name) > first)
            and (self.is_before(name, bad) if Version(name) == last else Version(name) < last)
        ]
        return [good, *between, bad]

    def nights(self, good: str, bad: str) -> list[str]:
        """Return the nightlies within a step, if they were asked for or an end is one."""
        if not self._wants_nights and (
            self._via or not any(map(nightlies.is_nightly, (good, bad)))
        ):
            return []
        if self._nights is None:
            try:
                self._nights = self._list(releases.nights)
            except Unavailable as error:
                self._nights = []
                self._session.warn(f"the nights between the ends are not tried: {error}")
        if not (is_release(good) and is_release(bad)):
            return []
        return [n for n in self._nights if self.is_before(good, n) and self.is_before(n, bad)]
