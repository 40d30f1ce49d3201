"""From an ONNX model to MLIR and a parameter archive, with a toolchain's `iree-import-onnx`."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from onnx.external_data_helper import uses_external_data

from halo_core import HaloError, UsageError
from halo_plugin_onnx import _dimensions, _model

_SCOPE = "model"
_LOG_LIMIT = 1500
# With this flag, which early releases lack, the weights stay out of protobuf and its 2 GiB limit.
_LARGE_MODEL, _HUGE = "--large-model", 1 << 30
# By default IREE computes doubles as floats, but still declares them as the function's doubles.
_KEEP_F64 = "--iree-input-demote-f64-to-f32=false"
_ELEMENTS = {
    **{f"INT{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"FLOAT8{name}": f"f8{name}" for name in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ")},
    "BOOL": "i1",
    "BFLOAT16": "bf16",
    "FLOAT16": "f16",
    "FLOAT": "f32",
    "DOUBLE": "f64",
    "COMPLEX64": "cf64",
    "COMPLEX128": "cf128",
}
# The importer's errors seldom say which node they are about, but its frames do.
_RUN_IMPORTER = """
import runpy, sys, traceback
from iree.compiler.ir import Operation
plain = Operation.get_asm  # With locations, each operation keeps the name of its node.
Operation.get_asm = lambda op, **options: plain(op, **options | {"enable_debug_info": True})
try:
    runpy.run_module("iree.compiler.tools.import_onnx", run_name="__main__")
except Exception as error:
    nodes = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [f"at the operator {node.op_type}: " for node in nodes if hasattr(node, "op_type")]
    sys.exit("".join(places[-1:]) + f"{type(error).__name__}: {error}")
"""
_NOT_IREES_FAULT = re.compile(r"^(ModuleNotFound|Import)Error: .*", re.M)


def to_mlir(
    folder: Path,
    sources: Sequence[Path],
    dims: Mapping[str, int | None],
    shapes: Sequence[Sequence[int]],
    python: Sequence[str],
) -> None:
    """Write `module.mlir`, `module.json` and, if the model has large weights, `model.irpa`."""
    model, files = _model.load(sources)
    _dimensions.fix(model, dims, shapes)
    model = _model.upgraded(model)
    _model.name_weights_apart(model)
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node {number}"
    model.graph.name = model.graph.name or "main"
    (folder / "module.json").write_text(json.dumps(_about(model)))
    flags = ["-o", str(folder / "module.mlir")]
    if _model.large_weights(model):
        flags += ["--externalize-params", f"--num-elements-threshold={_model.LARGE}"]
        flags += [f"--params-scope={_SCOPE}", f"--save-params-to={folder / _SCOPE}.irpa"]
    if (
        sum(path.stat().st_size for path in sources) > _HUGE
        and _LARGE_MODEL in _run_importer(python, "--help").stdout
    ):
        flags.append(_LARGE_MODEL)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        staged = Path(name, "model.onnx")
        _stage(model, files, staged)
        del model
        done = _run_importer(python, str(staged), *flags)
    if done.returncode:
        raise _error(done.returncode, done.stderr.strip())


def _run_importer(python: Sequence[str], *arguments: str) -> subprocess.CompletedProcess[str]:
    argv = [*python, "-W", "ignore", "-c", _RUN_IMPORTER, *arguments]
    return subprocess.run(argv, capture_output=True, errors="replace")


def _about(model: onnx.ModelProto) -> dict[str, object]:
    """Return the types of the module's arguments, and the flags without which it cannot run."""
    inputs = _model.arguments(model)
    elements = {value.type.tensor_type.elem_type for value in (*inputs, *model.graph.output)}
    flags = [_KEEP_F64] if onnx.TensorProto.DOUBLE in elements else []
    return {"arguments": list(map(_type, inputs)), "flags": flags}


def _type(value: onnx.ValueInfoProto) -> str | None:
    """Return a tensor's type as IREE's tools spell it, if they can."""
    tensor = value.type.tensor_type
    element = _ELEMENTS.get(onnx.TensorProto.DataType.Name(tensor.elem_type))
    sizes = (str(d.dim_value) if d.HasField("dim_value") else "?" for d in tensor.shape.dim)
    return "x".join([*sizes, element]) if element and tensor.HasField("shape") else None


def _stage(model: onnx.ModelProto, files: Mapping[str, Path], path: Path) -> None:
    """Save a model with copies of its external data, since the importer refuses links."""
    copies = {location: f"data{number}" for number, location in enumerate(files)}
    for location, copy in copies.items():
        shutil.copyfile(files[location], path.with_name(copy))
    for weight in filter(uses_external_data, model.graph.initializer):
        for entry in weight.external_data:
            if entry.key == "location":
                entry.value = copies[entry.value]
    path.write_bytes(model.SerializeToString())


def _error(status: int, log: str) -> Exception:
    """Return what halo takes for the machine's fault, the user's or, as a `HaloError`, IREE's."""
    if status == -signal.SIGKILL or re.search("MemoryError|std::bad_alloc", log):
        return MemoryError()
    for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(number) in log:
            return OSError(number, os.strerror(number))
    if found := _NOT_IREES_FAULT.search(log):
        return UsageError(f"the toolchain's importer cannot start: {found[0]}")
    crash = f"its importer crashed ({signal.strsignal(-status)}). " if status < 0 else ""
    return HaloError(crash + " ".join(log.split())[:_LOG_LIMIT])
