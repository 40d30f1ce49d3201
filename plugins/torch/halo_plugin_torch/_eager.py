"""Running a model in eager PyTorch, on the CPU."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import torch

from halo_core import Call, UsageError
from halo_core.export import from_numpy, to_numpy
from halo_plugin_torch import _models
from halo_plugin_torch._targets import RECIPE

_ONE_AT_A_TIME = threading.Lock()  # Seeds, threads and `sys.path` are the whole process's.


@functools.lru_cache(1)
def _built(path: Path, _version: int) -> _models.Model:
    return _models.build(path)


def _prepared(call: Call) -> Callable[[], list[torch.Tensor]]:
    """Return the call, with the very weights that IREE has: a script may draw others each time."""
    if (path := call.sources[0]).suffix.lower() not in (".pt2", RECIPE):
        raise UsageError("it runs PyTorch's models alone. `halo locate` judges MLIR by it.")
    module, examples, _ = _built(path, path.stat().st_mtime_ns)
    state = dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )
    for _, file in call.parameters:
        with safetensors.safe_open(file, "pt") as weights:
            for key in state.keys() & set(weights.keys()):
                if not torch.equal(state[key], stored := weights.get_tensor(key)):
                    state[key].data = stored
    pairs = zip(call.inputs, examples.tensors, strict=True)
    # IREE's integers are signless, and PyTorch's are not.
    tensors = [from_numpy(array.copy()).to(example.dtype) for array, example in pairs]
    return functools.partial(examples.call, module, tensors)


def compute(call: Call) -> list[Any]:
    with _ONE_AT_A_TIME, contextlib.redirect_stdout(sys.stderr):
        run, before = _prepared(call), torch.get_rng_state()
        with _models.explained("PyTorch cannot run it"):
            results = [*map(to_numpy, run())]
        if not torch.equal(before, torch.get_rng_state()):
            raise UsageError("its results depend on random numbers.")
    return results


def load(call: Call, threads: int) -> Callable[[], object]:
    with _ONE_AT_A_TIME:
        torch.set_num_threads(threads)
        return _prepared(call)
