"""PyTorch models as targets, with PyTorch as their reference and their peer."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from halo_core import Call, Importer, Operation, Reference, __version__, hookimpl
from halo_plugin_torch._targets import RECIPE, resolve

_NAME = "torch"


@hookimpl
def halo_importers() -> Iterator[Importer]:
    function, version = (
        f"{__name__}._importing:to_mlir",
        f"{__version__} {_versions(_NAME, 'transformers', 'timm')}",
    )
    yield Importer(".pt2", function, reference=_NAME, version=version)
    yield Importer(RECIPE, function, reference=_NAME, version=version, resolve=resolve)


@hookimpl
def halo_references() -> Iterator[Reference]:
    operations = dict.fromkeys(("torch.aten.", "torch.prim.", "torch.prims."), _operation)
    yield Reference(_NAME, _compute, version=_versions(_NAME), load=_load, operations=operations)


def _versions(*modules: str) -> str:
    """Return libraries' versions from folders' names: `importlib.metadata` is slow to load."""
    spec = importlib.util.find_spec(modules[0])
    beside = os.listdir(Path(spec.origin).parents[1]) if spec and spec.origin else []  # noqa: PTH208
    found = (name.removesuffix(".dist-info").partition("-") for name in sorted(beside))
    return " ".join(version for package, _, version in found if version and package in modules)


def _compute(call: Call) -> Sequence[Any]:
    from halo_plugin_torch import _eager

    return _eager.compute(call)


def _load(call: Call, threads: int) -> Callable[[], object]:
    from halo_plugin_torch import _eager

    return _eager.load(call, threads)


def _operation(operation: Operation) -> Sequence[Any]:
    from halo_plugin_torch import _operations

    return _operations.compute(operation)
