"""Two sides of one job: is the head slower, and if so, which dispatch and which release did it."""

from halo_core._compare.comparing import Settings, Side
from halo_core._compare.pairs import Comparer, compare

__all__ = ["Comparer", "Settings", "Side", "compare"]
