"""A laptop that takes CI's downloads and compiles, and trusts none of their bytes unseen."""

import json
import shutil
from pathlib import Path

import pytest
from server import serving, serving_folder
from support import DOUBLE, halo, plugin

from halo_core._cache.store import fingerprint, sha256


@pytest.fixture
def ci(cache):
    """CI's cache in `ci`, filled from a server that has since gone. Gives the command."""
    with serving(DOUBLE.encode()) as server:
        command = ["check", "toy", plugin(f"double('toy.a', Url('{server.url}/m.mlir'))")]
        halo(*command, HALO_CACHE_DIR="ci")
    return command


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def test_a_folder_serves_offline_and_a_url_online_and_neither_is_changed(ci):
    before = snapshot("ci")
    with serving_folder("ci") as url:
        halo(*ci, f"--second-cache={url}", "--offline", status=3)
        for options, where in (
            (["--offline"], {"HALO_SECOND_CACHE": "ci"}),
            ([f"--second-cache={url}/"], {"HALO_CACHE_DIR": "another"}),
        ):
            run = halo(*ci, *options, **where)
            assert run.step("fetch")["cached"] and run.step("compile")["cached"]
            assert run.record["warnings"] == []
        assert not halo("compile", "double.mlir", "--variant=O1", f"--second-cache={url}").record[
            "warnings"
        ]
    assert snapshot("ci") == before
    shutil.rmtree("ci")
    halo(*ci, "--offline")


def reseal(entry, digests):
    manifest = json.loads((entry / "entry.halo").read_text())
    seal = fingerprint(entry.name, digests, manifest["facts"])
    (entry / "entry.halo").unlink()
    (entry / "entry.halo").write_text(json.dumps(manifest | {"digests": digests, "seal": seal}))


@pytest.mark.parametrize("damage", ["altered", "removed", "outside"])
def test_a_damaged_compile_is_passed_over(ci, cache, damage):
    (module,) = Path("ci").glob("*/entries/compile-*/module.vmfb")
    data = module.read_bytes()
    module.unlink()
    if damage == "altered":
        module.write_bytes(data[::-1])
    elif damage == "outside":
        (outside := module.parent.with_name("outside")).write_bytes(data)
        reseal(module.parent, {"../outside": sha256(outside)})
    run = halo(*ci, "--second-cache=ci")
    assert not run.step("compile")["cached"] and "damaged entry" in run.err
    assert not list(cache.rglob("outside"))


def test_a_download_must_have_its_pinned_digest_whatever_its_manifest_says(ci):
    (file,) = Path("ci").glob("*/entries/download-*/file.mlir")
    file.unlink()
    file.write_text(DOUBLE + "// changed")
    reseal(file.parent, {file.name: sha256(file)})
    assert "damaged entry" in halo(*ci, "--second-cache=ci", "--offline", status=3).err


def test_one_that_is_missing_or_refuses_costs_one_warning_and_shows_no_secret(cache):
    assert "not one of halo's cache" in halo("compile", "double.mlir", "--second-cache=typo").err
    with serving(b"") as server:
        server.faults = [403]
        url = server.url.replace("://", "://me:secret@")
        variants = ["--variant=O0", "--variant=O1", "-j1"]
        run = halo("compile", "double.mlir", *variants, f"--second-cache={url}")
    assert run.err.count("left out of this run") == len(server.requests) == 1
    assert "secret" not in run.err + run.out
