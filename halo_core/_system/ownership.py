"""Output folders and files: one run at a time, and replaced only if halo wrote them."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path

from halo_core._system import files, locks
from halo_core._system.folders import data_folder
from halo_core._values.errors import UsageError


@contextlib.contextmanager
def claimed(path: Path | None, *, must_be_empty: bool = False) -> Iterator[None]:
    """Have an `-o` alone. The path need not exist yet."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locks.output(path) if path else contextlib.nullcontext())
        except locks.Busy:
            raise UsageError(f"another halo is writing {path}; give each run its own -o.") from None
        if must_be_empty and path and path.exists() and any(path.iterdir()):
            raise UsageError(f"{path} is not empty; name a new folder.")
        yield


def vouch(path: Path) -> None:
    """Note that halo wrote a file, or all in a folder, as it now is."""
    files.replace(_note(path), b"")


def is_replaceable(path: Path) -> bool:
    """Tell whether a file or a folder is absent, empty, or just as halo left it."""
    return not any(file.stat().st_size for file in _files(path)) or _note(path).exists()


def _files(path: Path) -> list[Path]:
    return [path] if path.is_file() else files.files_under(path)


def _note(path: Path) -> Path:
    digest = hashlib.sha256()
    for file in _files(path):
        with file.open("rb") as data:
            digest.update(
                bytes(file.relative_to(path)) + hashlib.file_digest(data, "sha256").digest()
            )
    return data_folder() / "written" / digest.hexdigest()[:32]
