"""Loading plugins, and selecting their cases."""

import random
import subprocess
import sys

import pytest
from support import HALO, SPEC, halo, plugin, write

from halo_core import UsageError
from halo_core._plan.targets import expand
from halo_core._values import tags as _tags

EDITIONS = (
    "double('toy.a@full', tags={'slow'})",
    "double('toy.a@mini')",
    "double('toy.a_b@upstream')",
    "double('toy.a_b@small')",
    "double('toys.c', requires={'hip'})",
)


@pytest.mark.parametrize(
    ("arguments", "cases"),
    [
        (["toy.a"], ["toy.a@mini"]),
        (["toy"], ["toy.a@mini", "toy.a_b@small"]),
        (["toy", "--device=hip-gfx942"], ["toy.a@full", "toy.a_b@small"]),
        (["toy.*@{full,upstream}"], ["toy.a@full", "toy.a_b@upstream"]),
        (["toy@mini", "toy.a"], ["toy.a@mini"]),
        (["toy", "-m", "slow and cpu"], ["toy.a@full"]),
        (["toy", "-k", "_b@u"], ["toy.a_b@upstream"]),
    ],
)
def test_targets(arguments, cases):
    assert sorted(halo("fetch", plugin(*EDITIONS), *arguments).outcomes) == cases


def test_list_shows_every_edition_and_the_matrix_is_computed():
    option = plugin(*EDITIONS)
    assert len(halo("list", "toy*", option).records) == 5
    assert "toy.a@full  slow" in halo("list", "toy.a", option, records=False).out
    rows = halo("list", "toys", option, "--matrix").records
    assert [row["device"][:4] for row in rows] == ["hip-"] * 9


def test_list_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *HALO[1:], "list", "--matrix", plugin(*EDITIONS)],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "pluggy" in imported and not imported & {"numpy", "httpx", "iree", "torch", "rich"}


@pytest.mark.parametrize(
    "code",
    [
        "import no_such_module",
        "def (",
        "raise SystemExit(0)",
        "@hookimpl\ndef halo_cases():\n    yield double('bad.a')\n    1 / 0",
        "@hookimpl\ndef halo_cases():\n    yield Case('bad.a', [])",
        "@hookimpl\ndef halo_devices():\n    yield 'cpu'",
        "@hookimpl\ndef halo_metrics(result):\n    1 / 0",
        "@hookimpl\ndef halo_variants():\n    1 / 0",
    ],
)
def test_a_broken_plugin_gives_one_warning_and_the_rest_work(code):
    run = halo(
        "check",
        "toy",
        plugin("double('toy.a')", "double('toy.b')"),
        plugin(code=code, name="bad.py"),
    )
    assert run.outcomes == {"toy.a": "pass", "toy.b": "pass"}
    assert sum("bad.py" in line for line in run.err.splitlines()) == 1


@pytest.mark.parametrize(
    ("code", "causes"),
    [
        ("@hookimpl\ndef halo_case(): ...", ["halo_case.", "Did you mean halo_cases"]),
        ("def halo_cases(): ...", ["lacks @hookimpl"]),
        ("@hookimpl\ndef halo_cases(target): ...", ["target"]),
        ("@hookimpl\ndef halo_cases(): yield double('toy.a')", ["twice", "toy.py", "bad.py"]),
        ("@hookimpl\ndef halo_devices(): yield Device('cpu', 'x')", ["halo-core", "bad.py"]),
        ("@hookimpl\ndef halo_variants(): yield Variant('O3')", ["halo-core", "bad.py"]),
        (
            "@hookimpl\ndef halo_cases(targets):\n    if targets: raise UsageError('too big')",
            ["too big"],
        ),
    ],
)
def test_misspelt_hooks_duplicates_and_refused_targets_are_errors(code, causes):
    run = halo(
        "check", "toy", plugin("double('toy.a')"), plugin(code=code, name="bad.py"), status=2
    )
    assert [cause for cause in causes if cause not in run.err] == []


def test_a_plugin_that_fails_to_import_is_named_beside_the_unknown_case():
    err = halo("check", "toy", plugin(code="import no_such_module"), status=2).err
    assert "No module named 'no_such_module'" in err and "no case matches 'toy'" in err


def test_a_generator_that_raises_is_named_with_its_line():
    option = plugin("double('toy.a', Generated('toy:make'))", code="def make(folder): 1 / 0")
    assert "toy:make raised ZeroDivisionError" in halo("check", "toy", option, status=2).err


def test_flags_overrides_and_specs_follow_the_devices_tags():
    write("spec.mlir", SPEC)
    flags = "{'hip': ['--iree-opt-level=O3'], '*': ['--iree-opt-const-eval=false']}"
    module = f"Module(File('double.mlir'), {flags}, tuning_specs={{'mi300x': File('spec.mlir')}})"
    option = plugin(f"Case('toy.a', [{module}], overrides={{'gpu': {{'info': {{'n': 1}}}}}})")
    devices = ("--device=cpu", "--device=hip-gfx942", "--jobs=1")
    cpu, hip = halo("compile", "toy", option, *devices).records
    assert (cpu["info"], hip["info"]) == ({}, {"n": 1})
    assert "--iree-opt-level=O3" in hip["steps"][0]["argv"]
    assert "--iree-opt-level=O3" not in cpu["steps"][0]["argv"]
    halo("compile", "toy", option, "--variant=tuned", status=2)
    tuned = halo("compile", "toy", option, "--variant=tuned", "--device=hip-gfx942", "--sku=mi300x")
    assert "--iree-codegen-tuning-spec-path=file1.mlir" in tuned.step("compile")["argv"]


def test_shell_completion():
    def complete(words):
        shell = {"COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
        return halo(records=False, _HALO_COMPLETE="bash_complete", **shell).out.split()

    assert complete("halo be") == ["plain,bench"]
    assert complete("halo bench --device hip-gfx95") == ["plain,hip-gfx950"]
    assert "plain,toy.a@mini" in complete(f"halo bench {plugin(*EDITIONS)} toy.")


def test_tag_expressions_mean_what_they_do_in_python():
    chance, valid = random.Random(0), 0
    for _ in range(4000):
        text = " ".join(
            chance.choices(
                ["a", "b", "a", "b", "and", "or", "not", "(", ")"], k=chance.randrange(1, 7)
            )
        )
        try:
            test = _tags.parse(text)
        except UsageError:
            continue
        valid += 1
        for tags in ("", "a", "b", "ab"):
            assert test(set(tags)) == eval(text, {tag: tag in tags for tag in "ab"})
    assert valid > 300


def test_braces_expand_as_in_bash():
    chance = random.Random(0)
    targets = [
        f"m.{{{chance.randrange(20)}..{chance.randrange(20)}..{chance.randrange(1, 5)}}}x{{a,b}}"
        for _ in range(30)
    ]
    shell = subprocess.run(
        ["bash", "-c", "; ".join(f"echo {t}" for t in targets)], capture_output=True, text=True
    )
    assert [expand([target]) for target in targets] == [
        line.split() for line in shell.stdout.splitlines()
    ]
    with pytest.raises(UsageError, match="limit"):
        expand(["{1..999999999999}"])
