import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest


@dataclass
class Run:
    out: str
    err: str
    records: list[dict]


@pytest.fixture
def halo(tmp_path, monkeypatch):
    """Runs the command line in a fresh folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HALO_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("HALO_KERNELS_BLAS", raising=False)

    def run(*arguments, status=0, **environment):
        (file := tmp_path / "records.jsonl").write_text("")
        argv = [sys.executable, "-m", "halo_core", *arguments, f"--json={file}"]
        done = subprocess.run(argv, capture_output=True, text=True, env=os.environ | environment)
        assert done.returncode == status, done.stderr
        for trouble in ("Traceback", "is broken", "matches no known case", "cannot fail"):
            assert trouble not in done.stderr, done.stderr
        return Run(done.stdout, done.stderr, list(map(json.loads, file.read_text().splitlines())))

    return run
