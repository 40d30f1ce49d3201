import json
import subprocess
import sys

import pytest


@pytest.fixture
def halo():
    """Runs the command, asserts its exit status, and gives its records."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "halo_core", *map(str, arguments), "--json", "-"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr + done.stdout
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run
