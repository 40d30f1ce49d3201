"""Runs halo in a fork of a process that has imported it, which saves each run its start-up.

The fork is a process of its own, with the caller's folder and environment.
"""

import functools
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Those with extras to import, which few runs need.
_NOT_IMPORTED = ("halo_core._cluster", "halo_core._commands.worker", "halo_core._pytest")
_NOT_IMPORTED += ("halo_core.export", "halo_core.testing")


def python_settings(environment):
    """Return what Python and the loader read once, as a process starts."""
    prefixes = ("PYTHON", "LD_", "LC_", "LANG", "TZ")
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}


_SETTINGS = python_settings(os.environ)


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)


def can_run(environment):
    return python_settings(environment) == python_settings(os.environ) == _SETTINGS


def run(arguments, environment):
    server = _server()
    with tempfile.TemporaryDirectory() as folder:
        files = [os.devnull, f"{folder}/out", f"{folder}/err"]
        request = json.dumps([arguments, str(Path.cwd()), environment, files])
        print(request, file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        out, err = (Path(file).read_text() for file in files[1:])
    return subprocess.CompletedProcess(arguments, status, out, err)


def _serve():
    import halo_core.__main__

    for module in pkgutil.walk_packages(halo_core.__path__, "halo_core."):
        if not module.name.startswith(_NOT_IMPORTED):
            importlib.import_module(module.name)
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        sys.argv[1:], folder, environment, files = json.loads(line)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.path.insert(0, folder)
        tempfile.tempdir = None
        for number, file in enumerate(files):
            opened = os.open(file, os.O_RDWR | os.O_CREAT)
            os.dup2(opened, number)
            os.close(opened)
        sys.exit(halo_core.__main__.main())


if __name__ == "__main__":
    _serve()
