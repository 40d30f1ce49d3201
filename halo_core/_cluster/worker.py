"""What runs in a Dask worker's own process: admission, fetching files, and minding the guests."""

import asyncio
import contextlib
import math
import pickle
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import distributed

from halo_core import _locks
from halo_core._cluster.terms import CORES, Errand, Offer, Reply, Terms, inside
from halo_core._errors import HaloError, Unavailable
from halo_core._folders import cache_folder
from halo_core._process import POLL, Supervisor
from halo_core._store import Store, files_under, make_key
from halo_core._workers import Workers

_LINGER = 5.0  # Seconds that a run's processes outlast its last task.
_ASK_AGAIN = 2.0
_SILENCE = 120.0


@attrs.define
class _Stay:
    """One run's files and processes. They go by themselves, as a killed client says no goodbye."""

    root: Path
    guests: Workers
    tasks: int = 0
    timer: threading.Timer | None = None


@attrs.define
class _Delivery:
    file: BinaryIO
    heard: float
    has_begun: bool = False
    done: threading.Event = attrs.field(factory=threading.Event)
    problem: str = ""


_stays: dict[str, _Stay] = {}
_deliveries: dict[str, _Delivery] = {}
_changing = threading.Lock()


class _UntilCancelled(Supervisor):
    """Dask cannot end a running task, but marks one whose client has gone."""

    def __init__(self, worker: Any, key: object = None) -> None:
        super().__init__(math.inf)
        self._worker, self._key = worker, key

    @property
    def stopped(self) -> bool:
        task = self._worker.state.tasks.get(self._key)
        is_closing = self._worker.status.name in ("closing", "closed")
        return is_closing or (task is not None and task.state == "cancelled")


async def admit(terms: Terms, dask_worker: Any) -> Offer | str:
    """Take on the resources of a run whose terms this worker meets, or say why it does not."""
    worker, survey = dask_worker, Errand("survey", pickle.dumps({}), {})
    try:
        reply = await asyncio.to_thread(_do, worker, _UntilCancelled(worker), terms, survey, ())
    except (HaloError, OSError) as error:
        return str(error)
    cores = int(worker.state.total_resources.get(CORES, worker.state.nthreads))
    offer: Offer = attrs.evolve(pickle.loads(reply.value), name=str(worker.name), cores=cores)
    resources = dict.fromkeys((CORES, terms.resource(), terms.resource(offer.cpu)), cores)
    for device in terms.devices:
        for sku in {place.card.sku for place in offer.places[device] if place.card}:
            resources[device] = offer.slots(device)
            resources[terms.resource(device, sku)] = offer.slots(device, sku)
    await worker.set_resources(**resources)
    # The scheduler looks at stranded tasks again when a worker resumes, but not for new resources.
    if (status := worker.status) == distributed.Status.running:
        worker.status = distributed.Status.paused
        worker.status = status
    return offer


def carry_out(terms: Terms, errand: Errand, *built: Reply) -> Reply:
    """The one Dask task."""
    worker = distributed.get_worker()
    return _do(worker, _UntilCancelled(worker, worker.get_current_task()), terms, errand, built)


def _do(
    worker: Any, watch: Supervisor, terms: Terms, errand: Errand, built: Sequence[Reply]
) -> Reply:
    import dask.config

    store = Store(cache_folder(), watch.check)
    with contextlib.ExitStack() as stack:
        stay = stack.enter_context(_staying(worker, terms.run))
        for path, digest in {**terms.files, **errand.files}.items():
            source = path
            if not terms.is_local:

                def receive(folder: Path, path: Path = path, digest: str = digest) -> None:
                    with _locks.machine(watch.check, alone=False):
                        _receive(worker, watch, terms.run, digest, folder / "file")
                        if store.digest(folder / "file") != digest:
                            raise Unavailable(f"{path} changed while it was being sent.")

                entry = stack.enter_context(store.ensure(make_key("sent", digest), receive))
                source = entry.folder / "file"
            link = inside(stay.root / "files", path)
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(source)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=stay.root)))
        arguments = {
            "terms": terms,
            "root": stay.root / "files",
            "own": {"name": str(worker.name), **dask.config.get("halo", {})},
            "errand": errand,
            "built": [reply.value for reply in built],
        }
        stay.guests.under(watch).call(
            "halo_core._guest:perform",
            folder,
            arguments,
            "the job's process",
            lambda *event: worker.log_event(terms.run, {"observed": event}),
        )
        out = folder / "out"
        files = {
            "/" / path.relative_to(out): (path.stat().st_mode & 0o777, path.read_bytes())
            for path in files_under(out)
        }
        return Reply((folder / "value").read_bytes(), files)


@contextlib.contextmanager
def _staying(worker: Any, run: str) -> Iterator[_Stay]:
    def leave() -> None:
        with _changing:
            if stay.timer is not threading.current_thread():
                return
            del _stays[run]
        stay.guests.close()
        shutil.rmtree(stay.root, ignore_errors=True)

    with _changing:
        if run not in _stays:
            root = Path(tempfile.mkdtemp(dir=worker.local_directory)).resolve()
            (root / "files").mkdir()
            _stays[run] = _Stay(root, Workers(Supervisor()))
        stay = _stays[run]
        stay.tasks += 1
        if stay.timer:
            stay.timer.cancel()
        stay.timer = None
    try:
        yield stay
    finally:
        with _changing:
            stay.tasks -= 1
            if not stay.tasks:
                stay.timer = threading.Timer(_LINGER, leave)
                stay.timer.daemon = True
                stay.timer.start()


def _receive(worker: Any, watch: Supervisor, run: str, digest: str, target: Path) -> None:
    """Ask the run's client for a file, which it hands to `deliver` piece by piece."""
    ticket, asked = uuid.uuid4().hex, -math.inf
    with target.open("wb") as file:
        delivery = _deliveries[ticket] = _Delivery(file, time.monotonic())
        try:
            while not delivery.done.is_set():
                watch.check()
                now = time.monotonic()
                if now - delivery.heard > _SILENCE:
                    raise Unavailable("the client does not send a file that it named.")
                if not delivery.has_begun and now - asked > _ASK_AGAIN:
                    asked = now
                    worker.log_event(run, {"wanted": digest, "ticket": ticket})
                delivery.done.wait(POLL)
        finally:
            del _deliveries[ticket]
    if delivery.problem:
        raise Unavailable(delivery.problem)


def deliver(ticket: str, piece: bytes, is_last: bool, problem: str = "") -> bool:
    """Returns whether more is wanted."""
    if not (delivery := _deliveries.get(ticket)):
        return False
    delivery.heard, delivery.has_begun = time.monotonic(), True
    try:
        delivery.file.write(piece)
    except OSError as error:
        problem = f"the worker cannot store a file: {error.strerror}."
    if is_last or problem:
        delivery.problem = problem
        delivery.done.set()
    return not delivery.done.is_set()
