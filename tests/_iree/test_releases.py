"""Other IREE releases, installed from the package index."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import programs
import pytest
from server import serving_folder, socks_proxy
from support import RIGHT, halo, write

from halo_core import UsageError
from halo_core._cache.leases import Cache, Leases
from halo_core._iree import releases as _releases
from halo_core._iree.toolchains import requirements
from halo_core._system.progress import Observer
from halo_core._values.options import Options

ATTENTION = (
    "model.mlir",
    "--input=512x512xf32=0.01",
    "--input=2x256x64xf16=0.1",
    "--device=cpu-sync",
    # Not the host's: compiled for a Skylake's AVX-512, this model is faster on 3.3.0.
    "--flag=--iree-llvmcpu-target-cpu=x86-64-v3",
)


def printed_path(release):
    lines = halo("toolchain", records=False).out.splitlines()
    line = next(line for line in lines if line.startswith(f"{release} "))
    return line[line.index("/") :]


def publish(package, version, *files):
    """Add a wheel to the index in the folder `index`. Each of its files holds the version."""
    stem = f"{package.replace('-', '_')}-{version}"
    contents = {
        **dict.fromkeys(files, version),
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{package} = iree:main",
        f"{stem}.dist-info/RECORD": "",
    }
    Path("index", package).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(Path("index", package, f"{stem}-py3-none-any.whl"), "w") as wheel:
        for name, text in contents.items():
            wheel.writestr(name, text)


@pytest.mark.parametrize("installer", ["pip", pytest.param("uv", marks=pytest.mark.releases)])
def test_releases_come_from_the_index_of_whatever_installed_iree(cache, monkeypatch, installer):
    if installer == "uv":
        pip = [sys.executable, "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--target=uv", "uv"], check=True)
        monkeypatch.setenv("UV", str(Path("uv/bin/uv").absolute()))
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in (
        "PIP_NO_CACHE_DIR",
        "PIP_DISABLE_PIP_VERSION_CHECK",
        "UV_NO_CACHE",
        "UV_NO_CONFIG",
    ):
        monkeypatch.setenv(name, "1")
    write("site/iree_base_compiler-1.dist-info/INSTALLER", f"{installer}\n")
    monkeypatch.syspath_prepend("site")
    for version in ("3.1.0", "3.1.1", "3.10.0", "3.11.0rc1"):
        publish("iree-base-compiler", version, "iree/compiler/_mlir_libs/iree-compile")
    publish("iree-base-runtime", "3.1.0", "iree/_runtime_libs/iree-run-module")
    held = Cache(Options(), {}, Observer())
    with serving_folder("index") as url, Leases(held, "releases") as leases:
        monkeypatch.setenv({"pip": "PIP_INDEX_URL", "uv": "UV_DEFAULT_INDEX"}[installer], url)
        assert _releases.published(leases) == ["3.1.0", "3.1.1", "3.10.0"]
        assert _releases.resolve(leases, "3.1.1").version == "3.1.1"
        with pytest.raises(UsageError, match=r"cannot install IREE 3\.2\.0"):
            _releases.resolve(leases, "3.2")
    assert not list(cache.glob("*/entries/*/bin"))
    path = printed_path("3.1.1")
    tools = [shutil.which(name, os.R_OK, path) for name in ("iree-compile", "iree-run-module")]
    assert [Path(tool).read_text() for tool in tools] == ["3.1.1", "3.1.0"]


def test_pip_behind_a_socks_proxy_says_what_it_lacks(cache):
    with socks_proxy() as proxy:
        run = halo("check", "double.mlir", "--iree=3.2", status=3, https_proxy=proxy.url, UV="none")
    assert "needs PySocks" in run.err


def test_a_compiler_patch_takes_the_runtime_of_its_series():
    assert requirements("3.7.1") == ["iree-base-compiler==3.7.1", "iree-base-runtime>=3.7,<=3.7.1"]


def test_offline_installs_nothing(cache):
    assert "--offline" in halo("check", "double.mlir", "--iree=3.2", "--offline", status=3).err
    assert "not in the cache" in halo("toolchain", "remove", "3.2", records=False, status=2).err


@pytest.mark.releases
def test_the_oldest_release_runs_with_its_own_runtime_and_nan_still_fails(cache):
    record = halo("bench", "double.mlir", *RIGHT, "--iree=3.0.0").record
    assert record["toolchain"]["version"] == "3.0.0"
    halo(
        "check", "double.mlir", "--input=4xf32=nan", RIGHT[1], "--iree=3.0.0", "--offline", status=1
    )
    assert (
        "becomes --iree-hip-target"
        in halo("compile", "double.mlir", "--iree=3.0", "--device=hip-gfx942").err
    )
    halo("repro", "double.mlir", *RIGHT, "--iree=3.0.0", "-o", "bug", records=False)
    path = f"{printed_path('3.0.0')}:{os.environ['PATH']}"
    script = ["sh", "-ec", "bug/run.sh; iree-compile --version"]
    assert "version 3.0.0" in subprocess.check_output(script, env={"PATH": path}, text=True)
    halo("toolchain", "remove", "3.0.0", records=False)
    assert "3.0.0" not in halo("toolchain", records=False).out


@pytest.mark.releases
@pytest.mark.full
def test_a_real_regression_is_traced_inside_a_model():
    """f16 attention takes about twice as long on 3.3.0 as on 3.2.0."""
    write("model.mlir", programs.with_attention(matmuls=20))
    record = halo("compare", *ATTENTION, "--base=3.2.0", "--head=3.3.0", status=1).record
    assert record["verdict"] == "slower" and record["head"]["metrics"]["dispatches"]["value"] >= 50
    assert (
        "attention" in record["dispatches"][0]["base"]
        and "attention" in record["dispatches"][0]["head"]
    )


@pytest.mark.full
@pytest.mark.releases
def test_a_release_cached_without_its_bindings_gets_them_when_it_is_traced(cache, monkeypatch):
    install = _releases._install

    def as_an_earlier_halo(leases, release, folder):
        facts = install(leases, release, folder)
        for bindings in ("iree/runtime", "iree/compiler/dialects"):
            shutil.rmtree(folder / bindings)
        return facts

    monkeypatch.setattr(_releases, "_install", as_an_earlier_halo)
    with Leases(Cache(Options(), {}, Observer()), "releases") as leases:
        _releases.resolve(leases, "3.3.0")
    job = ("double.mlir", *RIGHT, "--iree=3.3.0")
    halo("check", *job, "--offline")
    assert "cached without its bindings" in halo("locate", *job, "--offline", status=3).err
    assert halo("locate", *job).record["coverage"] == 1
    halo("toolchain", "remove", "3.3.0", records=False)
    assert not list(cache.glob("*/entries/*-3.3.0"))
