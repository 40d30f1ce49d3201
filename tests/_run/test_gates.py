"""Goldens. Times here are scripted, and far enough off that no load on the machine excuses them."""

import sys

import pytest
from saved import timed
from support import RIGHT, build_folder, halo, plugin, write

from halo_core import Metric
from halo_core._run import gates
from halo_core._system import contention
from halo_core._values.errors import Failure, Unavailable
from halo_core._values.expectations import Golden


def goldens(text, case="double.mlir", before=""):
    write("lab.toml", f'{before}\n[golden."{case}".default]\n{text}\n')
    return "--expectations=lab.toml"


def statuses(record):
    return {row["metric"]: row["status"] for row in record["gates"]}


def test_a_count_is_an_exact_upper_limit():
    met = halo("compile", "double.mlir", goldens("cpu.dispatches = 1"))
    assert statuses(met.record) == {"dispatches": "pass"}
    assert "dispatches ok" in met.err and "no golden: size." in met.err
    size = met.record["metrics"]["binary_size"]["value"]
    over = halo("compile", "double.mlir", goldens(f"cpu.binary_size = {size - 1}"), status=1)
    assert f"binary_size is {size} B, against a golden of {size - 1}" in over.record["message"]


def test_a_missing_golden_is_shown_and_another_skus_time_is_not_used():
    run = halo("bench", "double.mlir", *RIGHT, "--launches=1", goldens("mi300x.latency = 1e-9"))
    assert run.record["gates"] == []
    assert "no golden" in run.err


def test_a_slow_time_is_measured_again_before_it_fails():
    tools = build_folder(iree_benchmark_module=timed(500))
    run = halo(
        "bench", "double.mlir", *RIGHT, tools, "--sku=box", goldens("box.latency = 2"), status=1
    )
    assert statuses(run.record) == {"latency": "fail"}
    assert len(run.record["metrics"]["latency"]["samples"]) == 20


def test_a_time_cannot_be_given_for_a_whole_device():
    arguments = ("bench", "double.mlir", *RIGHT, "--launches=1", "--sku=box")
    assert "as box.latency" in halo(*arguments, goldens("cpu.latency = 1"), status=2).err


def test_a_skus_golden_beats_the_devices():
    both = goldens("box.dispatches = 9\ncpu.dispatches = 0")
    run = halo("check", "double.mlir", *RIGHT, "--sku=box", both)
    assert statuses(run.record) == {"dispatches": "improved"}
    assert "a large improvement" in run.err


def test_misspelt_names_are_pointed_out():
    err = halo("compile", "double.mlir", goldens("cpu.dispatchs = 0"), status=2).err
    assert 'lab.toml, golden."double.mlir".default.cpu.dispatchs' in err
    assert "Did you mean dispatches?" in err
    write("lab.toml", '[golden."double.mlir".defualt]\ncpu.dispatches = 0')
    assert "Did you mean default?" in halo("compile", "double.mlir", "--expectations=lab.toml").err


def test_an_xfail_for_wrong_numbers_does_not_excuse_a_golden():
    rule = '[[xfail]]\ncase = "toy.a"\nstage = "check"\nreason = "wrong numbers"'
    lab = goldens("cpu.dispatches = 0", "toy.a", rule)
    assert (
        halo("check", "toy.a", plugin("double('toy.a')"), lab, status=1).record["outcome"] == "fail"
    )


class TestNoise:
    @pytest.fixture
    def judge(self, monkeypatch):
        def run(first, more, *, busy=0.0, on_cpu=True, metric="latency", golden=10.0):
            monkeypatch.setattr(contention.Watch, "share", lambda _: busy)

            def metrics(samples):
                middle = sorted(samples)[len(samples) // 2]
                return {
                    "latency": Metric("latency", middle, "ms", samples=samples),
                    "rate": Metric("rate", 100 / middle, "token/s", "higher"),
                }

            limit = Golden(case="a", variant="default", on="box", metric=metric, value=golden)
            again = metrics(first + more)
            return gates.judge([limit], metrics(first), lambda _: again, on_cpu=on_cpu)

        return run

    @pytest.mark.parametrize("metric", ["latency", "rate"])
    @pytest.mark.parametrize(
        ("first", "more", "status"),
        [
            ([10.9] * 5, [99] * 15, "pass"),
            ([15] * 5, [10] * 15, "pass"),
            ([11.2] * 5, [11.2] * 15, "fail"),
            ([15] * 5, [10, 15, 20] * 5, "noisy"),
            ([5] * 5, [], "improved"),
        ],
    )
    def test_an_idle_machine(self, judge, metric, first, more, status):
        verdict = judge(first, more, metric=metric)
        assert verdict.rows[0].status == status
        assert type(verdict.problem) is {"fail": Failure, "noisy": Unavailable}.get(
            status, type(None)
        )

    def test_a_busy_machine_is_neither_a_failure_nor_a_pass(self, judge):
        problem = judge([20] * 5, [20] * 15, busy=0.5).problem
        assert isinstance(problem, Unavailable)
        assert "too noisy" in str(problem) and "50% of the processor" in str(problem)

    @pytest.mark.parametrize(
        ("time", "busy", "on_cpu"), [(50, 0.5, True), (200, 1.0, True), (20, 0.5, False)]
    )
    def test_a_load_excuses_only_what_it_could_cause(self, judge, time, busy, on_cpu):
        assert isinstance(judge([time] * 5, [time] * 15, busy=busy, on_cpu=on_cpu).problem, Failure)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the load")
def test_the_load_is_that_of_others_on_halos_own_cores(monkeypatch):
    def stat(busy, idle):
        write(
            "stat",
            f"cpu 9 9 9 9 9 9 9 9\ncpu0 {busy} 0 0 {idle} 0 0 0 0\ncpu1 {9 * busy} 0 0 0 0 0 0 0",
        )

    monkeypatch.setattr(contention, "_STAT", write("stat", ""))
    monkeypatch.setattr(contention.os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(contention.os, "sysconf", lambda _: 100)
    own = iter([(0, 0, 0, 0), (1, 0, 2, 0)])
    monkeypatch.setattr(contention.os, "times", lambda: next(own))
    stat(0, 0)
    watch = contention.Watch()
    stat(800, 200)
    assert watch.share() == pytest.approx(0.5)
