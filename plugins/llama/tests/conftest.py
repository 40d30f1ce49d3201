import http.server
import json
import subprocess
import sys
import threading
from functools import partial

import pytest

UPSTREAM = "https://sharkpublic.blob.core.windows.net/"


@pytest.fixture
def halo(tmp_path, monkeypatch):
    """Runs the command line, and gives its records by case."""
    monkeypatch.setenv("HALO_DATA_DIR", str(tmp_path / "data"))

    def run(*arguments, status=0):
        argv = [sys.executable, "-m", "halo_core", *map(str, arguments), "--json", "-"]
        done = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return {record["case"]: record for record in map(json.loads, done.stdout.splitlines())}

    return run


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder served on loopback, and the option that puts it in the upstream host's place."""
    # Stand-ins must not be remembered under the real URLs in a cache that outlives the test.
    monkeypatch.setenv("HALO_CACHE_DIR", str(tmp_path / "cache"))
    folder = tmp_path / "served"
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder / "sharkpublic", f"--mirror={UPSTREAM}=http://127.0.0.1:{server.server_port}/"
        server.shutdown()
