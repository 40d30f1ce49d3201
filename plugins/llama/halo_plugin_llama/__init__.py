"""Llama for halo: prefill and decode, in f16 and fp8, with tokens per second."""

from collections.abc import Iterator

from halo_core import Case, Device, Metric, Result, Variant, hookimpl
from halo_plugin_llama import _exported, _upstream


@hookimpl
def halo_cases() -> Iterator[Case]:
    yield from _exported.cases()
    yield from _upstream.cases()


@hookimpl
def halo_variants(case: Case, device: Device) -> Iterator[Variant]:
    if case.name.startswith("llama.") and "hip" in device.tags:
        yield Variant("data_tiling", ["--iree-dispatch-creation-data-tiling"])


@hookimpl
def halo_metrics(result: Result) -> Iterator[Metric]:
    tokens = result.case.info.get("tokens") if result.case.name.startswith("llama.") else None
    if tokens and result.latency_ms:
        yield Metric(
            "tokens_per_second",
            1000 * tokens / result.latency_ms,
            "tokens/s",
            better="higher",
            samples=[1000 * tokens / latency for latency in result.latency_samples_ms],
        )
