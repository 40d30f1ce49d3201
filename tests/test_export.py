"""halo_core.export, judged by what IREE computes from its files, and exported_case."""

import hashlib
import json
import lzma
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pytest

from halo_core import Case, File, Tensor, Url, UsageError, exported_case, seeded_tensor, testing

if TYPE_CHECKING:
    import torch

CLOSE = {"allclose": {"atol": 1e-4, "rtol": 1e-4}}


@pytest.fixture
def out(tmp_path: Path) -> Path:
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def network() -> "torch.nn.Module":
    """Tied weights, a norm, a buffer outside the state dict, and grouped causal attention."""
    import torch

    class Network(torch.nn.Module):
        offset: torch.Tensor

        def __init__(self) -> None:
            super().__init__()
            self.embed = torch.nn.Embedding(12, 32)
            self.norm = torch.nn.LayerNorm(32)
            self.query = torch.nn.Linear(32, 32)
            self.unused = torch.nn.Linear(32, 32)
            self.head = torch.nn.Linear(32, 12, bias=False)
            self.head.weight = self.embed.weight
            self.register_buffer("offset", torch.linspace(-1, 1, 32), persistent=False)

        def forward(self, tokens: torch.Tensor, extra: torch.Tensor) -> tuple[torch.Tensor, ...]:
            x = self.norm(self.embed(tokens) + extra + self.offset)
            query, shared = (y.view(1, 6, 4, 8).transpose(1, 2) for y in (self.query(x), x))
            mixed = torch.nn.functional.scaled_dot_product_attention(
                query, shared[:, :2], shared[:, 2:], is_causal=True, enable_gqa=True
            )
            return self.head(mixed.transpose(1, 2).reshape(6, 32)), torch.concat([x, x])

    torch.manual_seed(0)
    return Network()


def inputs(element: str = "f32") -> list[Any]:
    import torch

    return [torch.tensor([3, 1, 4, 1, 5, 9]), seeded_tensor(f"6x32x{element}")]


def graph(folder: Path) -> str:
    return lzma.decompress((folder / "model.mlir.xz").read_bytes()).decode()


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def passes(case: Case) -> bool:
    return testing.accepts(case, testing.outputs(case))


@pytest.mark.export
class TestExport:
    @pytest.mark.parametrize("decompose", [False, True])
    def test_own_weights_give_pytorchs_results(self, out: Path, decompose: bool) -> None:
        from halo_core.export import export

        export(network(), inputs(), out, decompose_attention=decompose)
        assert ("scaled_dot_product_attention" in graph(out)) != decompose
        assert passes(exported_case("toy", out, checks=CLOSE))

    def test_seeded_weights_are_the_same_in_pytorch_and_iree(self, out: Path) -> None:
        from halo_core.export import Seeded, export, no_weights

        with no_weights():
            module = network().half()
        assert all(parameter.is_meta for parameter in module.parameters())
        weights = Seeded(seed=7, ranges={"query.b*": (-2, 2)})
        export(module, inputs("f16"), out, weights=weights, name="toy", scope="own", sample=99)
        assert json.loads((out / "weights.json").read_text())["tensors"] == {
            "embed.weight": ["12x32xf16", -1, 1],
            "norm.bias": ["32xf16", -0.1, 0.1],
            "norm.weight": ["32xf16", 0.8, 1.2],
            "query.bias": ["32xf16", -2, 2],
            "query.weight": ["32x32xf16", -0.1768, 0.1768],
        }
        assert graph(out).startswith("module @toy ")
        case = exported_case("toy", out, checks={"relative_rms": {"limit": 0.005}})
        assert list(case.parameters) == ["own"]
        testing.reject_wrong_outputs(case)

    def test_a_published_file_is_read_unconverted(self, out: Path) -> None:
        import safetensors.torch

        from halo_core.export import Published, export, no_weights

        file, folder = out / "model.safetensors", out / "case"
        trained = {f"net.{k}": v.detach().bfloat16() for k, v in network().named_parameters()}
        safetensors.torch.save_file(trained, file)
        with no_weights():
            module = network()
        export(module, inputs(), folder, weights=Published(file.as_uri(), file, "net.".__add__))
        case = exported_case("toy", folder, checks=CLOSE)
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        assert case.parameters == {"model": (Url(file.as_uri(), digest),)}
        assert passes(case)
        with pytest.raises(UsageError, match=r"no key 'embed.weight'.*net.embed.weight"):
            export(module, inputs(), folder, weights=Published(file.as_uri(), file))

    def test_widened_norms_survive_sums_that_overflow_f16(self, out: Path) -> None:
        import torch

        from halo_core.export import export

        x = seeded_tensor("1x2x4096xf16", 0, 64)
        for norm in (torch.nn.GroupNorm(1, 2), torch.nn.LayerNorm(4096)):
            for widen in (False, True):
                export(norm.half(), [x], out, widen_norms=widen)
                case = exported_case("toy", out, checks={"relative_rms": {"limit": 0.001}})
                assert passes(case) == widen

    def test_bytes_repeat_and_name_no_path(self, out: Path) -> None:
        from halo_core.export import Seeded, export

        for folder in "ab":
            export(network(), inputs(), out / folder, weights=Seeded(), sample=99)
        assert contents(out / "a") == contents(out / "b")
        assert "loc(" not in graph(out / "a")
        assert ".py" not in graph(out / "a")

    def test_a_huge_module_needs_no_memory_without_a_reference(self, out: Path) -> None:
        import resource

        import torch

        from halo_core.export import Seeded, export

        with torch.device("meta"):
            module = torch.nn.Sequential(*(torch.nn.Linear(16384, 16384) for _ in range(4)))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        export(module, [torch.ones(1, 16384)], out, weights=Seeded(), reference=False)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < before + 512 * 1024
        assert exported_case("toy", out).expected == (None,)

    def test_bf16_inputs_and_a_rewritten_graph(self, out: Path) -> None:
        import torch

        from halo_core.export import export

        x = torch.linspace(-2, 2, 12).reshape(3, 4).bfloat16().T
        for operation, right in (("aten.relu", True), ("aten.abs", False)):

            def rewrite(text: str, operation: str = operation) -> str:
                return text.replace("aten.relu", operation)

            export(torch.nn.ReLU(), [x], out, rewrite=rewrite)
            case = exported_case("toy", out, checks=CLOSE)
            assert case.inputs == (Tensor("4x3xbf16", File(out / "input0.bin")),)
            assert passes(case) == right

    @pytest.mark.parametrize("whole_rows", [False, True])
    def test_a_sample_visits_every_position_of_each_axis(self, out: Path, whole_rows: bool) -> None:
        import torch

        from halo_core.export import export_mlir

        result = torch.arange(4 * 16 * 8.0).reshape(4, 16, 8)
        export_mlir("module {}", [], out, reference=[result], sample=180, whole_rows=whole_rows)
        sample = np.load(out / "output0.npz")
        assert sample["index"].size <= 180
        assert sample["index"].ndim == 1 + whole_rows
        assert np.array_equal(sample["index"], sample["values"])
        positions = np.unravel_index(sample["index"], sample["shape"])
        assert [len(np.unique(axis)) for axis in positions] == [4, 16, 8]

    def test_modules_link_by_name_and_scope(self, out: Path) -> None:
        import torch

        from halo_core.export import Seeded, export, export_mlir, run_in_float32

        layer, x = torch.nn.Linear(8, 8), torch.ones(1, 8)
        export(layer, [x], out / "layer", weights=Seeded(), name="layer", scope="layer")
        driver = """module @twice {
          func.func private @layer.main(tensor<1x8xf32>) -> tensor<1x8xf32>
          func.func @main(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
            %y = call @layer.main(%x) : (tensor<1x8xf32>) -> tensor<1x8xf32>
            %z = call @layer.main(%y) : (tensor<1x8xf32>) -> tensor<1x8xf32>
            return %z : tensor<1x8xf32>
          }
        }"""
        twice = run_in_float32(layer, run_in_float32(layer, [x]))
        export_mlir(driver, [x], out / "twice", reference=twice)
        part = exported_case("toy.layer", out / "layer")
        case = exported_case("toy", out / "twice", parameters=part.parameters, checks=CLOSE)
        assert passes(attrs.evolve(case, modules=part.modules + case.modules))

    def test_mistakes_are_named_and_leave_the_last_export(self, out: Path) -> None:
        import torch

        from halo_core.export import Seeded, export

        x, relu = torch.ones(2), torch.nn.ReLU()
        export(relu, [x], out / "case")
        before = contents(out / "case")
        with torch.device("meta"):
            empty, norm = torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)
        mistakes: list[tuple[str, torch.nn.Module, Any, dict[str, Any]]] = [
            ("no weights of its own", empty, x, {}),
            ("running_mean has no values", norm, x, {"weights": Seeded()}),
            ("not finite", relu, x / 0, {}),
            ("in place", torch.nn.ReLU(inplace=True), x, {}),
            ("references have shapes", relu, x, {"reference": [torch.ones(3)]}),
            ("An input is", relu, [1.0, 2.0], {}),
        ]
        for message, module, value, options in mistakes:
            with pytest.raises(UsageError, match=message):
                export(module, [value], out / "case", **options)
        assert contents(out / "case") == before
        with pytest.raises(UsageError, match="not an export"):
            export(relu, [x], out)


MANIFEST = {
    "format": 1,
    "function": "main",
    "parameters": {"model": {"recipe": "weights.json"}},
    "inputs": [{"seeded": {"type": "2xf16", "low": 0, "high": 1, "seed": 3}}],
    "expected": [{"file": "output0.npy"}, None],
}


def test_declaring_a_case_reads_the_manifest_alone(out: Path) -> None:
    (out / "manifest.json").write_text(json.dumps(MANIFEST))
    case = exported_case("toy", out, flags={"hip": ["-O3"]}, function="other")
    assert (case.function, case.modules[0].flags) == ("other", {"hip": ("-O3",)})
    assert case.inputs == (seeded_tensor("2xf16", 0, 1, seed=3),)
    assert case.expected == (File(out / "output0.npy"), None)
    script = (
        "import sys, halo_core; halo_core.exported_case('toy', sys.argv[1]);"
        "assert not {'numpy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, out], check=True)


@pytest.mark.parametrize("text", [None, "{", "[]", "{}", json.dumps(MANIFEST | {"format": 2})])
def test_a_bad_manifest_is_named(out: Path, text: str | None) -> None:
    if text is not None:
        (out / "manifest.json").write_text(text)
    with pytest.raises(UsageError, match=r"manifest\.json is not a usable export"):
        exported_case("toy", out)
