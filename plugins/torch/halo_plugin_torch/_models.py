"""Building the model that a `.pt2` file or a recipe stands for, with its example inputs."""

import contextlib
import importlib.util
import json
import random
import sys
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram

from halo_core import HaloError, UsageError
from halo_core.export import Examples
from halo_plugin_torch import _torchvision


class Model(NamedTuple):
    module: torch.nn.Module
    examples: Examples
    program: ExportedProgram | None = None  # If it is exported already.


def build(path: Path) -> Model:
    # A model may print, and halo's own standard output may be its records.
    with contextlib.redirect_stdout(sys.stderr):
        if path.suffix.lower() == ".pt2":
            return _saved(path)
        _torchvision.tolerate_mismatch()
        recipe = json.loads(path.read_bytes())
        if "script" in recipe:
            return _from_script(Path(recipe["script"]), recipe["name"])
        from halo_plugin_torch import _hub

        with explained("the model cannot be loaded from the hub"):
            module, inputs = _hub.load(recipe["repository"], recipe["commit"])
        return Model(module.eval(), Examples.of((), inputs))


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """Give an error of the user's code or of PyTorch's in a few lines, with its place."""
    try:
        yield
    except (HaloError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        others = ("/torch/", "/halo_", "<", "/contextlib.py")
        own = [frame for frame in frames if not any(part in frame.filename for part in others)]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        cause = " ".join(str(error).split())[:600].rstrip(".")
        raise UsageError(f"{what}{place}: {type(error).__name__}: {cause}.") from None


def _saved(path: Path) -> Model:
    if not zipfile.is_zipfile(path):
        raise UsageError("it is not a file of torch.export.save, or it is cut short.")
    with explained("PyTorch cannot load it"), path.open("rb") as file:
        program = torch.export.load(file)
    if not program.example_inputs:
        raise UsageError("it was saved without its example inputs.")
    return Model(program.module(), Examples.of(*program.example_inputs), program)


def _from_script(script: Path, name: str) -> Model:
    """Call the user's function with every generator seeded, so that it builds one model."""
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    spec = importlib.util.spec_from_file_location(f"halo_script_{script.stem}", script)
    assert spec and spec.loader
    before, sys.path = set(sys.modules), [str(script.parent), *sys.path]
    sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
    try:
        with explained(f"{script.name} raised an error"):
            exec(compile(script.read_bytes(), script, "exec"), vars(loaded))
            if not callable(function := getattr(loaded, name, None)):
                raise UsageError(f"{script.name} has no function {name}.")
            return _unpacked(function(), name)
    finally:
        sys.path.remove(str(script.parent))
        # Another script may have modules of the same names beside it, and this one's may be edited.
        for key in sys.modules.keys() - before - {spec.name}:
            file = Path(vars(sys.modules[key]).get("__file__") or "/")
            if file.is_relative_to(script.parent) and "site-packages" not in file.parts:
                del sys.modules[key]


def _unpacked(built: Any, name: str) -> Model:
    module, *given = built if isinstance(built, tuple | list) and built else [built]
    if not isinstance(module, torch.nn.Module) or len(given) not in (1, 2):
        raise UsageError(
            f"{name} must return a module and its example inputs: a tensor, a tuple of arguments, "
            "a dict of keywords, or a tuple and a dict."
        )
    keywords = given.pop() if isinstance(given[-1], Mapping) else {}
    arguments = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    return Model(module.eval(), Examples.of(arguments, keywords))
