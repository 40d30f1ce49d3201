"""What one evaluation notes besides its values: work, doubts and accesses out of bounds."""

import math
import threading
from collections.abc import Callable

from halo_core._interpreter.errors import OverBudget


class Monitor(threading.local):
    def __init__(self) -> None:
        self.restart()

    def restart(self, poll: Callable[[], None] = lambda: None, budget: float = math.inf) -> None:
        """`poll` is called between operations, and may raise to end the evaluation."""
        self._poll, self._budget, self.work = poll, budget, 0.0
        self.operation = ""  # The one that is running.
        # Whether it has taken an offset, a size or a path from a value that rounding could change.
        self.is_in_doubt = False
        self.is_lazy = False  # Whether only some blocks of the results will be asked for.
        self.is_concrete = False  # Whether it rounds as one device might, and derives no limits.
        self.is_lost = False  # Whether such a doubt may have reached any later value.
        self.out_of_bounds = ""  # The first such access.

    def charge(self, work: float) -> None:
        """Count work that is about to be done, in elementwise operations."""
        self._poll()
        self.work += work
        self.expect(0)

    def expect(self, work: float) -> None:
        """Give up now if so much more work would not fit."""
        if self.work + work > self._budget:
            raise OverBudget("the program is too large to interpret quickly.")

    def note_out_of_bounds(self, verb: str, index: list[int], shape: tuple[int, ...]) -> None:
        text = f"{self.operation} {verb} out of bounds, at {index} in a tensor of {list(shape)}"
        self.out_of_bounds = self.out_of_bounds or text


monitor = Monitor()
