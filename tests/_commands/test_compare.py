"""`halo compare`, on real compiles. Where a time must be known, a script gives it."""

import json
import subprocess
from pathlib import Path

import programs
import pytest
from support import DOUBLE, IREE, RIGHT, build_folder, halo, plugin, timer, write

from halo_core._commands.compare.matching import match
from halo_core._iree import flags
from halo_core._iree.dispatches import Dispatch


def compare(*arguments, **more):
    return halo("compare", "double.mlir", *RIGHT, *arguments, **more)


def sides(base, head):
    for name, milliseconds in (("base", base), ("head", head)):
        build_folder(name, iree_benchmark_module=timer(milliseconds))
    return "--base=base", "--head=head"


def test_identical_sides_are_the_same_without_measuring():
    record = compare("--head-flag=--iree-opt-level=O2").record
    assert (record["verdict"], record["ratio"], record["interval"]) == ("same", 1, [1, 1])
    assert "samples_ms" not in record["head"]
    measured = compare("--always-measure", "--budget=0.5", status=None).record
    assert len(measured["head"]["samples_ms"]) == len(measured["base"]["samples_ms"]) > 0


@pytest.mark.parametrize(
    ("head", "arguments", "verdict", "status"),
    [
        (10.5, [], "slower", 1),
        (10.5, ["--threshold=10%"], "same", 0),
        (10.1, [], "same", 0),
        (8, [], "faster", 0),
        (20, ["--budget=0.000001"], "inconclusive", 0),
    ],
)
def test_verdicts(head, arguments, verdict, status):
    record = compare(*sides(10, head), *arguments, status=status).record
    assert (record["verdict"], record["ratio"]) == (verdict, pytest.approx(head / 10))


def test_a_head_that_is_wrong_or_does_not_compile_is_broken():
    write("wrong.mlir", DOUBLE.replace("addf", "mulf"))
    write("bad.mlir", "nonsense")
    code = """
        @hookimpl
        def halo_variants():
            for name in ("wrong", "bad"):
                yield Variant(name, modules=[Module(File(f"{name}.mlir"))])
    """
    option = plugin(code=code)
    for name, stage in (("wrong", "check"), ("bad", "compile")):
        record = compare(option, f"--head-variant={name}", status=1).record
        assert (record["verdict"], record["ratio"], record["head"]["stage"]) == (
            "broken",
            None,
            stage,
        )
    assert "the base fails at check" in compare(option, "--base-variant=wrong", status=2).err
    assert "--iree-nonsense" in compare("--head-flag=--iree-nonsense", status=2).err
    build_folder("head", iree_benchmark_module="exit 1")
    assert compare("--head=head", status=1).record["verdict"] == "broken"


def test_many_cases_get_one_verdict():
    option = plugin("double('toy.a')", "double('toy.b')")
    run = halo("compare", "toy", option, *sides(10, 5), "--markdown=m.md", records=False)
    assert "2 faster" in Path("m.md").read_text()
    assert "overall: faster (2 faster)" in run.out and "mean of 2 ratios: 0.500x" in run.out


def test_a_slowdown_is_traced_to_its_dispatch_and_written_up():
    """The head does 32,768 times the work in one matmul, so no noise can hide it."""
    write("small.mlir", programs.with_square_matmul(16))
    write("large.mlir", programs.with_square_matmul(512))
    code = """
        @hookimpl
        def halo_variants():
            yield Variant("large", modules=[Module(File("large.mlir"))])
    """
    job = ("small.mlir", "--input=512x512xf32=0.01", "--device=cpu-sync", plugin(code=code))
    job += ("--expected_output=(ignored)",) * 2  # The sides compute different things.
    record = halo("compare", *job, "--head-variant=large", "-o", "out", status=1).record
    worst, *others = record["dispatches"]
    assert "16x16x16" in worst["base"] and "512x512x512" in worst["head"]
    assert (record["method"], record["dispatch"]) == ("in-run", worst["head"])
    assert worst["interval"][0] > 0 and not any(row["blamed"] for row in others)
    assert others and all(row["base"] and row["head"] and row["head_ms"] for row in others)
    (folder,) = Path("out").iterdir()
    assert worst["head"] in (folder / "summary.md").read_text()
    diff = (folder / "dispatch1/ir.diff").read_text()
    assert "512x512" in diff and "cpu_features" not in diff
    tools = (
        f"{IREE.tool('iree-compile').parent}:{IREE.tool('iree-run-module').parent}:/usr/bin:/bin"
    )
    alone = subprocess.run(
        [folder / "dispatch1/run.sh", "head"], env={"PATH": tools}, capture_output=True, check=True
    )
    assert worst["head"] in json.loads(alone.stdout)["benchmarks"][0]["name"]


def test_compile_only_needs_no_gpu():
    write("m.mlir", programs.with_square_matmul(256))
    gpu = ("--compile-only", "--device=hip-gfx942", "--head-flag=--iree-rocm-target=gfx1100")
    run = halo("compare", "m.mlir", *gpu)
    assert (run.record["verdict"], run.record["ratio"]) == ("inconclusive", None)
    kernel = next(row for row in run.record["kernels"] if "256x256x256" in row["head"])
    assert kernel["base"] == kernel["head"] and kernel["base_resources"] != kernel["head_resources"]
    assert kernel["base_resources"]["vgprs"] > 0 and kernel["base_resources"]["vgpr_spills"] == 0
    assert "shared memory" in run.err and "transient memory" in run.err


def test_dispatches_are_matched_across_renames_and_splits():
    def named(*items):
        return [
            Dispatch(f"main_dispatch_{name}", places=frozenset(places)) for name, places in items
        ]

    base = named(
        ("0_pack_f32", "a"),
        ("1_mmt4d_8x8x64x8x8x1_f32", "a"),
        ("2_unpack_f32", "a"),
        ("3_conv_2d_nhwc_hwcf_1x32x32x8x3x3x4_f32", ""),
        ("48_attention_2x256x64xf16_generic", "c"),
        ("49_attention_2x256x64xf16_generic", "d"),
    )
    head = named(
        ("0_attention_2x256x64x64x256", "d"),
        ("1_matmul_64x64x64_f32", "a"),
        ("2_conv_32x32x8x3x3x4_f32", ""),
        ("3_attention_2x256x64x64x256", "c"),
        ("4_transpose_9x9_f32", "e"),
    )
    numbers = [tuple(d and int(d.name.split("_")[2]) for d in pair) for pair in match(base, head)]
    assert numbers == [(0, None), (1, 1), (2, None), (3, 2), (48, 3), (49, 0), (None, 4)]


@pytest.mark.parametrize(
    ("flag", "known", "spelled"),
    [
        ("rocm-target=gfx942", "hip-target", "hip-target=gfx942"),
        ("hip-waves-per-eu=2", "rocm-waves-per-eu", "rocm-waves-per-eu=2"),
        (
            "llvmgpu-enable-prefetch=true",
            "llvmgpu-prefetch-num-stages",
            "llvmgpu-prefetch-num-stages=2",
        ),
        (
            "llvmgpu-prefetch-num-stages=2",
            "llvmgpu-enable-prefetch",
            "llvmgpu-enable-prefetch=true",
        ),
        (
            "llvmgpu-prefetch-num-stages=3",
            "llvmgpu-enable-prefetch",
            "llvmgpu-prefetch-num-stages=3",
        ),
        ("codegen-gpu-native-math-precision=true", "other", None),
        ("nonsense", "other", "nonsense"),
    ],
)
def test_flags_are_spelled_for_the_compiler(flag, known, spelled):
    assert flags.translate(f"--iree-{flag}", [f"--iree-{known}"]) == (
        spelled and f"--iree-{spelled}"
    )


def test_a_translation_goes_by_the_compiler_itself_and_is_shown():
    run = halo(
        "compile",
        "double.mlir",
        build_folder(),
        "--device=hip-gfx942",
        "--flag=--iree-rocm-target-chip=gfx90a",
    )
    assert "--iree-rocm-target-chip=gfx90a becomes --iree-rocm-target=gfx90a" in run.err


def test_a_longer_compile_is_told_with_its_pass():
    slow = write("slow.sh", "#!/bin/sh\nsleep 2\ncat\n")
    slow.chmod(0o755)
    flag = f"--head-flag=--iree-hal-preprocess-executables-with={slow.absolute()}"
    run = halo("compare", "double.mlir", "--compile-only", flag)
    growth = run.record["compile_growth"]
    assert growth["head"] > growth["base"] and "Preprocess" in next(iter(growth["passes"]))
    assert "The compile time grew" in run.err


def test_noisy_threads_get_a_verdict_on_one_thread_beside_theirs():
    benchmark = """
        case "$*" in *--help*) exec "$REAL" "$@" ;; esac
        case "$*" in *--dump_task*) echo "topology[0]: 2 worker groups"; exit 0 ;; esac
        case "$1" in *sync) ms=10 ;; *) ms=$(($(od -An -N1 -tu1 /dev/urandom) + 1)) ;; esac
        echo '{"benchmarks": [{"run_type": "iteration", "real_time": '$ms', "time_unit": "ms"}]}'
        exit 0
    """
    job = ("double.mlir", *RIGHT, build_folder(iree_benchmark_module=benchmark))
    for _ in range(3):  # One comparison in a hundred of pure noise has a verdict.
        run = halo("compare", *job, "--always-measure", "--budget=3", status=None)
        if run.record["verdict"] == "inconclusive":
            break
    assert run.record["one_thread"]["verdict"] == "same" and "On one thread: same" in run.err
