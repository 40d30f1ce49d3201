"""`halo triage`, over build folders of the real tools with planted changes."""

import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from builds import SLOW, WRONG, between, build, case, compiles
from support import RIGHT, build_folder, halo, plugin, start, timer, wait_for, write

from halo_core._commands.bisect.search import ToolchainSearch as Search
from halo_core._commands.compare.record import Comparison, Side
from halo_core._commands.triage import search as triage
from halo_core._commands.triage.cli import triage_command as command

DOUBLE = ("triage", "double.mlir", *RIGHT)
MATMUL = """
func.func @main(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %p = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>)
    -> tensor<8x8xf32>
  %r = arith.subf %p, %a : tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}
"""


def timed(*times):
    for number, time in enumerate(times):
        build_folder(f"v{number}", iree_benchmark_module=timer(time))


def summary(run):
    return [(record["case"], record["change"], record["first"]) for record in run.records]


@pytest.mark.slow
def test_only_changes_are_reported_each_with_its_first_toolchain_and_one_group_for_a_cause():
    same = {"iree_benchmark_module": timer(1)}
    build("v0", refuses="arith.divf", **same)
    build("v1", **same)
    build("v2", WRONG, **same)
    build("v3", WRONG, refuses="arith.minimumf", **same)
    write("matmul.mlir", MATMUL)
    known = "[[xfail]]\ncase = 'toy.mended'\nstage = 'compile'\nreason = 'known'"
    cases = plugin(
        "double('toy.steady')",
        "double('toy.never', expected=['4xf32=0'])",
        "double('toy.elsewhere', requires=['hip'])",
        case("toy.wrong4", "arith.subf", 0),
        case("toy.wrong8", "arith.subf", 0, 8),
        "double('toy.matmul', File('matmul.mlir'), inputs=['8x8xf32=1'], expected=['8x8xf32=8'])",
        case("toy.refused4", "arith.minimumf", 1),
        case("toy.refused8", "arith.minimumf", 1, 8),
        case("toy.mended", "arith.divf", 1),
    )
    files = [f"--expectations={write('known.toml', known)}", "--markdown=m.md", "--html=p.html"]
    run = halo("triage", "toy", cases, *files, *between(4), "-o", "out", status=1)
    assert summary(run) == [
        ("toy.wrong4", "broke", "v2"),
        ("toy.wrong8", "broke", "v2"),
        ("toy.matmul", "broke", "v2"),
        ("toy.refused4", "broke", "v3"),
        ("toy.refused8", "broke", "v3"),
        ("toy.mended", "fixed", "v1"),
    ]
    groups = [record["group"] for record in run.records]
    assert [groups.index(group) for group in groups] == [0, 0, 2, 3, 3, 5]
    assert [record["dispatch"] for record in run.records[:3]] == [
        "main_dispatch_0_elementwise_4_f32",
        "main_dispatch_0_elementwise_8_f32",
        "main_dispatch_0_matmul_like_8x8x8_f32",
    ]
    assert run.err.count("bisecting") == 3
    for record in run.records:
        folder = Path(record["folder"])
        assert folder.parent == Path("out").absolute() and (folder / "run.sh").exists()
        assert record["case"] in (folder / "issue.md").read_text()
    for report in (run.err, Path("m.md").read_text(), Path("p.html").read_text()):
        assert "8 jobs: 5 broke, 1 fixed" in report and "no rule for" in report
        assert "toy.steady" not in report and "toy.never" not in report
    assert Path("out/triage.html").read_text() == Path("p.html").read_text()


@pytest.mark.slow
def test_jobs_with_one_cause_try_no_toolchain_but_the_boundary(cache):
    for number in range(9):
        build(f"v{number}", refuses="arith.subf" if number >= 6 else None)
    cases = plugin(*(case(f"toy.n{size}", "arith.subf", 0, size) for size in range(2, 6)))
    run = halo("triage", "toy", cases, *between(9), "--compile-only", status=1)
    assert len(run.records) == 4 and len({(r["first"], r["group"]) for r in run.records}) == 1
    assert sum(compiles(f"v{number}") for number in (1, 2, 3, 4, 7)) == 1


@pytest.mark.slow
def test_a_slowdown_and_a_gain_are_traced_to_their_dispatches():
    gain = "s/arith.minimumf/math.powf/"
    build("v0", gain), build("v1", gain, SLOW), build("v2", SLOW)
    size = 1 << 16
    cases = plugin(
        case("toy.min", "arith.minimumf", 1, size), case("toy.max", "arith.maximumf", 1, size)
    )
    options = ["--device=cpu-sync", "--threshold=50%", "--budget=5"]
    run = halo("triage", "toy", cases, *between(3), *options, status=1)
    assert summary(run) == [("toy.max", "slower", "v1"), ("toy.min", "faster", "v2")]
    for record in run.records:
        assert record["dispatch"] == f"main_dispatch_0_elementwise_{size}_f32"
        assert record["dispatch"] in Path(record["folder"], "issue.md").read_text()
    assert [record["steps"][0]["ratio"] > 1 for record in run.records] == [True, False]
    for name in ("issue.md", "summary.md"):
        gained = Path(run.records[1]["folder"], name).read_text()
        assert gained.startswith("# A speed-up") and "A slowdown" not in gained


@pytest.mark.slow
def test_a_change_in_two_steps_is_named_for_the_larger():
    for number, milliseconds in enumerate([20, 16, 4]):
        build_folder(f"v{number}", iree_benchmark_module=timer(milliseconds))
    run = halo("triage", "double.mlir", *RIGHT, *between(3))
    assert (run.record["first"], len(run.record["steps"])) == ("v1", 2)
    assert "A speed-up from v2" in run.err and "changed from v1 to v2" in run.err


@pytest.mark.slow
def test_a_job_that_slowed_earlier_too_does_not_join_a_later_step():
    for number, times in enumerate([(1, 1), (1, 2), (8, 4)]):
        script = f'case "$*" in *8xf32*) {timer(times[1])};; esac; {timer(times[0])}'
        build_folder(f"v{number}", iree_benchmark_module=script)
    cases = plugin(case("toy.late", "arith.addf", 2), case("toy.twice", "arith.addf", 2, 8))
    run = halo("triage", "toy", cases, *between(3), status=1)
    assert summary(run) == [("toy.late", "slower", "v2"), ("toy.twice", "slower", "v1")]


def test_the_next_triage_starts_where_this_one_ended():
    timed(2, 1, 1.01)
    assert "--good" in halo(*DOUBLE, "--bad=v1", status=2).err
    assert summary(halo(*DOUBLE, "--good=v0", "--bad=v1")) == [("double.mlir", "faster", "v1")]
    again = halo(*DOUBLE, "--bad=./v1", records=False)
    assert again.out.startswith("nothing new") and len((again.out + again.err).splitlines()) == 1
    assert "--good" in halo(*DOUBLE, "--bad=v1", "--variant=O1", status=2).err
    later = halo(*DOUBLE, "--bad=v2")
    assert not later.records and "v1 to v2, 1 job: none changed" in later.err
    build_folder("v2", iree_benchmark_module=timer(9))
    assert "has changed since" in halo(*DOUBLE, "--bad=v2", status=2).err


def test_an_undecided_job_is_taken_up_again_from_its_own_start():
    timed(1, 2)
    cases = plugin("double('toy.a')", "double('toy.b', File('late.mlir'))")
    run = halo("triage", "toy", cases, "--good=v0", "--bad=v1", status=1)
    assert summary(run) == [("toy.a", "slower", "v1"), ("toy.b", "undecided", None)]
    assert "late.mlir" in run.records[1]["message"]
    shutil.copy("double.mlir", "late.mlir")
    (record,) = halo("triage", "toy", cases, "--bad=v1", status=1).records
    assert (record["case"], record["change"]) == ("toy.b", "slower")
    assert "nothing new" in halo("triage", "toy", cases, "--bad=v1").err


def stalling(script):
    return f"[ -e {Path.cwd()}/go ] || {{ touch {Path.cwd()}/stalled; sleep 600; }}\n{script}"


@pytest.mark.slow
def test_an_interruption_keeps_what_is_worst_and_the_same_command_goes_on():
    build("v0", iree_benchmark_module=stalling(timer(1)))
    build("v1", refuses="arith.subf", iree_benchmark_module=timer(2))
    cases = plugin("double('toy.slow')", case("toy.refused", "arith.subf", 0))
    arguments = ("triage", "toy", cases, *between(2))
    first = start(*arguments, "--markdown=m.md")
    wait_for(Path("stalled").exists)
    first.send_signal(signal.SIGINT)
    first.communicate()
    assert first.returncode == 130
    assert "1 broke, 1 undecided" in (page := Path("m.md").read_text()) and "Incomplete" in page
    assert "--good" in halo("triage", "toy", cases, "--bad=v1", status=2).err
    Path("go").touch()
    before, run = compiles("v1"), halo(*arguments, status=1)
    assert summary(run) == [("toy.refused", "broke", "v1"), ("toy.slow", "slower", "v1")]
    assert "broken (from the interrupted run)" in run.err
    assert compiles("v1") - before <= 3  # Those that split the slow job into its dispatches.
    assert not list(Path("data/triages").glob(".*"))


def test_at_the_deadline_the_rest_are_undecided():
    build_folder("v0", iree_benchmark_module=stalling(""))
    build_folder("v1")
    run = halo(*DOUBLE, *between(2), "--deadline=2", status=3)
    assert summary(run) == [("double.mlir", "undecided", None)] and "--deadline" in run.err


def test_a_toolchain_against_itself_reports_nothing():
    build_folder("v0")
    run = halo(*DOUBLE, "--good=v0", "--bad=v0", "--html=p.html")
    assert not run.records and "none changed" in Path("p.html").read_text()


def test_mistakes():
    timed(1, 1)
    assert "no.npy" in halo("triage", "double.mlir", "--input=@no.npy", *between(2), status=2).err
    skipped = plugin("double('toy.a', requires=['hip'])")
    assert "nothing would run" in halo("triage", "toy.a", skipped, *between(2), status=2).err
    assert "later than" in halo(*DOUBLE, "--good=3.4", "--bad=3.2", status=2).err
    halo(*DOUBLE, *between(2))
    for journal in Path("data/triaged").iterdir():  # The run that lacked its input left one too.
        journal.write_text("{")
    assert "damaged" in halo(*DOUBLE, "--bad=v1", status=2).err


@pytest.mark.parametrize(
    ("ratio", "interval", "is_settled"),
    [
        (1.04, [1.01, 1.08], True),
        (1.0, [0.8, 1.2], False),
        (1.07, [0.99, 1.1], False),
        (1, None, False),
    ],
)
def test_a_noisy_comparison_is_undecided_and_not_unchanged(ratio, interval, is_settled):
    found = Comparison(
        case="a", verdict="inconclusive", ratio=ratio, interval=interval, threshold=0.05
    )
    assert triage._is_settled(found) == is_settled


def test_the_search_finds_where_any_state_turns_into_any_other():
    sides = {"right": Side(), "wrong": Side(outcome="xfail", stage="check")}
    sides["uncompilable"] = Side(outcome="fail", stage="compile")
    chance = random.Random(0)
    for _ in range(200):
        old, new = chance.sample(sorted(sides), 2)
        count = chance.randrange(2, 30)
        step = chance.randrange(1, count)
        states = [sides[old]] * step + [sides[new]] * (count - step)

        def probe(base, head, threshold, states=states):
            ends = {"base": states[int(base)], "head": states[int(head)]}
            return Comparison(case="a", verdict="inconclusive", **ends)

        search = Search([str(number) for number in range(count)], probe, 0.05)
        (found,) = search.follow(probe(0, count - 1, None))
        assert (search.symptom, found.first_bad, found.between) == (new, str(step), [])


def test_a_failure_that_does_not_come_again_is_undecided():
    build_folder("v0")
    once = f'case "$*" in *--function*) mkdir {Path.cwd()}/failed 2>/dev/null && exit 1;; esac'
    build_folder("v1", iree_run_module=once)
    record = halo(*DOUBLE, *between(2), status=3).record
    assert record["change"] == "undecided" and "when tried again" in record["message"]


def test_the_nightly_jobs_in_the_docs_are_commands_that_halo_takes():
    text = (Path(__file__).parents[2] / "docs/ci.md").read_text().replace("\\\n", "")
    lines = re.findall(r"halo triage (.*)", text)
    assert len(lines) == 2
    for line in lines:
        words = subprocess.check_output(
            ["sh", "-c", f"echo {line}"], env={"GOOD": "3.2"}, text=True
        )
        assert command.make_context("triage", words.split()).params["deadline"]


@pytest.mark.slow
def test_a_job_whose_only_dispatch_is_of_the_blamed_kind_is_not_timed_by_dispatch(cache):
    build("v0"), build("v1", SLOW)
    sizes = (1 << 16, 1 << 17)
    cases = plugin(*(case(f"toy.n{size}", "arith.maximumf", 1, size) for size in sizes))
    options = ["--device=cpu-sync", "--threshold=50%", "--budget=2"]
    run = halo("triage", "toy", cases, *between(2), *options, status=1)
    assert {record["dispatch"] for record in run.records} == {
        f"main_dispatch_0_elementwise_{size}_f32" for size in sizes
    }
    assert len({record["group"] for record in run.records}) == 1
    assert compiles("v1") == 7  # Each job, its IR, its dispatches, and one dispatch alone.
