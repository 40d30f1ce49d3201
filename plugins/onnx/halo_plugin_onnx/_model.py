"""Reading an ONNX file, with the tensors that it keeps in other files."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, version_converter
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from halo_core import UsageError

LARGE = 1024  # A weight of this many elements becomes a parameter.

_LIMIT = 2 << 30  # Protobuf's.
_OPSET = 17  # IREE lowers many operators from this version alone.
_LFS = b"version https://git-lfs"


def read(path: Path) -> onnx.ModelProto:
    """Return a model without its external data."""
    if path.stat().st_size >= _LIMIT:
        raise UsageError("it is over ONNX's limit of 2 GiB, so it is not an ONNX model.")
    data = path.read_bytes()
    if data.startswith(_LFS):
        raise UsageError("it is a Git LFS pointer, not the model. Run `git lfs pull`.")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise UsageError("it is not an ONNX model, or it is cut short.")
    return model


def external_files(path: Path) -> list[str]:
    """Return the files that hold a model's external data, relative to its folder."""
    return _locations(read(path))


def load(sources: Sequence[Path]) -> tuple[onnx.ModelProto, dict[str, Path]]:
    """Return a model, and its files by location. Only its large weights are left in those.

    halo's files may be links, or lie apart in its cache, which ONNX's own loader refuses.
    """
    model = read(sources[0])
    files = dict(zip(_locations(model), sources[1:], strict=True))
    large = {weight.name for weight in large_weights(model)}
    for tensor in filter(uses_external_data, _tensors(model)):
        path, start, length = _extent(tensor, files)
        if tensor.name not in large:
            with path.open("rb") as file:
                file.seek(start)
                tensor.raw_data = file.read(length)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model, files


def large_weights(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [weight for weight in model.graph.initializer if math.prod(weight.dims) >= LARGE]


def name_weights_apart(model: onnx.ModelProto) -> None:
    """Rename large weights that IREE's importer would give one key, as it does `w:0` and `w_0`."""
    seen, names = set(), {}
    for number, weight in enumerate(large_weights(model)):
        if (key := re.sub(r"[\W_]", "", weight.name)) in seen:
            names[weight.name] = f"halo_weight_{number}"
        seen.add(key)
    graphs = [
        model.graph,
        *(g for n in nodes(model) for a in n.attribute for g in (a.g, *a.graphs)),
    ]
    for graph in graphs if names else ():
        for value in (*graph.initializer, *graph.input, *graph.output, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]


def arguments(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that a caller gives. Old models list their weights as inputs too."""
    weights = {weight.name for weight in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def opset(model: onnx.ModelProto) -> int:
    own = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    return max(own, default=_OPSET)


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model at an opset that IREE lowers, or as it is if ONNX cannot convert it."""
    if opset(model) >= _OPSET or model.functions:  # The converter would drop the functions.
        return model
    try:
        return version_converter.convert_version(model, _OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return model


def _locations(model: onnx.ModelProto) -> list[str]:
    external = filter(uses_external_data, _tensors(model))
    return sorted({ExternalDataInfo(tensor).location for tensor in external})


def _extent(tensor: onnx.TensorProto, files: Mapping[str, Path]) -> tuple[Path, int, int]:
    """Return the file, the offset and the length of a tensor's data, which must be there."""
    info = ExternalDataInfo(tensor)
    path, start = files[info.location], info.offset or 0
    width = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    length = info.length or math.prod(tensor.dims) * width
    if (size := path.stat().st_size) < start + length:
        raise UsageError(
            f"its external data, {info.location}, is cut short: it has {size:,} bytes, and "
            f"{tensor.name} ends at {start + length:,}."
        )
    return path, start, length


def nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yield every node, those of subgraphs and functions included."""
    waiting = [model.graph.node, *(function.node for function in model.functions)]
    while waiting:
        for node in waiting.pop():
            yield node
            waiting += [graph.node for a in node.attribute for graph in (a.g, *a.graphs)]


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for attribute in (attribute for node in nodes(model) for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for graph in (attribute.g, *attribute.graphs):
            yield from graph.initializer
