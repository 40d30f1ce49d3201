"""Export the Flux cases: `python plugins/flux/export/main.py [CASE ...]`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from flux_models import (
    MINI_TRANSFORMER,
    MINI_VAE,
    TRANSFORMER,
    VAE,
    Config,
    Transformer,
    VaeDecoder,
)

from halo_core import Tensor, seeded_tensor
from halo_core.export import Seeded, export, no_weights, run_script, streamed_reference

DATA = Path(__file__).parents[1] / "halo_plugin_flux" / "data"
UNIT_VARIANCE = (-1.73, 1.73)


def _unit_gain(weight: torch.Tensor) -> tuple[float, float]:
    bound = round(math.sqrt(3 / weight.shape[1]), 5)
    return -bound, bound


# These make attention far from uniform, and its gates wide open, so that a fault in it shows.
WEIGHTS = Seeded(
    ranges=dict.fromkeys(
        ("*.to_[qkv].weight", "*.to_out.0.weight", "*_proj.weight", "*.norm1.linear.weight"),
        _unit_gain,
    )
)


def _export(
    build: Callable[[], torch.nn.Module],
    inputs: Sequence[torch.Tensor | Tensor],
    folder: Path,
    config: Config,
    *,
    has_reference: bool,
) -> None:
    with no_weights():
        module, wide = build().to(torch.bfloat16), build()
    export(
        module,
        inputs,
        folder,
        weights=WEIGHTS,
        reference=has_reference and streamed_reference(module, wide, inputs, WEIGHTS),
        widen_norms=True,
        sample=1 << 15,
        config=config,
    )


def transformer(config: Config, side: int, tokens: int, folder: Path, *, is_mini: bool) -> None:
    shapes = [f"{side * side}x64", f"{tokens}x{config['joint_attention_dim']}"]
    shapes.append(config["pooled_projection_dim"])
    inputs: list[torch.Tensor | Tensor] = [
        seeded_tensor(f"1x{shape}xbf16", *UNIT_VARIANCE, seed=n) for n, shape in enumerate(shapes)
    ]
    # The model multiplies the timestep and the guidance by 1,000, and these stay exact in bf16.
    inputs += (torch.tensor([value], dtype=torch.bfloat16) for value in (0.5, 4.0))
    _export(partial(Transformer, config), inputs, folder, config, has_reference=is_mini)


def vae(config: Config, size: int, folder: Path, *, is_mini: bool) -> None:
    latents = seeded_tensor(f"1x16x{size}x{size}xbf16", *UNIT_VARIANCE)
    _export(partial(VaeDecoder, config), [latents], folder, config, has_reference=is_mini)


CASES: dict[str, Callable[[Path], None]] = {
    "flux.transformer@mini": partial(transformer, MINI_TRANSFORMER, 8, 16, is_mini=True),
    "flux.vae@mini": partial(vae, MINI_VAE, 8, is_mini=True),
    "flux.transformer@full": partial(transformer, TRANSFORMER, 64, 512, is_mini=False),
    "flux.vae@full": partial(vae, VAE, 128, is_mini=False),
}


if __name__ == "__main__":
    run_script(CASES, DATA)
