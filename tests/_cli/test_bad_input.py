"""A user's mistake gets a message that names its cause, and never a pass."""

import codecs
import lzma
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import DOUBLE, IREE, RIGHT, SCALED, halo, plugin, write


def refused(*arguments):
    run = halo(*arguments, status=2)
    assert all(record["outcome"] == "error" for record in run.records)
    return run.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input=5xf32=1"], "expected 4 but have 5"),
        (["--input=4xi32=1"], "element type mismatch"),
        (["--input=4xf64=1"], "demote-f64-to-f32"),
        (["--input=4xf33=1"], "Did you mean f32"),
        (["--input=4xf32=1 2 3"], "takes 4 values"),
        (["--input=4xf32=1 2 3 x"], "does not fit 4xf32"),
        (["--input=x.npy"], "@x.npy"),
        (["--input=@absent.npy"], "absent.npy does not exist"),
        (["--input=4xf32=@long.bin"], "20 bytes, where 4xf32 takes 16"),
        (["--input=4xf32=@short.bin"], "12 bytes, where 4xf32 takes 16"),
        (["--input=@long.bin"], "needs a type"),
        (["--input=4xf32=@x.npy"], "header would be read as data"),
        (["--input=@cut.npy"], "cut.npy is not a usable NumPy file"),
        ([], "takes 1 input(s), and has 0"),
        ([RIGHT[0], "--expected_output=2x2xf32=2 4 6 8"], "output 0 is 4xf32"),
        ([RIGHT[0], "--expected_output=4xi32=2 4 6 8"], "expected output is 4xi32"),
        ([RIGHT[0], "--expected_output=4xf32=@long.bin"], "wrong length"),
        ([*RIGHT, RIGHT[1]], "1 result(s), but 2 expected"),
        ([*RIGHT, "--atol=nan"], "not a finite number"),
        ([*RIGHT, "--function=mian"], "Did you mean main"),
        ([*RIGHT, "--device=hip-gfx924"], "hip-gfx942"),
        ([*RIGHT, "--variant=O4"], "no selected case has a variant 'O4'"),
        ([*RIGHT, "--flag=--iree-no-such-thing"], "--iree-no-such-thing"),
        ([*RIGHT, "--flag=--iree-opt-level=O9"], "O9"),
        ([*RIGHT, "--flag=--compile-to=flow"], "no module to run"),
        ([*RIGHT, "--tuning-spec=absent.mlir"], "absent.mlir does not exist"),
        ([*RIGHT, "--flag=--iree-codegen-tuning-spec-path=no.mlir"], "tuning spec no.mlir does"),
        ([*RIGHT, "--flag=--iree-codegen-transform-dialect-library=long.bin"], "spec cannot be"),
        ([*RIGHT, "--tuning-spec=long.bin"], "spec cannot be used"),
        ([*RIGHT, "--benchmark-flag=--benchmark_repetition=3"], "--benchmark_repetitions"),
        ([*RIGHT, "--benchmark-flag=--batch_size=10"], "divide the time"),
        ([*RIGHT, "--benchmark-flag=--function=other"], "halo's to set"),
        ([*RIGHT, "--iree=nowhere"], "neither an IREE release"),
        ([*RIGHT, "-m", "hip and"], "where a tag belongs"),
        ([*RIGHT, "-k", "("], "not a regular expression"),
        ([*RIGHT, "-k", "nothing"], "nothing is selected"),
        ([*RIGHT, "--mirror=a"], "FROM=TO"),
        ([*RIGHT, "--plugin=absent.py"], "absent.py does not exist"),
    ],
)
def test_mistakes(arguments, cause):
    np.save("x.npy", np.ones(4, np.float32))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    Path("long.bin").write_bytes(b"x" * 20)
    Path("short.bin").write_bytes(b"x" * 12)
    assert cause in refused("bench", "double.mlir", *arguments)


def test_unknown_case_gets_the_nearest_names():
    assert "Did you mean toy.double" in refused(
        "check", "toy.dubble", plugin("double('toy.double')")
    )


def test_one_off_options_are_not_ignored_for_a_plugins_case():
    assert ".mlir files" in refused("check", "toy.a", plugin("double('toy.a')"), "--atol=5")


def test_two_functions_need_a_name():
    write("two.mlir", DOUBLE + DOUBLE.replace("main", "other"))
    assert "main, other" in refused("bench", "two.mlir", *RIGHT)
    assert halo("check", "two.mlir", *RIGHT, "--function=other").record["outcome"] == "pass"


def test_json_does_not_swallow_a_module():
    assert (
        "overwrite"
        in halo(
            "list", plugin("double('a.b')"), "--json", "double.mlir", status=2, records=False
        ).err
    )
    assert Path("double.mlir").read_text() == DOUBLE


def test_a_syntax_error_fails_and_points_at_the_users_file():
    write("bad.mlir", "func.func @main( {}")
    record = halo("check", "bad.mlir", status=1).record
    assert (record["outcome"], record["stage"]) == ("fail", "compile")
    assert "bad.mlir:1:" in record["message"]


class TestWeights:
    ARGUMENTS = ("check", "scaled.mlir", "--input=2x2xf32=1", "--expected_output=2x2xf32=3")

    @pytest.fixture(autouse=True)
    def _model(self):
        write("scaled.mlir", SCALED)
        save_file({"w": np.full((2, 2), 3, np.float32)}, "right.safetensors")

    def test_safetensors_work_directly(self):
        halo(*self.ARGUMENTS, "--parameters=model=right.safetensors")

    @pytest.mark.parametrize(
        "weight",
        [
            np.ones((2, 3), "f4"),
            np.ones((1, 2), "f4"),
            np.ones((2, 2), "i4"),
            np.ones((2, 4), "f2"),
        ],
    )
    def test_wrong_size_or_type(self, weight):
        save_file({"w": weight}, "w.safetensors")
        assert "declares 2x2xf32" in refused(*self.ARGUMENTS, "--parameters=model=w.safetensors")

    def test_an_archive_that_is_too_long(self):
        for name, type in (("long", "8xf32"), ("right", "2x2xf32")):
            tool = IREE.tool("iree-create-parameters")
            subprocess.run([tool, f"--splat=w={type}=3", f"--output={name}.irpa"], check=True)
        assert "32 bytes" in refused(*self.ARGUMENTS, "--parameters=model=long.irpa")
        halo(*self.ARGUMENTS, "--parameters=model=right.irpa")

    def test_a_key_given_twice(self):
        assert "given twice" in refused(
            *self.ARGUMENTS, *["--parameters=model=right.safetensors"] * 2
        )

    def test_missing(self):
        save_file({"other": np.ones(4, "f4")}, "w.safetensors")
        assert "'w'" in refused(*self.ARGUMENTS, "--parameters=model=w.safetensors")
        assert "scopes like 'model'" in refused(*self.ARGUMENTS)

    def test_cut_or_misnamed(self):
        data = Path("right.safetensors").read_bytes()
        Path("cut.safetensors").write_bytes(data[:-1])
        Path("w.weights").write_bytes(data)
        assert "not a whole" in refused(*self.ARGUMENTS, "--parameters=model=cut.safetensors")
        assert "by their ending" in refused(*self.ARGUMENTS, "--parameters=model=w.weights")


class TestFilesAsPeopleSaveThem:
    def test_bom_crlf_spaces_and_accents(self):
        Path("mes modèles").mkdir()
        source = Path("mes modèles/l'été $HOME.MLIR")
        source.write_bytes(codecs.BOM_UTF8 + DOUBLE.replace("\n", "\r\n").encode())
        np.save("mes modèles/entrée 1.npy", np.arange(1, 5, dtype="f4"))
        run = halo(
            "check",
            source,
            "--input=@mes modèles/entrée 1.npy",
            RIGHT[1],
            "--flag= --iree-opt-level=O1 ",
        )
        assert run.record["case"] == str(source)
        assert "--iree-opt-level=O1" in run.step("compile")["argv"]

    def test_utf16_is_named(self):
        Path("wide.mlir").write_text(DOUBLE, encoding="utf-16")
        assert "UTF-16" in refused("check", "wide.mlir", *RIGHT)

    def test_fortran_order_and_big_endian(self):
        write("scaled.mlir", SCALED)
        save_file({"w": np.array([[1, 10], [100, 1000]], "f4")}, "w.safetensors")
        np.save("x.npy", np.asfortranarray([[1, 2], [3, 4]], ">f4"))
        np.save("y.npy", np.asfortranarray([[1, 20], [300, 4000]], ">f8"))
        files = ("--input=@x.npy", "--expected_output=@y.npy", "--parameters=model=w.safetensors")
        assert halo("check", "scaled.mlir", *files).record["checks"][0]["error"] == 0

    def test_packed_text_and_bytecode(self):
        Path("packed.mlir.xz").write_bytes(lzma.compress(DOUBLE.encode()))
        opt = IREE.tool("iree-compile").with_name("iree-opt")
        subprocess.run([opt, "double.mlir", "--emit-bytecode", "-o", "code.mlirbc"], check=True)
        assert set(halo("check", "packed.mlir.xz", "code.mlirbc", *RIGHT).outcomes.values()) == {
            "pass"
        }
        Path("packed.mlir.xz").write_bytes(lzma.compress(DOUBLE.encode())[:-9])
        assert "not a whole xz file" in refused("check", "packed.mlir.xz", *RIGHT)
