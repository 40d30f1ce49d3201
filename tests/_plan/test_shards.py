"""`--shard`, a report of shards, and `--resume`."""

import json
import random
from pathlib import Path

import attrs
import pytest
from support import DOUBLE, RIGHT, SCALED, build_folder, halo, plugin, write

import halo_core
from halo_core import Case, File, Module


def labels(cases, shard, devices=("cpu", "cpu-sync", "hip-gfx942")):
    rows = halo_core.list_cases(*cases, devices=devices, shard=shard)
    return {(row["case"], row["device"]) for row in rows}


def model(number, *more, folder="a"):
    return Case(f"lab.m{number}", [Module(File(f"{folder}/{n}.mlir")) for n in (number, *more)])


def test_shards_cover_a_selection_once_whatever_its_order_paths_or_additions():
    chance = random.Random(0)
    cases = [model(number) for number in range(60)]
    for count in (2, 7):
        shards = [labels(cases, f"{i}/{count}") for i in range(1, count + 1)]
        assert sum(map(len, shards)) == len(set().union(*shards)) == 180
        assert max(map(len, shards)) < 2 * 180 / count
        moved = [model(number, folder="b") for number in chance.sample(range(70), 70)]
        assert shards[0] <= labels(moved, f"1/{count}")


def test_jobs_that_share_a_compile_share_a_shard_and_no_shard_is_needlessly_empty():
    cases = [model(1), model(2), model(3, 1, 2), model(4), model(5)]
    shards = [labels(cases, f"{i}/3", ["cpu", "cpu-sync"]) for i in (1, 2, 3)]
    names = sorted(sorted({case for case, _ in shard}) for shard in shards)
    assert names == [["lab.m1", "lab.m2", "lab.m3"], ["lab.m4"], ["lab.m5"]]


def test_no_shard_gets_only_skipped_jobs_while_another_has_work_to_spare():
    skipped = [attrs.evolve(model(number), requires=["gpu"]) for number in range(3, 40)]
    cases = [model(0), model(1), model(2), *skipped]
    assert [len(labels(cases, f"{i}/3", ["cpu"])) for i in (1, 2, 3)] == [1, 1, 1]


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b", "1/0", "1/99999999"])
def test_a_mistaken_shard(shard):
    with pytest.raises(halo_core.UsageError, match="I/N"):
        labels([model(1)], shard)


def test_a_report_merges_shards_and_notices_a_missing_or_cut_one():
    write("other.mlir", DOUBLE + "// other")
    cases = ['double("toy.a")', 'double("toy.b")', 'double("toy.c", File("other.mlir"))']
    command = ["compile", "toy", plugin(*cases)]
    for index in (1, 2):
        halo(*command, f"--shard={index}/2", f"--json={index}.jsonl", records=False)
    assert "3 pass" in halo("report", "1.jsonl", "2.jsonl", records=False).err
    lacking = halo("report", "2.jsonl", "2.jsonl", "--markdown=-", records=False, status=3)
    assert "Missing: shard 1/2" in lacking.err and "incomplete" in lacking.out

    halo(*command, "--shard=1/2", "--flag=--iree-opt-level=O1", "--json=x.jsonl", records=False)
    halo("report", "x.jsonl", "2.jsonl", records=False, status=3)  # Of two different runs.
    both = max(Path().glob("[12].jsonl"), key=lambda path: path.stat().st_size)
    both.write_text(both.read_text().splitlines(True)[0])
    assert "cut short" in halo("report", "1.jsonl", "2.jsonl", records=False, status=3).err
    assert "is empty" in halo("compile", "double.mlir", "--shard=9/9", status=2).err


def saved(name="run.jsonl"):
    return {r["case"]: r for r in map(json.loads, Path(name).read_text().splitlines())}


def test_resume_keeps_verdicts_and_runs_what_is_missing_cut_or_an_error():
    cases = [f'double("toy.{name}")' for name in ("done", "cut", "missing")]
    cases += ['double("toy.wrong", expected=["4xf32=0"])', 'double("toy.late", File("late.mlir"))']
    command = ["check", "toy", plugin(*cases)]
    halo(*command, "--json=run.jsonl", records=False, status=1)
    first = saved()
    lines = [json.dumps(first[f"toy.{name}"]) for name in ("done", "wrong", "late", "cut")]
    Path("run.jsonl").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines)[:-40].encode())
    write("late.mlir", DOUBLE)

    run = halo(*command, "--resume=run.jsonl", status=1)  # The earlier failure still counts.
    second = saved()
    assert len(Path("run.jsonl").read_text().splitlines()) == len(run.records) == 5
    assert {case for case in first if first[case] == second[case]} == {"toy.done", "toy.wrong"}
    assert second["toy.late"]["outcome"] == "pass"
    assert {record["run"] for record in run.records} == {first["toy.done"]["run"]}
    assert "4 pass" in halo("report", records=False).err  # The history's latest run is whole.


@pytest.mark.parametrize("change", ["expected", "weights", "spec", "check", "toolchain", "golden"])
def test_resume_never_keeps_the_record_of_a_job_that_has_changed(change):
    def command(after):
        def pick(name, old, new):
            return new if after and change == name else old

        write("scaled.mlir", SCALED)
        write("flags", pick("spec", "--iree-opt-level=O1", "--iree-opt-level=O2"))
        write("lab.toml", pick("golden", "", '[golden."toy.a".default]\ncpu.dispatches = 9'))
        recipe = {"seed": 0, "tensors": {"w": ["2x2xf32", *[pick("weights", 1, 1.00001)] * 2]}}
        write("recipe.json", json.dumps(recipe))
        case = f"""double("toy.a", File("scaled.mlir"), ["@flags"], inputs=["2x2xf32=1"],
            parameters={{"model": seeded_weights(File("recipe.json"))}},
            expected=["2x2xf32={pick("expected", 1, 1.00001)}"],
            checks={{"allclose": {{"atol": {pick("check", 0.1, 0.2)}}}}})"""
        build = build_folder(iree_benchmark_module=pick("toolchain", "", "true"))
        return [
            "check",
            "toy",
            plugin(case),
            build,
            "--expectations=lab.toml",
            "--resume=run.jsonl",
        ]

    first = halo(*command(after=False)).record
    run = halo(*command(after=True))
    assert "runs again" in run.err and run.record["time"] != first["time"]
    assert saved() == {"toy.a": run.record}


def test_resume_leaves_as_it_is_a_file_that_would_lose_something():
    command = ["check", "double.mlir", *RIGHT]
    line = halo(*command).out
    for text, cause in (
        (halo("compile", "double.mlir").out, "another run"),
        (line.replace("double.mlir", "Double.mlir", 1), "another run"),
        (line.replace("\n", "\r") * 2, "not one whole JSON object"),
        ("my notes", "would lose a line"),
    ):
        Path("run.jsonl").write_bytes(text.encode())
        assert cause in halo(*command, "--resume=run.jsonl", status=2).err
        assert Path("run.jsonl").read_bytes() == text.encode()
