"""Whatever befalls the machine: no wrong verdict, no lost record, and a cache that verifies."""

import hashlib
import lzma
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from server import serving
from support import DOUBLE, RIGHT, SCALED, build_folder, halo, plugin, start, write

import halo_core
from halo_core._cache.store import Store

ROOT = Path(__file__).parents[2]
# Holds halo's own process, and each of its children, to 600 MiB of data.
CAPPED = ["sh", "-c", 'ulimit -d 614400; exec "$@"', "sh"]


def verifies(cache):
    return all(intact for _, intact in Store(cache).verify())


def mounted(script):
    """A prefix that runs a command once `script` has made mounts that it alone sees."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this needs user namespaces")
    return ["unshare", "-rm", "sh", "-c", f'set -e; {script}; exec "$@"', "sh"]


@pytest.mark.slow
def test_kill_9_in_each_phase():
    argv = [sys.executable, ROOT / "benchmarks/kills.py", "--rounds=4"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 in download, 1 in compile, 1 in publish" in done.stdout


def test_eight_processes_on_one_cold_cache_build_each_thing_once_beside_a_prune(cache):
    """The runs wait for each other in their checks, so what they share never falls out of use."""
    here = Path.cwd()
    build = build_folder(iree_compile=f'[ "$1" = module.mlir ] && echo >> {here}/compiles')
    write(
        "maker.py",
        f"""
        import struct
        def make(folder):
            print(file=open("{here}/makes", "a"))
            (folder / "x.bin").write_bytes(struct.pack("4f", 1, 2, 3, 4))
        """,
    )
    barrier = """
    import os, time
    def together(output):
        (HERE / f"arrived-{os.getpid()}").touch()
        while len(list(HERE.glob("arrived-*"))) < 8:
            time.sleep(0.05)
        return Finding(abs(output.actual - output.expected).max(), 0)
    @hookimpl
    def halo_checks():
        yield Check("together", together)
    """
    with serving(DOUBLE.encode()) as server:
        source = f"Url('{server.url}/m.mlir', '{hashlib.sha256(server.content).hexdigest()}')"
        fields = "inputs=[Tensor('4xf32', Generated('maker:make'))], checks={'together': {}}"
        option = plugin(f"double('toy.a', {source}, {fields})", code=barrier)
        runs = [start("check", "toy", option, build, "--deadline=120") for _ in range(8)]
        while all(run.poll() is None for run in runs):
            for usage in Store(cache).usage():
                Store(cache).remove(usage.key)
            time.sleep(0.05)
        (here / "arrived-").touch()  # If one has failed, the others must not wait for it.
        assert [err for run in runs if (err := run.communicate()[1]) and run.returncode] == []
    assert len(server.requests) == 1
    assert Path("compiles").read_text() == Path("makes").read_text() == "\n"
    assert verifies(cache)


@pytest.mark.parametrize(
    ("folder", "kib", "type"),
    [
        ("HALO_CACHE_DIR", 64, "16384xf32"),  # While a file is stored.
        ("HALO_CACHE_DIR", 228, "16384xf32"),  # While compiling.
        ("TMPDIR", 8, "16384xf32"),  # While linking.
        ("TMPDIR", 64, "16384xf32"),  # The runtime loses its result's last bytes, and exits 0.
        ("TMPDIR", 64, "32800xbf16"),
    ],
)
def test_a_full_disk_is_an_error_and_never_a_verdict(folder, kib, type):
    Path("small").mkdir()
    write("wide.mlir", DOUBLE.replace("4xf32", type))
    values = [f"--input={type}=1", f"--expected_output={type}=2"]
    under = mounted(f"mount -t tmpfs -o size={kib}k none small")
    where = {folder: str(Path("small").absolute()), "IREE_FRESH": str(Path.cwd())}
    record = halo("check", "wide.mlir", *values, under=under, status=3, **where).record
    assert record["outcome"] == "error"
    assert "disk" in record["message"] or "No space" in record["message"]


def test_records_survive_a_full_history_disk():
    Path("data").mkdir()
    under = mounted("mount -t tmpfs -o size=4k none data; head -c 4096 /dev/zero > data/filler")
    run = halo("check", "double.mlir", *RIGHT, under=under)
    assert run.record["outcome"] == "pass" and "not kept in the history" in run.err


def test_a_read_only_cache_is_an_error_and_serves_as_a_second_one(cache):
    halo("compile", "double.mlir")
    under = mounted(f"mount --bind -o ro {cache} {cache}")
    assert "--second-cache" in halo("check", "double.mlir", *RIGHT, under=under, status=3).err
    second = f"--second-cache={cache}"
    run = halo("check", "double.mlir", *RIGHT, second, under=under, HALO_CACHE_DIR="own")
    assert run.step("compile")["cached"] and verifies(cache)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[::-1]])
@pytest.mark.slow
def test_a_damaged_module_is_compiled_again(cache, damage):
    halo("compile", "double.mlir")
    (module,) = cache.glob("*/entries/compile-*/module.vmfb")
    module.chmod(0o644)
    module.write_bytes(damage(module.read_bytes()))
    assert not halo("check", "double.mlir", *RIGHT).step("compile")["cached"]
    assert verifies(cache)


def test_a_compiler_that_prints_a_gigabyte_fails_in_little_memory():
    flood = "yes | head -c 500M; echo first >&2; yes | head -c 500M >&2; echo last >&2; exit 1"
    build = build_folder(iree_compile=f'if [ "$1" = module.mlir ]; then {flood}; fi')
    record = halo("compile", "double.mlir", build, under=CAPPED, status=1).record
    assert "first" in record["message"] and record["log"].endswith("last")
    assert len(record["log"]) < 100_000


def test_a_compiler_killed_from_outside_is_an_error_that_no_xfail_expects():
    write("lab.toml", '[[xfail]]\ncase = "*"\nstage = "compile"\nreason = "known"')
    build = build_folder(iree_compile='[ "$1" = module.mlir ] && kill -s KILL $$')
    record = halo("compile", "double.mlir", build, "--expectations=lab.toml", status=3).record
    assert record["outcome"] == "error" and "SIGKILL" in record["message"]


def sparse(name, size, start=b""):
    with Path(name).open("wb") as file:
        file.write(start)
        file.truncate(size)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "double.mlir", *RIGHT, "--expectations=huge"], "limit of 16 MiB"),
        (["compile", "double.mlir", "--flag=@huge"], "limit of 16 MiB"),
        (["compile", "bomb.mlir.xz"], "limit of 2 GiB"),
        (["check", "double.mlir", "--input=100000x100000xf32=1"], "16 GiB"),
        (["check", "double.mlir", "--input=@bomb.npz"], "limit of 2 GiB"),
        (
            ["check", "scaled.mlir", "--input=2x2xf32=1", "--parameters=model=h.safetensors"],
            "100 MiB",
        ),
        (["list", "a{1..999}{1..999}"], "limit of 100,000"),
        (["report", "huge"], "limit of 64 MiB"),
        (["check", "double.mlir", "--resume=huge"], "limit of 64 MiB"),
    ],
)
def test_past_each_limit_the_refusal_takes_little_memory_and_disk(arguments, cause):
    write("scaled.mlir", SCALED)
    sparse("huge", 8 << 30)
    sparse("h.safetensors", 2 << 20, (4 << 30).to_bytes(8, "little"))
    Path("bomb.mlir.xz").write_bytes(lzma.compress(bytes(1 << 22), preset=0) * 513)
    np.savez("bomb.npz", values=[1.0])
    packed = bytearray(Path("bomb.npz").read_bytes())
    size = packed.index(b"PK\1\2") + 24  # Where the directory has the member's unpacked size.
    packed[size : size + 4] = (3 << 30).to_bytes(4, "little")
    Path("bomb.npz").write_bytes(packed)
    under = [*CAPPED[:2], f"ulimit -f 200000; {CAPPED[2]}", "sh"]
    threads = {"OPENBLAS_NUM_THREADS": "1"}
    assert cause in halo(*arguments, under=under, records=False, status=2, **threads).err


def test_an_xz_file_of_several_streams_is_read_whole_and_a_damaged_one_is_refused():
    chance, half = random.Random(0), len(DOUBLE) // 2
    packed = b"".join(lzma.compress(part.encode()) for part in (DOUBLE[:half], DOUBLE[half:]))
    Path("a.mlir.xz").write_bytes(packed)
    assert halo_core.check("a.mlir.xz", inputs="4xf32=1")[0]["outcome"] == "pass"
    for _ in range(20):
        Path("a.mlir.xz").write_bytes(packed[: chance.randrange(1, 100)])
        assert "not a whole xz file" in halo_core.check("a.mlir.xz")[0]["message"]
