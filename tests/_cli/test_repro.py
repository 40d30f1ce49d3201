"""`halo repro`: the script runs with IREE's tools alone."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import DOUBLE, IREE, SCALED, halo, write

import halo_core


def run_script(folder):
    tools = f"{IREE.tool('iree-compile').parent}:{IREE.tool('iree-run-module').parent}"
    script = Path(folder, "run.sh").absolute()
    return subprocess.run(
        [script], env={"PATH": f"{tools}:/usr/bin:/bin"}, capture_output=True, text=True
    )


def test_the_folder_repeats_the_job_wherever_it_is_moved(cache):
    source = write("it's $(touch owned).mlir", SCALED)
    save_file({"w": np.full((2, 2), 3, "f4")}, "w.safetensors")
    job = ("repro", source, "--input=2x2xf32=1 2 3 4", "--parameters=model=w.safetensors")
    halo(*job, "--expected_output=2x2xf32=3 6 9 12", "-o", "out", records=False)
    halo(*job, "--expected_output=2x2xf32=3 6 9 13", "-o", "wrong", records=False)
    assert "not empty" in halo(*job, "-o", "out", records=False, status=2).err
    (compiled,) = [path.read_bytes() for path in cache.rglob("compile-*/module.vmfb")]
    shutil.rmtree(cache)
    source.unlink()
    moved = Path("out").rename("moved here")
    done = run_script(moved)
    assert done.returncode == 0 and "BM_main" in done.stdout
    assert np.fromfile(moved / "result0.bin", "f4").tolist() == [3, 6, 9, 12]
    assert (moved / "module.vmfb").read_bytes() == compiled
    assert run_script("wrong").returncode and not list(Path().rglob("owned"))


def test_a_failed_compile_is_repeated_too():
    write("bad.mlir", "nonsense")
    halo("repro", "bad.mlir", "-o", "out", records=False)
    done = run_script("out")
    assert done.returncode and "nonsense" in done.stderr


def test_a_wider_reference_is_written_in_the_results_type():
    job = ("repro", write("half.mlir", DOUBLE.replace("f32", "f16")), "--input=4xf16=1")
    halo(*job, "--expected_output=4xf32=2", "-o", "right", records=False)
    halo(*job, "--expected_output=4xf32=3", "-o", "wrong", records=False)
    assert run_script("right").returncode == 0 and run_script("wrong").returncode


@pytest.mark.full
@pytest.mark.parametrize("name", [row["case"] for row in halo_core.list_cases(tags="mini")])
def test_the_script_of_every_mini_ends_as_the_job_does(name):
    halo("repro", name, "-o", "out", records=False)
    done = run_script("out")
    assert done.returncode == 0 or halo("check", name).record["outcome"] == "xfail", done.stderr
