"""The docs' code runs, and their links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import distributed
import options_page
import pytest
from support import RIGHT, Run, halo, write

from halo_core._plan.expectations import load

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")]
_MAY_WARN = ("profile", "tune", "compare", "triage")  # Of a busy machine, or an old release.


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def follow(*pages, only=slice(None)):
    """Save each block that starts with its file's name, run each command, and give the output."""
    printed = ""
    for page in pages:
        for block in blocks(page, "(?:python|mlir)"):
            write(block.split()[1], block)
        for line in "".join(blocks(page, "console")[only]).splitlines():
            command, _, status = line.partition("  # ")
            _, program, *arguments = shlex.split(command)
            if program == "halo":
                done = halo(*arguments, status=int(status or 0), records=False)
            else:
                argv = [{"python": sys.executable}.get(program, program), *arguments]
                ended = subprocess.run(argv, capture_output=True, text=True)
                done = Run(ended.returncode, ended.stdout, ended.stderr)
            assert done.status == int(status or 0), done.err
            assert "warning" not in done.err or arguments[0] in _MAY_WARN, done.err
            printed += done.out
    return printed


@pytest.mark.slow
def test_the_worked_tasks():
    printed = follow("tasks.md", only=slice(-1))
    assert re.search(r"dispatch: main_dispatch_0_attention", printed)
    assert re.search(r"% +1 .* main_dispatch_0_matmul", printed)
    for file in ("y.npy", "bug/issue.md", "trace.json", "best.flags", "lab.toml", "report.html"):
        assert Path(file).is_file()


@pytest.mark.full
@pytest.mark.releases
def test_the_worked_task_with_releases():
    assert "slower" in follow("tasks.md", only=slice(-1, None))
    (issue,) = Path("changes").glob("*/issue.md")
    assert "attention" in issue.read_text()


def test_the_plugin_pages():
    printed = follow("plugins.md", "extending.md")
    for shown in ("hip-gfx1150", "mean_error 0.025 <= 0.05", "1/s", "tiled", "lab.double"):
        assert shown in printed


@pytest.mark.export
def test_the_tutorial():
    assert re.search(r"mine.block@mini +cpu +pass +relative_rms", follow("tutorial.md"))


@pytest.mark.slow
def test_the_slurm_script(monkeypatch):
    (script,) = blocks("cluster.md", "python")
    write("slurm.py", script)
    keys = distributed.Security.temporary()
    write("lab.pem", keys.tls_ca_file), write("lab.key", keys.tls_client_key)
    write("bin/sbatch", '#!/bin/sh\ncp "$1" job$$\nsetsid bash job$$ >log$$ 2>&1 &\necho $!').chmod(
        0o755
    )
    write("bin/scancel", '#!/bin/sh\nkill -9 -"$1"\nexit 0').chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")
    argv = [sys.executable, "slurm.py", "lo", "check", "double.mlir", *RIGHT, "--json=-"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["machine"]["worker"].startswith("SLURMCluster-")


def test_the_page_of_options_is_the_commands_own_help():
    assert options_page.PAGE.read_text() == options_page.text(), "run python tests/options_page.py"


def test_the_example_xfail():
    (text,) = blocks("checks.md", "toml")
    assert load(write("expectations.toml", text)).xfails[0].stage == "compile"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
