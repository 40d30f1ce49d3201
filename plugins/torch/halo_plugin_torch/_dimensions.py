"""Sizing a model's example inputs, from `--dim` and from the shapes of the user's own."""

import inspect
from collections.abc import Mapping, Sequence

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from halo_core import UsageError
from halo_plugin_torch._models import Model

Axis = tuple[int, int]  # An input's position among the tensors, and an axis of it.

_TOKENS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")


def _input_names(model: Model) -> list[str]:
    arguments, keywords = model.examples.holding(model.examples.tensors)
    taken = inspect.signature(model.module.forward).parameters.values()
    names = [
        one.name for one in taken if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
    ]
    names += (f"input{number}" for number in range(len(names), len(arguments)))
    return [
        name + keystr(path)
        for name, value in [*zip(names, arguments, strict=False), *keywords.items()]
        for path, leaf in tree_leaves_with_path(value)
        if isinstance(leaf, torch.Tensor)
    ]


def _axes(model: Model) -> dict[str, list[Axis]]:
    """Return the axes that each name for `--dim` stands for."""
    inputs = [*enumerate(zip(_input_names(model), model.examples.tensors, strict=True))]
    batch = next((tensor.shape[:1] for _, (_, tensor) in inputs if tensor.ndim), None)
    axes = {
        "batch": [(n, 0) for n, (_, tensor) in inputs if tensor.shape[:1] == batch],
        "sequence": [
            (n, 1) for n, (name, tensor) in inputs if name in _TOKENS and tensor.ndim == 2
        ],
        **{f"{name}:{a}": [(n, a)] for n, (name, tensor) in inputs for a in range(tensor.ndim)},
    }
    return {name: own for name, own in axes.items() if own}


def resized(tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Return a tensor that is cut or repeated along an axis, so that its values stay valid."""
    return tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])


def sized(
    model: Model, dims: Mapping[str, int | None], shapes: Sequence[Sequence[int]]
) -> tuple[list[torch.Tensor], set[Axis]]:
    """Return the example tensors at their sizes, and the axes that are to stay dynamic."""
    tensors, axes, names = model.examples.tensors, _axes(model), _input_names(model)
    takes = "; ".join(f"{name} {list(one.shape)}" for name, one in zip(names, tensors, strict=True))
    if len(shapes) > len(tensors) or any(
        len(s) != t.ndim for s, t in zip(shapes, tensors, strict=False)
    ):
        raise UsageError(f"the inputs do not fit it: it takes {takes}.")
    if unknown := [name for name in dims if name not in axes]:
        raise UsageError(f"it has no dimension {unknown[0]}, only {', '.join(axes)}.")
    sizes = {axis: size for name, size in dims.items() for axis in axes[name] if size is not None}
    for number, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            if sizes.setdefault((number, axis), size) != size:
                raise UsageError(f"--dim and the input give {names[number]}:{axis} two sizes.")
    for (number, axis), size in sizes.items():
        if tensors[number].shape[axis] != size:
            tensors[number] = resized(tensors[number], axis, size)
    return tensors, {axis for name, size in dims.items() if size is None for axis in axes[name]}
