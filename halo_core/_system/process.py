"""Child processes that never outlive their time limit, the run, or halo itself."""

import contextlib
import math
import os
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from halo_core._system.files import refuse_cut_files
from halo_core._values.errors import Exhausted, Hang, Killed, Stopped, Unavailable
from halo_core._values.options import DEFAULT_TIMEOUT

POLL = 0.05
_STDOUT_KEPT = 256 << 20
_STDERR_KEPT = 32 << 10
# No program sends itself these: they come from a user, a batch system, or a kernel out of memory.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# What LLVM, the C library and IREE's runtime print when the machine refuses them something.
_REFUSED = (
    r"No space left on device|Disk quota exceeded|File too large|File size limit exceeded"
    r"|out of disk space|Cannot allocate memory|LLVM ERROR: out of memory|std::bad_alloc"
    r"|libc allocator failed|failed to map segment|Too many open files"
    r"|pthread_create failed|thread creation failed|Resource temporarily unavailable"
)

Argv = Sequence[str | Path]


class Finished(Struct, frozen=True):
    status: int
    stdout: str
    stderr: str
    seconds: float

    @property
    def ending(self) -> str:
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"failed with status {self.status}"


class _Capture:
    """Keeps the start and the end of a stream, however long it is."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = b""

    def add(self, data: bytes) -> None:
        room = self._limit - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_STDERR_KEPT:]

    def text(self) -> str:
        gap = b"\n[...]\n" if len(self._tail) == _STDERR_KEPT else b""
        return (self._head + gap + self._tail).decode(errors="replace")


@contextlib.contextmanager
def spawn(argv: Argv, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `argv` in a process group that ends with the block, or with halo if it is killed.

    The group's leader only waits for its input to close, which the kernel does however halo dies.
    """
    guard = ["/bin/sh", "-c", "read line; kill -s KILL 0"]
    with subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, process_group=leader.pid, **options
            )
        except OSError as error:
            raise Unavailable(f"cannot start {argv[0]}: {error.strerror}.") from None
        with child:
            try:
                yield child
            finally:
                os.killpg(leader.pid, signal.SIGKILL)


class Supervisor:
    """Runs tools under a timeout for each and a deadline for all, until it is stopped."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, deadline: float | None = None) -> None:
        self.timeout = timeout
        self._deadline = deadline
        self._end = time.monotonic() + (math.inf if deadline is None else deadline)
        self._stopped = threading.Event()
        self._outer: Supervisor | None = None

    def limited(self, *, timeout: float = math.inf, deadline: float | None = None) -> "Supervisor":
        """Return one with shorter limits of its own, which also ends when this one does."""
        inner = Supervisor(min(timeout, self.timeout), deadline)
        inner._outer = self
        return inner

    def stop(self) -> None:
        self._stopped.set()

    @property
    def stopped(self) -> bool:
        return self._stopped.is_set()

    def check(self) -> None:
        """Raise if the run is over."""
        if self._outer:
            self._outer.check()
        if time.monotonic() > self._end:
            raise Stopped(f"the run reached its --deadline of {self._deadline:g} s.")
        if self.stopped:  # A pool of threads also stops the run when the deadline ends it.
            raise Stopped("interrupted.")

    def run(
        self,
        argv: Argv,
        cwd: Path | None = None,
        name: str = "",
        *,
        reads_stdout: bool = True,
        writes: Path | None = None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Finished:
        """Run a tool to its end. `writes` is the folder of its output, if that is not `cwd`.

        `meanwhile` is called about twice a second.
        A tool that outlasts the timeout is a `Failure`. One that the machine stops is `Exhausted`.
        """
        self.check()
        start, name = time.monotonic(), name or Path(argv[0]).name
        stdout, stderr = _Capture(_STDOUT_KEPT if reads_stdout else 0), _Capture(_STDERR_KEPT)
        told = start
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with spawn(argv, cwd=cwd, **pipes) as child, selectors.DefaultSelector() as selector:
            assert child.stdout and child.stderr
            selector.register(child.stdout, selectors.EVENT_READ, stdout)
            selector.register(child.stderr, selectors.EVENT_READ, stderr)
            while True:
                ended = child.poll() is not None
                ready = selector.select(0 if ended else POLL if selector.get_map() else 0.001)
                if ended and not ready:
                    break
                for key, _ in ready:
                    if data := os.read(key.fd, 1 << 16):
                        key.data.add(data)
                    else:
                        selector.unregister(key.fileobj)
                self.check()
                if time.monotonic() > told + 0.5:
                    told = time.monotonic()
                    meanwhile()
                if time.monotonic() - start > self.timeout:
                    raise Hang(self.timed_out(name))
        done = Finished(child.returncode, stdout.text(), stderr.text(), time.monotonic() - start)
        return unless_stopped(done, name, writes or cwd)

    def timed_out(self, what: str) -> str:
        return f"{what} timed out after {self.timeout:g} s. Allow it more with --timeout."


def unless_stopped(done: Finished, tool: str, folder: Path | None = None) -> Finished:
    """Return how a tool ended, unless the machine stopped it. `folder` has its output."""
    if -done.status in _FROM_OUTSIDE:
        how = signal.Signals(-done.status).name
        raise Killed(f"{tool} was ended from outside ({how}); memory may have run out.")
    if done.status:
        _refuse_if_exhausted(done, tool, folder)
    return done


def _refuse_if_exhausted(done: Finished, tool: str, folder: Path | None) -> None:
    """Raise if the tool failed for lack of disk or memory, which says nothing about IREE."""
    if folder and folder.exists():
        refuse_cut_files(folder)
    if done.status == -signal.SIGXFSZ:
        file = f"its output in {folder}, or a temporary file" if folder else "a file"
        raise Exhausted(f"{tool} cannot write {file}: File too large. See `ulimit -f`.")
    if line := next((x for x in done.stderr.splitlines() if re.search(_REFUSED, x)), None):
        raise Exhausted(f"{tool} was stopped by this machine, for lack of disk or memory: {line}")
