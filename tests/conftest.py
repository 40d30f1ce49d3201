import sys

import pytest
from support import DOUBLE, write


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    """Each test starts in a folder of its own, with `double.mlir` and no results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HALO_DATA_DIR", str(tmp_path / "data"))
    write("double.mlir", DOUBLE)


@pytest.fixture(autouse=True)
def _forgetting_its_plugins(tmp_path, monkeypatch):
    """A plugin that a test loads into this process must not stand in for the next test's."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, in place of the one that the tests share."""
    monkeypatch.setenv("HALO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
