"""`halo bisect`, over build folders whose tools are scripted to change."""

import os
import random
import signal
import subprocess
from pathlib import Path

import builds
import pytest
from support import RIGHT, build_folder, halo, plugin, start, timer, wait_for

from halo_core._commands.bisect.search import ToolchainSearch as Search
from halo_core._commands.compare.record import Comparison

WRONG = {
    "iree_run_module": """
        for a; do shift; case "$a" in --input=*) a=--input=4xf32=9;; esac; set -- "$@" "$a"; done
    """
}
UNCOMPILABLE = {"iree_compile": '[ "$1" = module.mlir ] && exit 1'}


def timed(milliseconds):
    return {"iree_benchmark_module": timer(milliseconds)}


def arguments(*toolchains):
    for number, scripts in enumerate(toolchains):
        if scripts is not None:
            build_folder(f"v{number}", **scripts)
    last = len(toolchains) - 1
    via = [f"--via=v{number}" for number in range(1, last)]
    return "bisect", "double.mlir", *RIGHT, "--good=v0", f"--bad=v{last}", *via


@pytest.mark.parametrize(
    ("toolchains", "symptom", "ends", "skipped"),
    [
        ([{}, {}, WRONG, WRONG], "wrong", ["v1", "v2"], []),
        ([{}, WRONG, UNCOMPILABLE, UNCOMPILABLE], "uncompilable", ["v1", "v2"], []),
        ([{}, {}, UNCOMPILABLE, WRONG, WRONG], "wrong", ["v1", "v3"], ["v2"]),
        ([timed(1), None, timed(2), timed(2)], "slow", ["v0", "v2"], ["v1"]),
    ],
)
def test_the_ends_show_what_to_look_for(toolchains, symptom, ends, skipped):
    found = halo(*arguments(*toolchains)).records[-1]
    assert (found["symptom"], [found["last_good"], found["first_bad"]]) == (symptom, ends)
    assert list(found["skipped"]) == skipped


def planted(edit, operation, result, size=4):
    """Return a search through four toolchains, of which the last two make the edit."""
    for number in range(4):
        builds.build(f"v{number}", *[edit] * (number >= 2))
    cases = plugin(builds.case("toy.a", operation, result, size))
    return "bisect", "toy.a", cases, "--device=cpu-sync", *builds.between(4)


@pytest.mark.slow
def test_a_wrong_result_ends_with_its_dispatch_and_folder_and_each_probe_is_one_line():
    run = halo(*planted(builds.WRONG, "arith.subf", 0))
    *probes, found = run.records
    assert (found["first_bad"], found["dispatch"]) == ("v2", "main_dispatch_0_elementwise_4_f32")
    assert found["dispatch"] in Path(found["folder"], "issue.md").read_text()
    for toolchain, is_right in (("v1", True), ("v2", False)):
        path = f"{Path(toolchain, 'tools').absolute()}:{os.environ['PATH']}"
        done = subprocess.run(f"{found['folder']}/run.sh", env={"PATH": path}, capture_output=True)
        assert (done.returncode == 0) == is_right
    log = run.err[: run.err.index("toy.a on cpu-sync became")].splitlines()
    lines = [line.split()[:4] for line in log if not line.startswith("warning: ")]
    assert [" ".join(words) for words in lines] == [
        "v0 to v3: broken",
        "v0 to v1: same",
        "v0 to v2: broken",
    ]
    assert [probe["head"]["label"] for probe in probes] == ["v3", "v1", "v2"]


@pytest.mark.slow
def test_a_slowdown_ends_with_its_dispatch_and_folder():
    search = planted(builds.SLOW, "arith.maximumf", 1, 1 << 16)
    run = halo(*search, "--threshold=50%", "--budget=5")
    found = run.records[-1]
    assert (found["first_bad"], found["dispatch"]) == (
        "v2",
        "main_dispatch_0_elementwise_65536_f32",
    )
    assert found["dispatch"] in run.err and Path(found["folder"], "summary.md").exists()


@pytest.mark.slow
def test_a_slowdown_gets_the_flag_that_restores_its_time():
    marks = 'case "$*" in *loop-unrolling*"-o module.vmfb")\n'
    marks += '"$REAL" "$@" --iree-llvmcpu-debug-symbols=false || exit\n'
    marks += f"cksum < module.vmfb >> {Path.cwd()}/quick; exit ;; esac"
    bench = 'for word; do case $word in --module=*) sum=$(cksum < "${word#*=}") ;; esac; done\n'
    bench += f'grep -qs "$sum" {Path.cwd()}/quick && {{ {timer(1)}; }}\n{timer(3)}'
    found = halo(*arguments(timed(1), {"iree_compile": marks, "iree_benchmark_module": bench}))
    assert found.records[-1]["cures"] == [{"flags": ["--iree-llvmcpu-loop-unrolling"]}]


def test_ends_that_do_not_differ_or_a_good_end_that_is_not():
    run = halo(*arguments({}, WRONG, {}), status=2)
    assert "do not differ" in run.err and run.records[-1]["first_bad"] is None
    assert "is not good" in halo(*arguments(WRONG, WRONG), status=2).err


def test_a_loss_in_two_steps_is_found_whole_after_an_interruption():
    stall = f"[ -e {Path.cwd()}/go ] || {{ touch {Path.cwd()}/stalled; sleep 600; }}\n"
    command = arguments(
        timed(1), {"iree_benchmark_module": stall + timer(1.5)}, timed(1.5), timed(3)
    )
    first = start(*command)
    wait_for(Path("stalled").exists)
    first.send_signal(signal.SIGINT)
    first.communicate()
    Path("go").touch()
    run = halo(*command)
    assert "v0 to v3: slower 3.000 [3.000, 3.000] (from the interrupted run)" in run.err
    assert "more than one step" in run.err
    steps = [(step["first_bad"], step["ratio"]) for step in run.records[-1]["steps"]]
    assert steps == [("v1", pytest.approx(1.5)), ("v3", pytest.approx(2))]
    assert not list(Path("data/bisects").iterdir())


def test_the_search_finds_any_single_step_in_few_comparisons():
    chance = random.Random(0)
    for _ in range(200):
        count = chance.randrange(2, 40)
        step, asked = chance.randrange(1, count), []

        def probe(base, head, threshold, step=step, asked=asked):
            asked.append(head)
            slower = int(base) < step <= int(head)
            return Comparison(case="a", verdict="slower" if slower else "same", ratio=1 + slower)

        (found,) = Search([str(number) for number in range(count)], probe, 0.02).steps()[1]
        assert (found.last_good, found.first_bad) == (str(step - 1), str(step))
        assert len(asked) <= 1 + 2 * count.bit_length()
