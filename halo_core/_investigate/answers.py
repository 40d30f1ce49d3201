"""The records that a search has finished, kept on disk so that it can go on after a stop."""

import contextlib
import shutil
from pathlib import Path
from typing import TypeVar

import msgspec

from halo_core._system import files
from halo_core._values.records import Record, to_line

R = TypeVar("R", bound=Record)


class Answers(msgspec.Struct, frozen=True):
    """Records by key. A key is a digest of all that decides its record."""

    _folder: Path

    def recall(self, key: str, kind: type[R]) -> R | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / f"{key}.json").read_bytes(), type=kind)
        return None

    def keep(self, key: str, record: Record) -> None:
        files.replace(self._folder / f"{key}.json", to_line(record).encode())

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
