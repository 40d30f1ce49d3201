"""`halo tune --spec`, on real compiles and runs. Where a time must be known, a script gives it."""

import itertools
import random
import shlex
import subprocess
from pathlib import Path

import pytest
from support import IREE, build_folder, halo, write

from halo_core._commands.tune import knobs, tiles
from halo_core._iree import specs, targets

MATMULS = """
func.func @main(%a: tensor<48x32xTYPE>, %b: tensor<32x32xTYPE>) -> tensor<48x32xf32> {
  %z = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<48x32xf32>
  %f = linalg.fill ins(%z : f32) outs(%e : tensor<48x32xf32>) -> tensor<48x32xf32>
  %m = linalg.matmul ins(%a, %b : tensor<48x32xTYPE>, tensor<32x32xTYPE>)
    outs(%f : tensor<48x32xf32>) -> tensor<48x32xf32>
  %r = math.tanh %m : tensor<48x32xf32>
  return %r : tensor<48x32xf32>
}
"""
JOB = ("m.mlir", "--input=random")
# A module is quick if its spec has tiles of six rows, and wrong if it has those of four.
COMPILER = """
    spec=$(printf '%s\\n' "$@" | sed -n 's/.*tuning-spec-path=//p')
    if [ -n "$spec" ] && grep -q 'vector_common_parallel = .4,' "$spec"; then
      set -- "$@" '--iree-hal-preprocess-executables-with=sed s/arith.addf/arith.subf/'
    fi
    "$REAL" "$@" || exit
    if [ -n "$spec" ] && grep -q 'vector_common_parallel = .6,' "$spec"; then
      [ ! -e module.vmfb ] || echo quick >> module.vmfb
    fi
    exit 0
"""
BENCHMARK = """
    case "$*" in *--help*|*--dump_*) exec "$REAL" "$@" ;; esac
    ms=10
    case "$(tail -n 1 "${2#--module=}" | tr -d '\\0')" in *quick*) ms=5 ;; esac
    row='{"name": "BM/main_dispatch_0_matmul_like_48x32x32_f32/", "run_type": "iteration"'
    echo '{"benchmarks": ['"$row"', "real_time": '$ms', "time_unit": "ms"}]}'; exit 0
"""


@pytest.fixture(autouse=True)
def _program():
    write("m.mlir", MATMULS.replace("TYPE", "f32"))


def roots(*flags, source="m.mlir"):
    subprocess.run(specs.command(IREE, source, flags), check=True)
    return specs.roots(Path())


@pytest.mark.slow
def test_a_spec_is_written_proved_and_used_and_a_wrong_config_is_ready_for_locate():
    option = build_folder(iree_compile=COMPILER, iree_benchmark_module=BENCHMARK)
    job = (*JOB, f"--iree={Path('build').absolute()}")
    run = halo("tune", *job, "--spec=best.mlir", "--budget=200", "--html=page.html")
    *candidates, found = run.records
    assert (found["verdict"], found["ratio"]) == ("faster", pytest.approx(0.5))
    (row,) = found["dispatches"]
    assert "vector_common_parallel = [6," in row["config"] and row["ratio"] == pytest.approx(0.5)
    assert Path(found["spec"]).read_text().startswith(specs.HEADING)
    assert row["name"] in Path("page.html").read_text()

    bare = [IREE.tool("iree-compile"), "m.mlir", *targets.CPU, "--mlir-print-local-scope"]
    bare += ["--iree-codegen-tuning-spec-path=best.mlir", "--compile-to=executable-configurations"]
    assert row["config"] in subprocess.run(bare, capture_output=True, text=True).stdout
    used = halo("bench", *JOB, option, "--tuning-spec=best.mlir").record
    assert (used["metrics"]["latency"]["value"], used["warnings"]) == (5, [])

    wrong = [one for one in candidates if one["outcome"] == "fail" and one["stage"] == "check"]
    assert wrong and all("vector_common_parallel = [4," in one["config"] for one in wrong)
    assert shlex.join(wrong[0]["command"]) in run.err
    again = ["check", *wrong[0]["command"][2:]]
    assert halo(*again, status=1).record["stage"] == "check"

    write("other.mlir", Path("m.mlir").read_text().replace("tanh", "absf"))
    *recalled, found = halo("tune", "other.mlir", *job[1:], "--spec=best.mlir").records
    assert len(recalled) == 2 and found["dispatches"][0]["config"] == row["config"]


def test_an_entry_that_no_longer_matches_is_named():
    (root,) = roots(*targets.CPU)
    stale = root.pattern.replace("48x", "40x")
    entries = [
        specs.Entry("now", root.pattern, root.config),
        specs.Entry("old", stale, root.config),
    ]
    write("spec.mlir", specs.commented(specs.text(entries), [""], entries))
    (warning,) = halo("check", *JOB, "--tuning-spec=spec.mlir").record["warnings"]
    assert "@old matches no dispatch" in warning


def test_a_file_of_the_user_is_kept_and_a_model_with_no_reduction_gets_no_spec():
    mine = write("mine.mlir", "// Mine.")
    assert "was not written by halo" in halo("tune", *JOB, "--spec", mine, status=2).err
    found = halo("tune", "double.mlir", "--input=random", "--spec=new.mlir").records[-1]
    assert (found["verdict"], found["spec"], found["dispatches"]) == ("inconclusive", None, [])
    assert mine.read_text() == "// Mine." and not Path("new.mlir").exists()


def test_tiles_divide_their_loops_and_each_other():
    (root,) = roots(*targets.CPU)
    space = tiles.Tiles(root)
    configs = [*space.seeds(), *space.neighbours(root.config)]
    assert len({one.translation for one in configs}) == 2 and len(set(configs)) > 15
    for levels in map(tiles._levels, space.seeds()):
        outer, inner = levels["distribution"][:2], levels["vector_common_parallel"][:2]
        assert all(big % small == 0 for big, small in zip(outer, inner, strict=True))


def test_the_compiler_accepts_the_solutions_of_its_own_constraints():
    write("m.mlir", MATMULS.replace("TYPE", "f16").replace("48", "128"))
    target = ("--iree-hal-target-device=hip", "--iree-rocm-target=gfx942")
    (root,) = roots(*target, specs.KNOBS)
    near = knobs.neighbours(knobs.pipelines(root), root.config, random.Random(0))
    configs = list(itertools.islice(near, 4))
    assert len(set(configs)) == 4
    for config in configs:
        write("spec.mlir", specs.text([specs.Entry("one", root.pattern, config)]))
        checked = "--iree-codegen-experimental-verify-pipeline-constraints"
        roots(*target, checked, "--iree-codegen-tuning-spec-path=spec.mlir")
        assert specs.matches(Path()) == {root.dispatch: "one"}


@pytest.mark.slow
def test_with_no_card_candidates_are_checked_and_nothing_is_timed():
    write("m.mlir", MATMULS.replace("TYPE", "f16"))
    *candidates, found = halo("tune", *JOB, "--device=hip", "--spec=s.mlir", "--budget=25").records
    assert (found["spec"], found["ratio"], found["runner"]) == (None, None, "simulator")
    assert "nothing was timed" in found["message"] and not Path("s.mlir").exists()
    assert any(
        one["outcome"] == "pass" and "mma_kind" in one.get("config", "") for one in candidates
    )


def test_the_flags_that_leave_a_spec_nothing_to_tune():
    rivals = ["--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"]
    others = ["--iree-opt-data-tiling=false", "--iree-llvmcpu-enable-ukernels=none", "--iree-x"]
    assert [*filter(specs.is_excluded_by, rivals + others)] == rivals
