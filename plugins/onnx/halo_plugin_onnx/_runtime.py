"""Running a model in ONNX Runtime, on the CPU."""

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from halo_core import Call, Operation, UsageError
from halo_plugin_onnx import _model

_OLDEST_OPSET = 7  # That ONNX Runtime has operators for.
_PREFIX = "torch.onnx."  # Of a node's attributes, once it is imported.
_RANDOM = re.compile("Random|Bernoulli|Multinomial|Dropout")


def compute(call: Call) -> list[Any]:
    """Return the outputs of the graph as it is written, since a rewrite may change its numbers."""
    model, files = _read(call)
    with _explained():
        run = _prepared(model, files, call.inputs, _unoptimised())
        results = list(map(_array, run()))
        drawn = {node.op_type for node in _model.nodes(model) if _RANDOM.match(node.op_type)}
        again = map(_array, run()) if drawn else results
    if any(a.tobytes() != b.tobytes() for a, b in zip(results, again, strict=True)):
        raise UsageError(
            f"the results depend on random numbers, from {', '.join(sorted(drawn))}. To run the "
            "model unjudged, give --expected_output='(ignored)' for each result."
        )
    return results


def _unoptimised() -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # Other jobs run beside it.
    return options


def compute_node(operation: Operation) -> list[Any]:
    """Return the outputs of one imported node, which is made into a model again."""
    kind, given = operation.name.removeprefix("onnx."), operation.attributes
    own = {key.removeprefix(_PREFIX): value for key, value in given.items() if _PREFIX in key}
    if kind == "Constant" and "value" in own:
        return [own["value"]]
    if _RANDOM.match(kind) and kind != "Dropout":
        raise UsageError("its results are random.")
    names = [f"x{n}" * (array is not None) for n, array in enumerate(operation.operands)]
    arrays = {name: a for name, a in zip(names, operation.operands, strict=True) if name}
    outputs = [f"y{number}" for number in range(operation.result_count)]
    attributes: Any = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in own.items()
        if not isinstance(value, list) or value
    }
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in arrays.items()
    ]
    node = helper.make_node(kind, names, outputs, **attributes)
    graph = helper.make_graph([node], kind, inputs, [onnx.ValueInfoProto(name=y) for y in outputs])
    opsets = [helper.make_opsetid("", given["torch.onnx_meta.opset_version"])]
    version = max(
        helper.find_min_ir_version_for(opsets), given.get("torch.onnx_meta.ir_version", 0)
    )
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
    with _explained():
        return list(map(_array, _prepared(model, {}, [*arrays.values()], _unoptimised())()))


def load(call: Call, threads: int) -> Callable[[], object]:
    """Return a function that makes the call, with ONNX Runtime's default optimisations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with _explained():
        return _prepared(*_read(call), call.inputs, options)


def _read(call: Call) -> tuple[onnx.ModelProto, Mapping[str, Path]]:
    if call.sources[0].suffix.lower() != ".onnx":
        raise UsageError("it runs .onnx files alone.")
    model, files = _model.load(call.sources)
    return _model.upgraded(model) if _model.opset(model) < _OLDEST_OPSET else model, files


def _prepared(
    model: onnx.ModelProto, files: Mapping[str, Path], inputs: Sequence[Any], options: Any
) -> Callable[[], Any]:
    options.log_severity_level = 4  # Its errors are raised too.
    if files:
        buffers = [np.memmap(path, np.uint8, "r") for path in files.values()]
        sizes = [len(buffer) for buffer in buffers]
        options.add_external_initializers_from_files_in_memory(list(files), buffers, sizes)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    pairs = zip(_model.arguments(model), inputs, strict=True)
    feeds = {value.name: _value(array, value) for value, array in pairs}
    return functools.partial(session.run_with_ort_values, None, feeds)


def _value(array: Any, value: onnx.ValueInfoProto) -> Any:
    """Return an input in the model's type: IREE's integers are signless, and ONNX's are not."""
    element = value.type.tensor_type.elem_type
    typed = np.array(array, order="C").astype(helper.tensor_dtype_to_np_dtype(element), copy=False)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(typed, element)


def _array(value: Any) -> Any:
    """Return a result, from its bytes: ONNX Runtime has no NumPy type for bf16 or f8."""
    if not value.is_tensor():
        raise UsageError("the model returns something other than tensors.")
    array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.dtype.hasobject or array.nbytes != value.tensor_size_in_bytes():
        raise UsageError(f"the model returns {value.data_type()}, which halo cannot compare.")
    ctypes.memmove(array.ctypes.data, value.data_ptr() if array.size else 0, array.nbytes)
    return array


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Give ONNX Runtime's errors, which have no common base, as one line each."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime") and type(error) is not RuntimeError:
            raise
        cause = " ".join(str(error).split()).rstrip(".")
        raise UsageError(f"{cause}. `--reference interpreter` may serve instead.") from None
