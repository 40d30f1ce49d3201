"""Jobs on which a verdict is easily false: a pass that is none, or a failure that is none."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest
from planting import miscompiling
from support import DOUBLE, IREE, RIGHT, build_folder, halo, plugin, timer, write

import halo_core
from halo_core import Case, File, Generated, Module, Tensor, UsageError
from halo_core._judge.comparator import fixed, judge
from halo_core._values.expectations import Xfail

LOG = DOUBLE.replace("arith.addf %x, %x", "math.log %x")
WRONG_INPUT = 'for a; do shift; case "$a" in --input=*) a=--input={};; esac; set -- "$@" "$a"; done'


def check(source, command=halo_core.check, **options):
    (record,) = command(write("m.mlir", source), **options)
    return record


@pytest.mark.parametrize(
    ("given", "wanted", "outcome", "is_weak"),
    [
        ("-1 0 1 1", "nan -inf 0 0", "pass", False),
        ("1 0 -1 1", "nan -inf 0 0", "fail", False),
        ("1 1 1 1", "nan 0 0 0", "fail", False),
        ("0 0 -1 0", "-inf -inf -inf -inf", "fail", False),
        ("-1 -1 0 0", "nan nan -inf -inf", "pass", True),
    ],
)
def test_nan_and_infinity_match_only_themselves(given, wanted, outcome, is_weak):
    record = check(LOG, inputs=f"4xf32={given}", expected=f"4xf32={wanted}")
    assert record["outcome"] == outcome
    assert any("cannot fail" in text for text in record["warnings"]) == is_weak


def test_infinity_is_a_warning_only_where_the_result_is_ignored_or_the_inputs_are_shapes():
    record = check(LOG, halo_core.bench, launches=1, inputs="4xf32=0", expected="(ignored)")
    assert record["outcome"] == "pass" and "NaN or infinite" in record["warnings"][-1]
    record = check(LOG, halo_core.bench, launches=1, inputs="4xf32")
    assert record["outcome"] == "unchecked" and "latency" in record["metrics"]
    assert check(LOG, halo_core.bench, inputs="4xf32=0")["outcome"] == "unchecked"
    assert check(LOG, inputs="4xf32")["outcome"] == "unchecked"
    assert check(LOG, inputs="4xf32", reference="none")["outcome"] == "fail"


def test_a_bare_number_is_rounded_to_the_results_type():
    source = "func.func @main(%x: f32) -> f32 {\n%y = arith.mulf %x, %x : f32\nreturn %y : f32\n}"
    assert check(source, inputs="111.111", expected="12345.654")["outcome"] == "pass"
    assert check(source, inputs="111.111", expected="12345.66")["outcome"] == "fail"


def test_a_wrong_shape_fails_unless_the_function_could_never_return_the_reference():
    dynamic = check(DOUBLE.replace("4x", "?x"), inputs="3xf32=1", expected="4xf32=2")
    assert (dynamic["outcome"], dynamic["stage"]) == ("fail", "check")
    assert check(DOUBLE, inputs="4xf32=1", expected="3xf32=2")["cause"] == "usage"


def test_a_packed_result_is_read():
    source = """func.func @main(%x: tensor<8xi8>) -> tensor<8xi4> {
      %y = arith.trunci %x : tensor<8xi8> to tensor<8xi4>
      return %y : tensor<8xi4>
    }"""
    given = "8xi8=0 1 2 7 -8 -1 17 3"
    assert check(source, inputs=given, expected="8xi4=0 1 2 7 -8 -1 1 3")["outcome"] == "pass"
    assert check(source, inputs=given, expected="8xi4=0 1 2 7 -8 -1 1 2")["outcome"] == "fail"
    assert check(source, inputs=given, outputs="@y.npy")["outcome"] == "pass"
    assert np.load("y.npy").tolist() == [0, 1, 2, 7, -8, -1, 1, 3]


@pytest.mark.slow
def test_with_no_reference_the_sides_are_held_against_each_other():
    three = "%c = arith.constant dense<3.0> : tensor<4xf32>\n%y = arith.mulf %x, %c"
    write("triple.mlir", DOUBLE.replace("%y = arith.addf %x, %x", three))
    for name, value in (("a", 3.0), ("b", 3.0000003), ("c", 3.3)):
        flag = miscompiling("3.000000e+00", value).removeprefix("--flag=")
        build_folder(name, iree_compile=f'set -- "$@" "{flag}"', iree_benchmark_module=timer(1))
    job = ("triple.mlir", "--input=4xf32=1", "--reference=none")
    found = halo("bisect", *job, "--good=a", "--via=b", "--bad=c")
    assert [record["head"]["outcome"] for record in found.records[:-1]] == ["fail", "pass"]
    assert (found.records[-1]["symptom"], found.records[-1]["first_bad"]) == ("wrong", "c")
    write("all.jsonl", found.out)
    report = halo("report", "all.jsonl", records=False)
    assert "became wrong in c" in report.out and "skipped" not in report.err


def test_rounding_is_no_difference_and_one_wrong_element_is():
    base = np.random.default_rng(0).normal(size=100_000).astype("f4")
    assert judge(base * (1 + 1e-5), fixed(base, "f32", 1e-3)).answer == "right"
    head = base.copy()
    head[7] += 0.1
    assert (
        "1 of 100000 elements are wrong; at [7]" in judge(head, fixed(base, "f32", 1e-3)).sentence
    )
    assert judge(np.arange(999).clip(1), fixed(np.arange(999), "i64", 0)).answer == "wrong"


def test_strict_makes_no_answer_an_error():
    job = ("compare", "double.mlir", *RIGHT, "--always-measure", "--budget=1e-6")
    assert halo(*job, "--strict", status=3).record["verdict"] == "inconclusive"


def test_the_most_specific_golden_wins_in_any_order():
    for order in itertools.permutations([("cpu", 3), ("sync", 4), ("cpu-sync", 5), ("box", 6)], 3):
        goldens = {"golden": {"a.b": {"default": {on: {"dispatches": n} for on, n in order}}}}
        module, call = Module(File("double.mlir")), {"inputs": ["4xf32=1"]}
        case = Case("a.b", [module], expectations=goldens, last_stage="compile", **call)
        (record,) = halo_core.check(case, devices="cpu-sync", sku="box")
        assert record["gates"][0]["golden"] == max(n for _, n in order)


def test_xfails_take_plain_text_and_release_candidates():
    rule = Xfail(cases=("a",), stage="run", reason="r", match="expected ')'", iree=">=3.12,<3.13")
    assert rule.explains("run", "error: expected ')'") and not rule.explains("run", "other")
    assert rule.applies([], "default", "3.12.0rc20260101")
    assert not rule.applies([], "default", "3.13.0rc20260301")


def test_no_option_is_dropped_and_no_value_gets_past_the_api():
    twice = ("--head-variant=O1", "--head-variant=O3")
    assert "O1 and O3" in halo("compare", "double.mlir", *twice, status=2).err
    for wrong in ({"threshold": 2}, {"launches": 1.5}, {"atol": -1}, {"offline": "no"}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            halo_core.compare("double.mlir", **wrong)


def test_a_flags_value_is_a_file_only_where_it_can_be_one():
    write("input", "")
    tool = write("tool", "#!/bin/sh\ncat\n")
    tool.chmod(0o755)
    flags = ["--compile-from=input", f"--iree-hal-preprocess-executables-with={tool.absolute()}"]
    call = {"inputs": "4xf32=3", "expected": "4xf32=6"}
    assert check(DOUBLE, flags=flags[1], **call)["outcome"] == "pass"
    write("tool", "#!/bin/sh\nsed s/arith.addf/arith.mulf/\n")
    assert "is 9, expected 6" in check(DOUBLE, flags=flags[1], **call)["message"]
    assert flags[0] in check(DOUBLE, flags=flags[0], **call)["steps"][0]["argv"]


def test_lowered_input_has_no_count_of_dispatches():
    flags = ["--iree-hal-target-backends=llvm-cpu", "--compile-to=hal", "-o", "hal.mlir"]
    subprocess.run([IREE.tool("iree-compile"), "double.mlir", *flags], check=True)
    assert "dispatches" not in halo("compile", "hal.mlir").record["metrics"]


@pytest.mark.parametrize("blocks", [4, 16])
def test_a_limit_on_file_size_is_an_error_and_leaves_nothing_wrong(cache, blocks):
    under = ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh"]
    assert check(LOG, inputs="4xf32=1")["outcome"] == "pass"
    run = halo("check", "double.mlir", *RIGHT, under=under, status=3)
    assert run.record["exhausted"] and "too large" in run.record["message"]
    assert halo("check", "double.mlir", *RIGHT).record["outcome"] == "pass"


def test_what_a_generator_wrote_short_is_not_kept(cache, monkeypatch):
    monkeypatch.syspath_prepend(".")
    write("gen.py", "def make(to): (to / 'x.bin').write_bytes(open('source', 'rb').read())")
    data = Tensor("4xf32", Generated("gen:make"))
    for size, outcome in ((8, "error"), (16, "pass")):
        Path("source").write_bytes(bytes(size))
        case = Case("a.b", [Module(File("double.mlir"))], inputs=[data])
        assert halo_core.check(case)[0]["outcome"] == outcome


def test_bisect_blames_no_release_for_the_machine():
    full = '[ "$1" = module.mlir ] && { echo No space left on device >&2; exit 1; }'
    (
        build_folder("a"),
        build_folder("b", iree_compile=full),
        build_folder("c", iree_run_module="exit 1"),
    )
    run = halo("bisect", "double.mlir", *RIGHT, "--good=a", "--via=b", "--bad=c", status=3)
    assert "No space left" in run.err and "became" not in run.err


def test_reports_are_written_whatever_becomes_of_the_terminal_and_are_never_stale():
    write("s.xml", "earlier")
    job = ("check", "double.mlir", RIGHT[0], "--expected_output=4xf32=0", "--junit=s.xml")
    halo(*job, under=["sh", "-c", '"$@" 2>&1 | true', "sh"], records=False)
    assert 'failures="1"' in Path("s.xml").read_text()
    halo(*job, "--device=nowhere", status=2)
    assert not Path("s.xml").read_text()


def test_a_case_can_skip_with_a_reason():
    option = plugin("double('toy.a', overrides={'sync': {'skip': 'it needs threads.'}})")
    records = halo("check", "toy", option, "--device=cpu", "--device=cpu-sync").records
    assert {r["outcome"]: r["message"] for r in records} == {
        "pass": "",
        "skip": "it needs threads.",
    }


def test_a_pass_is_remembered_only_for_the_same_bytes_references_and_limits():
    call = {"inputs": "4xf32=1", "expected": "4xf32=2.01"}
    first, again = (check(DOUBLE, atol=0.1, **call) for _ in range(2))
    assert first["outcome"] == again["outcome"] == "pass" and first["checks"] == again["checks"]
    assert check(DOUBLE, atol=0.001, **call)["outcome"] == "fail"
    assert check(DOUBLE, atol=0.1, inputs="4xf32=1", expected="4xf32=3")["outcome"] == "fail"
    build_folder(iree_run_module=WRONG_INPUT.format("4xf32=5"))
    assert check(DOUBLE, atol=0.1, iree="build", **call)["outcome"] == "fail"
