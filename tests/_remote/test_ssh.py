"""`--on ssh://`, against an sshd that the tests start on loopback with keys of their own."""

import fcntl
import getpass
import hashlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from support import (
    DOUBLE,
    RIGHT,
    build_folder,
    halo,
    is_running,
    needs,
    plugin,
    start,
    timer,
    wait_for,
    write,
)

from halo_core._builtin.runners import ssh_command as command
from halo_core._values.errors import UsageError

ON = "--on=ssh://Lab"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    needs("ssh-keygen", "openssh-client"), needs("/usr/sbin/sshd", "openssh-server")
    folder = tmp_path_factory.mktemp("keys")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    return folder


@pytest.fixture
def sshd(keys, monkeypatch):
    """A host called Lab in the config of the `ssh` on PATH. Its files and locks are in far/."""
    here = Path.cwd()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    uname = f'[ "$1" = -n ] && echo lab7 || {shutil.which("uname")} "$@"'
    write("far/bin/uname", f"#!/bin/sh\n{uname}\n").chmod(0o755)
    write(
        "sshd_config",
        f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {keys}/host
        AuthorizedKeysFile {keys}/user.pub
        PidFile none
        StrictModes no
        UsePAM no
        PasswordAuthentication no
        KbdInteractiveAuthentication no
        SetEnv HOME={here}/far HALO_LOCK_DIR={here}/far/locks PATH={here}/far/bin:/usr/bin:/bin
        """,
    )
    write("known_hosts", f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    write(
        "ssh_config",
        f"""
        Host Lab
            Port {port}
        Host *
            HostName 127.0.0.1
            IdentityFile {keys}/user
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {here}/known_hosts
            KexAlgorithms curve25519-sha256
        """,
    )
    ssh = f'echo $$ > {here}/ssh.pid\nexec {shutil.which("ssh")} -F {here}/ssh_config "$@"'
    write("bin/ssh", f"#!/bin/sh\n{ssh}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}/bin", prepend=":")
    if os.geteuid() == 0:  # Its service would make this.
        Path("/run/sshd").mkdir(0o755, exist_ok=True)
    argv = ["/usr/sbin/sshd", "-D", "-f", here / "sshd_config", "-E", here / "sshd.log"]
    with subprocess.Popen(argv) as server:
        wait_for(lambda: Path("sshd.log").exists() and "listening" in Path("sshd.log").read_text())
        yield port
        server.terminate()


def stored():
    """Each file that the host keeps, with its inode."""
    home = Path("far/.cache/halo/host")
    files = (*home.glob("files/*"), *home.glob("runtime/*/bin/*"))
    return {path: path.stat().st_ino for path in files}


def processes_there():
    """The processes whose folder is the host's."""
    home = str(Path("far").absolute())
    return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(home)]


def test_check_and_bench_run_there_and_send_only_what_it_lacks(sshd):
    needs("time", "time")
    write("far/.bashrc", "printf Welcome")
    write("bf16.mlir", DOUBLE.replace("f32", "bf16"))
    write("large.mlir", DOUBLE.replace("4xf32", big := "700000xf32"))
    option = plugin(
        "double('toy.a')",
        "double('toy.wrong', expected=['4xf32=0'])",
        "double('toy.bf16', File('bf16.mlir'), inputs=['4xbf16=1'], expected=['4xbf16=2'])",
        f"double('toy.large', File('large.mlir'), inputs=['{big}=1'], expected=['{big}=2'])",
    )
    checked = halo("check", "toy", option, ON, status=1)
    assert checked.outcomes == halo("check", "toy", option, status=1).outcomes
    assert {record["machine"]["host"] for record in checked.records} == {"lab7"}
    first = stored()
    address = f"--on=ssh://{getpass.getuser()}@localhost:{sshd}"
    metrics = halo("bench", "toy.a", option, address, "--launches=3").record["metrics"]
    assert len(metrics["latency"]["samples"]) == 3 and metrics["peak_memory"]["value"] > 1 << 20
    assert stored() == first
    for module in (path for path in first if path.suffix == ".vmfb"):
        module.write_bytes(bytes(module.stat().st_size))
    assert halo("check", "toy.a", option, ON, "--deep").record["checks"][-1]["name"] == "dispatches"
    wait_for(lambda: not processes_there())
    assert not [*Path("far/.cache/halo/host/work").iterdir()]


def test_compare_and_gates_take_their_launches_there(sshd):
    there = '[ -n "$SSH_CONNECTION" ] || exit 1;'
    for name, ms in (("base", 10), ("head", 15)):
        build_folder(name, iree_benchmark_module=there + timer(ms))
    record = halo(
        "compare", "double.mlir", *RIGHT, ON, "--base=base", "--head=head", status=1
    ).record
    assert (record["verdict"], record["machine"]["host"]) == ("slower", "lab7")
    write("lab.toml", f"golden.'double.mlir'.default.{record['machine']['sku']}.latency = 0.1")
    gated = ("--iree=head", "--expectations=lab.toml")
    record = halo("bench", "double.mlir", *RIGHT, ON, *gated, status=1).record
    assert record["metrics"]["latency"]["samples"] == [15] * 20 and ON in record["command"]


def hanging():
    script = f"""case "$*" in *--function=hang*)
        sleep 600 & echo $! > {Path.cwd()}/pid; wait;; esac"""
    write("hang.mlir", DOUBLE.replace("main", "hang"))
    option = plugin("double('toy.hang', File('hang.mlir'))", "double('toy.next')")
    return "toy", option, build_folder(iree_run_module=script), ON, "--jobs=1"


def pid_in(name):
    return int(wait_for(lambda: Path(name).exists() and Path(name).read_text()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_process_there(sshd, number):
    running = start("check", *hanging())
    pid = pid_in("pid")
    running.send_signal(number)
    assert "Traceback" not in running.communicate(timeout=60)[1]
    wait_for(lambda: not is_running(pid) and not processes_there(), 15)


@pytest.mark.parametrize("is_silent", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_lost_connection_leaves_no_process_and_costs_one_job(sshd, is_silent):
    running = start("check", *hanging(), "--json=-")
    pid, ssh = pid_in("pid"), pid_in("ssh.pid")
    os.kill(ssh, signal.SIGSTOP if is_silent else signal.SIGKILL)
    wait_for(lambda: not is_running(pid))
    if is_silent:
        wait_for(lambda: not processes_there())
        os.kill(ssh, signal.SIGCONT)
    out, err = running.communicate(timeout=60)
    assert running.returncode == 3 and "connection to ssh://Lab was lost" in err
    assert '"error"' in out.splitlines()[0] and '"outcome": "pass"' in out.splitlines()[1]


@pytest.mark.slow
def test_a_time_limit_ends_the_tool_there(sshd):
    halo("compile", *(word for word in hanging() if word != ON))
    run = halo("check", *hanging(), "--timeout=3", status=1)
    assert run.outcomes == {"toy.hang": "fail", "toy.next": "pass"} and "timed out" in run.err
    assert not is_running(pid_in("pid"))


def test_it_waits_for_the_hosts_device_lock_and_holds_it_to_measure(sshd):
    lock = Path(f"far/locks/device-{hashlib.sha256(b'cpu').hexdigest()[:16]}").absolute()
    lock.mkdir(parents=True)
    fcntl.flock(held := os.open(lock, os.O_RDONLY), fcntl.LOCK_EX)
    others = f"flock -n {lock} true && exit 1; flock -ns {lock.parent}/machine true && exit 1;"
    build = build_folder(iree_benchmark_module=others + timer(1))
    running = start("bench", "double.mlir", *RIGHT, build, ON)
    wait_for((lock.parent / "queue").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        running.wait(1)
    os.close(held)
    assert running.communicate(timeout=60) and running.returncode == 0


@pytest.mark.releases
def test_a_host_of_another_architecture_emulates_and_gives_no_time(sshd):
    needs("qemu-aarch64", "qemu-user")
    record = halo("bench", "double.mlir", *RIGHT, ON, "--device=cpu-aarch64").record
    assert record["machine"]["sku"] == "cpu-aarch64-emulated" and "latency" not in record["metrics"]


def test_a_host_that_refuses_is_said_once(sshd):
    write("known_hosts", "")
    run = halo("check", "toy", plugin("double('toy.a')", "double('toy.b')"), ON, status=3)
    assert set(run.outcomes.values()) == {"error"}
    assert run.err.count("Host key verification failed") == 1 and "with no prompt" in run.err


def test_addresses():
    assert command("ssh://me@Lab:2222/")[-3:] == ["-p", "2222", "me@Lab"]
    assert command("ssh://[::1]:22")[-1] == "::1"
    wrong = ("lab", "http://lab", "ssh://", "ssh://lab:x", "ssh://lab/tmp", "ssh://me:pw@lab")
    for address in (*wrong, "ssh://-oProxyCommand=x", "ssh://-l@lab", "ssh://a b"):
        with pytest.raises(UsageError):
            command(address)
    assert "not both" in halo("check", "double.mlir", ON, "--cluster=local:1", status=2).err
