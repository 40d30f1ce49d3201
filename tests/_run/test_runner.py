"""Outcomes, time limits, signals and locks, with real processes."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from support import (
    DOUBLE,
    IREE,
    RIGHT,
    build_folder,
    halo,
    is_running,
    plugin,
    start,
    wait_for,
    write,
)

from halo_core._cache.store import Store
from halo_core._iree import runtime
from halo_core._system import locks
from halo_core._system.process import Finished, Supervisor
from halo_core._values.errors import Failure
from halo_core._values.programs import LocalFile, Program, RawValue

HANG = 'grep -q hang "$1" 2>/dev/null && {{ sleep 600 & echo $! > {}/pid; wait; }}'
SLOW = "double('toy.slow', File(HERE / 'hang.mlir'))"


@pytest.fixture
def hanging():
    """A toolchain whose compiler, on one source, starts a child and waits for ever."""
    write("hang.mlir", DOUBLE + "// hang")
    return build_folder(iree_compile=HANG.format(Path.cwd()))


def hung_pid():
    return int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))


def test_a_record_of_a_measured_job():
    run = halo("bench", "double.mlir", *RIGHT, "--launches=3")
    record, metrics = run.record, run.record["metrics"]
    assert record["format"] == 1
    assert (record["device"], record["variant"]) == ("cpu", "default")
    assert (record["outcome"], record["stage"], record["message"]) == ("pass", "measure", "")
    launches = run.step("measure")["launches"]
    assert metrics["latency"]["samples"] == [min(launch) for launch in launches]
    assert metrics["latency"]["value"] == sorted(metrics["latency"]["samples"])[1]
    assert [len(launch) for launch in launches] == [5, 5, 5]  # No aggregate rows.
    assert metrics["dispatches"]["value"] == 1
    assert metrics["binary_size"]["value"] > 1000 and metrics["compile_time"]["value"] > 0
    assert record["toolchain"]["version"] == IREE.version
    assert record["machine"]["sku"].startswith("cpu-") and "halo-core" in record["plugins"]


def test_peak_memory_is_the_tools_own_on_both_cpu_drivers():
    write("large.mlir", DOUBLE.replace("4xf32", "16777216xf32"))
    devices = ("--device=cpu", "--device=cpu-sync", "--launches=1")
    for source, value, low, high in (("double", 4, 1, 25), ("large", 1 << 24, 128, 400)):
        for record in halo("bench", f"{source}.mlir", f"--input={value}xf32=1", *devices).records:
            assert low < record["metrics"]["peak_memory"]["value"] / 2**20 < high


def test_the_workload_leaves_out_the_toolchain_and_names_but_not_the_inputs():
    def workload(*arguments):
        return halo("check", *arguments).record["workload"]

    write("same.mlir", DOUBLE)
    first = workload("double.mlir", *RIGHT)
    assert workload("same.mlir", *RIGHT, build_folder()) == first
    assert workload("double.mlir", "--input=4xf32=2") != first


def test_compile_needs_no_device_weights_or_inputs():
    case = "double('toy.a', inputs=[File('absent.npy')], parameters={'m': File('absent.irpa')})"
    run = halo("compile", "toy.a", plugin(case), "--device=hip-gfx942")
    assert (run.record["outcome"], run.record["stage"]) == ("pass", "compile")


@pytest.mark.slow
def test_every_built_in_device_and_level_compiles():
    names = [row["device"] for row in halo("devices").records]
    assert len(names) == 19
    run = halo("compile", "double.mlir", *(f"--device={name}" for name in names))
    assert [record["metrics"]["dispatches"]["value"] for record in run.records] == [1] * 19
    run = halo("check", "double.mlir", *RIGHT, *(f"--variant=O{level}" for level in range(4)))
    for record in run.records:
        levels = [flag for flag in record["steps"][0]["argv"] if "opt-level" in flag]
        assert levels == [f"--iree-opt-level={record['variant']}"]


def test_modules_are_linked_dependencies_first():
    write("library.mlir", f"module @library {{ {DOUBLE} }}")
    write(
        "caller.mlir",
        """
        func.func private @library.main(tensor<4xf32>) -> tensor<4xf32>
        func.func @twice(%x: tensor<4xf32>) -> tensor<4xf32> {
          %y = call @library.main(%x) : (tensor<4xf32>) -> tensor<4xf32>
          %z = call @library.main(%y) : (tensor<4xf32>) -> tensor<4xf32>
          return %z : tensor<4xf32>
        }
        """,
    )
    modules = "[Module(File('library.mlir')), Module(File('caller.mlir'))]"
    case = f"Case('toy.a', {modules}, inputs=['4xf32=1'], expected=['4xf32=4'])"
    assert halo("check", "toy.a", plugin(case)).record["metrics"]["dispatches"]["value"] == 1


def test_a_failed_job_stops_only_itself():
    write("bad.mlir", "nonsense")
    cases = (
        "double('toy.bad', File('bad.mlir'))",
        "double('toy.lost', File('lost.mlir'))",
        "double('toy.ok')",
    )
    run = halo("bench", "toy", plugin(*cases), "--launches=1", status=1)
    assert run.outcomes == {"toy.bad": "fail", "toy.lost": "error", "toy.ok": "pass"}


def test_a_wholly_skipped_selection_is_not_green():
    option = plugin("double('toy.gpu', requires={'hip or cuda'})", "double('toy.any')")
    assert halo("check", "toy.gpu", option, status=2).record["outcome"] == "skip"
    assert halo("check", "toy", option).outcomes == {"toy.gpu": "skip", "toy.any": "pass"}


@pytest.mark.parametrize(
    ("tool", "script", "stage", "cause"),
    [
        ("iree_compile", '[ "$1" = module.mlir ] && kill -s SEGV $$', "compile", "crashed"),
        ("iree_compile", '[ "$1" = module.mlir ] && exit 0', "compile", "wrote no module"),
        ("iree_run_module", "kill -s ABRT $$", "run", "crashed"),
        ("iree_run_module", "exit 0", "run", "did not write"),
        ("iree_benchmark_module", "exit 0", "measure", "no time"),
    ],
)
def test_a_tool_that_crashes_or_does_nothing_fails_the_job(tool, script, stage, cause):
    record = halo("bench", "double.mlir", *RIGHT, build_folder(**{tool: script}), status=1).record
    assert (record["outcome"], record["stage"]) == ("fail", stage)
    assert cause in record["message"] and "latency" not in record["metrics"]


@pytest.mark.parametrize("tool", ["iree_compile", "iree_run_module"])
def test_a_cache_that_is_deleted_under_a_run_is_an_error_and_no_failure(cache, tool):
    build = build_folder(**{tool: f'case "$1" in module.mlir|--device=*) rm -r {cache};; esac'})
    assert halo("check", "double.mlir", *RIGHT, build, status=3).record["outcome"] == "error"


def test_a_flood_of_output_is_cut():
    done = Supervisor().run(
        ["sh", "-c", "echo first >&2; yes | head -c 50000000 >&2; echo last >&2"]
    )
    assert done.stderr.startswith("first") and done.stderr.endswith("last\n")
    assert len(done.stderr) < 100_000


class TestBenchmarkOutput:
    @staticmethod
    def times(*rows, cut=0):
        text = json.dumps({"benchmarks": [{"run_type": "iteration", **row} for row in rows]})
        return [ms for _, ms in runtime.named_times(Finished(0, text[: len(text) - cut], "", 0))]

    def test_units_are_read_and_aggregates_are_left_out(self):
        cv = {"run_type": "aggregate", "real_time": 0.01, "time_unit": "ms"}
        rows = ({"real_time": 500, "time_unit": "us"}, {"real_time": 2, "time_unit": "s"}, cv)
        assert self.times(*rows) == [0.5, 2000]

    def test_cut_json_and_a_time_of_zero_are_failures(self):
        for time, cut in ((1, 5), (0, 0)):
            with pytest.raises(Failure, match="no time"):
                self.times({"real_time": time, "time_unit": "ms"}, cut=cut)

    def test_a_real_failed_call_is_a_failure(self):
        write(
            "fails.mlir",
            """
            func.func @main(%x: i32) {
              util.status.check_ok %x, "went wrong"
              return
            }
            """,
        )
        target = "--iree-hal-target-backends=vmvx"
        subprocess.run(
            [IREE.tool("iree-compile"), "fails.mlir", target, "-o", "f.vmfb"], check=True
        )
        call = Program(
            toolchain=IREE,
            modules=(LocalFile(Path("f.vmfb"), "", ""),),
            function="main",
            inputs=(RawValue(None, literal="2"),),
        )
        with pytest.raises(Failure, match="went wrong"):
            runtime.named_times(
                Supervisor().run(runtime.benchmark_command(call, "local-sync", 1, 1))
            )


@pytest.mark.parametrize(
    ("limit", "status", "outcome"), [("--timeout=6", 1, "fail"), ("--deadline=8", 3, "error")]
)
def test_a_time_limit_ends_the_whole_process_group(hanging, cache, limit, status, outcome):
    run = halo("compile", "toy.slow", plugin(SLOW), hanging, limit, status=status)
    assert run.record["outcome"] == outcome and limit.partition("=")[0] in run.record["message"]
    wait_for(lambda: not is_running(hung_pid()))
    assert not [usage for usage in Store(cache).usage() if usage.key.startswith("compile")]


def test_a_generator_has_a_timeout_too():
    code = """
        def make(folder):
            import os, time
            (HERE / "pid").write_text(str(os.getpid()))
            time.sleep(600)
    """
    option = plugin("double('toy.a', Generated('toy:make'))", code=code)
    assert "timed out" in halo("fetch", "toy.a", option, "--timeout=4", status=3).err
    wait_for(lambda: not is_running(hung_pid()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_keeps_finished_records(hanging, cache, number):
    option = plugin("double('toy.quick')", SLOW)
    run = start("check", "toy", option, hanging, "--jobs=1", "--json=records.jsonl")
    pid = hung_pid()
    run.send_signal(number)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(lambda: not is_running(pid))
    assert json.loads(Path("records.jsonl").read_text())["case"] == "toy.quick"
    assert len(list(cache.glob("*/entries/compile-*"))) == 1
    assert all(intact for _, intact in Store(cache).verify())


def test_compiles_overlap_but_a_measurement_overlaps_nothing_of_any_process():
    def logged(name, before=":"):
        log = f"{Path.cwd()}/log"
        return f"""
            case "$1" in module.mlir|--device=*) ;; *) exec "$REAL" "$@";; esac
            echo +{name} >> {log}; {before}; "$REAL" "$@"; status=$?; echo -{name} >> {log}
            exit $status
        """

    meet = f"until [ $(grep -c +compile {Path.cwd()}/log) -ge 2 ]; do sleep 0.05; done"
    build = build_folder(
        iree_compile=logged("compile", meet),
        iree_run_module=logged("run"),
        iree_benchmark_module=logged("measure"),
    )
    for number in range(3):
        write(f"{number}.mlir", f"{DOUBLE} // {number}")
    arguments = (*RIGHT, build, "--jobs=2", "--launches=2", "--timeout=60")
    first = start("bench", "0.mlir", "1.mlir", *arguments)
    wait_for(lambda: Path("log").exists() and "-compile" in Path("log").read_text())
    halo("bench", "2.mlir", *arguments, HALO_CACHE_DIR="another cache")
    assert first.communicate() and first.returncode == 0
    events, running = Path("log").read_text().split(), []
    assert events[:2] == ["+compile", "+compile"] and events.count("+measure") == 9
    for event in events:
        running.append(event[1:]) if event[0] == "+" else running.remove(event[1:])
        assert "measure" not in running or running == ["measure"]


def test_work_within_work_does_not_queue_behind_a_measurement_that_waits_for_it():
    def measure():
        with locks.machine(queued.set, alone=True):
            pass

    def work():
        with locks.machine(locks.give_up, alone=False):
            return True

    queued, measurement = threading.Event(), threading.Thread(target=measure)
    with locks.machine(locks.give_up, alone=False):
        measurement.start()
        assert queued.wait(60) and work()
        with locks.helpers(1) as pool:
            assert pool.submit(work).result()
    measurement.join()
