"""What the tree prints is, to MLIR, what it read."""

import lzma
import random
import subprocess
from pathlib import Path

import pytest
from support import DOUBLE, IREE, halo, write

import halo_core
from halo_core import _ir, testing
from halo_core._ir import affine, syntax
from halo_core._iree import phases

MINIS = [row["case"] for row in halo_core.list_cases(tags="mini")]
FULL = [pytest.param(r["case"], marks=pytest.mark.slow) for r in halo_core.list_cases(tags="full")]


def generic(path):
    tool = IREE.tool("iree-compile").with_name("iree-opt")
    argv = [tool, path, *phases.GENERIC]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def is_kept(text):
    Path("printed.mlir").write_text(_ir.to_text(_ir.parse(text)))
    return generic("printed.mlir") == text


def source(module):
    path = module.source.path
    data = path.read_bytes()
    Path("source.mlir").write_bytes(lzma.decompress(data) if path.suffix == ".xz" else data)
    return "source.mlir"


@pytest.mark.parametrize("name", [*MINIS, *FULL])
def test_every_shipped_model(name):
    modules = [one for one in testing.case(name).modules if isinstance(one.source, halo_core.File)]
    assert modules and all(is_kept(generic(source(module))) for module in modules)


@pytest.mark.parametrize("phase", ["flow", "stream", "executable-targets", "vm"])
def test_later_phases(phase):
    flags = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic"]
    subprocess.run(phases.generic_command(phase, IREE, "double.mlir", flags), check=True)
    assert is_kept(generic(phases.IR))


@pytest.mark.parametrize("seed", range(20))
def test_any_string_survives_quoting_and_hides_its_brackets(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices('a"\\<>{},\n é→', k=chance.randrange(12)))
    parts = syntax.split(f"{syntax.quoted(text)}, (1, 2)")
    assert [syntax.unquoted(parts[0]), *parts[1:]] == [text, "(1, 2)"]


@pytest.mark.parametrize("seed", range(20))
def test_an_affine_expression_has_pythons_value(seed):
    chance = random.Random(seed)

    def expression(depth):
        if not depth:
            return chance.choice(["d0", "d1", "-d0", "7"])
        word = chance.choice(["+", "-", "*", "mod", "floordiv"])
        right = expression(depth - 1) if word in "+-" else chance.randint(1, 5)
        return chance.choice(["{}", "({})"]).format(f"{expression(depth - 1)} {word} {right}")

    text, point = expression(3), (chance.randrange(50), chance.randrange(50))
    (expr,) = affine.parse(f"(d0, d1) -> ({text})")
    python = text.replace("mod", "%").replace("floordiv", "//")
    assert affine.value_at(expr, point) == eval(python, {"d0": point[0], "d1": point[1]})


@pytest.mark.releases
@pytest.mark.parametrize("release", ["3.0.0", "3.10.0"])
def test_an_older_release_gives_its_resources_too(release):
    body = "%c = arith.constant dense_resource<blob> : tensor<4xf32>\n%y = arith.addf %x, %c"
    blob = f'{{-# dialect_resources: {{builtin: {{blob: "0x04000000{"0000803F" * 4}"}}}} #-}}'
    write("m.mlir", DOUBLE.replace("%y = arith.addf %x, %x", body) + blob)
    record = halo("check", "m.mlir", "--input=random", f"--iree={release}", "--deep").record
    assert record["reference"] == "interpreter" and record["checks"][-1]["name"] == "dispatches"
