"""Converts tensors between PyTorch, NumPy and files."""

import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from halo_core._build import seeded as _seeded
from halo_core._values.artifacts import Generated, Tensor
from halo_core._values.errors import UsageError
from halo_core._values.tensor_types import ELEMENTS, TensorType

Input = torch.Tensor | Tensor


def type_of(tensor: torch.Tensor) -> TensorType:
    """Return a tensor's type. As text, that is how IREE's tools spell it."""
    for name, element in ELEMENTS.items():
        if f"torch.{element.numpy}" == str(tensor.dtype):
            return TensorType(tuple(tensor.shape), name)
    raise UsageError(f"IREE has no element type for {tensor.dtype}.")


def torch_dtype(type: TensorType) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, ELEMENTS[type.element].numpy)
    return dtype


def from_numpy(array: np.ndarray[Any, Any]) -> torch.Tensor:
    """Convert an array as `torch.from_numpy` does, bf16 and f8 included."""
    raw = torch.from_numpy(array.reshape(-1).view(np.uint8))
    return raw.view(torch_dtype(TensorType.of(array))).reshape(array.shape)


def to_numpy(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    flat = tensor.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().view(type_of(tensor).dtype).reshape(tensor.shape)


def _seeded_params(value: object) -> dict[str, Any]:
    data = value.data if isinstance(value, Tensor) else None
    if not isinstance(data, Generated) or data.function != "halo_core._build.seeded:write_tensor":
        raise UsageError(f"An input is a torch.Tensor or a seeded_tensor(...), not {value!r}.")
    return dict(data.params)


def as_torch(value: Input) -> torch.Tensor:
    """Return the values of a `seeded_tensor(...)`. A `torch.Tensor` is returned as it is."""
    if isinstance(value, torch.Tensor):
        return value
    return from_numpy(_seeded.array(**_seeded_params(value)))


class Examples(NamedTuple):
    """A call's arguments, flattened. Its tensors are the inputs of IREE's function."""

    leaves: Sequence[Any]
    structure: Any

    @classmethod
    def of(cls, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> "Examples":
        return cls(*tree_flatten((tuple(arguments), dict(keywords))))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def holding(
        self, values: Iterable[Any], other: Callable[[Any], Any] = lambda leaf: leaf
    ) -> Any:
        """Return the arguments and the keywords, with `values` in place of the tensors."""
        rest = iter(values)
        leaves = (
            next(rest) if isinstance(one, torch.Tensor) else other(one) for one in self.leaves
        )
        return tree_unflatten(leaves, self.structure)

    def call(
        self, module: Callable[..., Any], tensors: Iterable[torch.Tensor]
    ) -> list[torch.Tensor]:
        """Return the tensors among a module's results, however those are nested."""
        arguments, keywords = self.holding(tensors)
        with torch.no_grad():
            leaves = tree_leaves(module(*arguments, **keywords))
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def run_in_float32(
    module: torch.nn.Module, inputs: Sequence[Input], call: Examples | None = None
) -> list[torch.Tensor]:
    """Run the module with f16 and bf16 widened to f32, and return its results as a flat list.

    Such a reference has no half-precision rounding of its own, and a CPU computes it much faster.
    """
    narrow = [(tensor, tensor.dtype) for tensor in (*module.parameters(), *module.buffers())]
    try:
        for tensor, _ in narrow:
            tensor.data = _widen(tensor.data)
        wide = [_widen(as_torch(value)).clone() for value in inputs]
        return (call or Examples.of(wide, {})).call(module, wide)
    finally:
        for tensor, dtype in narrow:
            tensor.data = tensor.data.to(dtype)


def _save(path: Path, array: np.ndarray[Any, Any]) -> None:
    """Write a `.npy` file through memory, since `np.save` to a file can write short in silence."""
    np.save(buffer := io.BytesIO(), array)
    path.write_bytes(buffer.getbuffer())


def write_input(stem: Path, value: Input) -> dict[str, Any]:
    """Write `value`, and return its entry in the manifest."""
    if not isinstance(value, torch.Tensor):
        return {"seeded": _seeded_params(value)}
    type = type_of(value)
    path = stem.with_suffix(".npy" if type.fits_npy else ".bin")
    if type.fits_npy:
        _save(path, to_numpy(value))
    else:
        path.write_bytes(to_numpy(value).tobytes())
    return {"file": path.name, "type": str(type)}


def write_reference(stem: Path, value: torch.Tensor, most: int, whole_rows: bool) -> dict[str, Any]:
    """Write `value`, or a sample if it has over `most` elements, and return its manifest entry."""
    array = to_numpy(value if type_of(value).fits_npy else value.float())
    if not np.isfinite(array).all():
        raise UsageError(f"PyTorch's {stem.name} is not finite, so it cannot be a reference.")
    if array.size <= most:
        path = stem.with_suffix(".npy")
        _save(path, array)
    else:
        path = stem.with_suffix(".npz")
        index = _sample(array.size, array.shape[-1] if whole_rows else 1, most)
        np.savez_compressed(path, shape=array.shape, index=index, values=array.reshape(-1)[index])
    return {"file": path.name}


def _sample(size: int, row: int, most: int) -> np.ndarray[Any, Any]:
    """Return the flat positions of evenly spaced rows, ending at the last."""
    rows = size // row
    stride = math.ceil(rows / max(1, most // row))
    # A stride that shares a factor with a dimension would never visit some of its positions.
    while math.gcd(stride, rows) != 1:
        stride += 1
    starts = np.arange((rows - 1) % stride, rows, stride) * row
    return starts if row == 1 else starts[:, None] + np.arange(row)
