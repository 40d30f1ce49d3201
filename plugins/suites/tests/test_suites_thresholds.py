"""The threshold flags mean what they mean to `iree-run-module`, which is the judge here."""

import subprocess
from pathlib import Path

import pytest

TYPES = ("f16", "bf16", "f32", "i32")
IDENTITIES = "".join(
    f"func.func @{t}(%x: tensor<2x{t}>) -> tensor<2x{t}> {{ return %x : tensor<2x{t}> }}\n"
    for t in TYPES
)
# The type, the result, the expected output and the flags.
ROWS = [
    ("f32", "1 2", "1 2.00009", ""),
    ("f32", "1 2", "1 2.0002", ""),
    ("f32", "1 1000", "1 1000.005", ""),
    ("f32", "1 1000", "1 1000.005", "--expected_rtol=0"),
    ("f32", "1 100", "1 110", "--expected_rtol=0.095"),
    ("f32", "1 110", "1 100", "--expected_rtol=0.095"),
    ("f32", "0 2", "0.1 2", "--expected_f32_threshold=0.1f --expected_rtol=0"),
    ("f32", "1 2", "1 2.5", "--expected_f16_threshold=1.0f"),
    ("f32", "1 2", "1 2.5", "--expected_f32_threshold=1 --expected_f32_threshold=1e-2"),
    ("f32", "1 2", "1 2.00001", "--equality_mode=exact"),
    ("f32", "0 2", "-0 2", "--equality_mode=exact"),
    ("f32", "1 2", "1 2", "--equality_mode=exact"),
    ("f16", "1 2", "1.001 2", ""),
    ("f16", "1 2", "1.002 2", ""),
    ("f16", "1 2", "1.5 2", "--expected_f16_threshold=0.5f"),
    ("bf16", "1 2", "1.0078125 2", ""),
    ("bf16", "1 2", "1.015625 2", ""),
    ("bf16", "1 2", "1.25 2", "--expected_bf16_threshold=0.3"),
    ("i32", "1 2", "1 2", ""),
    ("i32", "1 2", "1 3", "--expected_f32_threshold=5 --expected_rtol=5"),
]


def test_verdicts_match_those_of_iree_run_module(suite):
    runner = suite.tool("iree-run-module")
    if b"--equality_mode" not in subprocess.run([runner, "--help"], capture_output=True).stdout:
        pytest.skip("this release of IREE has only some of the flags")
    source = suite.write("tests/same.mlir", IDENTITIES)
    suite.write("tests/modules/same.json", {"mlir": source.name, "compiler_flags": suite.CPU})
    subprocess.run([suite.tool("iree-compile"), source, *suite.CPU, "-o", "same.vmfb"], check=True)
    wanted = {}
    for number, (type, actual, expected, flags) in enumerate(ROWS):
        args = [f"--function={type}", f"--input=2x{type}={actual}", "--device=local-task"]
        args += [f"--expected_output=2x{type}={expected}", *flags.split()]
        test = {"type": "quality", "markers": [], "modules": ["modules/same"], "run_args": args}
        suite.write(Path("tests", f"{number}.json"), test)
        done = subprocess.run([runner, "--module=same.vmfb", *args], capture_output=True, text=True)
        assert "[SUCCESS]" in done.stdout or "[FAILED]" in done.stdout, done.stderr
        wanted[str(number)] = "fail" if done.returncode else "pass"
    assert set(wanted.values()) == {"pass", "fail"}
    assert suite.outcomes(suite.run("tests")) == wanted
