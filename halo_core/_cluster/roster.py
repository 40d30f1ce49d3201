"""The client's view of its workers: which are admitted, what they offer, and what they ask for."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from halo_core._cluster import protocol, worker
from halo_core._cluster.protocol import Offer, RunConfig
from halo_core._system.progress import Observer

_LOOK_EVERY = 0.5
_PIECE = 4 << 20


class Roster:
    """Workers may come and go while it is open."""

    def __init__(
        self,
        client: Any,
        terms: RunConfig,
        paths: Mapping[str, Path],
        observer: Observer,
        warn: Callable[[str], None],
    ) -> None:
        self._client, self._terms, self._paths = client, terms, paths
        self._observer, self._warn = observer, warn
        self._core = protocol.core()
        self._seen: set[str] = set()
        self._tickets: set[str] = set()
        self._closed = threading.Event()
        self.offers: Mapping[str, Offer] = {}  # By address. Replaced, never changed.
        self.refusals: list[str] = []
        self.is_cut_off = False

    def __enter__(self) -> Self:
        self._client.subscribe_topic(self._terms.run, self._hear)
        self._look()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _watch(self) -> None:
        try:
            while not self._closed.wait(_LOOK_EVERY):
                known = len(self.refusals)
                self._look()
                for refusal in self.refusals[known:]:
                    self._warn(refusal)
        except Exception:  # Dask has many ways to say that its scheduler is gone.
            self.is_cut_off = True

    def _look(self) -> None:
        present = set(self._client.nthreads())
        offers = {address: o for address, o in self.offers.items() if address in present}
        self.offers, new = offers, sorted(present - self._seen)
        self._seen = present
        if not new:
            return
        answers: dict[str, object] = {}
        for address, core in self._ask(new, protocol.core).items():
            if core != self._core:
                found = f"its halo is {core}" if isinstance(core, str) else "it has no such halo"
                answers[address] = f"{found}, and this is {self._core}."
        answers |= self._ask([a for a in new if a not in answers], worker.admit, self._terms)
        self.offers = offers | {a: o for a, o in answers.items() if isinstance(o, Offer)}
        for address, about in self._client.scheduler_info(n_workers=-1)["workers"].items():
            if address in answers and address not in self.offers:
                self.refusals.append(f"the worker {about['name']} is refused: {answers[address]}")

    def _ask(self, addresses: list[str], function: object, *arguments: object) -> dict[str, Any]:
        if not addresses:
            return {}
        return dict(self._client.run(function, *arguments, workers=addresses, on_error="return"))

    def _hear(self, event: tuple[float, Mapping[str, Any]]) -> None:
        message = event[1]
        if self._closed.is_set():
            return
        if "observed" in message:
            name, *arguments = message["observed"]
            {
                "activity": self._observer.activity,
                "idle": self._observer.idle,
                "warning": self._warn,
            }[name](*arguments)  # type: ignore[operator]
        elif message["ticket"] not in self._tickets and message["wanted"] in self._paths:
            self._tickets.add(message["ticket"])
            arguments = [message["worker"], message["ticket"], self._paths[message["wanted"]]]
            threading.Thread(target=self._send, args=arguments, daemon=True).start()

    def _send(self, address: str, ticket: str, path: Path) -> None:
        def deliver(*piece: object) -> bool:
            with contextlib.suppress(Exception):  # The worker's task fails, and that is reported.
                return self._ask([address], worker.deliver, ticket, *piece)[address] is True
            return False

        try:
            with path.open("rb") as file:
                while deliver(piece := file.read(_PIECE), len(piece) < _PIECE):
                    pass
        except OSError as error:
            deliver(b"", True, f"cannot read {path}: {error.strerror}.")
