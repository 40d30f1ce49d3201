"""Jobs on Dask: the same records as on one machine, whatever happens to the workers."""

import json
import os
import shutil
import signal
from pathlib import Path

import builds
import distributed
import numpy as np
import psutil
import pytest
from lab import Lab, listening
from programs import with_square_matmul
from support import (
    DOUBLE,
    RIGHT,
    SPEC,
    build_folder,
    halo,
    is_running,
    plugin,
    start,
    wait_for,
    write,
)

import halo_core

# Tests of one group share a process under xdist, and so the workers.
shared = pytest.mark.xdist_group("lab")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as started:
        yield started.add("ada").add("bob").ready()


def comparable(record):
    steps = [(step["name"], step.get("source")) for step in record["steps"]]
    machine = {key: value for key, value in record["machine"].items() if key != "worker"}
    metrics = {
        name: metric["value"] if name in ("dispatches", "binary_size", "answer") else None
        for name, metric in record["metrics"].items()
    }
    same = {key: record[key] for key in record.keys() - {"time", "run", "command"}}
    return same | {"steps": steps, "machine": machine, "metrics": metrics}


HOOKS = """
from neighbour import ANSWER
@hookimpl
def halo_checks():
    yield Check("first", lambda output: Finding(abs(float(output.actual.flat[0]) - ANSWER), 0.0))
@hookimpl
def halo_metrics():
    yield Metric("answer", ANSWER, "count")
@hookimpl
def halo_devices():
    yield Device("mine", "local-sync", tags={"cpu"}, compile_flags=["@flags.txt"])
"""


@shared
def test_records_are_those_of_a_local_run_and_files_travel_by_content(lab):
    write("neighbour.py", "ANSWER = 2")
    write(
        "maker.py", "def make(folder, text):\n    (folder / 'm.mlir').write_text(text.read_text())"
    )
    write("a földer/spec.mlir", SPEC)
    write("flags.txt", "--iree-hal-target-backends=llvm-cpu\n--iree-llvmcpu-target-cpu=host")
    write("broken.mlir", "func.func nonsense")
    # More than one piece of a transfer.
    write("long.mlir", DOUBLE + "// padding\n" * 500_000)
    np.save("x.npy", np.arange(1, 5, dtype=np.float32))
    arguments = [
        "toy",
        "--device=mine",
        "--launches=1",
        "--flag=--iree-opt-level=O1",
        plugin(
            'double("toy.check", checks={"first": {}}, inputs=[File("x.npy")])',
            'double("toy.made", Generated("maker:make", {"text": File("long.mlir")}))',
            'double("toy.url", Url((HERE / "double.mlir").as_uri()))',
            'double("toy.spec", flags=["--iree-codegen-tuning-spec-path=a földer/spec.mlir"])',
            'double("toy.wrong", expected=["4xf32=0"])',
            'double("toy.broken", File("broken.mlir"))',
            'double("toy.absent", inputs=[File("absent.npy")])',
            'double("toy.skipped", requires=["hip"])',
            code=HOOKS,
        ),
    ]
    here, there = (halo("bench", *arguments, *more, status=1) for more in ([], [lab.option]))
    assert sorted(there.outcomes.values()) == ["error", *["fail"] * 2, *["pass"] * 4, "skip"]
    ours, theirs = ({r["case"]: comparable(r) for r in run.records} for run in (here, there))
    assert theirs == ours
    ran = [record for record in there.records if record["outcome"] != "skip"]
    assert {record["machine"]["worker"] for record in ran} <= {"ada", "bob"}
    sent = {(entry / "file").read_bytes() for entry in lab.entries("sent")}
    assert {Path(name).read_bytes() for name in ("long.mlir", "x.npy", "neighbour.py")} <= sent

    write("neighbour.py", "ANSWER = 3")  # The workers live on, and must not keep the old code.
    assert (
        halo("bench", "toy.check", *arguments[1:], lab.option, status=1).record["stage"] == "check"
    )


@shared
@pytest.mark.slow
def test_a_worker_offers_its_devices_and_one_that_none_has_is_reported(lab):
    assert {"cpu": 1, "cpu-sync": 1}.items() <= lab.about()["ada"]["resources"].items()
    run = halo("check", "double.mlir", *RIGHT, "--device=cpu", "--device=hip", lab.option, status=3)
    assert [record["outcome"] for record in run.records] == ["error", "pass"]
    assert run.err.startswith("warning: no worker has the device hip. The workers have cpu")
    built = halo("compile", "double.mlir", "--device=hip-gfx942", lab.option).record
    assert built["metrics"]["dispatches"]["value"] == 1 and built["machine"]["worker"]
    assert "--sku" not in run.err
    assert "cpu (mi300x)" in halo("check", "double.mlir", "--sku=mi300x", lab.option, status=3).err


@shared
@pytest.mark.slow
def test_a_comparison_runs_on_one_worker_and_its_evidence_comes_home(lab):
    write("small.mlir", with_square_matmul(32))
    write("large.mlir", with_square_matmul(256))
    option = plugin(
        'Case("toy.m", [Module(File("small.mlir"))], inputs=["512x512xf32=0.5"], '
        "expected=[None] * 2)",
        code="""
        @hookimpl
        def halo_variants():
            yield Variant("large", modules=[Module(File("large.mlir"))])
        """,
    )
    arguments = ["toy", option, "--device=cpu-sync", "--head-variant=large", "-o", "found"]
    record = halo("compare", *arguments, lab.option, status=1).record
    assert record["verdict"] == "slower" and record["machine"]["worker"] in ("ada", "bob")
    assert "256x256x256" in record["dispatches"][0]["head"]
    assert Path(record["folder"]).parent == Path("found").absolute()
    assert os.access(Path(record["folder"], "dispatch1/run.sh"), os.X_OK)


@shared
def test_a_toolchain_or_plugin_that_no_worker_has_is_refused_by_name(lab):
    said = halo("check", "double.mlir", build_folder(), lab.option, status=3).err
    assert "the worker ada is refused: its IREE toolchain is 3." in said and "bob" in said
    write("site/rare.py", "")
    write("site/rare-1.5.dist-info/METADATA", "Name: rare\nVersion: 1.5")
    write("site/rare-1.5.dist-info/entry_points.txt", "[halo]\nrare = rare")
    said = halo("check", "double.mlir", lab.option, status=3, PYTHONPATH="site").err
    assert "the worker bob is refused: it lacks the plugin rare 1.5" in said


SLEEPER = """
import os, time
from pathlib import Path
def make(folder, source, notes):
    '''Hangs the first time, and says where.'''
    if not Path(notes).exists():
        Path(notes + "~").write_text(f"{os.getpid()} {Path(os.environ['TMPDIR']).name}")
        os.rename(notes + "~", notes)
        time.sleep(600)
    (folder / "m.mlir").write_text(source.read_text())
"""


def sleeping_job(*options):
    """Start a run, and wait until its one job hangs. Gives the run, that process and its worker."""
    write("sleeper.py", SLEEPER)
    params = f'{{"source": File("double.mlir"), "notes": "{Path("notes").absolute()}"}}'
    option = plugin(f'double("toy.slow", Generated("sleeper:make", {params}))')
    run = start("check", "toy", option, "--json=-", *options, TMPDIR=str(Path.cwd()))
    wait_for(Path("notes").exists)
    pid, worker = Path("notes").read_text().split()
    return run, int(pid), worker


@shared
def test_a_killed_client_leaves_nothing_running(lab):
    run, pid, worker = sleeping_job(lab.option)
    run.kill()
    run.communicate()
    wait_for(lambda: not is_running(pid))
    assert lab.workers[worker].poll() is None


@pytest.mark.slow
def test_a_tool_that_is_killed_from_outside_is_tried_twice_more():
    tries = write("tries", "").absolute()
    script = f"""case "$*" in *--module=*)
        echo >> {tries}; [ $(wc -l < {tries}) -gt 4 ] || kill -9 $$
    esac"""
    build_folder(iree_run_module=script)
    build = f"--iree={Path('build').absolute()}"
    with Lab("lab") as lab:
        command = ["check", "double.mlir", *RIGHT, build, lab.add("ada", build).ready().option]
        assert "ended from outside" in halo(*command, status=3).record["message"]
        assert len(tries.read_text()) == 3
        assert halo(*command).record["outcome"] == "pass"
        assert len(tries.read_text()) == 5


@pytest.mark.slow
def test_a_job_outlives_its_worker_and_another_halo_is_refused():
    shutil.copytree(Path(halo_core.__file__).parent, "other/halo_core")
    write("other/halo_core/_values/version.py", '__version__ = "9.9"')
    with Lab("lab") as lab:
        lab.add("ada").add_plain("plain").add("odd", PYTHONPATH=str(Path("other").absolute()))
        run, pid, worker = sleeping_job(lab.ready().option)
        lab.workers[worker].kill()
        out, err = run.communicate()
        (record,) = map(json.loads, out.splitlines())
        assert run.returncode == 0, err
        assert {worker, record["machine"]["worker"]} == {"ada", "plain"}
        assert "the worker odd is refused: its halo is 9.9" in err
        assert not is_running(pid)


@pytest.mark.slow
def test_a_job_that_keeps_killing_workers_is_an_error_and_its_neighbours_pass():
    write(
        "killer.py",
        """
        import psutil, time
        def make(folder):
            guest = psutil.Process().parent()
            guest.parent().kill()
            time.sleep(600)
        """,
    )
    cases = ['double("toy.a")', 'double("toy.killer", Generated("killer:make"))', 'double("toy.b")']
    run = halo("check", "toy", plugin(*cases), "--cluster=local:1", status=3, HALO_CACHE_DIR="c")
    assert list(Path("c").glob("*/entries/compile-*"))
    assert len(run.records) == 3
    assert run.outcomes == {"toy.a": "pass", "toy.killer": "error", "toy.b": "pass"}
    assert "toy.killer on cpu: every worker that took this job died." in run.err


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_alone_and_ends_with_halo():
    run, pid, _ = sleeping_job("--cluster=local:2")
    assert set(listening(run.pid)) == {"127.0.0.1"}
    family = [pid, *(child.pid for child in psutil.Process(run.pid).children(recursive=True))]
    run.send_signal(signal.SIGINT)
    assert run.communicate()[1].endswith("halo: interrupted.\n") and run.returncode == 130
    wait_for(lambda: not any(map(is_running, family)))


TWO_CARDS = r"""
case "$1" in --dump_devices=toy)
  printf '# --device=toy://0\n#  Toy 9\n# --device=toy://1\n#  Toy 9\n'; exit 0;;
--device=toy://*)
  touch "NOTES/${1##*/}"; shift
  until [ -e NOTES/0 ] && [ -e NOTES/1 ]; do sleep 0.05; done
  exec "$REAL" --device=local-sync "$@";;
esac
"""


@pytest.mark.slow
def test_tls_two_cards_at_once_and_a_scheduler_that_goes():
    def keys(name):
        security = distributed.Security.temporary()
        write(f"{name}.pem", security.tls_ca_file), write(f"{name}.key", security.tls_client_key)
        files = {"ca-file": "pem", "cert": "pem", "key": "key"}
        return security, [f"--tls-{k}={Path.cwd()}/{name}.{end}" for k, end in files.items()]

    (security, ours), (_, theirs) = keys("ours"), keys("theirs")
    Path("cards").mkdir()
    iree = build_folder(iree_run_module=TWO_CARDS.replace("NOTES", str(Path("cards").absolute())))
    device = """
    @hookimpl
    def halo_devices():
        yield Device("toy9", "toy", compile_flags=["--iree-hal-target-backends=llvm-cpu"])
    """
    option = plugin('double("toy.a")', 'double("toy.b")', code=device, name="cards.py")
    with Lab("lab", security) as lab:
        lab.add("ada", *ours, f"--iree={Path('build').absolute()}").ready()
        assert set(listening(lab.workers["ada"].pid)) == {"127.0.0.1"}
        # Each run waits for the other card to be in use.
        run = halo("check", "toy", option, "--device=toy9", iree, lab.option, *ours, "--timeout=60")
        assert {record["machine"]["sku"] for record in run.records} == {"toy-9"}
        assert "certificate" in halo("check", "toy", option, lab.option, *theirs, status=3).err
        assert "--tls-ca-file" in halo("check", "toy", option, lab.option, status=2).err

        run, pid, _ = sleeping_job(lab.option, iree, *ours)
        lab.cluster.close()
        out, err = run.communicate()
        assert run.returncode == 3 and "Traceback" not in err, err
        assert "scheduler" in json.loads(out)["message"]
        wait_for(lambda: not is_running(pid))


@pytest.mark.parametrize(
    ("cluster", "cause"), [("local:0", "1 to 256"), ("localhost", "like tcp://HOST:8786")]
)
def test_a_mistaken_address(cluster, cause):
    assert cause in halo("check", "double.mlir", f"--cluster={cluster}", status=2).err


def test_no_scheduler_and_no_workers(_dead_end):
    option = f"--cluster={_dead_end.replace('http', 'tcp')}"
    assert "cannot connect" in halo("check", "double.mlir", option, "--timeout=0.5", status=3).err
    with Lab("lab") as lab:
        assert "has no workers" in halo("check", "double.mlir", lab.option, status=3).err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["bisect", "triage"])
def test_a_search_runs_on_workers_that_meet_each_toolchain_as_it_comes(command, tmp_path):
    names = [str(tmp_path / f"v{number}") for number in range(3)]
    builds.build("v0"), builds.build("v1", builds.WRONG), builds.build("v2", builds.WRONG)
    cases = plugin(builds.case("toy.a", "arith.subf", 0))
    with Lab(tmp_path / "lab") as lab:
        lab.add("ada", *(f"--iree={name}" for name in names)).ready()
        run = halo(command, "toy.a", cases, *builds.between(3), lab.option, status=None)
        assert lab.entries("compile"), run.err
    found = run.records[-1]
    assert found.get("first", found.get("first_bad")) == "v1", run.err
    assert found["dispatch"] == "main_dispatch_0_elementwise_4_f32"
    assert Path(found["folder"], "repro.mlir").exists()
