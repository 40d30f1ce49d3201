"""A real Dask scheduler on loopback, and `halo worker` processes that share nothing with a test."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import distributed
import psutil
from support import HALO, wait_for


class Lab(contextlib.ExitStack):
    def __init__(self, folder, security=None):
        super().__init__()
        self.folder, self.workers = Path(folder).absolute(), {}
        cluster = distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            protocol="tls://" if security else "tcp://",
            security=security,
            silence_logs=50,
            scheduler_kwargs={"dashboard": False, "allowed_failures": 1},
        )
        self.cluster = self.enter_context(cluster)
        self.client = self.enter_context(distributed.Client(cluster, set_as_default=False))
        self.address = cluster.scheduler_address
        self.option = f"--cluster={self.address}"

    def add(self, name, *options, command=None, **environment):
        """Start a worker with a cache and locks of its own, as on another machine."""
        home = self.folder / name
        home.mkdir(parents=True)
        own = {f"HALO_{kind}_DIR": str(home / kind.lower()) for kind in ("CACHE", "DATA", "LOCK")}
        argv = command or [*HALO, "worker", "--jobs=1"]
        with (home / "log").open("w") as log:
            process = self.workers[name] = subprocess.Popen(
                [*argv, self.address, f"--name={name}", *options],
                cwd=home,
                env={**os.environ, **own, "TMPDIR": str(home), **environment},
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return self

    def add_plain(self, name):
        dask = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny", "--nthreads=1"]
        return self.add(name, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", command=dask)

    def ready(self):
        wait_for(lambda: len(self.about()) == sum(p.poll() is None for p in self.workers.values()))
        return self

    def about(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return {worker["name"]: worker for worker in workers}

    def entries(self, kind):
        return sorted(self.folder.glob(f"*/cache/v1/entries/{kind}-*"))


def listening(pid):
    """The addresses at which a process and its descendants listen."""
    found = []
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
    return found
