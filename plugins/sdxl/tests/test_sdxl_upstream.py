"""The upstream cases, against small stand-ins on a loopback server. The real files are not run."""

import functools
import http.server
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from iree.runtime import save_archive_file

from halo_core import testing

CLIP = """module @compiled_clip {
  util.global private @value = #flow.parameter.named<"model"::"value"> : tensor<2x1280xf16>
  func.func @encode_prompts(%a: tensor<1x64xi64>, %b: tensor<1x64xi64>, %c: tensor<1x64xi64>,
      %d: tensor<1x64xi64>) -> (tensor<2x64x2048xf16>, tensor<2x1280xf16>) {
    %context = arith.constant dense<5.0> : tensor<2x64x2048xf16>
    %value = util.global.load @value : tensor<2x1280xf16>
    %pooled = arith.addf %value, %value : tensor<2x1280xf16>
    return %context, %pooled : tensor<2x64x2048xf16>, tensor<2x1280xf16>
  }
}"""
ANY_GRAPH = """func.func @main(%x: tensor<64xf16>) -> tensor<64xf16> {
  %y = arith.addf %x, %x : tensor<64xf16>
  return %y : tensor<64xf16>
}"""
EMPTY_SPEC = """module @spec attributes {transform.with_named_sequence} {
  transform.named_sequence @match(%op: !transform.any_op {transform.readonly}) -> !transform.any_op
      attributes {iree_codegen.tuning_spec_entrypoint} {
    transform.yield %op : !transform.any_op
  }
}"""


class Mirror:
    def __init__(self, folder, port):
        self.folder = folder
        hosts = ("sharkpublic.blob.core.windows.net", "raw.githubusercontent.com")
        self.options = [f"--mirror=https://{host}/=http://127.0.0.1:{port}/" for host in hosts]

    def path(self, artifact):
        """Where the server looks for this URL."""
        assert any(f"={artifact.url[:30]}" in option for option in self.options), artifact.url
        path = self.folder / urlsplit(artifact.url).path.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    # An unpinned URL keeps the content seen first, so the stand-ins stay out of the shared cache.
    monkeypatch.setenv("HALO_CACHE_DIR", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "files")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield Mirror(tmp_path / "files", server.server_port)
        server.shutdown()


@pytest.mark.parametrize(("error", "outcome"), [(0.9, "pass"), (1.1, "fail")])
def test_clip_is_downloaded_run_and_held_to_its_threshold(halo, mirror, error, outcome):
    case = testing.case("sdxl.clip@upstream")
    mirror.path(case.modules[0].source).write_text(CLIP)
    weights = {"value": np.full((2, 1280), 2, np.float16)}
    save_archive_file(weights, mirror.path(case.parameters["model"][0]))
    for tensor in case.inputs:
        np.arange(64).tofile(mirror.path(tensor.data))
    np.full((2, 64, 2048), 5, np.float16).tofile(mirror.path(case.expected[0].data))
    np.full((2, 1280), 4 + error, np.float16).tofile(mirror.path(case.expected[1].data))
    [record] = halo("check", case.name, *mirror.options, status=int(outcome == "fail"))
    assert (record["outcome"], record["stage"]) == (outcome, "check")


def test_the_compiler_takes_every_cases_flags_and_tuning_specs(halo, mirror):
    names = [row["case"] for row in halo("list", "sdxl", "-m", "upstream")]
    assert len(names) == 12
    for name in names:
        for module in testing.case(name).modules:
            mirror.path(module.source).write_text(ANY_GRAPH)
            for spec in module.tuning_specs.values():
                mirror.path(spec).write_text(EMPTY_SPEC)

    def compiled(*options):
        records = halo("compile", *names, *options, *mirror.options)
        return {record["case"] for record in records if record["outcome"] == "pass"}

    assert compiled("--device=hip-gfx942") == set(names)
    hip_only = {name for name in names if "punet" in name} | {"sdxl.e2e@upstream"}
    assert compiled("--device=cpu") == set(names) - hip_only
    tuned = compiled("--device=hip-gfx942", "--sku=mi300x", "--variant=tuned")
    assert tuned == {"sdxl.punet_fp16@upstream", "sdxl.punet_fp8@upstream"}
