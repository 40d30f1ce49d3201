"""Every command that a page or the terminal offers is pasted into a shell, in another folder."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import RIGHT, build_folder, halo, timer

pytestmark = pytest.mark.slow

FAULT = "--iree-hal-preprocess-executables-with=sed s/addf/mulf/"


def offered(*arguments, status):
    run = halo(*arguments, "--html=page.html", records=False, status=status)
    page = re.findall("<code>([^<]*)</code><button>Copy", Path("page.html").read_text())
    told = re.findall(r"(?m)^[A-Z][\w ]+: ((?:cd|halo) .*)", run.out + run.err)
    return {*map(html.unescape, page), *told}


def paste(command):
    """Return the exit status. The command must leave both folders as they were."""
    (elsewhere := Path("elsewhere")).mkdir(exist_ok=True)
    before, path = {*Path().iterdir()}, f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(command, shell=True, cwd=elsewhere, env={**os.environ, "PATH": path})
    assert {*Path().iterdir()} == before and not [*elsewhere.iterdir()]
    return done.returncode


def test_those_of_a_wrong_result():
    np.save("x.npy", np.arange(4, dtype="f4"))
    job = ["double.mlir", "--input=@x.npy", f"--flag={FAULT}"]
    commands = offered("check", *job, "--output=@y.npy", status=1)
    assert sorted(re.search(r"halo (\w+)", one)[1] for one in commands) == ["check", "locate"]
    commands |= offered("locate", *job, "-o", "my bug", status=1)
    assert [*map(paste, commands)] == [1, 1, 1]


def test_a_compiled_module_is_not_sent_to_locate():
    halo("repro", "double.mlir", *RIGHT, "-o", "files", records=False)
    paste("../files/run.sh")
    module = next(Path("files").rglob("*.vmfb"))
    (again,) = offered("check", module, RIGHT[0], "--expected_output=4xf32=0", status=1)
    assert "halo check" in again and paste(again) == 1


def test_those_of_a_slowdown():
    for name, milliseconds in (("old", 1), ("new", 3)):
        build_folder(name, iree_benchmark_module=timer(milliseconds))
    commands = offered("compare", "double.mlir", *RIGHT, "--base=old", "--head=new", status=1)
    assert sorted(map(paste, commands)) == [0, 1]
    (why,) = offered("bisect", "double.mlir", *RIGHT, "--good=old", "--bad=new", status=0)
    assert "halo compare" in why and paste(why) == 1


def test_that_of_a_profile():
    (command,) = offered("profile", "double.mlir", *RIGHT, "--launches=1", "-o", "top", status=0)
    assert paste(command) == 0
