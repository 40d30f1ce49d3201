"""Weights made from what a module declares, so that it can be timed without its real ones."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from halo_core._build.compiling import outline
from halo_core._build.files import fetch, local_in
from halo_core._cache.leases import Leases
from halo_core._cache.store import make_key
from halo_core._iree import parameters
from halo_core._values.artifacts import ANY_SCOPE, Artifact, File, Synthetic, seeded_weights
from halo_core._values.errors import Unavailable, UsageError, nearest
from halo_core._values.programs import LocalFile
from halo_core._values.tensor_types import ELEMENTS, TensorType
from halo_core._values.toolchain import Toolchain

_SPREAD = 0.0173  # Uniform values within this of zero have a standard deviation of 0.01.


def gather(
    leases: Leases, toolchain: Toolchain, scopes: Mapping[str, Sequence[Artifact | Synthetic]]
) -> dict[str, list[LocalFile]]:
    """Return a case's weights as files, by scope. A key that two modules declare is made once."""
    files: dict[str, list[LocalFile]] = {}
    made: set[tuple[str, str]] = set()
    for scope, entry in [(name, entry) for name in scopes for entry in scopes[name]]:
        if not isinstance(entry, Synthetic):
            files.setdefault(scope, []).append(fetch(leases, entry))
            continue
        declared = _declared(leases, toolchain, fetch(leases, entry.source))
        wanted = [scope] if scope != ANY_SCOPE else [s for s in declared if s not in scopes]
        if not any(name in declared for name in wanted):
            within = "" if scope == ANY_SCOPE else f" in the scope {scope!r}"
            hint = nearest(scope, declared) if within else ""
            leases.log.warn(f"no weights are made up: the module declares none{within}.{hint}")
        for name in wanted:
            types = {k: t for k, t in declared.get(name, {}).items() if (name, k) not in made}
            made |= {(name, key) for key in types}
            if types:
                files.setdefault(name, []).extend(_make(leases, toolchain, types, entry))
    return files


def _make(
    leases: Leases, toolchain: Toolchain, texts: Mapping[str, str], entry: Synthetic
) -> Iterator[LocalFile]:
    types = {key: TensorType.parse(text) for key, text in texts.items()}
    if (value := entry.splat) is None:
        yield _seeded(leases, {key: (str(t), *_range(t)) for key, t in types.items()}, entry.seed)
        return
    # The runtime fills with patterns of up to four bytes, so wider elements are written out.
    wide = {key: type for key, type in types.items() if ELEMENTS[type.element].size > 4}
    if narrow := {key: type for key, type in types.items() if key not in wide}:
        yield _splat(leases, toolchain, narrow, value)
    if wide:
        values = {key: _element(key, type, value).item() for key, type in wide.items()}
        yield _seeded(leases, {key: (str(wide[key]), v, v) for key, v in values.items()}, 0)


def _declared(
    leases: Leases, toolchain: Toolchain, source: LocalFile
) -> Mapping[str, Mapping[str, str]]:
    """Return each parameter's type, by scope and key."""

    def read(_: Path) -> dict[str, Any]:
        scopes: dict[str, dict[str, str]] = {}
        for scope, key, type in parameters.declared(
            outline(leases, toolchain, source), packed=True
        ):
            scopes.setdefault(scope, {})[key] = str(type)
        return {"scopes": scopes}

    key = ["declared parameters", source.digest]
    scopes: Mapping[str, Mapping[str, str]] = leases.facts(key, read)["scopes"]
    return scopes


def _range(type: TensorType) -> tuple[float, float]:
    """Bounds that keep most models finite and in range."""
    if type.is_integer:  # A byte is a quantised weight; a wider integer may be an index.
        return {"i8": (-128, 127), "si8": (-128, 127), "ui8": (0, 255)}.get(type.element, (0, 1))
    if sum(size > 1 for size in type.shape) < 2 or type.element == "f8E8M0FNU":
        return _SPREAD / 4, _SPREAD  # It may be a variance, or a scale to divide by.
    return -_SPREAD, _SPREAD


def _seeded(
    leases: Leases, tensors: Mapping[str, tuple[str, float, float]], seed: int
) -> LocalFile:
    recipe = json.dumps({"seed": seed, "tensors": tensors}, sort_keys=True)

    def write(folder: Path) -> None:
        (folder / "recipe.json").write_text(recipe)

    entry = leases.ensure(make_key("tensor", "recipe", recipe), write)
    return fetch(leases, seeded_weights(File(entry.folder / "recipe.json")))


def _splat(
    leases: Leases, toolchain: Toolchain, types: Mapping[str, TensorType], value: float
) -> LocalFile:
    """Return an archive of splats, each of which takes the room of one element."""
    tool, file = toolchain.tool("iree-create-parameters"), "weights.irpa"
    if not tool.is_file():
        raise UsageError(f"{tool.parent} lacks {tool.name}, which makes splats; build that too.")
    lines = [f"{_splat_flag(key, type, value)}\n" for key, type in types.items()]

    def write(folder: Path) -> None:
        flags = folder / "flags.txt"
        flags.write_text("".join(lines), encoding="utf-8")
        done = leases.cache.supervisor.run(
            [tool, f"--flagfile={flags}", f"--output={folder / file}"]
        )
        flags.unlink()
        if done.status:
            raise Unavailable(f"{tool.name} {done.ending}.\n{done.stderr}")

    key = make_key("generate", "splat", lines)
    return local_in(leases.ensure(key, write, "generate", source=tool.name), file, "the splat")


def _splat_flag(key: str, type: TensorType, value: float) -> str:
    """Return the splat as integers with the value's bits, which suits any type."""
    data = _element(key, type, value).tobytes()
    bits = int.from_bytes(data, "little", signed=True)
    return f"--splat={key}={type.size}xi{len(data) * 8}={bits}"


def _element(key: str, type: TensorType, value: float) -> Any:
    import numpy as np

    with np.errstate(all="ignore"):
        element = np.array([value]).astype(type.dtype)
    if not np.isfinite(element).all() or (type.is_integer and element.item() != int(value)):
        raise UsageError(f"the splat {value:g} does not fit the weight {key}, which is {type}.")
    return element
