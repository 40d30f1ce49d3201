"""Strict xfails, and the file that holds them."""

import codecs
from pathlib import Path

import pytest
from support import IREE, halo, plugin, write

from halo_core import UsageError
from halo_core._plan.expectations import load
from halo_core._values.expectations import Xfail

WRONG = "double('toy.a@mini', expected=['4xf32=1'])"
RIGHT = "double('toy.a@mini')"
O2 = "--flag=--iree-opt-level=O2"
RULE = '[[xfail]]\ncase = "toy.*"\nreason = "known"\n'


@pytest.mark.parametrize(
    ("command", "case", "rule", "outcome", "status"),
    [
        ("check", WRONG, 'stage = "check"', "xfail", 0),
        ("check", RIGHT, 'stage = "check"', "xpass", 1),
        ("compile", WRONG, 'stage = "check"', "pass", 0),
        ("check", WRONG, 'stage = "compile"', "fail", 1),
        ("check", WRONG, 'stage = "check"\nmatch = "4 of . elements"', "xfail", 0),
        ("check", WRONG, 'stage = "check"\nmatch = "failed to legalize"', "fail", 1),
        ("check", WRONG, 'stage = "check"\non = ["hip"]', "fail", 1),
        ("check", WRONG, 'stage = "check"\nvariant = "O3"', "fail", 1),
        ("check", WRONG, 'stage = "check"\nvariant = ["O3", "def*"]', "xfail", 0),
        ("check", WRONG, f'stage = "check"\niree = "<={IREE.version}"\non = ["cpu"]', "xfail", 0),
        ("check", WRONG, f'stage = "check"\niree = "<{IREE.version}"', "fail", 1),
        ("check", "double('toy.a', flags=['--iree-nonsense'])", 'stage = "compile"', "error", 2),
    ],
)
def test_outcomes(command, case, rule, outcome, status):
    write("lab.toml", RULE + rule)
    run = halo(command, "toy", plugin(case), "--expectations=lab.toml", status=status)
    assert run.record["outcome"] == outcome


def test_a_plugins_file_speaks_for_its_own_cases_alone():
    write("other/expectations.toml", RULE + 'stage = "check"')
    other = plugin(
        "double('toy.b', File('double.mlir'), expected=['4xf32=1'])", name="other/toy.py"
    )
    run = halo("check", "toy", plugin(WRONG), other, status=1)
    assert run.outcomes == {"toy.a@mini": "fail", "toy.b": "xfail"}


@pytest.mark.parametrize(
    ("where", "expected", "flags", "outcome", "status"),
    [
        ("own/expectations.toml", "", [], "xpass", 1),
        ("own/expectations.toml", "", [O2], "pass", 0),
        ("own/expectations.toml", "expected=['4xf32=1']", [O2], "xfail", 0),
        ("lab.toml", "", [O2, "--expectations=lab.toml"], "xpass", 1),
    ],
)
def test_the_users_flags_may_mend_what_a_plugin_expects_to_fail(
    where, expected, flags, outcome, status
):
    write(where, RULE + 'stage = "check"')
    own = plugin(f"double('toy.b', File('double.mlir'), {expected})", name="own/toy.py")
    assert halo("check", "toy", own, *flags, status=status).record["outcome"] == outcome


def test_what_is_expected_of_the_cpu_does_not_hold_for_other_code():
    golden = '[golden."toy.a@mini".default]\ncpu.binary_size = 1\n'
    write("lab.toml", golden)
    devices = ["cpu", "cpu-sync", "cpu-aarch64", "vmvx"]
    options = [plugin(RIGHT), "--expectations=lab.toml", *(f"--device={name}" for name in devices)]

    def outcomes():
        records = halo("compile", "toy", *options, status=1).records
        return [{r["device"]: r["outcome"] for r in records}[name] for name in devices]

    assert outcomes() == ["fail", "fail", "pass", "pass"]
    write("lab.toml", RULE + 'stage = "compile"\non = "cpu"')
    assert outcomes() == ["xpass", "xpass", "xpass", "pass"]


def test_a_rule_may_name_several_cases():
    write("lab.toml", RULE.replace('"toy.*"', '["toy.a", " toy.c*"]') + 'stage = "check"')
    (rule,) = load(Path("lab.toml")).xfails
    assert [*map(rule.covers, ["toy.a@mini", "toy.b", "toy.cd", "toy.ab"])] == [1, 0, 1, 0]


def test_rules_for_shapes_that_are_made_on_demand_are_not_strays():
    names = ["matmul.7x7x7_f32", "matmul.7x7x7_f33", "matmul.7x7x9_f32"]
    write("lab.toml", "".join(f'[golden."{name}".default]\ncpu.dispatches = 1\n' for name in names))
    err = halo("list", "matmul.smoke", "--expectations=lab.toml").err
    assert [name for name in names if f"rule for {name} matches no" in err] == [names[1]]


def test_a_rule_for_no_case_is_reported():
    write("lab.toml", RULE.replace("toy.*", "toy.b@mini") + 'stage = "check"')
    err = halo("list", "toy", plugin(RIGHT), "--expectations=lab.toml").err
    assert "toy.b@mini matches no known case. Did you mean toy.a@mini" in err


def test_a_local_build_counts_as_newer_than_every_release():
    def applies(bound):
        return Xfail(cases=("a",), stage="run", reason="r", iree=bound).applies([], "default", None)

    assert applies(">=3.8") and not applies("<=3.14")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RULE + 'stgae = "check"', "xfail 1: unknown key 'stgae'. Did you mean stage"),
        (RULE, "stage is missing"),
        (RULE.replace('"toy.*"', "[]") + 'stage = "run"', "case: a name in quotes"),
        (RULE.replace('"toy.*"', '["a", " "]') + 'stage = "run"', "text in quotes"),
        (RULE + 'stage = "fetch"', "not a stage at which IREE can fail"),
        (RULE + 'stage = "run"\niree = "3.14"', "iree: a range such as"),
        ("[[xfails]]", "Did you mean xfail"),
        ("[xfail]", "double brackets"),
        ("[[xfail]\n", "line 1"),
        ('[golden."a".default]\ncpu.latency = {valeu = 1}', "Did you mean value"),
        ('[golden."a".default]\ncpu.latency = nan', "a number from 0 belongs"),
        ("#" * (17 << 20), "limit of 16 MiB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_wrong_file_is_refused_with_its_place(text, cause):
    with pytest.raises(UsageError, match=rf"lab\.toml.*{cause}"):
        load(write("lab.toml", text))


def test_a_file_saved_on_windows():
    text = RULE.replace("known", "déjà vu") + 'stage = "check"\n'
    Path("lab.toml").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    rule = Xfail(cases=("toy.*",), stage="check", reason="déjà vu")
    assert load(Path("lab.toml")).xfails == (rule,)
