"""`halo tune`, on real compiles. Where a time must be known, a script gives it."""

import itertools
import json
import random
from pathlib import Path

import programs
import pytest
from click.testing import CliRunner
from support import IREE, RIGHT, SPEC, build_folder, halo, plugin, start, wait_for, write

from halo_core._commands.tune import flag_search, space
from halo_core._commands.tune.cli import tune_command as command
from halo_core._commands.tune.tasks import UNTUNED, halve, ranked
from halo_core._iree import backends, compiler, flags
from halo_core._iree.flags import TUNING_SPEC
from halo_core._system import ownership
from halo_core._system.process import Supervisor
from halo_core._values.errors import UsageError

WRONG = "--iree-hal-preprocess-executables-with='sed s/addf/mulf/'"
# Made-up flags: each --mark-X leaves its name in the module, and --idle nothing at all.
COMPILER = """
    for word; do
      shift
      case "$word" in
        --mark-hang) [ -e "$HANG" ] && touch "$HANG.begun" && sleep 600; marks="$marks $word" ;;
        --mark-*) marks="$marks $word" ;;
        --idle) ;;
        --crash) echo "a.mlir:1:1: error: it cannot be done" >&2; exit 1 ;;
        *) set -- "$@" "$word" ;;
      esac
    done
    "$REAL" "$@" || exit
    [ ! -e module.vmfb ] || echo "$marks" >> module.vmfb
    exit 0
"""


def marked(cases):
    """Return the option for a build in which `cases`, the arms of a shell `case`, set the time."""
    row = '{"run_type": "iteration", "real_time": %s, "time_unit": "ms"}'
    benchmark = f"""
        case "$*" in *--help*) exec "$REAL" "$@" ;; esac
        ms=10
        case "$(tail -n 1 "${{2#--module=}}" | tr -d '\\0')" in {cases} esac
        printf '{{"benchmarks": [{row}]}}' $ms; exit 0
    """
    return build_folder(iree_compile=COMPILER, iree_benchmark_module=benchmark)


def tune(*arguments, job=RIGHT, **more):
    run = halo("tune", "double.mlir", *job, *arguments, **more)
    *candidates, found = run.records
    return {" ".join(one["flags"]): one for one in candidates}, found, run


def test_the_winner_is_proved_and_has_only_the_flags_that_matter():
    option = marked("*mark-a2*mark-b*) ms=4 ;; *mark-a2*) ms=8 ;; *mark-a1*) ms=50 ;;")
    tries = ("--try=--{mark-a1,mark-a2,idle}", "--try=--mark-b --mark-c")
    candidates, found, run = tune(option, *tries, "-o", "best.flags")
    assert (found["verdict"], found["ratio"]) == ("faster", pytest.approx(0.4))
    assert (found["flags"], found["dropped"]) == (["--mark-a2", "--mark-b"], ["--mark-c"])
    assert found["interval"] == pytest.approx([0.4, 0.4])
    assert candidates[""]["aliases"] == [["--idle"]] and not any("idle" in c for c in candidates)
    assert candidates["--mark-a1"]["launches"] == 1 < candidates["--mark-a2"]["launches"]
    assert "faster" in run.err and "same bytes as --idle" in run.err
    again = halo("bench", "double.mlir", *RIGHT, option, "--flag=@best.flags").record
    assert again["metrics"]["latency"]["value"] == 4


@pytest.mark.parametrize("job", [RIGHT, RIGHT[:1], (RIGHT[0], "--expected_output=(ignored)")])
def test_a_wrong_candidate_never_wins_and_a_failure_does_not_end_the_search(job):
    option = marked("*mark-wrong*) ms=1 ;; *mark-good*) ms=8 ;;")
    choices = f"--try={{--crash,--iree-nonsense,--mark-wrong {WRONG},--mark-good}}"
    candidates, found, run = tune(option, choices, job=job)
    assert found["flags"] == ["--mark-good"]
    ends = {name.split()[0]: (c["outcome"], c["stage"]) for name, c in candidates.items() if name}
    assert ends == {
        "--crash": ("fail", "compile"),
        "--iree-nonsense": ("error", "compile"),
        "--mark-wrong": ("fail", "check"),
        "--mark-good": ("pass", "check"),
    }
    assert "it cannot be done" in run.err


def test_luck_in_the_search_is_no_gain():
    """The candidate is fast in its first five launches, which are all that the race takes."""
    option = marked('*mark-lucky*) echo >> "$SEEN"; [ $(wc -l < "$SEEN") -gt 5 ] || ms=5 ;;')
    ownership.vouch(write("best.flags", "--stale"))
    arguments = (option, "--try=--mark-lucky", "-o", "best.flags")
    candidates, found, _ = tune(*arguments, SEEN=Path("seen").absolute())
    assert candidates["--mark-lucky"]["latency_ms"] == 5
    assert (found["verdict"], found["flags"], found["ratio"]) == ("same", [], 1)
    assert Path("best.flags").read_text() == ""


def test_the_flags_are_written_as_a_flag_file_has_them():
    flag = "--mark-x=run(pass{a=1})"
    option = marked("*mark-x*) ms=5 ;;")
    tune(option, f"--try={flag}", "-o", "best.flags")
    assert Path("best.flags").read_text() == f"{flag}\n"


@pytest.mark.slow
def test_a_flag_of_code_generation_is_tried_on_the_top_dispatches_first(monkeypatch):
    write("squares.mlir", programs.with_square_matmul(128))
    monkeypatch.setattr(flag_search, "_LEAST_COMPILE", 0)
    monkeypatch.setattr(flag_search, "_TOO_LONG", 0)
    tries = ["--try=--iree-llvmcpu-target-cpu=generic", "--try=--iree-opt-level=O1"]
    run = CliRunner().invoke(command, ["squares.mlir", "--input=random", *tries, "--budget=40"])
    assert run.exit_code == 0 and "top dispatch" in run.output
    assert run.output.index("O1: pass") < run.output.index("generic: pass")


def test_identical_binaries_are_not_timed():
    candidates, found, _ = tune("--try=--iree-opt-level=O2", "--try=--iree-opt-const-eval=true")
    assert list(candidates) == [""] and len(candidates[""]["aliases"]) == 3
    assert (found["verdict"], found["ratio"], candidates[""]["launches"]) == ("same", 1, 0)


def test_a_compile_that_outlasts_the_budget_is_ended():
    hang = write("hang", "").absolute()
    halo("check", "double.mlir", *RIGHT, option := marked(""))
    candidates, found, _ = tune(option, f"--try=--mark-hang --mark-{hang}", "--budget=5", HANG=hang)
    assert (found["verdict"], found["flags"], found["ratio"]) == ("inconclusive", [], None)
    assert found["untried"] == 1 and list(candidates.values())[-1]["outcome"] == "skip"


@pytest.mark.slow
def test_an_interrupted_search_goes_on(cache):
    hang, option = write("hang", "").absolute(), marked("*mark-hang*) ms=5 ;;")
    arguments = (option, "--try={--crash,--mark-hang}", "--jobs=1")
    with start("tune", "double.mlir", *RIGHT, *arguments, HANG=str(hang)) as process:
        wait_for(Path("hang.begun").exists)
        process.terminate()
        process.communicate()
    _, found, run = tune(*arguments)
    assert "--crash: fail (from the interrupted search)" in run.err
    assert found["flags"] == ["--mark-hang"] and not list(Path("data/tunes").iterdir())


def test_a_case_that_fails_untuned_is_not_tuned():
    job = (RIGHT[0], "--expected_output=4xf32=0")
    candidates, found, run = tune("--try=--iree-opt-level=O3", "-o", "f", job=job, status=1)
    assert list(candidates) == [""] and (found["verdict"], found["flags"]) == ("inconclusive", [])
    assert "cannot be tuned" in run.err and not Path("f").exists()


def test_plugins_and_tuning_specs_extend_the_default_space(monkeypatch):
    write("spec.mlir", SPEC)
    code = """
        @hookimpl
        def halo_variants():
            yield Variant("ours", ["--mark-ours"])
            yield Variant("tiles", tuning_spec=File(HERE / "spec.mlir"))
            yield Variant("rewritten", modules=[Module(File(HERE / "spec.mlir"))])
    """
    monkeypatch.setattr(
        type(backends.of("local-task")), "tuning_axes", [["opt-level=O3", "no-such-flag"]]
    )
    options = (marked("*mark-ours*) ms=5 ;;"), plugin(code=code))
    run = CliRunner().invoke(command, ["double.mlir", *RIGHT, *options, "--json=t.jsonl"])
    *candidates, found = map(json.loads, Path("t.jsonl").read_text().splitlines())
    assert run.exit_code == 0 and found["flags"] == ["--mark-ours"]
    tried = {f for one in candidates for flags in (one["flags"], *one["aliases"]) for f in flags}
    (spec,) = Path("data/specs").absolute().iterdir()
    assert tried == {"--mark-ours", "--iree-opt-level=O3", f"{TUNING_SPEC}={spec}"}


@pytest.mark.slow
def test_candidates_compile_on_a_cluster():
    candidates, found, _ = tune("--try=--iree-opt-level=O0", "--budget=30", "--cluster=local:1")
    assert all(one["outcome"] == "pass" and one["machine"]["worker"] for one in candidates.values())
    assert found["ratio"]


@pytest.mark.parametrize("driver", ["local-task", "hip", "cuda", "vulkan"])
def test_the_installed_compiler_has_every_flag_of_the_default_space(driver):
    known = compiler.options(Supervisor(), IREE)
    words = (word for axis in backends.of(driver).tuning_axes for c in axis for word in c.split())
    assert {flags.option(f"--iree-{word}") for word in words} <= set(known)


@pytest.mark.parametrize(
    ("tries", "axes"),
    [
        (["--a", "--b={1, 2}"], [["--a"], ["--b=1", "--b=2"]]),
        (["--b=1", "--b=2", "--b=1"], [["--b=1", "--b=2"]]),  # As a shell leaves unquoted braces.
        (["--a={1,2} --b"], [["--a=1 --b", "--a=2 --b"]]),
        (["{,--a,--b}"], [["--a", "--b"]]),
        (["--n={2..6..2}"], [["--n=2", "--n=4", "--n=6"]]),
        (["--p=run(pass{x=1})"], [["--p=run(pass{x=1})"]]),
    ],
)
def test_an_axis_is_spelled_as_in_a_shell(tries, axes):
    assert [list(map(" ".join, axis)) for axis in space.from_tries(tries).axes] == axes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "needs a flag"),
        ("O3", "not a compiler flag"),
        ("--a={1,2", "not closed"),
        ("--a='1", "quotation"),
        ("--a={1..5000}", "limit"),
        ("{a,b}.mlir", "a.mlir does not exist"),
    ],
)
def test_a_bad_axis_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        space.from_tries([text])


def test_halving_finds_the_best_and_spends_least_on_the_worst():
    wins = 0
    for seed in range(100):
        chance, samples = random.Random(seed), {place: [] for place in range(17)}
        times = [10, *chance.sample([8, *range(9, 24)], 16)]

        def launch(place, chance=chance, times=times):
            return times[place] * (1 + chance.expovariate(10))

        halve(samples, launch, itertools.count(10**6, -1).__next__, chance)
        wins += times[ranked(samples)[0]] == 8
        assert len(samples[times.index(23)]) == 4 and len(samples[UNTUNED]) == 44
    assert wins >= 98
