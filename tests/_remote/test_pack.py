"""`halo pack`, its `run.sh` in an empty environment, and `halo collect`."""

import fcntl
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from planting import miscompiling
from support import (
    DOUBLE,
    RIGHT,
    SCALED,
    build_folder,
    halo,
    is_running,
    plugin,
    timer,
    wait_for,
    write,
)

import halo_core._remote
from halo_core import Device
from halo_core._run import timing
from halo_core._values.devices import Place

TWO = ("double('toy.a')", "double('toy.b', inputs=['4xf32=5'], expected=['4xf32=10'])")
QUICK = timer(300)  # Slow enough for one call a repetition.


def pack(*arguments, status=0, **environment):
    return halo("pack", *arguments, "-o", "kit", records=False, status=status, **environment)


def far(**more):
    return {"HALO_LOCK_DIR": str(Path("far locks").absolute()), **more}


def run(kit="kit", status=0, **environment):
    script = Path(kit, "run.sh").absolute()
    done = subprocess.run(script, env=far(**environment), cwd="/", capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def other_machine(name="lab7", cores=96):
    """A PATH on which the machine has another name and more cores."""
    uname = f'[ "$1" = -n ] && echo {name} || {shutil.which("uname")} "$@"'
    for tool, script in (("uname", uname), ("nproc", f"echo {cores}")):
        write(f"{name}/{tool}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return str(Path(name).absolute())


def golden(sku, ms, case="double.mlir"):
    return f"--expectations={write('lab.toml', f'golden.{case!r}.default.{sku}.latency = {ms}')}"


def test_a_pack_gives_the_records_of_a_local_run_from_any_folder(monkeypatch):
    write("scaled.mlir", SCALED)
    write("bf16.mlir", DOUBLE.replace("f32", "bf16"))
    write("bad.mlir", "nonsense")
    option = plugin(
        "double('toy.it\\'s $(right)', timed_calls={'half': ['4xf32=0']})",
        "double('toy.wrong', expected=['4xf32=0'])",
        "double('toy.bf16', File('bf16.mlir'), inputs=['4xbf16=1'], expected=[])",
        "double('toy.bad', File('bad.mlir'))",
        "double('toy.gpu', requires={'hip'})",
        "double('toy.weights', File('scaled.mlir'), inputs=['2x2xf32=2'], expected=['2x2xf32=6'],"
        " parameters={'model': Synthetic(File('scaled.mlir'), splat=3)})",
    )
    local = halo("bench", "toy", option, "--launches=2", status=1).records
    assert "4 of 6 job(s)" in pack("toy", option, "--launches=2", status=1).out
    moved = Path("a b/-it's $here")
    moved.parent.mkdir()
    Path("kit").rename(moved)
    run(moved)
    monkeypatch.chdir(moved.parent)
    collected = halo("collect", f"./{moved.name}", "--junit=out.xml", status=1).records

    def settled(records):
        kept = ("outcome", "stage", "goal", "message", "checks", "machine", "workload", "job")
        return {
            record["case"]: (
                [record[key] for key in (*kept, "toolchain", "selection")],
                {name: len(row.get("samples", ())) for name, row in record["metrics"].items()},
                record.get("command"),
            )
            for record in records
        }

    assert settled(collected) == settled(local) and Path("out.xml").exists()
    assert {record["outcome"] for record in local} == {"pass", "fail", "skip"}


def test_files_and_tools_are_stored_once_and_nothing_names_this_machines_folders(cache):
    pack("toy", plugin(*TWO))
    assert len([*Path("kit/files").glob("*.vmfb")]) == 2  # And the one that echoes inputs.
    assert len([*Path("kit/runtime").glob("*/bin/*")]) == 2
    assert str(Path.cwd()) not in Path("kit/run.sh").read_text()
    shutil.rmtree(cache)
    for tool in Path("kit/runtime").glob("*/bin/*"):  # As after a zip file.
        tool.chmod(0o644)
    run()
    assert halo("collect", "kit").outcomes == {"toy.a": "pass", "toy.b": "pass"}


def test_goldens_and_history_go_by_the_far_machine():
    pack("double.mlir", *RIGHT, build_folder(iree_benchmark_module=QUICK))
    run(PATH=other_machine())
    record = halo("collect", "kit").record
    sku = record["machine"]["sku"]
    assert (record["machine"]["host"], record["machine"]["cores"]) == ("lab7", 96)
    assert sku.endswith("-96c") and record["metrics"]["latency"]["samples"] == [300] * 5
    again = halo("collect", "kit", golden(sku, 300)).record
    assert again["gates"][0]["status"] == "pass"
    assert (again["run"], again["time"]) == (record["run"], record["time"])
    assert "needs 3 earlier runs" in halo("collect", "kit", "--baseline=history").err
    slow = halo("collect", "kit", golden(sku, 1), status=1).record
    assert slow["gates"][0]["status"] == "fail" and len(slow["metrics"]["latency"]["samples"]) == 20
    assert not halo("collect", "kit", golden(sku.replace("96c", "2c"), 1)).record["gates"]


def test_a_crash_and_a_hang_stop_only_their_own_jobs():
    script = f"""case "$*" in
        *=@*.npy*--output*) ;; *--function=crash*) kill -s SEGV $$;;
        *--function=hang*) sleep 600 & echo $! > {Path.cwd()}/pid; wait;; esac"""
    for name in ("crash", "hang"):
        write(f"{name}.mlir", DOUBLE.replace("main", name))
    cases = [f"double('toy.{name}', File('{name}.mlir'))" for name in ("crash", "hang")]
    build = build_folder(iree_run_module=script, iree_benchmark_module=QUICK)
    option = plugin(*cases, TWO[0])
    halo("compile", "toy", option, build)
    pack("toy", option, build, "--timeout=3")
    run()
    assert not is_running(Path("pid").read_text().strip())
    found = {record["case"]: record for record in halo("collect", "kit", status=1).records}
    assert "crashed (Segmentation fault)" in found["toy.crash"]["message"]
    assert "timed out after 3 s" in found["toy.hang"]["message"]
    assert [found[f"toy.{name}"]["outcome"] for name in ("crash", "hang", "a")] == [
        "fail",
        "fail",
        "pass",
    ]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_an_interrupted_run_leaves_no_process_and_resumes(number):
    here = Path.cwd()
    script = f"""case "$*" in *--function=later*)
        [ -e {here}/pid ] || {{ echo $$ > {here}/pid; exec sleep 600; }};; esac"""
    write("later.mlir", DOUBLE.replace("main", "later"))
    build = build_folder(iree_run_module=script, iree_benchmark_module=QUICK)
    pack("toy", plugin(TWO[0], "double('toy.b', File('later.mlir'))"), build)
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen("kit/run.sh", env=far(), preexec_fn=restore) as running:
        pid = wait_for(lambda: Path("pid").exists() and Path("pid").read_text().strip())
        running.send_signal(number)
    assert running.returncode == 128 + number
    wait_for(lambda: not is_running(pid))
    assert halo("collect", "kit", status=3).outcomes == {"toy.a": "pass", "toy.b": "error"}
    assert "another machine" in run(status=3, PATH=other_machine())
    assert "toy.a on cpu: done already" in run()
    assert set(halo("collect", "kit").outcomes.values()) == {"pass"}


def test_a_tool_that_was_killed_is_an_error_and_runs_again():
    once = f"[ -e {Path.cwd()}/once ] || {{ touch {Path.cwd()}/once; kill -s KILL $$; }};"
    pack("double.mlir", *RIGHT, build_folder(iree_benchmark_module=once + QUICK))
    run()
    assert "ended from outside" in halo("collect", "kit", status=3).err
    assert "on cpu: ran" in run() and halo("collect", "kit")


def test_a_run_waits_for_the_devices_lock():
    pack("double.mlir", *RIGHT, build_folder(iree_benchmark_module=QUICK))
    lock = Path("far locks", f"device-{hashlib.sha256(b'cpu').hexdigest()[:16]}")
    lock.mkdir(parents=True)
    fcntl.flock(held := os.open(lock, os.O_RDONLY), fcntl.LOCK_EX)
    with subprocess.Popen("kit/run.sh", env=far()) as running:
        wait_for(Path("kit/results/jobs/1").exists)
        with pytest.raises(subprocess.TimeoutExpired):
            running.wait(1)
        assert not [*Path("kit/results/jobs/1").iterdir()]
        os.close(held)
    assert running.returncode == 0


class TestWhatComesBack:
    @pytest.fixture(autouse=True)
    def _ran(self):
        self.arguments = ("toy", plugin(*TWO), build_folder(iree_benchmark_module=QUICK))
        pack(*self.arguments, "--launches=1")
        run()
        shutil.copytree("kit/results", "whole")

    def restore(self):
        shutil.rmtree("kit/results")
        shutil.copytree("whole", "kit/results")

    def test_any_file_that_is_missing_or_cut_short_is_an_error(self):
        first, chance = Path("kit/results/jobs/1"), random.Random(0)
        names = ("0.npy", "npy.end", "time2.out", "about", "SHA256SUMS")
        for path in (next(first.rglob(name)) for name in names):
            data = path.read_bytes()
            for kept in (None, chance.randrange(len(data) - 1)):
                path.unlink() if kept is None else path.write_bytes(data[:kept])
                found = halo("collect", "kit", status=3).outcomes
                assert found == {"toy.a": "error", "toy.b": "pass"}, (path, kept)
            path.write_bytes(data)
        next(first.rglob("0.npy")).write_bytes(b"")
        assert "toy.a on cpu: ran" in run() and halo("collect", "kit")
        for gone in ("kit/results/machine", "kit/results"):
            shutil.rmtree(gone)
            assert set(halo("collect", "kit", status=3).outcomes.values()) == {"error"}

    def test_results_of_another_pack_or_job_are_errors(self):
        jobs = Path("kit/results/jobs")
        shutil.rmtree(jobs / "2")
        shutil.copytree(jobs / "1", jobs / "2")
        assert "another pack, run or job" in halo("collect", "kit", status=3).err
        assert "has results" in pack(*self.arguments, status=2).err
        shutil.rmtree("kit/results")
        pack(*self.arguments, "--launches=1")
        shutil.copytree("whole", "kit/results")
        collected = halo("collect", "kit", status=3)
        assert set(collected.outcomes.values()) == {"error"} and "another pack" in collected.err
        assert "another machine, card or pack" in run(status=3)

    def test_nothing_in_it_is_run_or_followed(self):
        class Payload:
            def __reduce__(self):
                return Path.touch, (Path("ran").absolute(),)

        folder = Path("kit/results/jobs/1")
        result = next(folder.rglob("0.npy"))

        def reseal():
            files = [path for path in folder.rglob("*") if path.is_file()]
            lines = (
                f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(folder)}\n"
                for path in files
                if path.name != "SHA256SUMS"
            )
            (folder / "SHA256SUMS").write_text("".join(lines))

        result.rename("elsewhere.npy")
        result.symlink_to(Path("elsewhere.npy").absolute())
        assert halo("collect", "kit", status=3).outcomes["toy.a"] == "error"
        result.unlink()
        np.save(result, np.array([Payload()], object))
        reseal()
        assert halo("collect", "kit", status=3).outcomes["toy.a"] == "error"
        self.restore()
        (timed,) = result.parents[1].glob("*/time2.out")
        timed.write_text('{"benchmarks": [{"run_type": "iteration"}]}')
        reseal()
        assert halo("collect", "kit", status=1).outcomes["toy.a"] == "fail"
        manifest = json.loads(Path("kit/pack.json").read_text())
        manifest["request"]["options"]["plugins"] += [str(write("x.py", "open('ran', 'w')"))]
        Path("kit/pack.json").write_text(json.dumps(manifest))
        assert "--trust" in halo("collect", "kit", status=2).err and not Path("ran").exists()

    def test_a_pack_from_elsewhere_needs_trust(self):
        fresh = {"HALO_DATA_DIR": "other data", "HALO_CACHE_DIR": Path("other cache").absolute()}
        assert "not made here" in halo("collect", "kit", status=2, **fresh).err
        assert len(halo("collect", "kit", "--trust", **fresh).records) == 2

    def test_a_program_that_has_changed_since_gets_no_verdict(self):
        write("double.mlir", DOUBLE.replace("addf", "mulf"))
        assert "no longer the program that was packed" in halo("collect", "kit", status=3).err

    def test_a_file_that_was_damaged_on_its_way_there_is_no_failure(self):
        shutil.rmtree("kit/results")
        five = np.full(4, 5, "f4").tobytes()
        Path("kit/files", f"{hashlib.sha256(five).hexdigest()}.bin").write_bytes(five[:8])
        assert "is damaged" in run(status=3)
        assert halo("collect", "kit", status=3).outcomes == {"toy.a": "pass", "toy.b": "error"}


def test_a_comparison_alternates_its_launches():
    sides = [
        build_folder(name, iree_benchmark_module=f"echo {name} >> {Path.cwd()}/log; {timer(ms)}")
        for name, ms in (("base", 10), ("head", 15))
    ]
    options = [side.replace("--iree", f"--{side[7:]}") for side in sides]
    pack("double.mlir", *RIGHT, *options, "--budget=2")
    run()
    order = Path("log").read_text().split()
    pairs = set(zip(order[2::2], order[3::2], strict=True))
    assert pairs == {("base", "head"), ("head", "base")}
    record = halo("collect", "kit", status=1).record
    assert (record["verdict"], record["ratio"]) == ("slower", pytest.approx(1.5))
    assert record["command"][:2] == ["halo", "compare"] and "--head=head" in record["command"]


def test_a_comparison_of_variants_ends_with_its_launches():
    pack("double.mlir", *RIGHT, "--head-variant=O0", "--always-measure", "--budget=0.01")
    run()
    record = halo("collect", "kit", "--strict", status=3).record
    assert record["verdict"] == "inconclusive" and record["head"]["variant"] == "O0"
    assert len(record["base"]["samples_ms"]) == len(record["head"]["samples_ms"]) > 0


def test_another_toolchain_as_the_reference_runs_there_and_another_device_here():
    for reference, runtimes in ((f"iree:{build_folder()[7:]}", 2), ("device:vmvx", 1)):
        shutil.rmtree("kit", ignore_errors=True)
        pack("double.mlir", RIGHT[0], f"--reference={reference}", "--launches=1")
        run()
        assert len([*Path("kit/runtime").iterdir()]) == runtimes
        assert halo("collect", "kit").record["checks"][0]["passed"]


def test_a_deep_pack_names_a_wrong_dispatch_with_no_expected_output():
    pack("double.mlir", RIGHT[0], miscompiling("addf", "subf"), "--deep")
    run()
    assert "the dispatch main_dispatch_0" in halo("collect", "kit", status=1).record["message"]


def test_a_cpu_that_lacks_the_targets_features_is_an_error():
    flag = "--flag=--iree-llvmcpu-target-cpu-features=+sse4a,+amx-tile"  # No maker has both.
    pack("double.mlir", *RIGHT, flag, "--launches=1")
    run()
    assert "lacks. Name its CPU" in halo("collect", "kit", status=3).record["message"]


def test_a_gpus_pack_needs_no_card_here_and_says_once_that_there_is_none_there():
    assert "the pack is for cuda-sm80" in pack("toy", plugin(*TWO), "--device=cuda").err
    assert run(status=3).count("finds no cuda device") == 1
    collected = halo("collect", "kit", status=3)
    assert collected.err.count("no CUDA device found on") == 1
    assert {(r["device"], r["outcome"]) for r in collected.records} == {("cuda-sm80", "error")}


def test_what_cannot_be_packed_or_collected_is_refused_and_loses_nothing():
    write("kit/run.sh", "mine")
    assert "neither empty nor a pack" in pack("double.mlir", *RIGHT, status=2).err
    assert "is not a pack" in halo("collect", "kit", status=2).err
    assert Path("kit/run.sh").read_text() == "mine"
    shutil.rmtree("kit")
    both = ("--device=cpu", "--device=cpu-aarch64")
    assert "for one machine" in pack("double.mlir", *RIGHT, *both, status=2).err
    assert "not for --arch" in pack("double.mlir", *RIGHT, "--arch=aarch64", status=2).err
    assert "no pack" in pack(write("bad.mlir", "nonsense"), status=1).err
    pack("double.mlir", *RIGHT, "--mirror=https://a/=https://me:secret@b/")
    assert "secret" not in Path("kit/pack.json").read_text()


def test_the_shell_calibrates_as_halo_does():
    chance, script, wanted = random.Random(0), [], []
    for number in range(60):
        device = Device("d", chance.choice(["local-task", "hip"]))
        limit, pair = chance.choice([300, 1e9]), [10 ** chance.uniform(-1, 4) for _ in range(2)]
        sampler = timing.Sampler(SimpleNamespace(place=Place(device)), None)
        ours = timing.calibrated([sampler, sampler], pair, limit)[0]
        wanted.append(f"{ours.repetitions} {ours.calls}")
        for side, ms in enumerate(pair):
            unit, value = chance.choice([("us", ms * 1000), ("ms", ms), ("s", ms / 1000)])
            rows = [
                {"run_type": "iteration", "real_time": value * 2, "time_unit": unit},
                {"time_unit": unit, "real_time": "VALUE", "run_type": "iteration"},
                {"run_type": "aggregate", "real_time": value / 9, "time_unit": unit},
            ]
            text = json.dumps({"benchmarks": rows}, indent=chance.choice([2, None]))
            spelled = f"{value:{chance.choice(['.16e', '.12f'])}}"
            write(f"{number}-{side}", text.replace('"VALUE"', spelled))
        pace = timing.pace(device, limit)
        script.append(
            f"best {number}-1; other=$ns; best {number}-0; "
            f"calibrate $ns $other {round(pace.launch_ms * 1e6)} {pace.repetitions}; "
            "echo $repetitions $calls"
        )
    functions = Path(halo_core._remote.__file__).with_name("pack.sh")
    head = f". {functions}; fewest_repetitions=2 repetition_ns=4000000 far_apart=8"
    done = subprocess.run(["sh", "-c", "\n".join([head, *script])], capture_output=True, text=True)
    assert done.stdout.splitlines() == wanted, done.stderr
