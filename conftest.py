"""Keeps every test, core's and the plugins', out of the user's own folders."""

import os
import socket
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """One cache for the whole run, xdist's workers included, so each model compiles once."""
    if "HALO_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="halo-test-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["HALO_TEST_CACHE"] = folder.name


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HALO_CACHE_DIR", str(Path(os.environ["HALO_TEST_CACHE"]).absolute()))
        patch.setenv("HALO_DATA_DIR", str(base / "data"))
        patch.setenv("HALO_LOCK_DIR", str(base / "locks"))
        for name in ("ROCM_CHIP", "HF_TOKEN", "GITHUB_STEP_SUMMARY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def _dead_end():
    """A port of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def _no_network_by_accident(request, monkeypatch, _dead_end):
    """A test that selects too much must not start on the downloads of the upstream cases."""
    if not any(request.node.get_closest_marker(name) for name in ("hub", "releases")):
        monkeypatch.setenv("https_proxy", _dead_end)
