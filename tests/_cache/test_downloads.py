"""Downloads, against real loopback servers."""

import hashlib
import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save
from server import serving, socks_proxy
from support import DOUBLE, SCALED, halo, plugin, write

from halo_core import Download, HaloError, UsageError
from halo_core._builtin.fetchers import halo_fetchers
from halo_core._cache.download import download
from halo_core._cache.urls import redact

CONTENT = (DOUBLE + "// padding\n" * 30_000).encode()
SHA256 = hashlib.sha256(CONTENT).hexdigest()

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(autouse=True)
def _no_hub_settings(monkeypatch, tmp_path):
    for name in [n for n in os.environ if n.startswith(("HF_", "HUGGING_", "TRANSFORMERS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))


@pytest.fixture
def proxies(monkeypatch):
    """Sets the environment's only proxies."""

    def proxies(**variables):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return proxies


@pytest.fixture
def server():
    with serving(CONTENT) as server:
        yield server


def fetch(url, *arguments, sha256=SHA256, command="fetch", **more):
    option = plugin(f"double('toy.a', Url({url!r}, sha256={sha256!r}))")
    return halo(command, "toy.a", option, *arguments, **more)


def downloaded(url):
    """A download's content, without a process of its own."""
    download(Path(), Download(url), None, lambda done, total: None)
    return Path("data").read_bytes()


def on_hub(url):
    return next(fetcher for fetcher in halo_fetchers() if fetcher.scheme == "hf").locate(url)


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
    assert server.requests[2]["Range"] == f"bytes={len(CONTENT) // 2}-{len(CONTENT) - 1}"


def test_azure_is_resumed(server):
    server.is_azure, server.faults = True, ["cut"] * 8
    assert downloaded(server.url) == CONTENT


def test_two_versions_on_azure_are_never_joined(server):
    server.is_azure, server.faults = True, ["cut", "change"]
    assert downloaded(server.url) == CONTENT[::-1]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=240'}, 241),
        ({"RateLimit": '"resolvers";r=10;t=240'}, 0.25),
        ({"RateLimit": '"resolvers";r=10;t=240', "Retry-After": 7}, 7),
        ({"Retry-After": 86400}, 301),
    ],
)
def test_the_wait_is_what_the_server_asks(server, monkeypatch, headers, seconds):
    waits, server.faults = [], [headers]
    monkeypatch.setattr("time.sleep", waits.append)
    assert (downloaded(server.url), waits) == (CONTENT, [seconds])


def test_a_socks_proxy_is_used(server, proxies):
    with socks_proxy() as proxy:
        proxies(ALL_PROXY=proxy.url)
        assert downloaded(f"http://localhost:{server.server_port}") == CONTENT
    assert proxy.hosts == ["localhost"]


@pytest.mark.parametrize("proxy", ["socks4://u:secret@127.0.0.1:1", "socks5://u:secret/@[:1"])
def test_an_unusable_proxy_stops_only_the_downloads_that_need_it(server, proxies, proxy):
    proxies(ALL_PROXY=proxy)
    with pytest.raises(HaloError, match=r"ALL_PROXY is not .* socks5://") as refusal:
        downloaded(server.url)
    assert "secret" not in str(refusal.value) and not server.requests
    for unused in ({"https_proxy": proxy}, {"ALL_PROXY": proxy, "NO_PROXY": "::1/128, 127.0.0.1"}):
        proxies(**unused)
        assert downloaded(server.url) == CONTENT


def test_a_proxy_that_does_not_answer_is_named(server, proxies, monkeypatch):
    with socks_proxy() as proxy:
        proxies(ALL_PROXY=proxy.url)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(HaloError, match="refused, through the proxy in ALL_PROXY"):
        downloaded(server.url)


@pytest.mark.parametrize("fault", ["ignore range", "change"])
def test_two_versions_are_never_joined(server, cache, fault):
    server.faults = ["cut", fault]
    fetch(f"{server.url}/a.mlir", sha256=None)
    assert stored(cache) == [server.content]


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("models/lab/toy/sub/a.bin", "lab/toy/resolve/main/sub/a.bin"),
        ("lab/models/a.bin", "lab/models/resolve/main/a.bin"),
        ("datasets/lab/toy@v1/a.bin", "datasets/lab/toy/resolve/v1/a.bin"),
        ("spaces/lab/toy/a.bin", "spaces/lab/toy/resolve/main/a.bin"),
        ("kernels/lab/toy/a.bin", "kernels/lab/toy/resolve/main/a.bin"),
        ("lab/toy@refs/pr/12/a.bin", "lab/toy/resolve/refs%2Fpr%2F12/a.bin"),
        ("lab/toy@refs/convert/onnx/a.bin", "lab/toy/resolve/refs%2Fconvert%2Fonnx/a.bin"),
        ("lab/toy@new%2Fv2/a@2.bin", "lab/toy/resolve/new%2Fv2/a@2.bin"),
    ],
)
def test_hub_urls(url, path):
    assert on_hub(f"hf://{url}").url == f"https://huggingface.co/{path}"


@pytest.mark.parametrize("url", ["lab/toy", "models/lab/toy", "buckets/lab/toy/a.bin"])
def test_a_hub_url_names_a_file_in_a_repository(url):
    with pytest.raises(UsageError, match="is written"):
        on_hub(f"hf://{url}")


def test_where_the_hub_token_comes_from(monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert on_hub("hf://lab/toy/a.bin").headers == {}
    for name, value, file in [  # Each overrides those before it.
        ("HOME", str(tmp_path), ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", "xdg", "xdg/huggingface/token"),
        ("HF_HOME", "~/home", "home/token"),
        ("HF_TOKEN_PATH", "$HOME/saved", "saved"),
        ("HUGGING_FACE_HUB_TOKEN", "HUGGING_FACE_HUB_TOKEN", None),
        ("HF_TOKEN", "HF_TOKEN\n", None),
    ]:
        monkeypatch.setenv(name, value)
        if file:
            write(file, f"\ufeff{name}\r\n")
        assert on_hub("hf://lab/toy/a.bin").headers == {"Authorization": f"Bearer {name}"}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert on_hub("hf://lab/toy/a.bin").headers == {}


def test_with_the_hub_offline_only_the_cache_serves_it(server):
    hub = partial(fetch, "hf://lab/toy/a.mlir", sha256=None, HF_ENDPOINT=server.url)
    assert "HF_HUB_OFFLINE forbids" in hub(status=3, HF_HUB_OFFLINE="true").err
    hub(HF_HUB_OFFLINE="0", TRANSFORMERS_OFFLINE="1")
    assert hub(HF_HUB_OFFLINE="1").step("fetch")["cached"]
    assert len(server.requests) == 1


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
