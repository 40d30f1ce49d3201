"""Declare a case from a folder that `halo_core.export` wrote. Only the manifest is read."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from halo_core._values.artifacts import Artifact, File, Tensor, Url, seeded_tensor, seeded_weights
from halo_core._values.cases import Case, Module
from halo_core._values.errors import UsageError
from halo_core._values.results import ROUNDING

FORMAT = 1
MANIFEST = "manifest.json"
GRAPH = "model.mlir.xz"


def exported_case(
    name: str,
    folder: str | os.PathLike[str],
    *,
    flags: Iterable[str] | Mapping[str, Iterable[str]] = (),
    **fields: Any,
) -> Case:
    """Return the case in `folder`. `flags` are its module's, and `fields` its own."""
    folder = Path(folder)
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']}, and this halo reads {FORMAT}")
        exported: dict[str, Any] = {
            "modules": [Module(File(folder / GRAPH), flags)],
            "function": manifest["function"],
            "parameters": {s: _weights(folder, e) for s, e in manifest["parameters"].items()},
            "inputs": [_value(folder, entry) for entry in manifest["inputs"]],
            "expected": [entry and _value(folder, entry) for entry in manifest["expected"]],
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{name}: {folder / MANIFEST} is not a usable export: {error}") from error
    fields = exported | fields
    if not fields.get("checks") and any(value is not None for value in fields["expected"]):
        fields["checks"] = {ROUNDING: {}}
    return Case(name, **fields)


def _weights(folder: Path, entry: Mapping[str, str]) -> Artifact:
    if "recipe" in entry:
        return seeded_weights(File(folder / entry["recipe"]))
    return Url(entry["url"], entry["sha256"]) if "url" in entry else File(folder / entry["file"])


def _value(folder: Path, entry: Mapping[str, Any]) -> File | Tensor:
    if "seeded" in entry:
        return seeded_tensor(**entry["seeded"])
    file = File(folder / entry["file"])
    return Tensor(entry["type"], file) if file.path.suffix == ".bin" else file
