"""Downloads, against real loopback servers."""

import hashlib
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save
from server import serving
from support import DOUBLE, SCALED, halo, plugin, write

from halo_core._urls import redact

CONTENT = (DOUBLE + "// padding\n" * 30_000).encode()
SHA256 = hashlib.sha256(CONTENT).hexdigest()

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def server():
    with serving(CONTENT) as server:
        yield server


def fetch(url, *arguments, sha256=SHA256, command="fetch", **more):
    option = plugin(f"double('toy.a', Url({url!r}, sha256={sha256!r}))")
    return halo(command, "toy.a", option, *arguments, **more)


def stored(cache):
    return [path.read_bytes() for path in cache.glob("*/entries/download-*/file.mlir")]


def test_once_fetched_a_case_runs_offline_under_any_url(server):
    assert "--offline" in fetch(f"{server.url}/a.mlir", "--offline", status=3).err
    assert not server.requests
    assert not fetch(f"{server.url}/a.mlir").step("fetch")["cached"]
    assert fetch(f"{server.url}/b.mlir", "--offline", command="check").step("fetch")["cached"]
    assert len(server.requests) == 1


def test_downloaded_weights_keep_the_ending_that_iree_knows_them_by(server):
    server.content = save({"w": np.full((2, 2), 3, "f4")})
    write("scaled.mlir", SCALED)
    weights = f"parameters={{'model': Url('{server.url}/w.safetensors?download=true')}}"
    values = "inputs=['2x2xf32=1'], expected=['2x2xf32=3']"
    option = plugin(f"double('toy.a', File('scaled.mlir'), {weights}, {values})")
    assert halo("check", "toy.a", option).record["outcome"] == "pass"


def test_a_cut_download_is_resumed_and_trouble_is_retried(server, cache):
    server.faults = [503, "cut", 429, "reset"]
    fetch(f"{server.url}/a.mlir")
    assert stored(cache) == [CONTENT]
    assert server.requests[2]["Range"] == f"bytes={len(CONTENT) // 2}-"


@pytest.mark.parametrize("fault", ["ignore range", "change"])
def test_two_versions_are_never_joined(server, cache, fault):
    server.faults = ["cut", fault]
    fetch(f"{server.url}/a.mlir", sha256=None)
    assert stored(cache) == [server.content]


def test_a_stall_times_out_and_the_next_run_resumes(server, cache):
    server.faults = ["stall"]
    assert "timed out" in fetch(f"{server.url}/a.mlir", "--timeout=5", status=3).err
    assert stored(cache) == []
    fetch(f"{server.url}/a.mlir")
    assert stored(cache) == [CONTENT]
    assert "Range" in server.requests[-1]


@pytest.mark.parametrize(
    ("faults", "cause", "requests"),
    [
        ([404], "HTTP 404", 1),
        ([500] * 9, "tried 5 times", 5),
        (["change"], "sha256", 1),
        (["huge"], "disk space", 1),
    ],
)
def test_a_failed_download_is_an_error_that_no_xfail_expects(
    server, cache, faults, cause, requests
):
    server.faults = list(faults)
    write("expectations.toml", '[[xfail]]\ncase = "toy.a"\nstage = "compile"\nreason = "known"')
    record = fetch(f"{server.url}/a.mlir", command="check", status=3).record
    assert (record["outcome"], record["stage"]) == ("error", "fetch")
    assert cause in record["message"]
    assert (len(server.requests), stored(cache)) == (requests, [])


def test_an_unpinned_url_keeps_its_first_content_until_refreshed(server):
    url = f"{server.url}/a.mlir"
    fetch(url, sha256=None)
    server.content = DOUBLE.replace("addf", "mulf").encode()
    fetch(url, sha256=None, command="check")
    halo("cache", "prune", "--max-size=0", records=False)
    assert "--refresh" in fetch(url, sha256=None, status=3).err
    fetch(url, "--refresh", sha256=None)
    fetch(url, sha256=None, command="check", status=1)


def test_resume_keeps_a_pass_only_until_its_unpinned_url_is_refreshed(server):
    url = f"{server.url}/a.mlir"
    resume = partial(fetch, url, "--resume=run.jsonl", sha256=None, command="check")
    assert resume().record == resume().record
    server.content = DOUBLE.replace("addf", "mulf").encode()
    fetch(url, "--refresh", sha256=None)
    record = resume(status=1).record
    assert (record["outcome"], record["stage"]) == ("fail", "check")


def test_the_hub_token_goes_to_the_hub_alone_and_is_never_shown(server):
    hub = {"HF_ENDPOINT": server.url, "HF_TOKEN": "hf_secret"}
    with serving(CONTENT) as other:
        server.faults = [f"{server.url}/same-host", f"{other.url}/a.mlir?signature=secret"]
        other.faults = [403]
        refused = fetch("hf://owner/repo@v2/sub/a.mlir", status=3, **hub)
        mirrored = fetch("hf://owner/repo/a.mlir", f"--mirror={server.url}={other.url}", **hub)
        assert [request.get("Authorization") for request in other.requests] == [None, None]
    assert server.requests[0]["path"] == "/owner/repo/resolve/v2/sub/a.mlir"
    assert [request["Authorization"] for request in server.requests] == ["Bearer hf_secret"] * 2
    assert "secret" not in refused.out + refused.err + mirrored.out + mirrored.err


def test_credentials_in_a_url_are_used_and_never_shown(server):
    url = server.url.replace("//", "//user:secret@") + "/a.mlir?token=secret"
    server.faults = [403]
    runs = [fetch(url, status=3), fetch(url)]
    assert server.requests[1]["Authorization"].startswith("Basic ")
    assert not any("secret" in run.out + run.err for run in runs)


def test_redaction_leaves_no_secret():
    chance = random.Random(0)
    for _ in range(500):
        secret = "".join(chance.choices("Z%=&:.,@-", k=6)) + "Z"
        text = redact(f"get https://u:{secret}@host/a.bin?k={secret}: failed")
        assert text == "get https://host/a.bin: failed"


def test_mirrors_and_files(server):
    url = "lab://models/a.mlir"
    assert "scheme" in fetch(url, status=2).err
    Path("my files").mkdir()
    Path("my files/a.mlir").write_bytes(CONTENT)
    fetch(url, "--mirror=lab://models/=my files", "--offline", command="check")
    fetch(url, f"--mirror=lab://models={server.url}/copy")
    assert [request["path"] for request in server.requests] == ["/copy/a.mlir"]
    assert "sha256" in fetch(Path("double.mlir").absolute().as_uri(), status=3).err
