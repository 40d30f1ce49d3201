"""The SDXL files that IREE's CI publishes, with its flags and thresholds, and no digests.

Where IREE has several sets of files for one model, each is an edition, such as `upstream-loop`. As
models of their own they would have no smaller edition, and `halo check sdxl` would download them.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from halo_core import Case, Module, Tensor, Url

STORE = "https://sharkpublic.blob.core.windows.net/sharkpublic/"
REPOSITORY = (
    "https://raw.githubusercontent.com/iree-org/iree/b48a595557/"
    "tests/external/iree-test-suites/test_suite_files/"
)
CLIP = "sai/sdxl-prompt-encoder/"
UNET = "sai/sdxl-scheduled-unet/"
VAE = "sai/sdxl-vae-decode/"
PUNET = "sdxl/03142025/IO/"
TORCH = "iree-test-suites/torch-models/sdxl/"

LATENTS, SCALAR, PICTURE = "1x4x128x128xf16", "1xf16", "1x3x1024x1024xf16"
CONTEXT, POOLED, SIZES = "2x64x2048xf16", "2x1280xf16", "2x6xf16"
PUNET_TYPES = [LATENTS, SCALAR, CONTEXT, POOLED, SIZES, SCALAR]
SIZES_1024 = f"{SIZES}=1024 1024 0 0 1024 1024 1024 1024 0 0 1024 1024"


def _url(path: str) -> Url:
    return Url(STORE + path)


def _tensors(prefix: str, types: Sequence[str]) -> list[Tensor]:
    return [Tensor(type, _url(f"{prefix}{index}.bin")) for index, type in enumerate(types)]


def _passes(*names: str) -> str:
    return f"--iree-preprocessing-pass-pipeline=builtin.module({','.join(names)})"


TRANSPOSE = "iree-preprocessing-transpose-convolution-pipeline"
PAD = "iree-preprocessing-pad-to-intrinsics"
PAD_CONVOLUTIONS = PAD + "{pad-target-type=conv}"
NO_CONST_EVAL = "--iree-opt-const-eval=false"
PREFETCH = "--iree-llvmgpu-prefetch-num-stages=2"
SCHEDULING = [PREFETCH, "--iree-rocm-waves-per-eu=2"]
HORIZONTAL = "--iree-dispatch-creation-enable-fuse-horizontal-contractions=true"
CPU = ["--iree-opt-level=O3", "--iree-opt-data-tiling"]
CLIP_CPU = ["--iree-opt-level=O1", "--iree-opt-data-tiling", "--iree-llvmcpu-distribution-size=32"]
PLAIN_HIP = ["--iree-opt-level=O3", "--iree-execution-model=async-external"]
HIP = [*PLAIN_HIP, NO_CONST_EVAL, *SCHEDULING]
UNET_HIP = [*HIP, HORIZONTAL, "--iree-vm-target-truncate-unsupported-floats"]

UNET_SPEC = Url(REPOSITORY + "attention_and_matmul_spec_unet_fp16_mi308.mlir")
PUNET_SPEC = Url(REPOSITORY + "attention_and_matmul_spec_punet_mi300.mlir")

_unet = partial(
    Module,
    flags={"cpu": CPU, "hip": [*UNET_HIP, _passes(TRANSPOSE, PAD)]},
    tuning_specs={"mi308x": UNET_SPEC},
)
_punet = partial(
    Module,
    flags=[*UNET_HIP, _passes("util.func(iree-flow-canonicalize)", TRANSPOSE, PAD)],
    tuning_specs={"mi300x": PUNET_SPEC, "mi308x": PUNET_SPEC},
)
_vae = partial(Module, flags={"cpu": CPU, "hip": [*HIP, _passes(TRANSPOSE, PAD)]})

CLIP_MODULE = Module(
    _url(CLIP + "model.mlir"),
    {"cpu": CLIP_CPU, "hip": [*HIP, HORIZONTAL, _passes(TRANSPOSE, PAD_CONVOLUTIONS)]},
)
UNET_MODULE = _unet(_url(UNET + "model.mlir"))
VAE_MODULE = _vae(_url(VAE + "model.mlir"))
TOKENS = _tensors(CLIP + "inference_input.", ["1x64xi64"] * 4)
UNET_INPUTS = _tensors(UNET + "inference_input.", [LATENTS, CONTEXT, POOLED, SCALAR])
NOISE, TEXT, GUIDANCE = UNET_INPUTS[0], UNET_INPUTS[1:3], UNET_INPUTS[3]


def _case(
    name: str,
    description: str,
    modules: Sequence[Module],
    function: str,
    weights: Sequence[str],
    **fields: Any,
) -> Case:
    """Build an upstream case. `atol` has its threshold on each kind of device that IREE tests."""
    atol: dict[str, float] = fields.pop("atol", {})
    checks = {tag: {"allclose": {"atol": value, "rtol": 0}} for tag, value in atol.items()}
    defaults: dict[str, Any] = {
        "requires": [" or ".join(atol) or "hip", "not vmvx"],
        "checks": checks.get("hip", {}),
        "overrides": {"cpu": {"checks": checks["cpu"]}} if "cpu" in checks else {},
    }
    return Case(
        f"sdxl.{name}",
        modules,
        function=function,
        description=description,
        parameters={"model": [_url(path) for path in weights]},
        tags={"upstream"},
        benchmark_flags=["--device_allocator=caching"],
        **defaults | fields,
    )


def cases() -> Iterator[Case]:
    yield from _float_cases()
    yield from _int8_cases()
    hip = [
        "--iree-execution-model=async-external",
        NO_CONST_EVAL,
        PREFETCH,
        _passes(TRANSPOSE, PAD),
    ]
    yield Case(
        "sdxl.e2e@upstream-scheduler",
        [Module(_url("sai/sdxl-scheduler/11-26-2024/model.mlir"), {"cpu": CPU, "hip": hip})],
        description="IREE's scheduler, which its CI only compiles",
        requires=["cpu or hip", "not vmvx"],
        tags={"upstream"},
        last_stage="compile",
    )


def _float_cases() -> Iterator[Case]:
    yield _case(
        "clip@upstream",
        "IREE's prompt encoder",
        [CLIP_MODULE],
        "encode_prompts",
        [CLIP + "real_weights.irpa"],
        inputs=TOKENS,
        expected=_tensors(CLIP + "inference_output.", [CONTEXT, POOLED]),
        atol={"cpu": 1.0, "hip": 1.0},
    )
    yield _case(
        "unet@upstream",
        "One step of IREE's scheduled UNet, which has no published output",
        [UNET_MODULE],
        "run_forward",
        [UNET + "real_weights.irpa"],
        inputs=[NOISE, *TEXT, SIZES_1024, GUIDANCE, "1xi64=0"],
        requires=["cpu or hip", "not vmvx"],
    )
    loop = _url(UNET + "sdxl_unet_pipeline_bench_f16.mlir")
    yield _case(
        "unet@upstream-loop",
        "Every step of IREE's scheduled UNet",
        [UNET_MODULE, Module(loop, {"hip": ["--verify=false", NO_CONST_EVAL]})],
        "produce_image_latents",
        [UNET + "real_weights.irpa"],
        inputs=UNET_INPUTS,
        expected=_tensors(UNET + "inference_output.", [LATENTS]),
        atol={"cpu": 0.8, "hip": 0.705},
    )
    graph = "ian/sdxl_960x1024/stable_diffusion_xl_base_1_0_bs1_64_960x1024_fp16_unet.mlir"
    yield _case(
        "unet@upstream-960x1024",
        "IREE's UNet on a picture that is not square",
        [_unet(_url(graph))],
        "run_forward",
        [UNET + "real_weights.irpa"],
        inputs=[_url(f"ian/unet_npys/input{number}.npy") for number in range(1, 7)],
        expected=[_url("ian/unet_npys/golden_out.npy")],
        atol={"cpu": 0.8, "hip": 0.705},
    )
    for name, folder, cpu_atol in (
        ("vae@upstream", VAE, 0.02),
        ("vae@upstream-torch", TORCH + "vae_decode/", 0.4),
    ):
        yield _case(
            name,
            f"IREE's VAE decoder, from {folder}",
            [_vae(_url(folder + "model.mlir"))],
            "main",
            [folder + "real_weights.irpa"],
            inputs=_tensors(folder + "inference_input.", [LATENTS]),
            expected=_tensors(folder + "inference_output.", [PICTURE]),
            atol={"cpu": cpu_atol, "hip": 0.4},
            images=[0],
        )
    driver = Module(
        Url(REPOSITORY + "sdxl_pipeline_bench_f16.mlir"),
        [*SCHEDULING, "--iree-opt-outer-dim-concat=true"],
    )
    yield _case(
        "e2e@upstream",
        "IREE's pipeline from tokens to a picture, which has no published output",
        [CLIP_MODULE, UNET_MODULE, VAE_MODULE, driver],
        "tokens_to_image",
        [folder + "real_weights.irpa" for folder in (CLIP, UNET, VAE)],
        inputs=[NOISE, GUIDANCE, *TOKENS],
    )


def _int8_cases() -> Iterator[Case]:
    graph = "sdxl/08042025/mlir/stable_diffusion_xl_base_1_0_punet_bs1_64_1024x1024_i8.mlir"
    yield _case(
        "punet_fp16@upstream",
        "IREE's int8 UNet with f16 attention",
        [_punet(_url(graph))],
        "main",
        ["sai/sdxl-punet/punet_weights.irpa"],
        inputs=_tensors(PUNET + "punet_input", PUNET_TYPES),
        expected=[Tensor(LATENTS, _url(PUNET + "punet_fp16_out_v2.0.bin"))],
        atol={"hip": 0.2},
    )
    yield _case(
        "punet_fp8@upstream",
        "IREE's int8 UNet with f8 attention",
        [_punet(_url("sdxl/08122025_transpose_manual/mlir/punet_fp8.mlir"))],
        "main",
        ["sai/sdxl-punet/punet_fp8_weights.irpa"],
        inputs=_tensors(PUNET + "punet_input", PUNET_TYPES),
        expected=[Tensor(LATENTS, _url(PUNET + "punet_output_v2.bin"))],
        atol={"hip": 0.2},
    )
    inputs = _tensors(TORCH + "punet/punet_input", PUNET_TYPES)
    raised = "util.func(iree-global-opt-raise-special-ops,iree-flow-canonicalize)"
    flags = [*PLAIN_HIP, _passes(raised, TRANSPOSE, PAD_CONVOLUTIONS)]
    run_flags = ["--hip_use_streams=true", "--hip_allow_inline_execution=true"]
    yield _case(
        "punet_fp16@upstream-torch",
        "The int8 UNet of IREE's torch_models suite",
        [Module(_url("iree_ci/sdxl/punet/punet_int8mm_f16attn.mlir"), flags)],
        "main",
        [TORCH + "punet/punet_int8.irpa"],
        inputs=inputs,
        expected=[Tensor(LATENTS, _url(TORCH + "punet/punet_output_v2.bin"))],
        atol={"hip": 0.2},
        run_flags=run_flags,
    )
    flags = [*PLAIN_HIP, _passes(TRANSPOSE)]
    yield _case(
        "punet_fp16@upstream-torch-v2",
        "That UNet with a scheduler step, which has no published output",
        [Module(_url(TORCH + "punet_v2/punet_int8mm_f16attn.mlir"), flags)],
        "run_forward",
        [TORCH + "punet/punet_int8.irpa"],
        # IREE publishes no values for the last three, so the result may not be finite.
        inputs=[inputs[0], *inputs[2:], "1xsi64=0", "100xf32=1", "100xf32=1"],
        finite=False,
        run_flags=run_flags,
    )
