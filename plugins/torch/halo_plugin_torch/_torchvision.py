"""timm and transformers import torchvision, although their models need none of it."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from unittest import mock

import torch

_PARTS = ("ops", "ops.misc", "transforms", "transforms.functional", "datasets", "models")


def tolerate_mismatch() -> None:
    """Let PyPI's torchvision be imported beside a CPU build of torch, which cannot load its C++."""
    if "torchvision" in sys.modules or not importlib.util.find_spec("torchvision"):
        return
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
        for name in [name for name in sys.modules if name.startswith("torchvision.")]:
            del sys.modules[name]


@contextlib.contextmanager
def stand_in() -> Iterator[None]:
    """Let timm be imported where torchvision is not installed."""
    is_installed = importlib.util.find_spec("torchvision")
    names = [] if is_installed else ["torchvision", *(f"torchvision.{part}" for part in _PARTS)]
    frozen = type("FrozenBatchNorm2d", (torch.nn.Module,), {})
    sys.modules.update(dict.fromkeys(names, mock.MagicMock(FrozenBatchNorm2d=frozen)))
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]
