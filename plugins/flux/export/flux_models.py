"""diffusers' Flux networks, with the sizes of FLUX.1-dev and with small ones."""

import math
from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL
from diffusers.models.transformers.transformer_flux import FluxTransformer2DModel
from torch import Tensor, nn

Config = dict[str, Any]

TRANSFORMER: Config = {
    "num_layers": 19,
    "num_single_layers": 38,
    "attention_head_dim": 128,
    "num_attention_heads": 24,
    "joint_attention_dim": 4096,
    "pooled_projection_dim": 768,
    "guidance_embeds": True,
    "axes_dims_rope": [16, 56, 56],
}
MINI_TRANSFORMER = TRANSFORMER | {
    "num_layers": 1,
    "num_single_layers": 2,
    "attention_head_dim": 32,
    "num_attention_heads": 2,
    "joint_attention_dim": 64,
    "pooled_projection_dim": 32,
    "axes_dims_rope": [8, 12, 12],
}
VAE: Config = {
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "block_out_channels": [128, 256, 512, 512],
    "layers_per_block": 2,
    "latent_channels": 16,
    "norm_num_groups": 32,
    "scaling_factor": 0.3611,
    "shift_factor": 0.1159,
    "use_quant_conv": False,
    "use_post_quant_conv": False,
}
MINI_VAE = VAE | {
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
    "block_out_channels": [32, 32],
    "layers_per_block": 1,
    "norm_num_groups": 8,
}


class _Rotations(nn.Module):
    """The tables of rotary positions, in f32. diffusers uses f64, which IREE would demote."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.widths = widths

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        rates = (1e4 ** (-2 * (torch.arange(width) // 2) / width) for width in self.widths)
        angles = torch.cat([ids[:, axis, None] * rate for axis, rate in enumerate(rates)], -1)
        return angles.cos(), angles.sin()


class Transformer(nn.Module):
    """One denoising step, on the packed latents of a square picture."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.transformer: Any = FluxTransformer2DModel(**config)
        self.transformer.pos_embed = _Rotations(config["axes_dims_rope"])

    def forward(
        self, latents: Tensor, prompt: Tensor, pooled: Tensor, timestep: Tensor, guidance: Tensor
    ) -> Tensor:
        patches, side = torch.arange(latents.shape[1]), math.isqrt(latents.shape[1])
        places = torch.stack([patches * 0, patches // side, patches % side], -1).float()
        words = torch.zeros(prompt.shape[1], 3)
        velocity: Tensor = self.transformer(
            latents, prompt, pooled, timestep, places, words, guidance
        ).sample
        return velocity


class VaeDecoder(nn.Module):
    """Decodes latents to one picture, with values from 0 to 1."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.decoder = AutoencoderKL(**config).decoder
        self.scale, self.shift = config["scaling_factor"], config["shift_factor"]

    def forward(self, latents: Tensor) -> Tensor:
        picture: Tensor = self.decoder(latents / self.scale + self.shift)[0]
        return (picture / 2 + 0.5).clamp(0, 1)
