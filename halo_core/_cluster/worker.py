"""What runs in a Dask worker's own process: admission, fetching files, and each run's processes."""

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

from halo_core._cache.store import Store, make_key
from halo_core._cluster.protocol import CORES, Offer, RemoteCall, Reply, RunConfig, inside
from halo_core._system import locks
from halo_core._system.files import files_under
from halo_core._system.folders import cache_folder
from halo_core._system.process import POLL, Supervisor
from halo_core._system.workers import Workers
from halo_core._values.errors import HaloError, Unavailable

_LINGER = 5.0  # Seconds that a run's processes outlast its last task.
_ASK_AGAIN = 2.0
_SILENCE = 120.0


@attrs.define
class _RunState:
    """One run's files and processes. They go by themselves, as a killed client says no goodbye."""

    root: Path
    processes: Workers
    tasks: int = 0
    timer: threading.Timer | None = None


@attrs.define
class _Delivery:
    file: BinaryIO
    heard: float
    has_begun: bool = False
    done: threading.Event = attrs.field(factory=threading.Event)
    problem: str = ""


_runs: dict[str, _RunState] = {}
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


async def admit(terms: RunConfig, dask_worker: Any) -> Offer | str:
    """Take on the resources of a run whose terms this worker meets, or say why it does not."""
    worker, survey = dask_worker, RemoteCall("survey", pickle.dumps({}), {})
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


def carry_out(terms: RunConfig, call: RemoteCall, *built: Reply) -> Reply:
    """Make a remote call. This is the one kind of task that Dask runs."""
    worker = distributed.get_worker()
    return _do(worker, _UntilCancelled(worker, worker.get_current_task()), terms, call, built)


def _do(
    worker: Any, watch: Supervisor, terms: RunConfig, call: RemoteCall, built: Sequence[Reply]
) -> Reply:
    import dask.config

    store = Store(cache_folder(), watch.check)
    with contextlib.ExitStack() as stack:
        state = stack.enter_context(_in_run(worker, terms.run))
        for path, digest in {**terms.files, **call.files}.items():
            source = path
            if not terms.is_local:

                def receive(folder: Path, path: Path = path, digest: str = digest) -> None:
                    with locks.machine(watch.check, alone=False):
                        _receive(worker, watch, terms.run, digest, folder / "file")
                        if store.digest(folder / "file") != digest:
                            raise Unavailable(f"{path} changed while it was being sent.")

                entry = stack.enter_context(store.ensure(make_key("sent", digest), receive))
                source = entry.folder / "file"
            link = inside(state.root / "files", path)
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(source)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=state.root)))
        arguments = {
            "terms": terms,
            "root": state.root / "files",
            "own": {"name": str(worker.name), **dask.config.get("halo", {})},
            "call": call,
            "built": [reply.value for reply in built],
        }
        state.processes.under(watch).call(
            "halo_core._cluster.worker_process:perform",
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
def _in_run(worker: Any, run: str) -> Iterator[_RunState]:
    def leave() -> None:
        with _changing:
            if state.timer is not threading.current_thread():
                return
            del _runs[run]
        state.processes.close()
        shutil.rmtree(state.root, ignore_errors=True)

    with _changing:
        if run not in _runs:
            root = Path(tempfile.mkdtemp(dir=worker.local_directory)).resolve()
            (root / "files").mkdir()
            _runs[run] = _RunState(root, Workers(Supervisor()))
        state = _runs[run]
        state.tasks += 1
        if state.timer:
            state.timer.cancel()
        state.timer = None
    try:
        yield state
    finally:
        with _changing:
            state.tasks -= 1
            if not state.tasks:
                state.timer = threading.Timer(_LINGER, leave)
                state.timer.daemon = True
                state.timer.start()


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
    """Store a piece of a file from the client, and return whether more is wanted."""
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
