"""The Python API, and the fields with which a case speaks for itself."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import halo, plugin

import halo_core
from halo_core import Case, File, Module, UsageError

RIGHT = {"inputs": ["4xf32=1 2 3 4"], "expected": ["4xf32=2 4 6 8"]}


def double(name="toy.a", **fields):
    return Case(name, [Module(File("double.mlir"))], **{**RIGHT, **fields})


def test_importing_halo_leaves_the_api_unloaded():
    code = "import sys, halo_core; print({'halo_core._api', 'numpy', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_list_cases_gives_what_the_command_does():
    option = plugin("double('toy.a', tags=['slow'])", "double('toy.b')")
    rows = halo_core.list_cases("toy", plugins="toy.py", tags="not slow", matrix=True)
    assert rows == halo("list", "toy", option, "-m", "not slow", "--matrix").records


def test_check_returns_records_in_order_and_keeps_them():
    records = halo_core.check(double("toy.b", expected=["4xf32=1"]), double(), jobs=2)
    assert [(r["case"], r["outcome"]) for r in records] == [("toy.b", "fail"), ("toy.a", "pass")]
    (run,) = Path("data/history").iterdir()
    kept = [json.loads(line) for line in run.read_text().splitlines()]
    assert sorted(kept, key=lambda record: record["case"]) == records[::-1]


def test_bench_times_a_one_off_case():
    (record,) = halo_core.bench(Path("double.mlir"), launches=2, devices="cpu", **RIGHT)
    assert record["outcome"] == "pass"
    assert len(record["metrics"]["latency"]["samples"]) == 2


def test_compare_takes_each_side():
    (same,) = halo_core.compare(double())
    assert same["verdict"] == "same"
    (other,) = halo_core.compare(double(), head_flags=["--iree-no-such-flag"], budget=1)
    assert other["outcome"] == "error"
    assert "--iree-no-such-flag" in other["message"]


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (["double.mlir"], {"device": "cpu"}, "Did you mean devices"),
        (["double.mlir"], {"timeout": 0}, "above 0"),
        ([["double.mlir"]], {}, "a target is"),
        (["no.such.case"], {}, "no case matches"),
        ([double(requires=["hip"])], {}, "nothing would run"),
        ([double(expectations={"xfial": []})], {}, "the case toy.a: unknown key 'xfial'"),
    ],
)
def test_wrong_usage_raises(targets, options, message):
    with pytest.raises(UsageError, match=message):
        halo_core.check(*targets, **options)


def test_options_come_before_a_case_s_own_device_and_sku():
    def place(**options):
        (record,) = halo_core.check(double(device="cpu-sync", sku="bench1"), **options)
        return record["device"], record["machine"]["sku"]

    assert place() == ("cpu-sync", "bench1")
    assert place(devices=["cpu"], sku="bench2") == ("cpu", "bench2")


def test_no_command_takes_a_case_past_its_last_stage():
    cases = [double(f"toy.{stage}", last_stage=stage) for stage in ("compile", "check")]
    records = halo_core.bench(*cases)
    assert [(r["outcome"], r["stage"]) for r in records] == [("pass", "compile"), ("pass", "check")]


def test_finite_false_never_excuses_a_comparison():
    nan = {"inputs": ["4xf32=nan"], "finite": False}
    free, held = halo_core.check(double(expected=[], **nan), double("toy.b", **nan))
    assert (free["outcome"], held["outcome"]) == ("pass", "fail")
    assert "NaN" in free["warnings"][0]


def test_a_lab_s_golden_comes_after_a_case_s_own():
    case = double(expectations={"golden": {"toy.a": {"default": {"cpu": {"dispatches": 0}}}}})
    assert halo_core.check(case)[0]["outcome"] == "fail"
    lab = Path("lab.toml")
    lab.write_text('[golden."toy.a".default]\ncpu.dispatches = 1')
    assert halo_core.check(case, expectations=lab)[0]["outcome"] == "pass"
    lab.write_text('[golden."toy.a".default]\n"*".latency = 1')
    with pytest.raises(UsageError, match="one device or SKU"):
        halo_core.check(case, expectations=lab)
