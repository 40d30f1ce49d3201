"""`halo profile`, on real runs. No test holds a time against a limit: the work differs by far."""

import json
import random
from pathlib import Path

import programs
import pytest
from support import DOUBLE, RIGHT, build_folder, halo, plugin, write

from halo_core._commands.profile.costs import Cost
from halo_core._commands.profile.roofs import Roofs
from halo_core._iree import cards
from halo_core._iree.profiler import Span
from halo_core._search.dispatch_times import in_equal_parts, shared_times

SQUARES = ("squares.mlir", "--input=512x512xf32=0.01")
# A matmul in a loop of `%n` passes, then a sum. The rows are dynamic.
LOOP = """
func.func @main(%x: tensor<?x64xf32>, %w: tensor<64x64xf32>, %n: i32) -> tensor<?x64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = arith.index_cast %n : i32 to index
  %y = scf.for %i = %c0 to %end step %c1 iter_args(%a = %x) -> tensor<?x64xf32> {
    %b = linalg.matmul ins(%a, %w : tensor<?x64xf32>, tensor<64x64xf32>)
      outs(%x : tensor<?x64xf32>) -> tensor<?x64xf32>
    scf.yield %b : tensor<?x64xf32>
  }
  %z = arith.addf %y, %x : tensor<?x64xf32>
  return %z : tensor<?x64xf32>
}
"""
LOOPED = ("loop.mlir", "--input=32x64xf32=1", "--input=64x64xf32=0.01", "--input=7")


@pytest.fixture(autouse=True)
def _programs():
    write("squares.mlir", programs.with_square_matmul(512))
    write("loop.mlir", LOOP)


def flops(row):
    """Return the arithmetic of one execution, which the rate and the time give back."""
    return pytest.approx(row["gflops"] * row["ms"] * 1e6 / row["calls"])


@pytest.mark.parametrize("device", ["cpu", "cpu-sync"])
def test_the_table_has_each_dispatch_with_its_operands_and_rates(device):
    run = halo("profile", *SQUARES, f"--device={device}", "--launches=3")
    record, (top, *others) = run.record, run.record["dispatches"]
    assert (record["kind"], record["method"], len(others)) == ("profile", "in-run", 2)
    assert (top["operation"], top["calls"], flops(top)) == ("matmul", 1, 2 * 512**3)
    assert top["operands"] == "512x512xf32 -> 512x512xf32"
    assert top["gigabytes"] * top["ms"] * 1e6 == pytest.approx(2 * 4 * 512**2)
    shares = [row["share"] for row in record["dispatches"]]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) + record["outside_share"] == pytest.approx(1)
    assert top["ms"] == pytest.approx(top["share"] * record["latency_ms"])
    assert top["bound"] == "compute" and "vector_common_parallel" in top["config"]
    assert top["limit_share"] == pytest.approx(min(top["gflops"] / record["peak_gflops"], 1))
    assert top["source"].startswith("line ") and "peak memory: " in run.err
    (matmuls,) = record["operations"]
    assert matmuls["ms"] == pytest.approx(sum(row["ms"] for row in record["dispatches"]))
    assert top["name"] in run.err and "outside dispatches" in run.err


def test_a_loop_of_dynamic_shape_has_its_real_calls_and_a_trace():
    extra = ("--benchmark-flag=--benchmark_min_time=3x", "--trace=out/t.json", "-o", "top")
    record = halo("profile", *LOOPED, "--launches=1", *extra).record
    rows = {row["operation"]: row for row in record["dispatches"]}
    assert (rows["matmul"]["calls"], rows["elementwise"]["calls"]) == (7, 1)
    assert rows["matmul"]["ms"] > 0 and rows["matmul"]["gflops"] is None
    assert "gets no file: it takes scalars or dynamic shapes" in " ".join(record["warnings"])
    title, *slices = json.loads(Path("out/t.json").read_text())["traceEvents"]
    assert title["args"] == {"name": "loop.mlir on cpu"}
    assert [event["cat"] for event in slices] == ["matmul"] * 7 + ["elementwise"]
    assert {event["ph"] for event in slices} == {"X"} and slices[0]["ts"] == 0


def test_a_call_with_more_dispatches_than_the_profiler_holds_loses_none():
    looped = ("loop.mlir", "--input=512x64xf32=1", "--input=64x64xf32=0.01", "--input=1500")
    record = halo("profile", *looped, "--device=cpu-sync", "--launches=1").record
    calls = {row["operation"]: row["calls"] for row in record["dispatches"]}
    assert (record["method"], calls) == ("in-run", {"matmul": 1500, "elementwise": 1})


def test_a_profile_that_always_drops_events_is_not_used():
    option = build_folder()
    dropped = '{"record_type":"diagnostic","category":"truncated_chunk"}'
    tool = f"#!/bin/sh\necho '{dropped}' > \"${{3#--output=}}\""
    write("build/tools/iree-profile", tool).chmod(0o755)
    run = halo("profile", *SQUARES, option, "--launches=1")
    assert run.record["method"] == "alone" and "faster than the profiler can record" in run.err


@pytest.mark.parametrize(
    ("case", "operation", "expected"),
    [
        ("conv.1x16x16x16x32x3x3_f32", "conv", 2 * 16 * 16 * 16 * 32 * 9),
        ("conv.2x8x8x16x16x3x3_f32_nchw_stride2", "conv", 2 * 2 * 8 * 8 * 16 * 16 * 9),
        ("matmul.48x32x64_f32_batch4", "matmul", 2 * 4 * 48 * 32 * 64),
        ("attention.2x128x77x64_f16", "attention", 4 * 2 * 128 * 77 * 64),
    ],
)
@pytest.mark.slow
def test_arithmetic_is_counted(case, operation, expected):
    rows = halo("profile", case, "--launches=1").record["dispatches"]
    (row,) = (row for row in rows if row["operation"] == operation)
    assert row["gflops"] * row["ms"] * 1e6 == pytest.approx(expected, rel=0.01)


def test_two_modules_may_use_one_dispatch_name():
    write("a.mlir", f"module @a {{{DOUBLE}}}")
    write(
        "b.mlir",
        """
        module @b {
          func.func private @a.main(tensor<4xf32>) -> tensor<4xf32>
          func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
            %y = call @a.main(%x) : (tensor<4xf32>) -> tensor<4xf32>
            %z = call @a.main(%y) : (tensor<4xf32>) -> tensor<4xf32>
            %r = arith.mulf %z, %z : tensor<4xf32>
            return %r : tensor<4xf32>
          }
        }
        """,
    )
    modules = "[Module(File(HERE / 'a.mlir')), Module(File(HERE / 'b.mlir'))]"
    option = plugin(f"Case('toy.two', {modules}, inputs=['4xf32=1'], expected=['4xf32=16'])")
    rows = halo("profile", "toy.two", option, "--launches=1").record["dispatches"]
    assert len({row["name"] for row in rows}) == 1
    assert sorted((row["module"], row["calls"]) for row in rows) == [(1, 2), (2, 1)]


def test_the_top_dispatches_are_cases_for_bench():
    record = halo("profile", *SQUARES, "--launches=1", "-o", "top", "--top=1").record
    (file,) = Path("top").iterdir()
    assert record["bench"] == ["halo", "bench", str(file.absolute()), "--device=cpu"]
    assert halo(*record["bench"][1:], "--launches=1").record["metrics"]["dispatches"]["value"] == 1
    (row,) = halo("profile", file, "--launches=1").record["dispatches"]
    assert flops(row) == 2 * 512**3  # Nothing was folded away.
    assert "is not empty" in halo("profile", *SQUARES, "-o", "top", status=2).err


def test_without_a_profiler_dispatches_are_timed_alone():
    run = halo("profile", *SQUARES, build_folder(), "--launches=1", "--trace=t.json")
    assert run.record["method"] == "alone" and "the build lacks iree-profile" in run.err
    assert "512x512x512" in run.record["dispatches"][0]["name"]
    assert all(row["ms"] > 0 for row in run.record["dispatches"])
    assert "laid end to end" in Path("t.json").read_text()


def test_a_profiler_that_fails_gives_way_and_what_cannot_be_timed_is_unknown():
    option = build_folder()
    write("build/tools/iree-profile", "#!/bin/sh\nexit 1").chmod(0o755)
    run = halo("profile", *LOOPED, option, "--launches=1")
    assert run.record["method"] == "alone" and "the profiler failed" in run.err
    assert [(row["ms"], row["share"]) for row in run.record["dispatches"]] == [(None, None)] * 2
    assert "unknown" in run.err


@pytest.mark.releases
def test_an_old_release_is_profiled_alone():
    record = halo("profile", "conv.1x16x16x16x32x3x3_f32", "--iree=3.2.0", "--launches=1").record
    assert record["method"] == "alone"
    assert flops(record["dispatches"][0]) == 2 * 16 * 16 * 16 * 32 * 9


def test_a_wrong_case_is_not_profiled():
    run = halo("profile", "double.mlir", RIGHT[0], "--expected_output=4xf32=0", status=1)
    assert (run.record["outcome"], run.record["stage"]) == ("fail", "check")
    assert (run.record["method"], run.record["dispatches"]) == (None, [])
    assert "halo locate double.mlir" in run.err


def test_a_saved_profile_goes_into_every_report():
    halo("profile", "double.mlir", *RIGHT, "--launches=1", "--json=p.jsonl", records=False)
    run = halo("report", "p.jsonl", "--markdown=p.md", "--junit=p.xml", records=False)
    assert "elementwise_4_f32" in run.out and "elementwise_4_f32" in Path("p.md").read_text()
    assert 'tests="1" failures="0"' in Path("p.xml").read_text()


def test_parallel_time_is_split_evenly_and_counted_once():
    spans = [Span(0, 4, 1, "a"), Span(2, 6, 1, "b"), Span(10, 11, 1, "c")]
    assert shared_times(spans) == [3, 3, 1]
    chance = random.Random(0)
    for _ in range(100):
        starts = sorted(chance.choices(range(50), k=12))
        spans = [Span(start, start + chance.randrange(9), 1, "a") for start in starts]
        covered = {moment for span in spans for moment in range(span.start_ms, span.end_ms)}
        assert sum(shared_times(spans)) == pytest.approx(len(covered))


def test_repetitions_that_ran_other_dispatches_are_not_cut_apart():
    def spans(names):
        return [Span(n, n + 1, 1, name) for n, name in enumerate(names)]

    assert [len(part) for part in in_equal_parts(spans("abba"), 2)] == [2, 2]
    assert in_equal_parts(spans("abaa"), 2) is in_equal_parts(spans("aba"), 2) is None


def test_a_dispatch_is_bound_by_the_roof_that_takes_it_longest():
    roofs = Roofs({32: 100, 16: 800}, 10, 40)
    assert roofs.place(Cost("", 1e9, 1e7), 20) == (0.5, "compute")
    assert roofs.place(Cost("", 1e9, 1e8, bits=16), 40) == (0.25, "memory")
    assert roofs.place(Cost("", 0, 4e6), 1) == (pytest.approx(0.1), "memory")
    assert roofs.place(Cost(), 1) == (None, None)
    assert cards.peaks(cards.sku("AMD Instinct MI300X VF"))[-1] == 5300
