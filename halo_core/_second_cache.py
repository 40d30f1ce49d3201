"""Someone else's cache, in a folder or behind a URL, from which entries are copied and verified."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from halo_core import _store
from halo_core._errors import Absent, Unavailable, UsageError
from halo_core._results import Download
from halo_core._text import CONFIG_LIMIT
from halo_core._urls import redact
from halo_core._workshop import Desk

# The rest is as quick to make as to copy or, like a toolchain, for one kind of machine.
_LENT = ("download-", "compile-")


class SecondCache:
    """Whatever is wrong with it costs a warning, and the entry is built as usual."""

    def __init__(self, location: str, *, offline: bool) -> None:
        self._name = f"the second cache {redact(location)}"
        self._url = urlsplit(location) if "://" in location else None
        self._folder = Path(location)
        if self._url and self._url.scheme not in ("http", "https"):
            raise UsageError(f"{self._name} is neither a folder nor an http(s) URL.")
        self._is_off = offline and self._url is not None

    def lend(
        self, desk: Desk, key: str, folder: Path, pinned: str | None
    ) -> Mapping[str, Any] | None:
        """Fill `folder` and give the entry's facts, or leave it empty and give None."""
        place = f"entries/{key}"
        if not key.startswith(_LENT) or not (text := self._read(desk, place, _store.MANIFEST)):
            return None
        manifest = _store.parse_manifest(key, text)
        if manifest and (pinned is None or list(manifest[0].values()) == [pinned]):
            desk.say("copying from the second cache")
            if all(
                self._copy(desk, f"{place}/{name}", folder / name)
                and desk.shop.store.digest(folder / name) == digest
                for name, digest in manifest[0].items()
            ):
                return manifest[1]
        if not self._is_off:
            desk.warn(f"{self._name} has a damaged entry, {key}, which is not used.")
        shutil.rmtree(folder)
        folder.mkdir()
        return None

    def recall(self, desk: Desk, key: str) -> str | None:
        """The digest that it saw first for an unpinned URL."""
        text = self._read(desk, "notes", key)
        return text.decode() if text and re.fullmatch(b"[0-9a-f]{64}", text) else None

    def _read(self, desk: Desk, place: str, name: str) -> bytes | None:
        target = desk.scratch() / name
        if not self._copy(desk, f"{place}/{name}", target):
            return None
        with target.open("rb") as file:
            return file.read(CONFIG_LIMIT)

    def _copy(self, desk: Desk, name: str, target: Path) -> bool:
        if self._is_off:
            return False
        name = f"{_store.LAYOUT}/{name}"
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if self._url:
                url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}")
                _download(desk, url.geturl(), target)
            elif (self._folder / _store.LAYOUT).is_dir():
                shutil.copyfile(self._folder / name, target)
            else:
                raise Unavailable("it is not one of halo's cache folders.")
        except (Absent, FileNotFoundError):
            return False
        except (Unavailable, OSError) as error:
            self._is_off = True
            desk.warn(f"{self._name} is left out of this run: {error}")
            return False
        return True


def _download(desk: Desk, url: str, target: Path) -> None:
    work = target.with_name(f"{target.name}.partial")
    work.mkdir()
    try:
        desk.shop.workers.call(
            "halo_core._download:download",
            work,
            {"request": Download(url), "sha256": None},
            f"the download of {redact(url)}",
            lambda done, total: desk.say("copying from the second cache", done, total),
        )
        (work / "data").rename(target)
    finally:
        shutil.rmtree(work)
