"""A script or a model of the hub as a small file, the recipe, which says how to build it."""

import ast
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from halo_core import File, Generated, Url, UsageError

RECIPE = ".torch"

_FILE = f"model{RECIPE}"
_SCRIPT = re.compile(r"(.+\.py):(\w+)")
_HUB = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?/?")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".json")  # What a named folder counts for.


def resolve(target: str) -> Generated | None:
    if found := _HUB.fullmatch(target):
        config = Url(f"{target.rstrip('/')}/config.json")
        given = {"repository": found[1], "revision": found[2], "config": config}
        return Generated(f"{__name__}:from_hub", given) / _FILE
    if not (found := _SCRIPT.fullmatch(target)):
        return None
    if not (script := Path(found[1]).absolute()).is_file():
        raise UsageError(f"{found[1]} does not exist.")
    files = [*map(File, _dependencies(script))]
    params = {"script": str(script), "name": found[2], "files": files}
    return Generated(f"{__name__}:from_script", params) / _FILE


def _dependencies(script: Path) -> list[Path]:
    """Return a script, the modules beside it that it imports, and the files that those name."""
    found = [script]
    for path in found:
        if path.suffix == ".py":
            named = dict.fromkeys(_named(path, script.parent))
            found += [file for file in named if os.path.isfile(file) and file not in found]  # noqa: PTH113
    return found


def _named(path: Path, root: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not Python: {error}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                folder = path.parents[level - 1] if level else root
                for part in filter(None, f"{module}.{alias.name}".split(".")):
                    yield from (folder / f"{part}.py", (folder := folder / part) / "__init__.py")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if "\0" in node.value or not node.value.strip("./"):
                continue
            for start in (path.parent, Path.cwd()):
                yield (file := start / os.path.expanduser(node.value))  # noqa: PTH111
                if os.path.isfile(file / "config.json"):  # noqa: PTH113
                    yield from sorted(one for one in file.iterdir() if one.suffix in _WEIGHTS)


def from_script(folder: Path, script: str, name: str, files: Sequence[Path]) -> None:
    """Write a recipe that changes whenever one of the script's files does."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    (folder / _FILE).write_text(json.dumps({"script": script, "name": name, "files": digests}))


def from_hub(folder: Path, repository: str, revision: str | None, config: Path) -> None:
    """Write a recipe that is pinned to the commit which the hub has now."""
    from huggingface_hub import hf_hub_download

    commit = Path(hf_hub_download(repository, "config.json", revision=revision)).parent.name
    (folder / _FILE).write_text(json.dumps({"repository": repository, "commit": commit}))
