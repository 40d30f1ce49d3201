"""A plugin's importer, with a format of the tests' own: a file that names a factor to scale by."""

from pathlib import Path

import pytest
from support import build_folder, halo, plugin, write

import halo_core
from halo_core import UsageError

SCALE = """
def to_mlir(folder, sources, dims, shapes, python):
    factor = sources[1].read_text().strip()
    if factor == "unsupported":
        raise HaloError("no such operator.")
    type = f"tensor<{dims['n']}xf32>"
    (folder / "module.mlir").write_text(f'''
      func.func @main(%x: {type}) -> {type} {{
        %c = arith.constant dense<{float(factor) - 1}> : {type}
        %p = arith.mulf %x, %c : {type}
        %y = arith.addf %p, %x : {type}
        return %y : {type}
      }}''')

def named(path):
    return [path.read_text().strip()]

def load(call, threads):
    (HERE / "threads").write_text(str(threads))
    return lambda: call.inputs[0] * 2

@hookimpl
def halo_importers():
    yield Importer(".scale", "toy:to_mlir", companions="toy:named", reference="twice")

@hookimpl
def halo_references():
    yield Reference("twice", lambda call: [call.inputs[0] * 2], load=load)
"""


@pytest.fixture
def call():
    write("m.scale", "factor.txt")
    write("factor.txt", "2")
    return ["m.scale", plugin(code=SCALE), "--input=random", "--dim", " n = 4"]


@pytest.mark.slow
def test_an_import_is_cached_by_its_files_and_judged_by_its_reference(call):
    halo("check", *call)
    assert halo("check", *call).step("import")["cached"]
    write("factor.txt", "3")
    assert "differs from twice" in halo("check", *call, status=1).record["message"]
    halo("check", *call, "--reference=interpreter")


def test_a_failed_import_is_a_failure_to_compile(call):
    write("factor.txt", "unsupported")
    record = halo("check", *call, status=1).record
    assert record["stage"] == "compile" and "m.scale: no such operator." in record["message"]
    halo("fetch", *call)


def test_a_build_with_no_bindings_says_whose_it_uses(call):
    build_folder()
    warnings = halo("check", *call, "--iree=build").record["warnings"]
    assert any("no Python bindings" in text for text in warnings)


@pytest.mark.slow
def test_bisect_finds_the_build_that_broke_an_imported_model(call):
    fault = '"--iree-hal-preprocess-executables-with=sed s/arith.addf/arith.subf/"'
    build_folder("good")
    build_folder("bad", iree_compile=f'set -- "$@" {fault}')
    found = halo("bisect", *call, "--good=good", "--bad=bad").records[-1]
    assert (found["symptom"], found["first_bad"]) == ("wrong", "bad")


def test_a_peer_has_one_thread_beside_the_synchronous_driver(call):
    run = halo("bench", *call, "--peer=twice", "--device=cpu-sync", "--launches=1")
    assert run.record["peer"]["threads"] == 1 and Path("threads").read_text() == "1"


@pytest.mark.parametrize("dims", [["n"], ["n=-1"], ["n=1.5"], ["=3"], ["n=1", "n=2"]])
def test_a_wrong_dim_is_refused(call, dims):
    with pytest.raises(UsageError, match="--dim"):
        halo_core.check("m.scale", plugins="toy.py", dims=dims)


def test_a_dim_that_nothing_would_read_is_refused():
    with pytest.raises(UsageError, match="--dim"):
        halo_core.check("double.mlir", inputs="random", dims="n=4")


@pytest.mark.parametrize("target", ["m.scale", "hf://lab/toy/m.scale"])
@pytest.mark.parametrize("inputs", [[], ["random"]])
def test_a_format_with_no_plugin_says_what_to_install(call, target, inputs):
    with pytest.raises(UsageError, match="halo-plugin-scale"):
        halo_core.check(target, inputs=inputs)
