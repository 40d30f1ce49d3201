"""The hooks' specifications, which `halo_core.hookspecs` offers."""

from collections.abc import Iterable, Sequence

import pluggy

from halo_core._values.cases import Case, Variant
from halo_core._values.commands import Command, RunnerScheme
from halo_core._values.devices import Device
from halo_core._values.importers import Importer
from halo_core._values.references import Reference
from halo_core._values.results import Check, Fetcher, Metric, Result
from halo_core._values.toolchain import Toolchain

hookimpl = pluggy.HookimplMarker("halo")
_hookspec = pluggy.HookspecMarker("halo")


@_hookspec
def halo_cases(targets: Sequence[str]) -> Iterable[Case]:
    """Yield cases. Take `targets` to build them from a path or a shape on the command line.

    @hookimpl
    def halo_cases():
        yield Case("toy.abs", [Module(File("abs.mlir"))], inputs=["f32=-2"], expected=["f32=2"])
    """
    raise NotImplementedError


@_hookspec
def halo_devices() -> Iterable[Device]:
    """Yield devices. This runs on every command, so it must not probe hardware.

    @hookimpl
    def halo_devices():
        flags = ["--iree-hal-target-device=hip", "--iree-rocm-target=gfx1150"]
        yield Device("hip-gfx1150", "hip", tags={"hip", "gfx1150"}, compile_flags=flags)
    """
    raise NotImplementedError


@_hookspec
def halo_fetchers() -> Iterable[Fetcher]:
    """Yield ways to get artifacts, one for each URL scheme.

    @hookimpl
    def halo_fetchers():
        yield Fetcher("lab", lambda url: Download(url.replace("lab://", "https://example.org/")))
    """
    raise NotImplementedError


@_hookspec
def halo_variants(case: Case, device: Device, toolchain: Toolchain) -> Iterable[Variant]:
    """Yield the ways in which this case can be compiled for this device.

    @hookimpl
    def halo_variants(device):
        if "cpu" in device.tags:
            yield Variant("tiled", ["--iree-opt-data-tiling"])
    """
    raise NotImplementedError


@_hookspec
def halo_checks() -> Iterable[Check]:
    """Yield ways to judge outputs. A case picks one by name and gives its options.

    @hookimpl
    def halo_checks():
        def mean_error(output, limit):
            return Finding(abs(output.actual - output.expected).mean(), limit)

        yield Check("mean_error", mean_error)
    """
    raise NotImplementedError


@_hookspec
def halo_metrics(result: Result) -> Iterable[Metric]:
    """Yield figures for one job's record.

    @hookimpl
    def halo_metrics(result):
        if result.latency_ms:
            yield Metric("calls_per_second", 1000 / result.latency_ms, "1/s", better="higher")
    """
    raise NotImplementedError


@_hookspec
def halo_references() -> Iterable[Reference]:
    """Yield ways to compute a case's right outputs, which `--reference NAME` chooses.

    @hookimpl
    def halo_references():
        yield Reference("numpy-abs", lambda call: [abs(call.inputs[0])], version="1")
    """
    raise NotImplementedError


@_hookspec
def halo_importers() -> Iterable[Importer]:
    """Yield ways to turn other formats into MLIR. A file with such a suffix is then a target.

    @hookimpl
    def halo_importers():
        yield Importer(".toy", "halo_plugin_toy.importing:to_mlir", reference="toy-runtime")
    """
    raise NotImplementedError


@_hookspec
def halo_commands() -> Iterable[Command]:
    """Yield subcommands. Only an installed plugin can, since `--plugin` follows the command.

    @hookimpl
    def halo_commands():
        yield Command("count", "halo_plugin_toy.counting:command")
    """
    raise NotImplementedError


@_hookspec
def halo_runners() -> Iterable[RunnerScheme]:
    """Yield ways to reach other machines, which `--on SCHEME://...` chooses.

    @hookimpl
    def halo_runners():
        yield RunnerScheme("docker", lambda on: ["docker", "exec", "-i", on[9:], "sh", "-c"])
    """
    raise NotImplementedError
