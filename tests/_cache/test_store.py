"""The cache: what changes a key, what does not, and what happens to damage."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest
from support import DOUBLE, IREE, RIGHT, SPEC, build_folder, halo, plugin, write

import halo_core
from halo_core._build.compiling import Compiler
from halo_core._cache import store as _store
from halo_core._cache.leases import Leases
from halo_core._cache.store import Store, make_key
from halo_core._iree import cpus, toolchains
from halo_core._run.session import Session
from halo_core._system import machine
from halo_core._system.progress import Observer
from halo_core._values.options import Options


def cached(*arguments, source="double.mlir"):
    return halo("compile", source, *arguments).step("compile")["cached"]


def test_keys_differ_whenever_their_inputs_do():
    chance = random.Random(0)
    inputs = {
        tuple(
            tuple(chance.choices(["", "a", "b", "a b", '","'], k=chance.randrange(3))) for _ in "ab"
        )
        for _ in range(3000)
    }
    assert len({make_key("k", *parts) for parts in inputs}) == len(inputs) > 500
    assert make_key("k", {"a": 1, "b": 2}) == make_key("k", {"b": 2, "a": 1})


def test_the_key_follows_content_and_flags_in_order_but_not_names(cache):
    assert not cached()
    write("elsewhere/renamed.mlir", DOUBLE)
    assert cached(source="elsewhere/renamed.mlir")
    assert cached("--device=cpu-sync")
    (binary,) = cache.rglob("module.vmfb")
    assert b"double.mlir" not in binary.read_bytes()
    one, two = "--flag=--iree-opt-level=O0", "--flag=--iree-opt-level=O1"
    assert not cached(one, two)
    assert not cached(two, one)
    write("double.mlir", DOUBLE.replace("addf", "mulf"))
    assert not cached()


def test_files_named_in_flags_count_by_content(cache):
    flag = "--flag=--iree-codegen-tuning-spec-path={}"
    write("a.mlir", SPEC)
    write("b c.mlir", SPEC)
    assert not cached(flag.format("a.mlir"))
    assert cached(flag.format("b c.mlir"))
    write("a.mlir", SPEC + "// edited")
    assert not cached(flag.format("a.mlir"))
    write("flags.txt", "# a comment\r\n--iree-opt-level=O2\r\n")
    assert cached("--flag=@flags.txt")
    write("flags.txt", "--iree-opt-level=O0")
    assert not cached("--flag=@flags.txt")


def test_a_spec_that_matches_nothing_is_pointed_out():
    write("spec.mlir", SPEC)
    assert "matched nothing" in halo("compile", "double.mlir", "--tuning-spec=spec.mlir").err


def test_a_flag_that_dumps_files_is_never_answered_from_the_cache():
    for _ in range(2):
        assert not cached("--flag=--iree-hal-dump-executable-sources-to=dump")
        assert list(Path("dump").iterdir())
        shutil.rmtree("dump")


def test_an_edit_to_the_compilers_library_is_seen_though_its_size_and_time_stay(cache):
    build = build_folder()
    library = Path("build/lib/libIREECompiler.so")
    library.parent.mkdir()
    library.write_bytes(b"a" * (2 << 20))
    assert not cached(build)
    assert cached(build)
    before = library.stat()
    library.write_bytes(b"b" * (2 << 20))
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not cached(build)


def test_the_real_binaries_are_called_and_the_real_library_is_hashed():
    for tool in ("iree-compile", "iree-run-module", "iree-benchmark-module"):
        with IREE.tool(tool).open("rb") as binary:
            assert binary.read(2) != b"#!"
    assert any("libIREECompiler" in file.name for file in toolchains.compiler_files(IREE))
    assert "rc" not in IREE.version


def test_host_counts_as_what_it_resolves_to(cache, monkeypatch):
    def host():
        with Session(Options(), Observer()) as session, Leases(session.cache, "") as leases:
            return Compiler(leases, IREE).target_cpu(cpus.HOST)

    assert "cpu_features" in host()
    monkeypatch.setattr(machine, "cpu_identity", lambda: "another machine")
    monkeypatch.setattr("halo_core._iree.cpus.describe", lambda *_: "another CPU")
    assert host() == "another CPU"


def test_a_generator_counts_by_its_parameters_and_all_its_source():
    def generated(value):
        code = f"""
            def make(folder, value):
                import numpy, neighbour
                numpy.save(folder / "x.npy", numpy.full(4, value * neighbour.SCALE, "f4"))
            X = Generated("toy:make", params={{"value": {value}}})
        """
        option = plugin("double('toy.a', inputs=[X], expected=['4xf32=12'])", code=code)
        return halo("check", "toy.a", option, status=None).record["outcome"]

    write("neighbour.py", "SCALE = 2")
    assert generated(3) == "pass"
    assert generated(2) == "fail"
    write("neighbour.py", "SCALE = 3")
    assert generated(2) == "pass"


def test_a_large_file_is_read_once(tmp_path, monkeypatch):
    Path("large").write_bytes(os.urandom(2 << 20))
    first = Store(tmp_path / "c").digest(Path("large"))
    monkeypatch.setattr(_store, "sha256", lambda _: pytest.fail("read again"))
    assert Store(tmp_path / "c").digest(Path("large")) == first


def test_a_failed_compile_neither_takes_away_the_last_module_nor_reuses_it():
    halo("compile", "double.mlir")
    write("double.mlir", "nonsense")
    halo("check", "double.mlir", *RIGHT, status=1)
    write("double.mlir", DOUBLE)
    assert cached()


def test_a_failure_is_not_stored(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise OSError

    store = Store(tmp_path / "c")
    with pytest.raises(OSError), store.ensure("k-1", fail):
        pass
    assert store.usage() == []


@pytest.mark.parametrize("damage", ["cut", "altered", "removed", "facts"])
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    def build(folder):
        (folder / "file").write_bytes(content)
        return {"count": 1}

    content, store = os.urandom(2 << 20), Store(tmp_path / "c")
    with store.ensure("k-1", build) as entry:
        file = entry.folder / ("entry.halo" if damage == "facts" else "file")
    assert not file.stat().st_mode & 0o222
    file.chmod(0o644)
    before = file.stat()
    changed = {"cut": content[:-1], "altered": content[::-1], "removed": b""}
    file.write_bytes(changed.get(damage, file.read_bytes().replace(b'"count": 1', b'"count": 2')))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    if damage == "removed":
        file.unlink()
    with store.ensure("k-1", build) as entry:
        assert not entry.cached and entry.facts == {"count": 1}
        assert (entry.folder / "file").read_bytes() == content


def test_the_cache_command(cache):
    def command(*arguments, status=0):
        return halo("cache", *arguments, records=False, status=status).out

    store = Store(cache)
    for days, key in ((9, "old-1"), (5, "used-1"), (2, "mid-1"), (0, "new-1")):
        with store.ensure(
            key, lambda folder: (folder / "f").write_bytes(bytes(10_000)) and None
        ) as entry:
            os.utime(entry.folder, (time.time() - days * 86400,) * 2)
    assert str(cache) in command() and "total  4" in command()
    with store._lease("used-1"):
        command("prune", "--older-than=3d")
    assert [usage.key for usage in store.usage()] == ["used-1", "mid-1", "new-1"]
    command("prune", "--max-size=15kB")
    assert [usage.key for usage in store.usage()] == ["new-1"]
    assert "1 intact" in command("verify")
    (entry.folder / "f").chmod(0o644)
    (entry.folder / "f").write_bytes(bytes(9_999) + b"x")
    assert "1 damaged" in command("verify", status=1)
    assert store.usage() == []
    command("prune", "--max-size=lots", status=2)


def test_a_cache_that_cannot_be_written_is_an_error():
    assert (
        "double.mlir"
        in halo("compile", "double.mlir", status=3, HALO_CACHE_DIR="double.mlir/c").err
    )


def test_pruning_takes_the_digest_notes_too(cache):
    Path("large").write_bytes(os.urandom(2 << 20))
    Store(cache).digest(Path("large"))
    halo("cache", "prune", "--older-than=1d", records=False)
    assert list(cache.glob("v1/notes/digest-*"))
    halo("cache", "prune", "--max-size=0", records=False)
    assert not list(cache.glob("v1/notes/digest-*"))


def test_another_halo_shares_the_compiles_and_no_entry_in_a_format_of_its_own(cache):
    def entries(kind):
        return {path.name for path in cache.glob(f"v1/entries/{kind}-*")}

    halo("check", "double.mlir", *RIGHT)
    compiles, probes = entries("compile"), entries("probe")
    shutil.copytree(Path(halo_core.__file__).parent, "other/halo_core")
    with Path("other/halo_core/_iree/modules.py").open("a") as file:
        file.write("# Changed.\n")
    halo("check", "double.mlir", *RIGHT, under=["env", f"PYTHONPATH={Path('other').absolute()}"])
    assert entries("compile") == compiles and len(entries("probe")) == 2 * len(probes) > 0
