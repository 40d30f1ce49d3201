"""URLs: where one really leads, and how to show it without its secrets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import attrs
from msgspec import Struct

from halo_core._system.progress import JobLog
from halo_core._system.workers import Workers
from halo_core._values.errors import HaloError, Unavailable, UsageError, nearest
from halo_core._values.results import Download, Fetcher


def redact(text: str) -> str:
    """Return `text`, with the user, password and query taken out of every URL in it."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?#]*)[?#]\S*?(?=[:.,)'\"]*(?:\s|$))", r"\1", text)


def suffix(name: str) -> str:
    """Return the ending that IREE knows a file by, with a packed file's `.xz` after it."""
    path = PurePosixPath(name)
    ending = path.with_suffix("").suffix + ".xz" if path.suffix == ".xz" else path.suffix
    return ending.lower() if re.fullmatch(r"[.\w]{0,24}", ending) else ""


def file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def parse_mirror(text: str) -> tuple[str, str]:
    old, _, new = (part.strip() for part in text.partition("="))
    if not old or not new:
        raise UsageError("--mirror takes FROM=TO, two URL prefixes.")
    if "://" not in new:  # A folder.
        new = Path(new).expanduser().absolute().as_uri() + ("/" if old.endswith("/") else "")
    return old, new


def download_in(
    folder: Path, request: Download, sha256: str | None, workers: Workers, log: JobLog, text: str
) -> None:
    """Have a worker complete `folder/data`, while `text` shows how far it is."""
    workers.call(
        "halo_core._cache.download:download",
        folder,
        {"request": request, "sha256": sha256},
        f"the download of {redact(request.url)}",
        lambda done, total: log.say(text, done, total),
    )


class Network(Struct, frozen=True):
    fetchers: Mapping[str, Fetcher]
    mirrors: Sequence[tuple[str, str]] = ()
    offline: bool = False

    def locate(self, url: str) -> Download | Path | None:
        """Return where to get `url`, or None if that needs a network and there is to be none."""
        mirrored = self._mirror(url)
        scheme = mirrored.partition("://")[0].lower()
        if scheme not in self.fetchers:
            hint = nearest(scheme, self.fetchers)
            raise UsageError(f"no plugin fetches {redact(mirrored)}: its scheme is unknown.{hint}")
        fetcher = self.fetchers[scheme]
        if self.offline and fetcher.needs_network:
            return None
        try:
            found = fetcher.locate(mirrored)
        except HaloError:
            raise
        except Exception as error:
            raise Unavailable(redact(f"cannot locate {mirrored}: {error}")) from None
        if isinstance(found, Download) and mirrored == url != found.url:
            moved = self._mirror(found.url)
            if origin(moved) != origin(found.url):
                return self.locate(found.url)  # Without the headers, which were for that host.
            found = attrs.evolve(found, url=moved)
        return None if self.offline and isinstance(found, Download) else found

    def local_path(self, url: str) -> Path | None:
        """Return the local file that `url` stands for, if it takes no network to tell."""
        fetcher = self.fetchers.get(self._mirror(url).partition("://")[0].lower())
        found = self.locate(url) if fetcher and not fetcher.needs_network else None
        return found if isinstance(found, Path) else None

    def _mirror(self, url: str) -> str:
        for old, new in sorted(self.mirrors, key=lambda mirror: -len(mirror[0])):
            if url.startswith(old):
                return new + url.removeprefix(old)
        return url
