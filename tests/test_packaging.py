"""halo outside its checkout: from wheels, from a git URL, and with a plugin from `halo new`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import halo

ROOT = Path(__file__).parents[1]
PLUGINS = sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))


def run(*argv):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_new_refuses_a_bad_name_and_an_existing_folder():
    assert "cannot name" in halo("new", "../Flux", records=False, status=2).err
    halo("new", "flux-dev", records=False)
    assert Path("halo-plugin-flux-dev/halo_plugin_flux_dev/layer.mlir").is_file()
    assert "exists" in halo("new", "flux-dev", records=False, status=2).err


@pytest.mark.releases
def test_wheels_a_git_url_and_a_new_plugin_work_in_a_fresh_venv():
    def models():
        listed = run("venv/bin/halo", "list", "--json", "-").splitlines()
        return {json.loads(line)["case"].partition(".")[0] for line in listed}

    run(sys.executable, "-m", "venv", "venv")
    pip = ("venv/bin/python", "-m", "pip")
    install = (*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt")
    run(*install, "hatchling")  # Once, and not for each build.
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir=dist", ROOT, *PLUGINS)
    sizes = [wheel.stat().st_size for wheel in Path("dist").iterdir()]
    assert len(sizes) == 1 + len(PLUGINS) and max(sizes) < 5_000_000

    run(*install, "--find-links=dist", "halo-plugin-sdxl", "pytest")
    assert models() == {"sdxl"}
    assert "pass" in run("venv/bin/halo", "check", "sdxl.clip", "--offline")

    run(*pip, "uninstall", "--yes", "halo-core", "halo-plugin-sdxl")
    shutil.copytree(ROOT, "checkout", ignore=shutil.ignore_patterns(".*", "dist", "__pycache__"))
    git = ("git", "-C", "checkout", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], ["commit", "--message=test"]):
        run(*git, *command)
    url = f"git+{Path('checkout').absolute().as_uri()}"
    run(*install, "--no-build-isolation", url, f"{url}#subdirectory=plugins/llama")
    assert models() == {"llama"}

    run("venv/bin/halo", "new", "flux")
    run(*install, "./halo-plugin-flux")
    assert "flux.layer@mini" in run("venv/bin/halo", "bench", "flux")
    assert "2 passed" in run("venv/bin/pytest", "halo-plugin-flux")
