"""Which dispatch `halo compare` blames: on real runs, and on seeded samples."""

import functools
import random
from pathlib import Path

import programs
import pytest
from support import build_folder, halo, plugin, write

import halo_core
from halo_core._commands.compare import attribution
from halo_core._commands.compare import text as comparisons
from halo_core._commands.compare.attribution import Samples, explain
from halo_core._commands.compare.record import Comparison, Side
from halo_core._iree.dispatches import Dispatch, without_shared_target

LARGE = """
    @hookimpl
    def halo_variants():
        yield Variant("large", modules=[Module(File("large.mlir"))])
"""


def compare_squares(*arguments, status):
    """Compare programs of which one does 32,768 times the work in one matmul."""
    write("small.mlir", programs.with_square_matmul(16))
    write("large.mlir", programs.with_square_matmul(512))
    job = ("small.mlir", "--input=512x512xf32=0.01", "--device=cpu-sync", plugin(code=LARGE))
    ignored = ("--expected_output=(ignored)",) * 2
    return halo("compare", *job, *ignored, "--budget=4", "-o", "out", *arguments, status=status)


@pytest.mark.slow
def test_a_gain_is_explained_too():
    run = compare_squares("--base-variant=large", status=0)
    first = run.record["dispatches"][0]
    assert (run.record["verdict"], run.record["method"]) == ("faster", "in-run")
    assert first["blamed"] and first["interval"][1] < 0 and "512x512x512" in first["base"]
    assert "of gain" in run.err and not Path("out").exists()


@pytest.mark.slow
def test_a_side_that_cannot_be_timed_is_unknown_and_reaches_the_folder():
    refuse = """
        grep -qs 'hal.command_buffer.dispatch' module.mlir && grep -qs 16x16x16 module.mlir \\
          && exit 1
    """
    build_folder("base", iree_compile=refuse)
    run = compare_squares("--base=base", "--head-variant=large", status=1)
    first = run.record["dispatches"][0]
    assert run.record["method"] == "alone" and "dispatch" not in run.record
    assert first["base_ms"] is None and first["head_ms"] > 0 and not first["blamed"]
    assert "unknown" in run.err and "cannot be timed alone" in run.err
    folder = Path(run.record["folder"])
    assert "512x512x512" in (folder / "dispatch1/head.mlir").read_text()
    assert "could not be timed" in (folder / "summary.md").read_text()


@pytest.mark.slow
def test_with_little_time_only_the_largest_changes_are_timed_alone_in_full(monkeypatch):
    monkeypatch.setattr(attribution, "_MOST_ALONE", 1)
    monkeypatch.setattr(attribution, "attribute", functools.partial(hurried, attribution.attribute))
    write("small.mlir", programs.with_square_matmul(16))
    write("large.mlir", programs.with_square_matmul(512))
    plugin(code=LARGE), build_folder()
    (record,) = halo_core.compare(
        "small.mlir",
        inputs="512x512xf32=0.01",
        expected=["(ignored)"] * 2,
        devices="cpu-sync",
        plugins="toy.py",
        iree="build",
        head_variant="large",
    )
    first, *others = record["dispatches"]
    assert "512x512x512" in record["dispatch"] and first["interval"][0] > 0
    assert others and all(row["head_ms"] and "interval" not in row for row in others)


def hurried(attribute, record, base, head, budget):
    return attribute(record, base, head, 1e-3)


@pytest.mark.full
def test_one_slowed_dispatch_of_a_mini_is_named():
    """`benchmarks/attribution.py` repeats this with a smaller loss, and counts."""
    steps = "".join(rf"%s{n + 1} = math.sin %s{n} : \2\n" for n in range(4)).replace("%s0", r"\1")
    zero = r"%o = arith.constant 0.0 : \2\n%z = arith.mulf %s4, %o : \2\n"
    body = rf"{steps}{zero}%r = arith.addf \1, %z : \2\nlinalg.yield %r : \2"
    write("slow.sed", rf"/func.func.*dispatch_1_/,$ s/linalg.yield (%\w+) : (f32)/{body}/")
    flag = "--head-flag=--iree-hal-preprocess-executables-with=sed -E -f slow.sed"
    record = halo("compare", "sdxl.clip@mini", flag, status=1).record
    assert "dispatch_1_" in record["dispatch"]


def explained(base, head, *, seed=0, noise=0.05, pairs=20):
    """Return the record for dispatches given as `{(name, source line): ms}`, with noise added."""
    chance = random.Random(seed)

    def side(times):
        named = {
            Dispatch(f"dispatch_{n}", places=frozenset(at)): ms for (n, at), ms in times.items()
        }
        launches = [chance.lognormvariate(0, noise) for _ in range(pairs)]
        taken = {
            dispatch: [ms * whole * chance.lognormvariate(0, noise) for whole in launches]
            for dispatch, ms in named.items()
            if ms
        }
        return Samples(dict.fromkeys(named, 1), taken)

    old, new = (sum(filter(None, times.values())) for times in (base, head))
    record = Comparison(
        case="toy",
        verdict="slower",
        method="in-run",
        ratio=max(new / old, 1.1),
        base=Side(latency_ms=old),
    )
    explain(record, side(base), side(head))
    return record


MODEL = {(f"{n}_matmul_{n}x{n}", chr(65 + n)): 1.0 + n for n in range(20)}


def test_noise_alone_blames_nothing_and_a_real_loss_comes_first():
    assert sum(bool(explained(MODEL, MODEL, seed=seed).dispatch) for seed in range(100)) <= 1
    slowed = {**MODEL, ("3_matmul_3x3", "D"): 12.0}
    for seed in range(20):
        first, *others = (record := explained(MODEL, slowed, seed=seed)).dispatches
        assert record.dispatch == "dispatch_3_matmul_3x3" and not any(r.blamed for r in others)
        assert first.interval[0] < 8 < first.interval[1] and all(r.interval for r in others)


def test_too_few_pairs_blame_nothing():
    record = explained(MODEL, {**MODEL, ("3_matmul_3x3", "D"): 99.0}, pairs=5)
    assert not record.dispatch and "No dispatch changed clearly" in comparisons.dispatches(record)


def test_work_that_only_moved_between_dispatches_is_not_blamed():
    base = {("0_pack", "a"): 10, ("1_mmt4d_8x8", "a"): 10, ("2_conv_4x4", "b"): 5}
    head = {("0_matmul_8x8", "a"): 20, ("1_conv_4x4", "b"): 9}
    record = explained(base, head)
    assert [row.head for row in record.dispatches if row.blamed] == ["dispatch_1_conv_4x4"]


def test_a_small_change_is_not_named_while_an_unknown_one_may_hold_the_loss():
    base = {("0_conv_4x4", "a"): None, ("1_matmul_8x8", "b"): 5}
    record = explained(base, {("0_conv_4x4", "a"): 50, ("1_matmul_8x8", "b"): 10})
    assert record.dispatches[0].blamed and not record.dispatch
    assert "unknown  " in comparisons.dispatches(record)


def test_the_diff_keeps_only_the_target_attributes_that_differ():
    def ir(cpu, features):
        rest = 'info = #gpu.target<a = 1, b = [2, 3]>, layout = "e,m"'
        attributes = f'{{cpu = "{cpu}", cpu_features = "{features}", {rest}}}'
        return f'hal.executable.variant public @v target(<"llvm-cpu", "elf", {attributes}>) {{\n'

    line = 'hal.executable.variant public @v target(<"llvm-cpu", "elf", {%s...}>) {\n'
    assert without_shared_target(ir("a", "+x"), ir("a", "+x")) == (line % "",) * 2
    old, new = without_shared_target(ir("a", "+x,+y"), ir("b", "+x,-y"))
    assert old == line % 'cpu = "a", cpu_features = "+y", '
    assert new == line % 'cpu = "b", cpu_features = "-y", '
