"""A case's further timed calls reach its metrics, each measured on its own inputs."""

import pytest
from support import build_folder, halo, plugin, timer

from halo_core import Case, File, Module, UsageError

CASE = "double('toy.a', timed_calls={'short': ['2xf32=7']})"
METRIC = """
@hookimpl
def halo_metrics(result):
    for name, samples in result.call_samples_ms.items():
        yield Metric(name, min(samples), "ms", samples=samples)
"""


def test_each_call_has_its_own_samples():
    script = f'case "$*" in *=2xf32=*) {timer(2)};; esac\n{timer(5)}'
    iree = build_folder(iree_benchmark_module=script)
    metrics = halo("bench", "toy", plugin(CASE, code=METRIC), iree, "--launches=3").record[
        "metrics"
    ]
    assert (metrics["latency"]["value"], metrics["short"]["samples"]) == (5, [2, 2, 2])


def test_a_call_needs_every_input():
    with pytest.raises(UsageError, match="the call short needs 1 input"):
        Case("toy.a", [Module(File("double.mlir"))], inputs=["4xf32=1"], timed_calls={"short": []})
