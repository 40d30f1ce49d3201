"""No command writes over a file that it reads, or over one that is the user's."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from builds import between, build
from support import DOUBLE, RIGHT, build_folder, halo, plugin, start, timer, wait_for, write

import halo_core


def snapshot():
    return {path: path.read_bytes() for path in Path().glob("*") if path.is_file()}


def refused(*arguments):
    before = snapshot()
    message = halo(*arguments, status=2, records=False).err
    assert snapshot() == before
    return message


@pytest.fixture(autouse=True)
def files():
    np.float32([1, 2, 3, 4]).tofile("x.dat")
    np.save("y.npy", np.float32([2, 4, 6, 9]))
    os.link("x.dat", "linked.dat"), Path("pointer.dat").symlink_to("x.dat")
    write("outer.txt", "@inner.txt"), write("inner.txt", "--iree-opt-level=O1")


@pytest.mark.parametrize("name", ["x.dat", "./x.dat", "linked.dat", "pointer.dat"])
@pytest.mark.parametrize(
    "words",
    [
        "check --json",
        "bench --csv",
        "compare --html",
        "locate --json",
        "profile --trace",
        "tune -o",
        "tune --spec",
        "pack -okit --json",
        "bisect --good=3.1.0 --bad=3.2.0 --json",
        "triage --good=3.1.0 --markdown",
    ],
)
def test_a_report_never_replaces_an_input(words, name):
    verb, *option = words.split()
    assert "also an input" in refused(verb, "double.mlir", "--input=4xf32=@x.dat", *option, name)


def test_a_result_never_replaces_what_it_is_held_against():
    job = ("check", "double.mlir", RIGHT[0], "--expected_output=@y.npy")
    assert "also an input" in refused(*job, "--output=@y.npy")
    with pytest.raises(halo_core.UsageError, match="also an input"):
        halo_core.check("double.mlir", inputs="@y.npy", outputs="+y.npy")


def test_inputs_that_the_command_line_does_not_name_are_safe_too():
    cases = plugin("double('toy.a', inputs=[Tensor('4xf32', File(HERE / 'x.dat'))])")
    assert "also an input" in refused("check", "toy", cases, "--junit=x.dat")
    assert "also an input" in refused("check", "toy", cases, "--output=@x.dat")
    reading = plugin("double('toy.a')", code="(HERE / 'inner.txt').read_text()", name="other.py")
    assert "also an input" in refused("list", reading, "--json=inner.txt")
    assert "also an input" in refused(
        "compile", "double.mlir", "--flag=@outer.txt", "--csv=inner.txt"
    )
    assert "also an input" in refused(
        "compile", "double.mlir", "--flagfile", "inner.txt", "--csv=inner.txt"
    )
    dump = "--iree-hal-dump-executable-files-to=double.mlir"
    assert "also an input" in refused("compile", "double.mlir", dump)


def test_tune_replaces_only_its_own_flag_file():
    job = ("tune", "double.mlir", *RIGHT, build_folder(iree_benchmark_module=timer(1)))
    assert "not written by halo" in refused(*job, "--try=--iree-opt-level=O2", "-o", "inner.txt")


def test_a_new_pack_keeps_the_users_files_in_the_old_one():
    halo("pack", "double.mlir", *RIGHT, "-okit")
    own = [write(f"kit/{name}", "Mine.") for name in ("files/notes", "results/notes", "notes")]
    old = set(Path("kit/files").glob("*.vmfb"))
    halo("pack", write("other.mlir", DOUBLE.replace("addf", "mulf")), RIGHT[0], "-okit")
    assert all(path.read_text() == "Mine." for path in own)
    assert old - set(Path("kit/files").iterdir())


def test_triage_keeps_the_users_summary_and_an_issue_that_was_edited():
    build("v0"), build("v1", refuses="arith.addf")
    job = ("triage", "double.mlir", *between(2), "--compile-only", "-oout")
    issue = Path(halo(*job, status=1).record["folder"], "issue.md")
    assert halo(*job, status=1).record["folder"] == str(issue.parent)
    issue.write_text("Edited.")
    assert halo(*job, status=1).record["folder"] != str(issue.parent)
    assert issue.read_text() == "Edited."
    write("out/triage.md", "Mine.")
    assert "is not halo's" in refused(*job) and Path("out/triage.md").read_text() == "Mine."


def test_two_runs_cannot_share_a_folder_and_an_interrupted_locate_tells_what_it_has():
    hang = 'case "$*" in *--help*) ;; *mul*) touch "$BEGUN"; sleep 600 ;; esac'
    slow = "double('toy.b', flags=['--iree-llvmcpu-target-abi=mul'])"
    job = ("toy", plugin("double('toy.a')", slow), build_folder(iree_compile=hang), "-oout", "-j1")
    with start("locate", *job, BEGUN=str(Path("begun").absolute())) as first:
        wait_for(Path("begun").exists)
        for verb in ("locate", "profile", "repro", "pack", "compare"):
            assert "another halo is writing" in refused(verb, "double.mlir", *RIGHT, "-o./out")
        first.send_signal(signal.SIGINT)
        assert "toy.a on cpu: clean" in first.communicate()[0]
