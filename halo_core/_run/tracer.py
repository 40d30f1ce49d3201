"""The child process that runs a traced program, and judges each dispatch as it ends.

It uses the toolchain's own runtime bindings, and keeps one dispatch's tensors at a time.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from halo_core._iree import tracing
from halo_core._iree.tracing import Buffer
from halo_core._judge.dispatches import DispatchJudge
from halo_core._values.tensor_types import ELEMENTS, TensorType
from halo_core._values.traces import TraceRequest

# Each element type's kind, as IREE's runtime numbers it.
_KINDS = {"si": 0x11, "ui": 0x12, "i": 0x10, "bf": 0x22, "cf": 0x23, "f": 0x21}
_SMALL = ("f8E5M2", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E8M0FNU")


def _element_code(element: str) -> int:
    if element == "i1":
        return 0x13 << 24 | 8
    if element in _SMALL:
        return (0x24 + _SMALL.index(element)) << 24 | 8
    return _KINDS[element.rstrip("0123456789")] << 24 | 8 * ELEMENTS[element].size


class Tracer:
    """Runs the program, and hands its traces to a judge."""

    def __init__(self, request: TraceRequest, runtime: Any) -> None:
        self._request, self._runtime, self._folder = request, runtime, Path(request.folder)
        self._device = runtime.get_device(request.device)
        self._judge = DispatchJudge(request)

    def _read(self, view: Any) -> Buffer:
        runtime, device, size = self._runtime, self._device, view.byte_length
        if not size:
            return b"", view.shape
        if self._request.device.startswith("local"):
            return bytes(view.map().asarray([size], np.dtype("u1"))), view.shape
        kind = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
        usage = runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED
        host, done = device.allocator.allocate_buffer(kind, usage, size), device.create_semaphore(0)
        at = runtime.HalFence.create_at
        device.queue_copy(view.get_buffer(), host, at(done, 0), at(done, 1))
        at(done, 1).wait()
        return bytes(host.map().asarray([size], np.dtype("u1"))), view.shape

    def _on_trace(self, text: str, views: list[Any]) -> None:
        if key := tracing.TraceKey.parse(text):  # The program may have traces of its own.
            self._judge.take(key, [*map(self._read, views)])

    def _tensor(self, type: TensorType, path: str) -> Any:
        runtime, device = self._runtime, self._device
        data = np.fromfile(path, "u1") if path else np.zeros(type.nbytes, "u1")
        kind, usage = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT
        buffer = device.allocator.allocate_buffer_copy(kind, usage, device, data)
        return runtime.HalBufferView(buffer, list(type.shape), _element_code(type.element))

    def run(self) -> None:
        runtime, request = self._runtime, self._request
        instance, sink = runtime.VmInstance(), runtime.HalModuleDebugSink(self._on_trace)
        indexes: dict[str, Any] = {}
        for scope, path in request.parameters:
            indexes.setdefault(scope, runtime.ParameterIndex()).load(path)
        providers = [index.create_provider(scope=scope) for scope, index in indexes.items()]
        modules = [
            runtime.create_hal_module(instance, self._device, debug_sink=sink),
            runtime.create_io_parameters_module(instance, *providers),
            *(runtime.VmModule.mmap(instance, path) for path in request.modules),
        ]
        context = runtime.VmContext(instance, modules=modules)
        function, results = modules[-1].lookup_function(request.function), runtime.VmVariantList(1)
        arguments = runtime.VmVariantList(1)
        for type, path in request.inputs:
            arguments.push_ref(self._tensor(TensorType.parse(type), path))
        done = runtime.HalFence.create_at(self._device.create_semaphore(0), 1)
        for fence in (runtime.HalFence(0), done) if request.is_async else ():
            arguments.push_ref(fence)
        context.invoke(function, arguments, results)
        if request.is_async:
            done.wait()
        for number in range(len(results)):
            if isinstance(scalar := results.get_variant(number), int | float):
                (self._folder / f"{number}.txt").write_text(repr(scalar))
            else:
                raw, _ = self._read(results.get_as_object(number, runtime.HalBufferView))
                (self._folder / f"{number}.trace").write_bytes(raw)


def main() -> None:
    request = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=TraceRequest)
    # The compiler's bindings, which only parse, stay those that are installed.
    package = importlib.import_module("iree")
    package.__path__ = [request.bindings, *package.__path__]
    status = 0
    try:
        Tracer(request, importlib.import_module("iree.runtime")).run()
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # The sink and the context hold each other, which the bindings call a leak.


if __name__ == "__main__":
    main()
