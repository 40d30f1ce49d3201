"""Llama for halo: prefill, decode and generation, with tokens per second.

Every command imports this module, so the rest is imported when it is needed.
"""

from collections.abc import Iterator, Sequence

from halo_core import Case, Check, Device, Metric, Result, Variant, hookimpl
from halo_plugin_llama import _texts


@hookimpl
def halo_cases(targets: Sequence[str]) -> Iterator[Case]:
    from halo_plugin_llama import _exported, _generate, _upstream

    yield from _exported.cases()
    yield from _generate.cases(targets)
    yield from _upstream.cases()


@hookimpl
def halo_checks() -> Iterator[Check]:
    yield Check("same_text", _texts.same_text)


@hookimpl
def halo_variants(case: Case, device: Device) -> Iterator[Variant]:
    if case.name.startswith("llama.") and "hip" in device.tags:
        yield Variant("data_tiling", ["--iree-dispatch-creation-data-tiling"])


@hookimpl
def halo_metrics(result: Result) -> Iterator[Metric]:
    if not result.latency_ms or not result.case.name.startswith("llama."):
        return
    from statistics import median

    info, calls = result.case.info, result.call_samples_ms
    if "tokens" in info:
        yield _rate("tokens_per_second", info["tokens"], result.latency_samples_ms)
    if samples := calls.get("first_token"):
        yield Metric("time_to_first_token", median(samples), "ms", samples=samples)
    if samples := calls.get("decode"):
        yield _rate("decode_tokens_per_second", info["new_tokens"] - 1, samples)


def _rate(name: str, tokens: int, samples_ms: Sequence[float]) -> Metric:
    from statistics import median

    rates = [1000 * tokens / sample for sample in samples_ms]
    value = 1000 * tokens / median(samples_ms)
    return Metric(name, value, "tokens/s", better="higher", samples=rates)
