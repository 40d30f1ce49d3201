"""The IR between the passes of `stream` scheduling and of code generation.

It is evaluated on buffers of bytes, as one device might, so that aliases and layouts take effect.
"""

from halo_core._interpreter.stages import memrefs, streams, transfers, vectors  # noqa: F401
from halo_core._interpreter.stages.machine import Lookup, Outcome, evaluate

__all__ = ["Lookup", "Outcome", "evaluate"]
