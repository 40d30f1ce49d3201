"""What every command gets from the driver, the runner and the reports, and plugins from hooks."""

import json
from pathlib import Path

import pytest
from planting import miscompiling
from support import RIGHT, build_folder, halo, plugin, timer, write

import halo_core
from halo_core._iree import targets

JOB = ("double.mlir", *RIGHT)
OWN = {
    "locate": ([miscompiling("addf", "mulf")], 1, "main_dispatch_0"),
    "profile": (["--launches=1"], 0, "main_dispatch_0"),
    "tune": (["--try=--iree-llvmcpu-target-cpu=generic", "--budget=8"], 0, "(untuned)"),
}
SHELL = """
    @hookimpl
    def halo_runners():
        yield RunnerScheme("shell", lambda on: ["env", f"HALO_CACHE_DIR={HERE}/far", "sh", "-c"])
"""


@pytest.mark.parametrize("verb", OWN)
@pytest.mark.slow
def test_it_runs_on_a_plugins_host_resumes_and_is_reported(verb):
    options, status, shown = OWN[verb]
    words = (verb, *JOB, *options, plugin(code=SHELL), "--on=shell://", "--resume=run.jsonl")
    first = halo(*words, "--html=live.html", status=status).records
    assert [*Path("far/host/files").iterdir()] and shown in Path("live.html").read_text()
    assert halo(*words, status=status).records[0]["time"] == first[0]["time"]
    report = halo("report", "run.jsonl", "--html=p.html", "--markdown=p.md", records=False)
    assert all(shown in text for text in (report.out, *map(Path.read_text, Path().glob("p.*"))))


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["locate", "profile"])
def test_it_runs_on_a_cluster_and_its_files_come_home(verb):
    options, status, _ = OWN[verb]
    record = halo(verb, *JOB, *options, "--cluster=local:1", "-oout", status=status).record
    assert record["machine"]["worker"] == "local-1" and [*Path("out").glob("*.mlir")]


@pytest.mark.slow
def test_the_api_locates_profiles_and_tunes():
    job = {"inputs": "4xf32=1 2 3 4"}
    flag = miscompiling("addf", "mulf").removeprefix("--flag=")
    (found,) = halo_core.locate("double.mlir", flags=flag, folder="bug", **job)
    assert found["fault"]["dispatch"] == found["dispatch"] and Path("bug/run.sh").exists()
    assert halo_core.profile("double.mlir", launches=1, **job)[0]["dispatches"][0]["ms"] > 0
    build = build_folder(iree_benchmark_module=timer(1)).removeprefix("--iree=")
    tuned = halo_core.tune("double.mlir", tries="--iree-opt-level=O2", iree=build, **job)
    assert [one["record"] for one in tuned] == ["candidate", "tuning"]


def test_a_traced_run_has_the_devices_runtime_and_its_flags():
    build_folder("own", iree_run_module=f'echo "$*" >> {Path("calls").absolute()}')
    code = f"""
        @hookimpl
        def halo_devices():
            flags = {targets.CPU}
            yield Device("own", "local-task", compile_flags=flags, runtime=HERE / "own/tools",
                         run_flags=["--task_topology_group_count=1"])
    """
    record = halo("check", *JOB, plugin(code=code), "--device=own", "--deep").record
    (traced,) = [line for line in Path("calls").read_text().splitlines() if ".trace" in line]
    assert "group_count=1" in traced and record["checks"][-1]["name"] == "dispatches"


def test_an_installed_plugin_adds_a_command():
    write("site/toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1")
    write("site/toy-1.dist-info/entry_points.txt", "[halo]\ntoy = toy_commands")
    write(
        "site/toy_commands.py",
        """
        import click, halo_core
        @halo_core.hookimpl
        def halo_commands():
            yield halo_core.Command("count", "toy_commands:count")
        @click.command()
        def count():
            "Count the minis."
            click.echo(len(halo_core.list_cases(tags="mini")))
        """,
    )
    installed = {"under": ["env", f"PYTHONPATH={Path('site').absolute()}"], "records": False}
    assert json.loads(halo("count", **installed).out) == len(halo_core.list_cases(tags="mini"))
    assert "Count the minis." in halo("--help", **installed).out
