import json
import random
from pathlib import Path

import msgspec
import pytest
from saved import job, runs, save, timed, wrong
from support import RIGHT, build_folder, halo, plugin, write

from halo_core._history import changes
from halo_core._history import series as _series
from halo_core._run import baseline as _baseline
from halo_core._values.records import JobRecord


def series_of(values, **fields):
    collector = _series.Collector()
    for value in values:
        collector.add(msgspec.convert(job(latency=value, **fields), JobRecord))
    (series,) = collector.series()
    return series


def noisy(level, count, seed=0):
    chance = random.Random(seed)
    return [level * chance.gauss(1, 0.02) for _ in range(count)]


def test_each_run_is_a_file_with_its_labels():
    first = halo("compile", "double.mlir", "--label=abc123", "--label=nightly")
    halo("compile", "double.mlir")
    halo("compile", "double.mlir", "--history=kept")
    older, _ = sorted(Path("data/history").iterdir())
    assert older.read_text() == first.out
    assert len(list(Path("kept").iterdir())) == 1
    series = halo("history").record
    assert series["metric"] == "dispatches"
    assert [point["labels"] for point in series["points"]] == [["abc123", "nightly"], []]


def test_a_history_that_cannot_be_written_only_warns():
    write("data/history", "A file is in the way.")
    assert "not kept in the history" in halo("compile", "double.mlir").err


def test_a_change_is_shown_with_the_runs_on_either_side():
    times = noisy(10, 12) + noisy(13, 8)
    runs(*(job(latency=time, labels=[f"c{n}"]) for n, time in enumerate(times)), job("other.b"))
    run = halo("history", "toy")
    (change,) = run.record["changes"]
    assert (change["index"], change["worse"]) == (12, True)
    assert change["after"] / change["before"] == pytest.approx(1.3, rel=0.03)
    assert "(c12), after" in run.err and "(c11)" in run.err


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_spikes_are_not_changes(seed):
    times = noisy(10, 60, seed)
    times[0] = times[20] = times[21] = times[-1] = 30
    assert changes.find(series_of(times)) == []


def test_a_change_and_its_revert():
    found = changes.find(series_of([10] * 8 + [11] * 5 + [10] * 3))
    assert found == [(8, 10, 11), (13, 11, 10)]


def test_without_ruptures_changes_are_unknown_and_not_absent(monkeypatch):
    monkeypatch.setattr(changes, "_has_ruptures", lambda: False)
    assert changes.find(series_of([10] * 8 + [20] * 8)) is None


def test_every_change_of_a_count_is_one():
    runs(job(), job(dispatches=4), job(dispatches=4))
    assert halo("history", "--metric=dispatches").record["changes"] == [
        {"index": 1, "before": 3, "after": 4, "worse": True}
    ]


def test_another_workload_or_sku_is_another_series():
    runs(job(), job(), job(workload="edited"), job(sku="big"))
    found = [(one["sku"], len(one["points"])) for one in halo("history").records]
    assert found == [("big", 1), ("box", 2), ("box", 1)]


def test_a_corpus_is_one_series_and_a_part_of_it_another():
    for run, times in {"1": (1, 100), "2": (2, 200), "3": (5,)}.items():
        members = [job(f"m.{n}", t, run=run, info={"corpus": "m.all"}) for n, t in enumerate(times)]
        save(f"data/history/{run}.jsonl", *members)
    whole, part = halo("history").records
    assert (whole["case"], whole["members"], part["members"]) == ("m.all", 2, 1)
    assert [point["value"] for point in whole["points"]] == pytest.approx([10, 20])


def test_a_copied_run_counts_once():
    first, _ = runs(job(), job())
    write("data/history/from elsewhere/copy.jsonl", first.read_text())
    assert len(halo("history").record["points"]) == 2


def test_damage_is_reported_and_skipped():
    cut, *_ = runs(job(), job())
    cut.write_text(cut.read_text() + json.dumps(job())[:50])
    Path("data/history/binary.jsonl").write_bytes(b"\xff\xfe\x00")
    Path("data/history/gone.jsonl").symlink_to("nowhere")
    save("data/history/odd.jsonl", [], job(format=2), job(metrics=7), job(time=5), job(latency="x"))
    run = halo("history")
    assert len(run.record["points"]) == 2
    for text in ("line 2 is skipped: it is cut short", "not UTF-8", "gone.jsonl", "format is 2"):
        assert text in run.err


def test_mistakes():
    assert "no series" in halo("history", status=2).err
    runs(job())
    assert "Did you mean toy.a" in halo("history", "toy.b", status=2).err
    assert "Did you mean latency" in halo("history", "--metric=latncy", status=2).err


class TestBaseline:
    def bench(self, milliseconds, *targets, status=0):
        tools = build_folder(iree_benchmark_module=timed(milliseconds))
        return halo("bench", *targets, tools, "--baseline=history", status=status)

    def again(self, run, count):
        """Copies of a real run, as if it had been made on earlier days."""
        for day in range(count):
            save(f"data/history/{day}.jsonl", *({**r, "run": str(day)} for r in run.records))

    def test_a_case_needs_no_golden(self):
        first = self.bench(10, "double.mlir", *RIGHT)
        assert "no baseline" in first.err and "no golden" in first.err
        self.again(first, 2)
        (gate,) = self.bench(10.5, "double.mlir", *RIGHT).record["gates"]
        assert (gate["source"], gate["golden"], gate["status"]) == ("history", 10, "pass")
        assert "recent level of 10" in self.bench(900, "double.mlir", *RIGHT, status=1).err
        assert "no baseline" in self.bench(900, "double.mlir", "--input=4xf32=1").err

    def test_a_corpus_is_gated_on_its_mean(self):
        cases = plugin(*(f"double('toy.{name}', info={{'corpus': 'toy.all'}})" for name in "ab"))
        self.again(self.bench(10, "toy", cases), 2)
        *members, mean = self.bench(900, "toy", cases, status=1).records
        assert [(one["outcome"], one["gates"]) for one in members] == [("pass", [])] * 2
        assert (mean["case"], mean["outcome"], mean["members"]) == ("toy.all", "fail", 2)
        assert len(mean["metrics"]["latency"]["samples"]) == 20
        values = [point["value"] for point in halo("history").record["points"]]
        assert values == pytest.approx([10, 10, 10, 900])

    def test_the_limit_follows_the_series_own_level_and_noise(self):
        assert _baseline._golden(series_of([20] * 20 + [10] * 3)).value == 10
        assert _baseline._golden(series_of([10] * 3)).tolerance == 0.10
        assert _baseline._golden(series_of([10] * 12)).tolerance == 0.05
        assert _baseline._golden(series_of([10, 11] * 6)).tolerance > 0.2

    def test_failing_often_does_not_move_the_level(self):
        series = series_of([10] * 3)
        series.points.extend(series_of([20] * 9, outcome="fail").points)
        assert _baseline._golden(series).value == 10


def iree(version, **fields):
    return {"toolchain": {"version": version, "compiler": version}, **fields}


def test_a_case_is_shown_from_when_it_began_to_fail_until_it_passed_again():
    runs(
        job(**iree("3.2.0", labels=["fine"])),
        wrong("toy.a", **iree("3.3.0", labels=["broke"], metrics={})),
        job(latency=None, stage="run", **iree("3.3.0")),  # It stops short of the check.
        job(latency=None, outcome="error", **iree("3.3.0")),
        job(**iree("3.3.0", labels=["mended"], workload="edited")),
    )
    run = halo("history")
    assert ".F.E." in run.err
    began, ended = [line for line in run.err.splitlines() if line.startswith("  began")]
    assert "to fail in check" in began and "(broke), after" in began and "(fine)" in began
    assert began.endswith("the toolchain changed (IREE 3.2.0 to 3.3.0)")
    assert "to pass" in ended and "(mended)" in ended and ended.endswith("the workload changed")
    (outcomes,) = run.records[-1]["outcomes"]
    assert [step["changed"] for step in outcomes["steps"]] == [["toolchain"], ["workload"]]


def test_a_case_that_never_compiled_has_outcomes_and_no_series():
    runs(wrong(stage="compile", metrics={}))
    run = halo("history", "toy.wrong")
    assert run.record["kind"] == "outcomes" and "from its first run" in run.err


def test_a_corpus_shows_the_member_that_failed():
    info = {"corpus": "m.all"}
    runs(job("m.a", info=info), job("m.b", info=info), wrong("m.b", info=info, metrics={}))
    run = halo("history", "m.all")
    assert "m.b on box:\n  began to fail" in run.err and "m.a on" not in run.err


@pytest.mark.parametrize(
    ("later", "changed", "words"),
    [
        ({}, [], "; neither the toolchain nor the workload changed"),
        (iree("3.3.0"), ["toolchain"], "; the toolchain changed (IREE 3.2.0 to 3.3.0)"),
        ({"toolchain": {"version": "3.2.0", "compiler": "b"}}, ["toolchain"], "toolchain changed"),
        ({"workload": "edited"}, ["workload"], "; the workload changed"),
        ({"machine": {"sku": "box", "host": "bob"}}, [], "workload changed; host ada to bob"),
    ],
)
def test_a_step_says_what_changed_with_it(later, changed, words):
    earlier = iree("3.2.0", machine={"sku": "box", "host": "ada"})
    runs(job(**earlier), job(dispatches=4, **{**earlier, **later}))
    run = halo("history", "--metric=dispatches")
    (step,) = run.records[-1]["steps"]
    assert (step["before"], step["after"], step["changed"]) == (3, 4, changed)
    assert run.err.rstrip().endswith(words)


def test_a_new_workload_is_a_step_only_if_its_time_differs():
    old = [job(latency=time) for time in noisy(10, 8)]
    runs(*old, job(latency=10.2, workload="renamed"), job(latency=15, workload="larger"))
    assert [len(series["steps"]) for series in halo("history").records] == [0, 0, 1]


def test_a_record_says_what_host_meant():
    native = halo("compile", "double.mlir").record["machine"]
    assert native["host_cpu"] and native["cpu_features"].startswith("+")
    assert "cpu_features" not in halo("compile", "double.mlir", "--device=vmvx").record["machine"]
