"""The cases whose graphs are in this package: editions mini, small and full."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from halo_core import Case, exported_case

DATA = Path(__file__).parent / "data"

DESCRIPTIONS = {
    "clip": "CLIP-L and OpenCLIP-bigG on a prompt and a negative prompt",
    "unet": "One guided UNet step in f16",
    "punet_fp16": "One guided UNet step: int8 convolutions and linears, f16 attention",
    "punet_fp8": "One guided UNet step: int8 convolutions and linears, f8 attention",
    "vae": "The VAE decoder, with attention as matrix products",
    "vae_fused": "The VAE decoder, with fused attention",
    "e2e": "Tokens and noise to a picture: CLIP, three UNet steps and the VAE",
}
PICTURES = {"vae", "vae_fused", "e2e"}
PIPELINE = ("clip", "unet", "vae")

# The limit on relative RMS error. README.md has the measured error behind each.
LIMITS = {
    "clip@mini": 0.004,
    "unet@mini": 0.012,
    "punet_fp16@mini": 0.07,
    "punet_fp8@mini": 0.07,
    "vae@mini": 0.005,
    "vae_fused@mini": 0.005,
    "e2e@mini": 0.01,
    "vae@small": 2e-5,
    "vae_fused@small": 2e-5,
    "clip@full": 0.01,
    "unet@full": 0.008,
    "punet_fp16@full": 0.08,
    "punet_fp8@full": 0.08,
    "vae@full": 0.01,
    "e2e@full": 0.008,  # One UNet layer perturbed gives 0.010.
}

# Without these, a CPU takes hours over a production-size UNet: convolutions are over ten times
# slower, and f16 attention twenty.
FULL_CPU = [
    "--iree-global-opt-use-im2col-for-convs",
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func("
    "iree-linalg-ext-convert-attention-to-online-attention,iree-linalg-ext-decompose-attention))",
]
# Not IREE's convolution transposing: after it, 3.14 cannot compile a padded stride of 2 for gfx942.
FULL_HIP = ["--iree-opt-level=O3"]
INT8_CPU = ["--iree-opt-data-tiling"]  # Makes an int8 matmul seven times as fast.
# Of AMD's chips, only gfx942 has f8E4M3FNUZ. The others emulate it.
EMULATE_F8 = dict.fromkeys(
    ("gfx908", "gfx90a", "gfx950", "gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"),
    ("--iree-llvmgpu-enable-small-float-emulation",),
)


def _flags(model: str, edition: str) -> dict[str, Sequence[str]]:
    cpu = FULL_CPU + INT8_CPU if model.startswith("punet") else FULL_CPU
    by_size = {"cpu": cpu, "hip": FULL_HIP} if edition == "full" else {}
    return {**by_size, **(EMULATE_F8 if model == "punet_fp8" else {})}


def _case(model: str, edition: str) -> Case:
    case = exported_case(
        f"sdxl.{model}@{edition}",
        DATA / edition / model,
        flags=_flags(model, edition),
        checks={"relative_rms": {"limit": LIMITS[f"{model}@{edition}"]}},
        description=DESCRIPTIONS[model],
        deep=model.startswith("punet") and edition == "mini",
        images=[0] if model in PICTURES else [],
    )
    return _link(case, [_case(part, edition) for part in PIPELINE]) if model == "e2e" else case


def _link(driver: Case, parts: list[Case]) -> Case:
    """Return `driver` with the parts' modules and weights, so that each module compiles once."""
    return attrs.evolve(
        driver,
        modules=[module for case in (*parts, driver) for module in case.modules],
        parameters={scope: files for part in parts for scope, files in part.parameters.items()},
    )


def cases() -> Iterator[Case]:
    for name in LIMITS:
        yield _case(*name.split("@"))
