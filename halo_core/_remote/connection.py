"""One shell on a host, reached through a command such as `ssh`, that ends when its input does."""

import contextlib
import os
import re
import select
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from halo_core._remote.hosts import LIBRARY
from halo_core._system.files import writing
from halo_core._system.process import POLL, Supervisor
from halo_core._values.errors import Unavailable

_AGENT = Path(__file__).with_name("agent.sh")
# Any login shell passes this on as it is.
_START = """sh -c 'while IFS= read -r request; do eval "$request"; done'"""
_BEAT = 3.0  # Seconds. The host gives up after 20 without one.
_CHUNK = 1 << 20
_LINE_LIMIT = 1 << 16


class Connection(contextlib.ExitStack):
    """Takes one request at a time. Each is a line of shell, which calls `agent.sh`'s functions."""

    def __init__(self, address: str, shell: Sequence[str], supervisor: Supervisor) -> None:
        super().__init__()
        self._address, self._supervisor, self._unread = address, supervisor, bytearray()
        self._sending = threading.RLock()
        self.is_open = False
        self._shell, argv = shell, [*shell, _START]
        with contextlib.ExitStack() as stack:
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            try:
                # With no terminal, ssh cannot wait for a password that nobody is asked for.
                self._child = subprocess.Popen(
                    argv,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise Unavailable(f"cannot start {argv[0]}: {error.strerror}.") from None
            assert self._child.stdin and self._child.stdout
            self._in, self._out = self._child.stdin.fileno(), self._child.stdout.fileno()
            os.set_blocking(self._in, False)
            self._ended = threading.Event()
            stack.callback(self._end)
            self._send("nl=$(printf '\\n.'); nl=${nl%.}")
            self._send(f"eval {shlex.quote(LIBRARY.read_text() + _AGENT.read_text())}")
            while not self._line().endswith("halo is ready"):  # A login may print anything first.
                pass
            self.is_open = True
            threading.Thread(target=self._beat, daemon=True).start()
            self.push(stack.pop_all())

    def do(self, script: str, folder: Path | None = None, *, waits: bool = True) -> bool:
        """Run a script, and tell whether it succeeded. The files that it sends go in `folder`.

        One that `waits` runs in the background, so that the shell still notices a lost connection.
        """
        with self._whole():
            self._send(f"{{ {script}; reply; }} </dev/null &" if waits else f"{script}; reply")
            return self._reply(folder)

    def upload(self, path: Path) -> Iterator[int]:
        """Send a file to the host's `$work/part`, and yield how many bytes have gone."""
        is_written = self.do(': >"$work/part"', waits=False)
        with path.open("rb") as file:
            while is_written and (chunk := file.read(_CHUNK)):
                with self._whole(), self._sending:  # No beat may follow: `head` might read ahead.
                    self._send(f"receive {len(chunk)}; reply", chunk)
                    is_written = self._reply(None)
                yield file.tell()

    @contextlib.contextmanager
    def _whole(self) -> Iterator[None]:
        """Close the connection if a request is left half done, which ends it on the host."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _reply(self, folder: Path | None) -> bool:
        while folder and (found := re.fullmatch(r"file (\w[\w.-]*) +(\d{1,15})", self._peek())):
            self._line()
            left = int(found[2])
            with writing(folder / found[1]), (folder / found[1]).open("wb") as file:
                while left:
                    if not self._unread:
                        self._fill()
                    left -= (count := file.write(self._unread[:left]))
                    del self._unread[:count]
        if not (found := re.fullmatch(r"status (\d+)", line := self._line())):
            raise Unavailable(f"{self._address} sent {line[:80]!r}, which halo did not ask for.")
        return found[1] == "0"

    def _peek(self) -> str:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > _LINE_LIMIT:
                raise Unavailable(f"{self._address} sends what halo did not ask for.")
            self._fill()
        return self._unread[:end].decode(errors="replace")

    def _line(self) -> str:
        line = self._peek()
        del self._unread[: self._unread.find(b"\n") + 1]
        return line

    def _fill(self) -> None:
        self._supervisor.check()
        while not select.select([self._out], [], [], POLL)[0]:
            self._supervisor.check()
        if not (data := os.read(self._out, _CHUNK)):
            raise self._lost()
        self._unread += data

    def _send(self, script: str, data: bytes = b"") -> None:
        """Send a script as one line. Its line breaks all lie within single quotes."""
        left = memoryview(os.fsencode(script.replace("\n", "'\"$nl\"'")) + b"\n" + data)
        with self._sending:
            while left:
                self._supervisor.check()
                try:
                    left = left[os.write(self._in, left) :]
                except BlockingIOError:
                    select.select([], [self._in], [], POLL)
                except BrokenPipeError:
                    raise self._lost() from None

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT):
            with self._sending, contextlib.suppress(OSError):
                if not self._ended.is_set():
                    os.write(self._in, b"beat\n")

    def said(self) -> str:
        """Return the end of what ssh and the host wrote to standard error."""
        size = os.fstat(self._errors.fileno()).st_size
        tail = os.pread(self._errors.fileno(), 1000, max(size - 1000, 0))
        return tail.decode(errors="replace").strip()

    def _lost(self) -> Unavailable:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        if self.is_open:
            return Unavailable(f"the connection to {self._address} was lost. {self.said()}".strip())
        return Unavailable(
            f"cannot reach {self._address}: {self.said() or 'it ended without a word.'}\n"
            f"This must work with no prompt: {shlex.join(self._shell)} true"
        )

    def _end(self) -> None:
        assert self._child.stdin and self._child.stdout
        self._ended.set()
        with self._sending:
            self._child.stdin.close()
        self._child.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(2 if self.is_open else 0)
        self.is_open = False
        self._child.kill()
        self._child.wait()
