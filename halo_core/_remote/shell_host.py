"""`--on`: a host that is sent what it lacks, and runs each launch as halo asks for it."""

import contextlib
import functools
import math
import shlex
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from halo_core._cache.leases import Leases
from halo_core._iree import backends, cards, runtime, runtimes
from halo_core._remote import hosts, shipping
from halo_core._remote.connection import Connection
from halo_core._remote.hosts import DescribedHost, HostRunner, Identity
from halo_core._remote.shipping import Files, Shipped
from halo_core._run.session import Session
from halo_core._system.process import Finished
from halo_core._system.progress import JobLog
from halo_core._values.devices import Device, Place
from halo_core._values.errors import Unavailable

_ALWAYS_HASHED = 64 << 20  # A larger file that the host has is known by its name and size.


class ShellHost(DescribedHost):
    """Connects when a job first needs it, and again after a lost connection."""

    def __init__(self, session: Session, address: str, shell: Sequence[str]) -> None:
        super().__init__(session)
        self._address, self._shell = address, shell
        self._turn = threading.RLock()
        self._connection: Connection | None = None
        self._refusal: Unavailable | None = None
        self._sent: set[Path] = set()
        self._is_holding = False
        self._listings: dict[tuple[str, ...], tuple[Finished, str]] = {}

    def _connected(self) -> Connection:
        if self._refusal:
            raise Unavailable(str(self._refusal))
        if not (self._connection and self._connection.is_open):
            self._sent.clear()
            try:
                made = Connection(self._address, self._shell, self._session.cache.supervisor)
            except Unavailable as error:
                self._refusal = error
                raise
            self._connection = self._session.enter_context(made)
            made.do(f"timeout={math.ceil(self._session.options.timeout)}", waits=False)
        return self._connection

    def fetch(self, script: str, folder: Path) -> None:
        """Run a script that writes in the host's `$out`, and bring those files into `folder`."""
        with self._turn:
            self._connected().do(f"fresh; {script}; send", folder)

    @functools.cached_property
    def identity(self) -> Identity:
        with Leases(self._session.cache, self._address) as leases:
            self.fetch('describe "$out"', folder := leases.scratch())
            found = Identity.read(folder)
        if not found.has_flock:
            self._session.warn(f"{self._address} has no flock, so other runs are not kept off it.")
        return found

    def runner(self, place: Place, leases: Leases) -> HostRunner:
        return ShellRunner(place, leases, self, self._session.options.timeout)

    def tools_architecture(self, device: Device) -> str:
        return runtimes.architecture_of(device) or self.identity.architecture

    def emulator(self, device: Device) -> Sequence[str]:
        """Return the device's emulator, unless the host is the real thing."""
        is_native = self.tools_architecture(device) == self.identity.architecture
        return () if is_native else device.emulator

    def _listing(self, device: Device) -> tuple[Finished, str]:
        session, architecture = self._session, self.tools_architecture(device)
        if (key := (architecture, *(flags := cards.listing_flags(device)))) not in self._listings:
            with Leases(session.cache, self._address) as leases:
                own = runtimes.for_device(leases, session.toolchain, device, architecture)
                there, files = shipping.tools(own, session.cache.store)
                self.send(files, leases.log)
                tool = [*self.emulator(device), str(there.tool(runtime.RUN))]
                script = f'launch "$out/cards" {shlex.join([*tool, *flags])}'
                if vendors := backends.of(device.driver).vendor_listing:
                    script += f'; launch "$out/smi" {shlex.join(vendors)}'
                self.fetch(script, folder := leases.scratch())
                done = hosts.finished(folder / "cards", runtime.RUN, session.options.timeout)
                self._listings[key] = done, hosts.text(folder / "smi.out")
        return self._listings[key]

    def send(self, files: Files, log: JobLog) -> None:
        """Send those of the files that the host lacks."""
        with self._turn:
            link = self._connected()
            for name, file in files.items():
                size = file.path.stat().st_size
                question = f"holds {name} {size} {file.digest * (size <= _ALWAYS_HASHED)}"
                if name not in self._sent and not link.do(question):
                    for done in link.upload(file.path):
                        log.say(f"sending {Path(file.name).name}", done, size)
                    if not link.do(f"keep {name} {file.digest}"):
                        raise Unavailable(
                            f"{file.name} did not reach {self._address} whole; its disk may be "
                            f"full.\n{link.said()}"
                        )
                self._sent.add(name)

    @contextlib.contextmanager
    def holding(self, device: str, how: str, log: JobLog) -> Iterator[None]:
        """Hold a device's lock on the host, and the host's own `shared` or `alone`."""
        with self._turn:
            if self._is_holding:
                yield
                return
            link = self._connected()
            log.say("waiting for its turn")
            is_open = link.do(f"open_locks {shlex.quote(device)}", waits=False)
            if not is_open or not link.do(f"take_locks {how}"):
                raise Unavailable(f"cannot take the locks on {self._address}.\n{link.said()}")
            self._is_holding = True
            try:
                yield
            finally:
                self._is_holding = False
                if link.is_open:
                    link.do("release_locks", waits=False)


class ShellRunner(HostRunner):
    _host: ShellHost

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return self._host.holding(self._lock_name, "alone", self._log)

    def _call(self, shipped: Shipped, kind: str, argv: Sequence[str], folder: Path) -> Path:
        output = f"--output=@{folder}/"
        words = [
            f'"--output=@$out/{word.removeprefix(output)}"'
            if word.startswith(output)
            else shlex.quote(word)
            for word in (*self._host.emulator(self.place.device), *argv)
        ]
        self._host.send({**shipped.tools, **shipped.files}, self._log)
        launch = "launch_measured" if kind in ("npy", "bin") else "launch"
        with self._host.holding(self._lock_name, "shared", self._log):
            self._log.say("measuring" if kind == "time" else "running")
            self._host.fetch(f'{launch} "$out/{kind}" {" ".join(words)}', folder)
        return folder / kind
