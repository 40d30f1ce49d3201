"""StableHLO, from its specification and not from IREE's lowering of it.

What the specification leaves to the implementation is undefined here, and so is not judged.
"""

from halo_core._interpreter.stablehlo import (  # noqa: F401  Operators.
    control,
    elementwise,
    indexing,
    movement,
    reductions,
)
