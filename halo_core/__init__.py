"""halo: is a model compiled with IREE still right, and still fast?

These names, `hookspecs`, `testing` and `export` are the whole public surface.
"""

from halo_core._artifacts import (
    File,
    Generated,
    Synthetic,
    Tensor,
    Url,
    seeded_tensor,
    seeded_weights,
)
from halo_core._errors import HaloError, UsageError
from halo_core._exported import exported_case
from halo_core._results import Check, Download, Fetcher, Finding, Metric, Output, Result
from halo_core._toolchain import Toolchain
from halo_core._values import Case, Device, Module, Variant, hookimpl
from halo_core._version import __version__

__all__ = [
    "Case",
    "Check",
    "Device",
    "Download",
    "Fetcher",
    "File",
    "Finding",
    "Generated",
    "HaloError",
    "Metric",
    "Module",
    "Output",
    "Result",
    "Synthetic",
    "Tensor",
    "Toolchain",
    "Url",
    "UsageError",
    "Variant",
    "__version__",
    "exported_case",
    "hookimpl",
    "seeded_tensor",
    "seeded_weights",
]
