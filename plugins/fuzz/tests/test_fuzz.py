"""The generators as pure code, and the command on real compiles."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from iree.compiler import ir

import halo_core
from halo_core import testing
from halo_plugin_fuzz import KNOWN, _generation, _linalg, _stablehlo
from halo_plugin_fuzz._programs import at_line, module_text

# Each of these few programs is right on IREE 3.14, and one of them has a maximum of floats.
QUIET = ("--programs=6", "--seed=19")
PLANTED = "--flag=--iree-hal-preprocess-executables-with=sed s/arith.maximumf/arith.minimumf/"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fuzz(*arguments, status):
    argv = [sys.executable, "-m", "halo_core", "fuzz", *arguments, "--json=-"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()] or done.stderr


def test_programs_are_valid_repeatable_and_use_every_step():
    tried = Counter()
    for seed in map(str, range(40)):
        before = tried.copy()
        programs = _generation.batch(seed, 12, {"cpu"}, tried, [])
        assert programs == _generation.batch(seed, 12, {"cpu"}, before, [])
        text = module_text(programs)
        ir.Module.parse(text, ir.Context())
        assert at_line(programs, text[: text.index("@p7(")].count("\n") + 1) == 7
    assert {pair.split()[1] for pair in tried} == {*_linalg.STEPS, *_stablehlo.STEPS}


def test_right_programs_are_judged_and_a_search_resumes():
    (summary,) = fuzz(*QUIET, "--resume=state.jsonl", status=0)
    assert (summary["programs"], summary["judged"], summary["faults"]) == (6, 6, 0)
    assert fuzz(*QUIET, "--resume=state.jsonl", status=0) == [summary]
    assert "another seed" in fuzz("--seed=99", "--resume=state.jsonl", status=2)


@pytest.mark.slow
def test_a_planted_fault_is_reported_once_unless_it_is_known_or_the_base_has_it():
    fault, summary = fuzz(*QUIET, PLANTED, "-o", "found", "--html=page.html", status=1)
    assert (fault["kind"], summary["faults"]) == ("wrong", 1)
    assert "maxim" in Path(fault["folder"], "repro.mlir").read_text()
    assert fault["folder"] in Path("page.html").read_text()
    assert "is not empty" in fuzz(*QUIET, "-o", "found", status=2)

    base = f"--base={Path(sys.executable).parents[1]}"
    assert fuzz(*QUIET, PLANTED, base, status=0)[0]["known"] == fault["programs"]
    rule = f'[[xfail]]\ncase = "{fault["case"]}"\nstage = "check"\nreason = "planted"\n'
    Path("known.toml").write_text(rule)
    assert fuzz(*QUIET, PLANTED, "--expectations=known.toml", status=0)[0]["known"]


@pytest.mark.slow
def test_programs_are_like_a_case_and_run_in_the_simulator():
    (summary,) = fuzz("--like=matmul.128x128x128_f32", "--programs=4", status=0)
    assert summary["judged"] == 4
    (summary,) = fuzz("--programs=3", "--seed=19", "--on=simulator", status=0)
    assert summary["judged"] == 3


@pytest.mark.slow
def test_the_faults_that_it_found_are_still_there():
    records = halo_core.check("fuzz.known")
    records += testing.halo("compile", "fuzz.known", "--device=hip-gfx942").records
    outcomes = {one["case"]: one["outcome"] for one in records if one["outcome"] != "skip"}
    assert len(outcomes) == len([*KNOWN.glob("*.mlir")]) and {*outcomes.values()} == {"xfail"}
