"""ONNX models as targets, with ONNX Runtime as their reference and their peer."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from halo_core import Call, Case, Importer, Operation, Reference, hookimpl

_RUNTIME = "onnxruntime"


@hookimpl
def halo_importers() -> Iterator[Importer]:
    yield Importer(
        ".onnx",
        f"{__name__}._importing:to_mlir",
        companions=f"{__name__}._model:external_files",
        reference=_RUNTIME,
        version=_version("onnx"),
    )


@hookimpl
def halo_references() -> Iterator[Reference]:
    yield Reference(
        _RUNTIME, _compute, version=_version(_RUNTIME), load=_load, operations={"onnx.": _operation}
    )


@hookimpl
def halo_cases(targets: Sequence[str]) -> Iterator[Case]:
    if folders := list(filter(os.path.isdir, targets)):
        from halo_plugin_onnx import _test_folders

        yield from _test_folders.cases(folders)


def _version(module: str) -> str:
    """Return a library's version from its folder's name: `importlib.metadata` is slow to load."""
    spec = importlib.util.find_spec(module)
    beside = os.listdir(Path(spec.origin).parents[1]) if spec and spec.origin else []  # noqa: PTH208
    for name in beside:
        package, _, rest = name.partition("-")
        if package in (module, f"{module}_gpu", f"{module}_weekly") and rest.endswith(".dist-info"):
            return rest.removesuffix(".dist-info")
    return ""


def _compute(call: Call) -> Sequence[Any]:
    from halo_plugin_onnx import _runtime

    return _runtime.compute(call)


def _load(call: Call, threads: int) -> Callable[[], object]:
    from halo_plugin_onnx import _runtime

    return _runtime.load(call, threads)


def _operation(operation: Operation) -> Sequence[Any]:
    from halo_plugin_onnx import _runtime

    return _runtime.compute_node(operation)
