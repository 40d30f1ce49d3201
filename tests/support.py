"""What core's tests share: small MLIR programs, and a way to drive the real command line."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import forks
import pytest

from halo_core._iree import toolchains

HALO = [sys.executable, "-m", "halo_core"]
IREE = toolchains.installed()

DOUBLE = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
RIGHT = ("--input=4xf32=1 2 3 4", "--expected_output=4xf32=2 4 6 8")

SCALED = """
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2x2xf32>
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = util.global.load @w : tensor<2x2xf32>
  %y = arith.mulf %x, %w : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
"""

# A valid tuning spec that matches nothing.
SPEC = """
module attributes {transform.with_named_sequence,
                   iree_codegen.tuning_spec_with_default_entrypoint} {
  transform.named_sequence @never(%op: !transform.any_op {transform.readonly})
      -> !transform.any_op {
    transform.match.operation_name %op ["no.such"] : !transform.any_op
    transform.yield %op : !transform.any_op
  }
  transform.named_sequence @nothing(%op: !transform.any_op {transform.readonly}) {
    transform.yield
  }
  transform.named_sequence @__kernel_config(%op: !transform.any_op {transform.consumed})
      -> !transform.any_op
      attributes {iree_codegen.tuning_spec_entrypoint} {
    %all = transform.foreach_match in %op @never -> @nothing
      : (!transform.any_op) -> !transform.any_op
    transform.yield %all : !transform.any_op
  }
}
"""

PLUGIN_HEAD = """\
from pathlib import Path
from halo_core import *
HERE = Path(__file__).parent
def double(name, source=File(HERE / "double.mlir"), flags=(), **fields):
    fields = {"inputs": ["4xf32=1 2 3 4"], "expected": ["4xf32=2 4 6 8"], **fields}
    return Case(name, [Module(source, flags)], **fields)
"""


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        (only,) = self.records
        return only

    @property
    def outcomes(self):
        return {record["case"]: record["outcome"] for record in self.records}

    def step(self, name):
        return next(step for step in self.record["steps"] if step["name"] == name)


def halo(*arguments, status=0, records=True, under=(), **environment):
    """Run halo in the current folder; `records` adds `--json -`. No run may show a traceback."""
    words = [*map(str, arguments), *(["--json", "-"] if records else [])]
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and not under and forks.can_run(environment):
        done = forks.run(words, environment)
    else:
        argv = [*under, *HALO, *words]
        done = subprocess.run(argv, capture_output=True, text=True, env=environment)
    assert "Traceback" not in done.stderr, done.stderr
    assert "has a fault" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, (done.returncode, done.stderr, done.stdout)
    return Run(done.returncode, done.stdout, done.stderr)


def start(*arguments, **environment):
    argv = [*HALO, *map(str, arguments)]
    return subprocess.Popen(
        argv,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **environment},
    )


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def plugin(*cases, code="", name="toy.py"):
    """Write a plugin file that yields `cases` (Python expressions); returns its option."""
    body = "".join(f"    yield {case}\n" for case in cases)
    hook = f"@hookimpl\ndef halo_cases():\n{body}" if cases else ""
    write(name, PLUGIN_HEAD + textwrap.dedent(code) + "\n" + hook)
    return f"--plugin={name}"


def build_folder(name="build", **scripts):
    """A local build of the real tools, in which `scripts` run first: `iree_compile="exit 1"`."""
    tools = Path(name, "tools").absolute()
    tools.mkdir(parents=True, exist_ok=True)
    for tool in ("compile", "run-module", "benchmark-module", "dump-module", "dump-parameters"):
        script = textwrap.dedent(scripts.get(f"iree_{tool}".replace("-", "_"), ""))
        real = IREE.tool(f"iree-{tool}")
        path = write(
            tools / f"iree-{tool}", f'#!/bin/sh\nREAL="{real}"\n{script}\nexec "$REAL" "$@"\n'
        )
        path.chmod(0o755)
    return f"--iree={name}"


def wait_for(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")


def timer(milliseconds):
    """A script for `iree_benchmark_module` that reports a fixed time."""
    row = {"run_type": "iteration", "real_time": milliseconds, "time_unit": "ms"}
    return f"echo '{json.dumps({'benchmarks': [row]})}'; exit 0"


def needs(program, package):
    """Return a program's path, or skip. With HALO_TEST_ALL, as in CI, a missing one fails."""
    if found := shutil.which(program):
        return found
    end = pytest.fail if os.environ.get("HALO_TEST_ALL") else pytest.skip
    return end(f"{program} is missing: install the package {package}.")
