"""PyTorch models as targets, through the real export, IREE and PyTorch."""

import subprocess
import sys
from pathlib import Path

import pytest

import halo_core
from halo_core import testing

pytestmark = pytest.mark.export

SCRIPT = """
import numpy, torch
from torch import nn
from sizes import WIDTH

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, WIDTH), nn.Linear(WIDTH, 20, bias=False)
        self.head.weight = self.embed.weight
        self.norm = nn.BatchNorm1d(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())
        unseeded = numpy.random.default_rng().random(WIDTH, "f")
        self.register_buffer("gain", torch.from_numpy(unseeded), persistent=False)

    def forward(self, ids, *, scale, doubles=True):
        print("noise on standard output")
        hidden = self.mlp(self.norm(self.embed(ids).mean(1)) * self.gain * scale["by"])
        return {"logits": self.head(hidden) * (1 + doubles), "more": (torch.diff(hidden), None)}

def build():
    keywords = {"scale": {"by": torch.rand(1)}, "doubles": False}
    return Network(), (torch.randint(20, (3, 5)),), keywords

def half():
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).bfloat16(), torch.randn(4, 8).bfloat16()

@torch.library.custom_op("own::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2
twice.register_fake(torch.empty_like)

class Custom(nn.Module):
    def forward(self, x):
        return twice(x)

def custom():
    return Custom(), torch.ones(2)

def bare():
    return Custom()
"""
SINE = "--iree-hal-preprocess-executables-with=sed s/math.tanh/math.sin/"


@pytest.fixture(autouse=True)
def _script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(SCRIPT)
    Path("sizes.py").write_text("WIDTH = 8")


def checked(*words, status=0):
    records = testing.halo("check", *words, status=status).records
    return sorted(records, key=lambda record: words.index(record["case"]))


def test_a_script_with_keywords_nested_results_buffers_and_tied_weights():
    records = checked("model.py:build", "model.py:half", "--dim=batch=?")
    assert [(r["outcome"], r["reference"]) for r in records] == [("pass", "torch")] * 2
    assert "aten.diff.default had to be decomposed" in records[0]["warnings"][0]
    Path("sizes.py").write_text("WIDTH = 4")
    (other,) = halo_core.bench("model.py:build", dims="ids:1=7", peer="torch", launches=1)
    assert other["outcome"] == "pass" and other["workload"] != records[0]["workload"]
    assert other["peer"]["name"] == "torch" and other["peer"]["ratio"] > 0


def test_a_saved_program_is_located_by_its_layer_and_exports_to_a_folder_that_needs_no_torch():
    code = """if True:
        import torch, model
        from halo_core.export import export
        module, arguments, keywords = model.build()
        program = torch.export.export(module.eval(), arguments, keywords)
        torch.export.save(program, "model.pt2")
        export(program, None, "folder")
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    (found,) = halo_core.locate("model.pt2", flags=[SINE], folder="out")
    assert (found["phase"], found["operation"]) == ("codegen", "torch.aten.tanh")
    assert found["source"].startswith("mlp.")
    assert Path("folder/weights.safetensors").stat().st_mode == Path("sizes.py").stat().st_mode
    code = (
        "import sys, halo_core as h; print(h.check('folder')[0]['outcome'], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "pass False\n"


def test_mistakes_and_what_cannot_be_lowered_are_named():
    Path("cut.pt2").write_bytes(b"PK\3\4")
    targets = ("model.py:custom", "model.py:bare", "model.py:missing", "cut.pt2")
    custom, *others = checked(*targets, status=1)
    line = SCRIPT.splitlines().index("        return twice(x)") + 1
    assert custom["outcome"] == "fail"
    assert f"cannot lower own.twice.default (model.py, line {line})" in custom["warnings"][0]
    causes = ("its example inputs", "no function missing", "cut short")
    assert all(cause in one["message"] for cause, one in zip(causes, others, strict=True))


def test_locate_judges_the_torch_dialect_by_pytorch():
    """IREE 3.14 takes the second axis of this view for 1."""
    Path("m.mlir").write_text(
        """!x = !torch.vtensor<[?,?,2,3],f32>
        func.func @main(%x: !x) -> !torch.vtensor<[?,6],f32> {
          %rest = torch.constant.int -1
          %six = torch.constant.int 6
          %s = torch.prim.ListConstruct %rest, %six : (!torch.int, !torch.int) -> !torch.list<int>
          %t = torch.aten.tanh %x : !x -> !x
          %r = torch.aten.view %t, %s : !x, !torch.list<int> -> !torch.vtensor<[?,6],f32>
          return %r : !torch.vtensor<[?,6],f32>
        }"""
    )
    assert halo_core.locate("m.mlir", inputs="2x1x2x3xf32=random")[0]["verdict"] == "clean"
    (found,) = halo_core.locate("m.mlir", inputs="2x2x2x3xf32=random", folder="out")
    assert (found["phase"], found["operation"]) == ("input", "torch.aten.view")
    assert found["pass"] == "convert-torch-to-linalg"


@pytest.mark.hub
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "distilbert/distilgpt2"])
def test_a_model_of_the_hub_needs_no_code(name):
    (record,) = testing.halo("bench", f"hf://{name}", "--launches=1").records
    assert (record["outcome"], record["reference"]) == ("pass", "torch")
