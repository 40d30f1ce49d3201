"""The sources of a graph's weights: a seed, a published file, or the module itself."""

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import safetensors
import safetensors.torch
import torch

from halo_core._build import seeded as _seeded
from halo_core._values.errors import UsageError, nearest
from halo_core.export._tensors import from_numpy, type_of

Range = tuple[float, float]


class Stored(NamedTuple):
    """A weight's key and element type in its file."""

    key: str
    dtype: torch.dtype


@contextlib.contextmanager
def no_weights() -> Iterator[None]:
    """Build modules whose parameters take no memory, while their buffers keep real values."""

    def to_meta(_: torch.nn.Module, __: str, value: torch.nn.Parameter) -> torch.nn.Parameter:
        return value if value.is_meta else torch.nn.Parameter(value.to("meta"), value.requires_grad)

    hook: Any = to_meta  # torch's annotation forgets that a hook may return a replacement.
    with torch.nn.modules.module.register_module_parameter_registration_hook(hook):
        yield


def _assign(tensor: torch.Tensor, value: torch.Tensor) -> None:
    """Give `tensor` a value, on any device, keeping its identity so that tied weights stay tied."""
    if tensor.is_meta:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        torch.utils.swap_tensors(  # type: ignore[no-untyped-call]
            tensor, torch.nn.Parameter(value, requires_grad=False) if is_parameter else value
        )
    else:
        tensor.data = value


def move_off_meta(module: torch.nn.Module) -> None:
    """Move `meta` parameters to CPU memory that is never touched, and so costs nothing."""
    for parameter in module.parameters():
        if parameter.is_meta:
            _assign(parameter, torch.empty_like(parameter, device="cpu"))


def save(weights: Mapping[str, torch.Tensor], path: Path) -> None:
    """Write a `.safetensors` file. Only a view of another weight is copied in memory for that."""
    tensors, storages = {}, set()
    for name, tensor in weights.items():
        is_shared = (storage := tensor.untyped_storage().data_ptr()) in storages
        tensors[name] = (
            tensor.detach().clone().contiguous() if is_shared else tensor.detach().contiguous()
        )
        storages.add(storage)
    path.touch()
    mode = path.stat().st_mode  # The library's own file is for its owner alone.
    safetensors.torch.save_file(tensors, path)
    path.chmod(mode)


@attrs.frozen
class Seeded:
    """Parameters from a seed, scaled like an initialised network. Buffers stay in the graph.

    `ranges` maps a glob of parameter names to `(low, high)`, or to a function of the parameter
    that gives them. The first match wins. Integer parameters need one.
    """

    seed: int = 0
    ranges: Mapping[str, Range | Callable[[torch.Tensor], Range]] = attrs.field(factory=dict)

    def value(self, module: torch.nn.Module, name: str) -> torch.Tensor:
        """Return one parameter's values, exactly as halo gives them to the compiled graph."""
        type, low, high = self._recipe(module, name)
        return from_numpy(_seeded.array(type, low, high, self.seed, name))

    def fill(self, module: torch.nn.Module, names: Collection[str] | None = None) -> None:
        """Give the module's parameters their values: all of them, or those in `names`."""
        for name, parameter in module.named_parameters():
            if names is None or name in names:
                _assign(parameter, self.value(module, name))

    def _recipe(self, module: torch.nn.Module, name: str) -> tuple[str, float, float]:
        parameter = module.get_parameter(name)
        type = str(type_of(parameter))
        for pattern, bounds in self.ranges.items():
            if fnmatchcase(name, pattern):
                return type, *(bounds(parameter) if callable(bounds) else bounds)
        if not parameter.is_floating_point():
            raise UsageError(f"{name} is {type}: give it a range, with Seeded(ranges=...).")
        if isinstance(module.get_submodule(name.rpartition(".")[0]), torch.nn.Embedding):
            return type, -1.0, 1.0
        if parameter.ndim > 1:
            bound = float(f"{math.prod(parameter.shape[1:]) ** -0.5:.4g}")
            return type, -bound, bound
        return (type, -0.1, 0.1) if name.endswith("bias") else (type, 0.8, 1.2)

    def _stored(self, names: Sequence[str], tensor: torch.Tensor) -> Stored | None:
        return Stored(names[0], tensor.dtype) if isinstance(tensor, torch.nn.Parameter) else None

    def _load(self, module: torch.nn.Module, used: Mapping[str, torch.Tensor]) -> None:
        self.fill(module, used)

    def _write(
        self, module: torch.nn.Module, used: Mapping[str, torch.Tensor], folder: Path
    ) -> dict[str, Any]:
        tensors = {name: self._recipe(module, name) for name in sorted(used)}
        text = json.dumps({"seed": self.seed, "tensors": tensors}).replace("], ", "],\n")
        (folder / "weights.json").write_text(text + "\n", encoding="utf-8")
        return {"recipe": "weights.json"}


@attrs.frozen
class Published:
    """Trained weights in the `.safetensors` file at `url`, of which `copy` is a local copy.

    `key` turns a parameter's name into the file's key. Where the file's element type is not the
    module's, the graph converts.
    """

    url: str
    copy: str | os.PathLike[str]
    key: Callable[[str], str] = str

    def _open(self) -> Any:
        return safetensors.safe_open(os.fspath(self.copy), "pt")

    def _stored(self, names: Sequence[str], tensor: torch.Tensor) -> Stored | None:
        with self._open() as file:
            keys = file.keys()
            key = next((key for key in map(self.key, names) if key in keys), None)
            if key is None:
                if not isinstance(tensor, torch.nn.Parameter):
                    return None
                wanted = self.key(names[0])
                raise UsageError(f"{self.copy} has no key {wanted!r}.{nearest(wanted, keys)}")
            stored = file.get_tensor(key)
        if stored.shape != tensor.shape:
            raise UsageError(f"{key} is {type_of(stored)}, and the module needs {type_of(tensor)}.")
        return Stored(key, stored.dtype)

    def _load(self, module: torch.nn.Module, used: Mapping[str, torch.Tensor]) -> None:
        with self._open() as file:
            for key, tensor in used.items():
                _assign(tensor, file.get_tensor(key).to(tensor.dtype))

    def _write(
        self, module: torch.nn.Module, used: Mapping[str, torch.Tensor], folder: Path
    ) -> dict[str, Any]:
        with Path(self.copy).open("rb") as file:
            return {"url": self.url, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


@attrs.frozen
class Own:
    """The module's present weights, written beside the graph."""

    def _stored(self, names: Sequence[str], tensor: torch.Tensor) -> Stored | None:
        return Stored(names[0], tensor.dtype)

    def _load(self, module: torch.nn.Module, used: Mapping[str, torch.Tensor]) -> None:
        """Do nothing, since the module has its weights already."""

    def _write(
        self, module: torch.nn.Module, used: Mapping[str, torch.Tensor], folder: Path
    ) -> dict[str, Any]:
        save(used, folder / "weights.safetensors")
        return {"file": "weights.safetensors"}


Weights = Seeded | Published | Own
