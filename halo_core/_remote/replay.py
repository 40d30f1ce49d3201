"""The machine that ran a pack, with a runner that replays its launches."""

import collections
import contextlib
import datetime
import functools
import math
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import attrs

from halo_core._cache.leases import Leases
from halo_core._cache.store import fingerprint, sha256
from halo_core._iree import backends, runtime
from halo_core._plan.hardware import Choice
from halo_core._remote import hosts
from halo_core._remote.hosts import DescribedHost, HostRunner, Identity
from halo_core._remote.pack import Contents
from halo_core._remote.shipping import Shipped
from halo_core._run.session import Session
from halo_core._system.process import Finished
from halo_core._values.devices import Device, Place
from halo_core._values.errors import Unavailable

_SEAL = re.compile(r"([0-9a-f]{64})  ((?:\w+/)?\w[\w.-]*)", re.A)


class Sealed:
    """A folder of results, every file of which is as `run.sh` left it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not folder.is_dir():
            raise Unavailable(f"{folder} is missing. Run the pack's run.sh to its end.")
        lines = hosts.text(folder / "SHA256SUMS").splitlines()
        listed = [found for line in lines if (found := _SEAL.fullmatch(line))]
        if not listed or len(listed) < len(lines):
            raise Unavailable(f"{folder} is unfinished or cut short. Run the pack's run.sh again.")
        self.names = {found[2] for found in listed}
        for digest, name in (found.groups() for found in listed):
            path = folder / name
            is_inside = path.is_file() and path.resolve() == folder.resolve() / name
            if not is_inside or sha256(path) != digest:
                raise Unavailable(f"{path} is missing, cut short or changed. Copy it back again.")
        present = {str(p.relative_to(folder)) for p in folder.rglob("[!.]*") if not p.is_dir()}
        if present - self.names - {"SHA256SUMS"}:
            raise Unavailable(f"{folder} has files that its run did not list. Copy it back again.")

    def lines(self, name: str) -> list[str]:
        return hosts.text(self.folder / name).splitlines()


def _time(seconds: str) -> datetime.datetime:
    if not re.fullmatch(r"[0-9]{1,10}", seconds):
        raise Unavailable("the results have no date; their machine needs `date +%s`.")
    return datetime.datetime.fromtimestamp(int(seconds), datetime.UTC)


class PackHost(DescribedHost):
    """The machine that ran a pack, as its results tell of it."""

    def __init__(
        self, session: Session, results: Path, pack: str, made: Contents, timeout: float
    ) -> None:
        super().__init__(session)
        self._results, self._pack, self._made = results, pack, made
        self._timeout = timeout
        self.job_results = functools.cache(self._job_results)
        # How many launches have been replayed, by job folder and program.
        self.replayed: collections.Counter[tuple[Path, str]] = collections.Counter()

    @functools.cached_property
    def _machine(self) -> Sealed:
        found = Sealed(self._results / "machine")
        if found.lines("pack") != [self._pack]:
            raise Unavailable(f"{self._results} is from another pack.")
        return found

    @functools.cached_property
    def identity(self) -> Identity:
        return Identity.read(self._machine.folder)

    @property
    def run_name(self) -> str:
        started = "".join(self._machine.lines("started"))
        when = _time(started.partition(" ")[0])
        return f"{when:%Y%m%dT%H%M%S.%f}Z-{fingerprint(self._pack, started)[:8]}"

    def place(self, choice: Choice) -> Place:
        meant = self._made.devices.get(choice.text, choice.text)
        return super().place(attrs.evolve(choice, text=meant))

    def runner(self, place: Place, leases: Leases) -> HostRunner:
        return ReplayRunner(place, leases, self, self._timeout)

    def tools_architecture(self, device: Device) -> str:
        return self._made.architecture

    def _listing(self, device: Device) -> tuple[Finished, str]:
        folder, timeout = self._machine.folder, self._timeout
        if f"{device.driver}.end" not in self._machine.names:
            raise Unavailable(f"the pack has no program for {device.name}.")
        vendors = backends.of(device.driver).vendor_listing
        done = hosts.finished(folder / device.driver, runtime.RUN, timeout)
        return done, hosts.text(folder / vendors[0]) if vendors else ""

    def programs(self, label: str) -> dict[str, str]:
        """Return the name of a job's results, by the key of each program that was packed for it."""
        return self._made.programs.get(label, {})

    def _job_results(self, name: str) -> Sealed:
        found = Sealed(self._results / "jobs" / name)
        about = found.lines("about")
        if len(about) != 3 or about[0] != " ".join(
            [self._pack, *self._machine.lines("started"), name]
        ):
            raise Unavailable(f"{found.folder} is from another pack, run or job.")
        if "damaged" in found.names:
            raise Unavailable("a file of the pack was damaged on its way. Copy the pack again.")
        return found


class ReplayRunner(HostRunner):
    """Gives back each launch that `run.sh` made, in turn."""

    _host: PackHost

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def clock(self) -> float:
        """`run.sh` kept to the budget, which is spent when a program's launches are."""
        for key, name in self._host.programs(self._log.label).items():
            results = self._host.job_results(name)
            taken = self._host.replayed[results.folder, key]
            if taken and f"{key}/time{taken + 1}.end" not in results.names:
                return math.inf
        return 0.0

    def now(self) -> str:
        with contextlib.suppress(Unavailable):
            for name in self._host.programs(self._log.label).values():
                seconds = self._host.job_results(name).lines("about")[2]
                return _time(seconds).isoformat(timespec="milliseconds")
        return super().now()

    def _call(self, shipped: Shipped, kind: str, argv: Sequence[str], folder: Path) -> Path:
        key, packed = shipped.key, self._host.programs(self._log.label)
        if not packed:
            raise Unavailable("it is not in the pack. Pack it again.")
        if key not in packed and kind == "trace":
            raise Unavailable("the pack has no traced run of it; give `halo pack` --deep.")
        if key not in packed:
            raise Unavailable(
                "it is no longer the program that was packed: its files, flags or IREE have "
                "changed since, or it depends on the card's SKU, which `halo pack --sku` gives."
            )
        results = self._host.job_results(packed[key])
        if (used := results.lines("about")[1]) != self.device:
            raise Unavailable(
                f"it ran on {used}, not {self.device}; pack it with the card's number."
            )
        if kind == "time":
            self._host.replayed[results.folder, key] += 1
            kind += str(self._host.replayed[results.folder, key])
        if f"{key}/{kind}.end" not in results.names:
            raise Unavailable(
                "the pack has too few launches to confirm that its time is over the limit. Give "
                "`halo pack` the --expectations or --baseline too."
                if kind.startswith("time")
                else "it was not run, since an earlier launch of its job failed."
            )
        for path in (results.folder / key).iterdir():
            if kind in (path.stem, path.suffix[1:]) or (
                path.suffix == ".input" and "time" not in kind
            ):
                shutil.copyfile(path, folder / path.name)
        return folder / kind
