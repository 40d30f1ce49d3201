import codecs
import tomllib
from pathlib import Path

import pytest
from saved import comparison, job, runs, save, wrong
from support import RIGHT, halo, write

LAB = """\
# Our lab's figures: café.

[golden."toy.a".default]  # The first.
box.latency = { value = 1.0, tolerance = 0.3 }  # A loud rack.
other.latency = 7
box.dispatches = 1

# Known trouble.
[[xfail]]
case = "toy.z"
stage = "compile"
reason = "why"

[golden."toy.b".default]
cpu.dispatches = 1 # Exact.
"""
ACCEPTED = """\
# Our lab's figures: café.

[golden."toy.a".default]  # The first.
box.latency = { value = 10.0, tolerance = 0.3 }  # A loud rack.
other.latency = 7
box.dispatches = 3
cpu.binary_size = 2048

# Known trouble.
[[xfail]]
case = "toy.z"
stage = "compile"
reason = "why"

[golden."toy.b".default]
cpu.dispatches = 3 # Exact.
cpu.binary_size = 2048
box.latency = 10.0

[golden."toy.c".default]
cpu.dispatches = 3
cpu.binary_size = 2048
"""


def accept(*records, status=0):
    files = [save("run.jsonl", *records)] if records else []
    return halo("accept", *files, "--expectations=lab.toml", status=status, records=False)


def written(case="toy.a"):
    return tomllib.loads(Path("lab.toml").read_text())["golden"][case]["default"]


@pytest.mark.slow
def test_a_run_that_failed_only_its_golden_is_accepted_and_then_passes():
    write("lab.toml", '[golden."double.mlir".default]\ncpu.dispatches = 0\n')
    check = ("check", "double.mlir", *RIGHT, "--expectations=lab.toml")
    halo(*check, status=1)
    assert "cpu.dispatches   0          1" in accept().out
    assert [row["status"] for row in halo(*check).record["gates"]] == ["pass", "pass"]
    assert "0 written, 2 unchanged" in accept().err


@pytest.mark.parametrize(("mark", "newline"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")])
def test_comments_order_and_line_endings_stay(mark, newline):
    Path("lab.toml").write_bytes(mark + LAB.replace("\n", newline).encode())
    accept(job("toy.a"), job("toy.b"), job("toy.c", None), comparison(outcome="fail"))
    assert Path("lab.toml").read_bytes() == mark + ACCEPTED.replace("\n", newline).encode()


@pytest.mark.parametrize(
    "text",
    [
        '[golden."toy.a".default.cpu]\ndispatches = 1 # Kept.',
        '[golden."toy.a".default.cpu.dispatches]\nvalue = 1 # Kept.',
        '[golden."toy.a".default]\ncpu = { dispatches = 1 } # Kept.',
        '[golden."toy.a".default]\ncpu.dispatches.value = 1 # Kept.',
        '[golden."toy.a"]\ndefault.cpu.dispatches = 1 # Kept.',
        '[golden."toy.a".O3]\ncpu.dispatches = 1 # Kept.',
        'golden."toy.a".default.cpu.dispatches = 1 # Kept.',
        '[golden."toy.a".default]\ncpu.dispatches = 1\nx.latency = 1 # Kept.\ncpu.binary_size = 1',
    ],
)
def test_every_way_to_write_a_table(text):
    write("lab.toml", text)
    accept(job())
    assert written()["box"] == {"latency": 10.0}
    assert written()["cpu"]["binary_size"] == 2048
    assert written()["cpu"]["dispatches"] in (3, {"value": 3})
    assert "# Kept." in Path("lab.toml").read_text()


def test_machines_keep_their_own_times_and_share_the_worst_count():
    accept(job(latency=1), job(latency=2), job(latency=9), job(sku="big.1", dispatches=5))
    assert written() == {
        "box": {"latency": 2.0},
        "big.1": {"latency": 10.0},
        "cpu": {"dispatches": 5, "binary_size": 2048},
    }


def test_a_name_stays_text():
    name = 'dir\\a "b"]\n[x].mlir'
    accept(job(name))
    assert written(name)["box"] == {"latency": 10.0}


def test_another_files_tolerance_is_carried_over():
    gate = {"metric": "latency", "golden": 1, "limit": 1.3, "status": "fail", "tolerance": 0.3}
    accept(job(outcome="fail", gates=[gate]))
    assert written()["box"] == {"latency": {"value": 10.0, "tolerance": 0.3}}


NOISY = {"metric": "latency", "golden": 1, "limit": 1.1, "status": "noisy"}


@pytest.mark.parametrize(
    "bad",
    [
        wrong(),
        job("toy.crash", None, outcome="fail", stage="measure"),
        job("toy.xpass", outcome="xpass"),
        job("toy.noisy", outcome="error", gates=[NOISY]),
    ],
)
def test_a_run_that_went_wrong_is_refused_whole(bad):
    assert bad["case"] in accept(job(), bad, status=1).err
    assert not Path("lab.toml").exists()


def test_an_expected_failure_gets_no_golden():
    assert "nothing to accept" in accept(wrong(outcome="xfail"), status=2).err


def test_a_damaged_run_is_refused_and_no_older_one_taken():
    *_, latest = runs(job(), job())
    latest.write_text(latest.read_text() + '{"format": 1, "ca')
    assert "line 2" in accept(status=2).err
    assert not Path("lab.toml").exists()


def test_a_file_with_a_mistake_is_left_alone():
    write("lab.toml", "[goldn]")
    assert "Did you mean golden" in accept(job(), status=2).err
    assert Path("lab.toml").read_text() == "[goldn]"
