"""The cases that `export/main.py` writes. The README gives the error behind each limit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halo_core import Case, exported_case

DATA = Path(__file__).parent / "data"

FLAGS = {"hip": ["--iree-opt-level=O3"]}
# A CPU needs these for pictures of production size: without them, convolutions are over ten times
# slower, and fused attention is twenty times slower or, at the VAE's head size, wrong.
LARGE_ON_CPU = [
    "--iree-global-opt-use-im2col-for-convs",
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func("
    "iree-linalg-ext-convert-attention-to-online-attention,iree-linalg-ext-decompose-attention))",
]
OWN_FLAGS = dict.fromkeys(("mmdit@full", "vae@full"), FLAGS | {"cpu": LARGE_ON_CPU})

MODELS: dict[str, dict[str, Any]] = {
    "clip": {
        "description": "CLIP-L, OpenCLIP-bigG and T5, on a prompt and a negative prompt",
        "flags": {},  # At full size it does not compile with O3: see expectations.toml.
    },
    "t5": {
        "description": "The T5 encoder by itself, in f32",
        # T5 computes its position buckets in i64, which a Vulkan device need not have.
        "flags": FLAGS | {"vulkan": ["--iree-input-demote-i64-to-i32"]},
    },
    "mmdit": {"description": "One denoising step of the diffusion transformer"},
    "vae": {"description": "The VAE decoder: latents to a picture", "images": [0]},
}

CASES = [
    # case, limits on the relative RMS and the largest error
    ("clip@mini", 0.005, 0.02),
    ("t5@mini", 1e-5, 5e-5),
    ("mmdit@mini", 0.004, 0.01),
    ("vae@mini", 0.004, 0.008),
    ("t5@small", 1e-5, 2e-5),
    ("clip@full", 0.007, 0.15),
    ("mmdit@full", 0.008, 0.025),
    ("vae@full", 0.006, 0.015),
]


def cases() -> Iterator[Case]:
    for name, limit, atol in CASES:
        checks = {"relative_rms": {"limit": limit}, "allclose": {"atol": atol, "rtol": 0.0}}
        yield exported_case(
            f"sd3.{name}",
            DATA / name.replace("@", "-"),
            checks=checks,
            **{"flags": OWN_FLAGS.get(name, FLAGS)} | MODELS[name.partition("@")[0]],
        )
