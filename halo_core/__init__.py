"""halo: is a model compiled with IREE still right, and still fast?

These names, `hookspecs`, `commands`, `testing` and `export` are the whole public surface.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from halo_core._api import bench, check, compare, list_cases, locate, profile, tune
    from halo_core._plan.functions import function_cases
    from halo_core._values.artifacts import (
        File,
        Generated,
        Synthetic,
        Tensor,
        Url,
        seeded_tensor,
        seeded_weights,
    )
    from halo_core._values.cases import Case, Module, Variant
    from halo_core._values.commands import Command, RunnerScheme
    from halo_core._values.devices import Device
    from halo_core._values.errors import HaloError, UsageError
    from halo_core._values.exported import exported_case
    from halo_core._values.hooks import hookimpl
    from halo_core._values.importers import Importer
    from halo_core._values.references import Call, Operation, Reference
    from halo_core._values.results import Check, Download, Fetcher, Finding, Metric, Output, Result
    from halo_core._values.schema import convert
    from halo_core._values.toolchain import Toolchain
    from halo_core._values.version import __version__
else:
    _HOMES = {
        "_api": "bench check compare list_cases locate profile tune",
        "_values.commands": "Command RunnerScheme",
        "_plan.functions": "function_cases",
        "_values.artifacts": "File Generated Synthetic Tensor Url seeded_tensor seeded_weights",
        "_values.cases": "Case Module Variant",
        "_values.devices": "Device",
        "_values.errors": "HaloError UsageError",
        "_values.exported": "exported_case",
        "_values.hooks": "hookimpl",
        "_values.importers": "Importer",
        "_values.references": "Call Operation Reference",
        "_values.results": "Check Download Fetcher Finding Metric Output Result",
        "_values.schema": "convert",
        "_values.toolchain": "Toolchain",
        "_values.version": "__version__",
    }

    def __getattr__(name):
        """Import each name on first use, since every plugin and worker imports this module."""
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*globals(), *__all__]


__all__ = [
    "Call",
    "Case",
    "Check",
    "Command",
    "Device",
    "Download",
    "Fetcher",
    "File",
    "Finding",
    "Generated",
    "HaloError",
    "Importer",
    "Metric",
    "Module",
    "Operation",
    "Output",
    "Reference",
    "Result",
    "RunnerScheme",
    "Synthetic",
    "Tensor",
    "Toolchain",
    "Url",
    "UsageError",
    "Variant",
    "__version__",
    "bench",
    "check",
    "compare",
    "convert",
    "exported_case",
    "function_cases",
    "hookimpl",
    "list_cases",
    "locate",
    "profile",
    "seeded_tensor",
    "seeded_weights",
    "tune",
]
