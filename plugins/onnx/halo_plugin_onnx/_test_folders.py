"""Cases from folders in ONNX's test layout: a model beside `test_data_set_N/*.pb`."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from halo_core import Case, File, Generated, Module, UsageError

_DATA = "test_data_set_*"
_DEPTH = 3  # ONNX's own tests lie at `data/node/test_abs/test_data_set_0`.
_LIMITS = {"atol": 1e-7, "rtol": 1e-3}  # Those of ONNX's backend tests.


def cases(targets: Sequence[str]) -> Iterator[Case]:
    """Yield a case for each data set in the folders."""
    found: dict[Path, list[str]] = {}
    for target in targets:
        for data in _data_sets(Path(target)):
            found.setdefault(data, []).append(target)
    for data, aliases in found.items():
        if model := _model_in(data.parent):
            yield _case(model, data, aliases)


def _data_sets(top: Path) -> list[Path]:
    if top.match(_DATA):
        return [top]
    found = (path for depth in range(_DEPTH) for path in top.glob("*/" * depth + _DATA))
    return sorted(filter(Path.is_dir, found))


def _model_in(folder: Path) -> Path | None:
    """Return `model.onnx` or, as in the ONNX Model Zoo's archives, the only model there is."""
    models = [path for path in folder.glob("*.onnx") if not path.name.startswith(".")]
    if (usual := folder / "model.onnx") in models:
        return usual
    if len(models) > 1:
        raise UsageError(f"{folder} has {len(models)} models; name the one to test model.onnx.")
    return models[0] if models else None


def _case(model: Path, data: Path, aliases: Sequence[str]) -> Case:
    expected = _tensors(data, "output")
    is_alone = len(list(data.parent.glob(_DATA))) == 1
    return Case(
        str(data.parent if is_alone and data.parent.name else data),
        [Module(File(model))],
        inputs=_tensors(data, "input"),
        expected=expected,
        checks={"allclose": _tolerances(data.parent / "data.json")} if expected else {},
        tags={"onnx"},
        aliases={*aliases, str(data)},
    )


def _tensors(data: Path, kind: str) -> list[Generated]:
    count = sum(bool(re.fullmatch(rf"{kind}_\d+\.pb", path.name)) for path in data.iterdir())
    return [
        Generated(f"{__package__}._tensor_files:to_npy", {"source": File(data / f"{kind}_{n}.pb")})
        for n in range(count)
    ]


def _tolerances(path: Path) -> dict[str, float]:
    if not path.is_file():
        return _LIMITS
    try:
        given = json.loads(path.read_bytes())
        return _LIMITS | {k: float(v) for k, v in given.items() if k in ("atol", "rtol")}
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f'{path} is not like {{"atol": 1e-5, "rtol": 1e-3}}: {error}.') from None
