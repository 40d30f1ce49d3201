"""Locks between threads and processes. The kernel frees them when their holder dies."""

import contextlib
import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Waiting = Callable[[], None]

_thread = threading.local()  # `has_machine` is true inside `machine`.


class Busy(Exception):
    """Someone else holds the lock."""


def give_up() -> None:
    raise Busy


@contextlib.contextmanager
def lock(path: Path, waiting: Waiting, *, shared: bool = False) -> Iterator[None]:
    """Hold `path`, calling `waiting` while someone else does; it raises to stop the wait.

    A lock is an empty folder, which any user can open. An exclusive holder may remove it.
    """
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
    while True:
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
        with contextlib.ExitStack() as stack:
            try:
                handle = os.open(path, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, mode)
                held = os.path.samestat(os.fstat(handle), path.stat())
            except (BlockingIOError, FileNotFoundError):
                held = False
            if held:
                yield
                return
        waiting()
        time.sleep(0.02)


def _machine_folder() -> Path:
    """Return one place for every halo on this machine, whatever its user, cache or TMPDIR."""
    folder = Path(os.environ.get("HALO_LOCK_DIR") or "/tmp/halo-locks")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


@contextlib.contextmanager
def machine(waiting: Waiting, *, alone: bool) -> Iterator[None]:
    """Share the machine with halo's other work or, to measure, have it alone.

    Everyone passes through the queue, so a stream of compiles cannot starve a measurement. A thread
    that has the machine already goes on: in the queue it would wait for one who waits for it.
    """
    if _has_machine() and not alone:
        yield
        return
    folder = _machine_folder()
    with contextlib.ExitStack() as stack:
        with lock(folder / "queue", waiting):
            stack.enter_context(lock(folder / "machine", waiting, shared=not alone))
        _thread.has_machine = True
        stack.callback(setattr, _thread, "has_machine", False)
        yield


def _has_machine() -> bool:
    return getattr(_thread, "has_machine", False)


def helpers(count: int) -> ThreadPoolExecutor:
    """Return threads that work under this one's hold on the machine."""
    return ThreadPoolExecutor(
        count, initializer=setattr, initargs=(_thread, "has_machine", _has_machine())
    )


def device(uri: str, waiting: Waiting) -> contextlib.AbstractContextManager[None]:
    """Have one device alone."""
    return lock(_named("device", uri), waiting)


def output(path: Path) -> contextlib.AbstractContextManager[None]:
    """Have a path alone, or raise `Busy`."""
    return lock(_named("output", str(path.resolve())), give_up)


@contextlib.contextmanager
def spare_card(uris: Sequence[str]) -> Iterator[str]:
    """Yield a card that no other worker's job has picked or, failing that, the first."""
    with contextlib.ExitStack() as stack:
        for uri in uris:
            with contextlib.suppress(Busy):
                stack.enter_context(lock(_named("picked", uri), give_up))
                break
        else:
            uri = uris[0]
        yield uri


def _named(kind: str, name: str) -> Path:
    return _machine_folder() / f"{kind}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
