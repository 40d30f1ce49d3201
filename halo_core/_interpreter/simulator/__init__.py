"""The interpreter's last level: GPU kernels in their last MLIR, with all their threads.

docs/simulator.md explains the method. A value in a kernel is an array with a row for each thread,
or one row for all, in the kernel's own type.
"""

from halo_core._interpreter.simulator import (  # noqa: F401  Operators.
    lanes,
    matrices,
    memrefs,
    scalars,
    stream,
    vectors,
)
from halo_core._interpreter.simulator.host import BufferView, SimulatedCard

__all__ = ["BufferView", "SimulatedCard"]
