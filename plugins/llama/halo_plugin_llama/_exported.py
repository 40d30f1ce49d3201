"""The cases that `export/main.py` writes. The README gives the error behind each limit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halo_core import Case, exported_case

DATA = Path(__file__).parent / "data"

MODELS = {"mini": "A two-layer Llama", "small": "SmolLM2-135M-Instruct", "full": "Llama 3.1 8B"}

CASES = [
    # case, batch, sequence length, limits on the relative RMS and the largest error
    ("prefill@mini", 2, 32, 0.005, 0.025),
    ("prefill_fp8@mini", 2, 32, 0.12, None),
    ("decode@mini", 4, 32, 0.005, 0.025),
    ("decode_fp8@mini", 4, 32, 0.12, None),
    ("prefill@small", 1, 23, 0.002, 0.06),
    ("decode@small", 1, 23, 0.0005, 0.02),
    ("prefill@full", 4, 128, 0.012, 0.05),
    ("prefill_fp8@full", 4, 128, 0.2, None),
    ("prefill_2048@full", 4, 2048, 0.012, 0.05),
    ("prefill_fp8_2048@full", 4, 2048, 0.2, None),
    ("decode@full", 4, 128, 0.02, 0.08),
    ("decode_fp8@full", 4, 128, 0.3, None),
    ("decode_2048@full", 4, 2048, 0.02, 0.08),
    ("decode_fp8_2048@full", 4, 2048, 0.3, None),
]
TOP_K = {"top_k": {"k": 10, "minimum": 0.95}}

# What lets a CPU finish the longest prefills. Its fused attention is far slower than the products.
PASSES = "--iree-preprocessing-pass-pipeline=builtin.module(util.func({}))"
UNFUSE = "iree-linalg-ext-convert-attention-to-online-attention,iree-linalg-ext-decompose-attention"
FP8_CPU = [
    PASSES.format(f"linalg-generalize-named-ops,{UNFUSE}"),  # Widens f8 once, before a product.
    "--iree-opt-data-tiling",
    "--iree-opt-const-expr-hoisting=false",  # Or a widened copy of every weight is kept.
]
CPU_FLAGS = {
    "prefill_fp8@full": FP8_CPU,
    "prefill_2048@full": [PASSES.format(UNFUSE)],
    "prefill_fp8_2048@full": FP8_CPU,
}
# Of AMD's chips, only gfx942 has f8E4M3FNUZ. The others emulate it.
EMULATE_F8 = dict.fromkeys(
    ("gfx908", "gfx90a", "gfx950", "gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"),
    ("--iree-llvmgpu-enable-small-float-emulation",),
)
NOT_ON_VULKAN = {
    "vulkan": {"skip": "IREE 3.14 fails on the mini for Vulkan, and stalls on `small`."}
}


def cases() -> Iterator[Case]:
    for name, batch, length, limit, atol in CASES:
        edition = name.partition("@")[2]
        checks: dict[str, Any] = {"relative_rms": {"limit": limit}}
        if atol:
            checks["allclose"] = {"atol": atol, "rtol": 0.0}
        logits = checks | TOP_K if edition == "small" else checks
        yield exported_case(
            f"llama.{name}",
            DATA / name.replace("@", "-"),
            flags={
                "hip": ["--iree-opt-level=O3"],
                "cpu": CPU_FLAGS.get(name, []),
                **(EMULATE_F8 if "fp8" in name else {}),
            },
            checks=[logits, checks, checks],  # The others are the new keys and values.
            deep=name.endswith("fp8@mini"),
            # These have no smaller edition, which a bare `halo check llama` could run instead.
            requires=["gpu"] if length == 2048 else [],
            overrides={} if edition == "mini" else NOT_ON_VULKAN,
            info={"tokens": batch * (length if name.startswith("prefill") else 1)},
            description=f"{MODELS[edition]}, batch {batch}, {length} tokens",
        )
