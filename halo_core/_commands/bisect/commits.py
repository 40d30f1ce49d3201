"""A git repository's commits as toolchains, and those that touch a pass. It is only ever read."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from halo_core._cache.leases import Leases
from halo_core._cache.store import fingerprint
from halo_core._iree import toolchains
from halo_core._run.session import Session
from halo_core._system import locks
from halo_core._system.folders import cache_folder
from halo_core._values.errors import Failure, Unavailable, UsageError
from halo_core._values.toolchain import Toolchain


def is_commit(name: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name) is not None


class Repository:
    def __init__(self, session: Session, folder: Path) -> None:
        self._session, self._folder = session, folder.absolute()
        if self._git("rev-parse", "--git-dir") is None:
            raise UsageError(f"{folder} is not a git repository.")

    def _git(self, *words: str | Path) -> list[str] | None:
        done = self._session.cache.supervisor.run(["git", "-C", self._folder, *words])
        return None if done.status else done.stdout.splitlines()

    def _hash(self, revision: str) -> str | None:
        found = self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return found[0] if found else None

    def between(self, good: str, bad: str) -> list[str]:
        """Return the full hashes from one revision to another, along first parents."""
        old, new = map(self._hash, (good, bad))
        if not old or not new:
            raise UsageError(f"{self._folder} has no commit {bad if old else good!r}.")
        if old == new or self._git("merge-base", "--is-ancestor", old, new) is None:
            raise UsageError(f"--good {good} is not an ancestor of --bad {bad}.")
        return [old, *(self._git("rev-list", "--first-parent", "--reverse", f"{old}..{new}") or ())]

    def built(self, command: str, commit: str) -> Toolchain:
        """Return a commit's toolchain. It stays where it was built: a build knows its path."""
        home = cache_folder() / "builds" / f"{commit[:12]}-{fingerprint(commit, command)[:12]}"
        supervisor, done = self._session.cache.supervisor, home.with_suffix(".done")
        with (
            locks.lock(home.with_suffix(".lock"), supervisor.check),
            Leases(self._session.cache, commit[:12]) as leases,
        ):
            if not (done.exists() and home.exists()):
                done.unlink(missing_ok=True)
                shutil.rmtree(home, ignore_errors=True)
                home.mkdir(parents=True)
                leases.log.say("building")
                try:
                    self._build(command, commit, leases.scratch(), home)
                    toolchains.at(home)
                except (Failure, UsageError) as error:
                    shutil.rmtree(home)
                    raise Unavailable(f"{commit[:12]} does not build: {error}") from None
                done.touch()
        return toolchains.at(home)

    def _build(self, command: str, commit: str, tree: Path, home: Path) -> None:
        steps: Sequence[Sequence[str | Path]] = (
            ["git", "clone", "--quiet", "--shared", "--no-checkout", self._folder, "."],
            ["git", "checkout", "--quiet", "--detach", commit],
            ["env", f"HALO_BUILD_DIR={home}", "sh", "-c", command],
        )
        for argv in steps:
            if (done := self._session.cache.supervisor.run(argv, tree, "its build")).status:
                raise Failure(f"the command {done.ending}.\n{(done.stderr or done.stdout)[-1500:]}")

    def touching(self, name: str, good: str, bad: str) -> list[str]:
        """Return the commits between two releases that change a pass's source, oldest first."""
        old, new = (self._hash(f"v{end}") or self._hash(f"iree-{end}") for end in (good, bad))
        if not old or not new:
            raise UsageError(f"{self._folder} has no tag v{bad if old else good}; fetch its tags.")
        tables = self._git("grep", "-h", "-B2", "-F", f'"{name}"', new, "--", "*.td") or []
        classes = re.findall(rf'def (\w+)\s*:\s*\w+<\s*"{re.escape(name)}"', "\n".join(tables))
        sources = classes and self._git("grep", "-lw", f"{classes[0]}Base", new, "--", "*.cpp")
        if not sources:
            raise UsageError(f"{self._folder} does not define the pass {name}.")
        paths = [source.partition(":")[2] for source in sources]
        return self._git("log", "--reverse", "--format=%H %s", f"{old}..{new}", "--", *paths) or []
