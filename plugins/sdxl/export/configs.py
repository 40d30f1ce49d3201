"""The sizes of each edition. `full` is SDXL base 1.0; `mini` keeps every kind of block it has."""

from typing import Any

Config = dict[str, Any]

TOKENS = 64
LATENT_SIDE = {"mini": 16, "small": 16, "full": 128}


def _clip(width: int, layers: int, heads: int, activation: str) -> Config:
    return {
        "hidden_size": width,
        "projection_dim": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "hidden_act": activation,
        "bos_token_id": 0,
        "eos_token_id": 2,
    }


CLIP: dict[str, Config] = {
    "mini": {"first": _clip(64, 3, 2, "quick_gelu"), "second": _clip(64, 3, 2, "gelu")},
    "full": {"first": _clip(768, 12, 12, "quick_gelu"), "second": _clip(1280, 32, 20, "gelu")},
}

_UNET = {"addition_embed_type": "text_time", "use_linear_projection": True}
UNET: dict[str, Config] = {
    "mini": {
        **_UNET,
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
        "block_out_channels": [64, 64],
        "layers_per_block": 1,
        "transformer_layers_per_block": [1, 1],
        "attention_head_dim": [2, 2],  # diffusers reads this as the number of heads.
        "norm_num_groups": 8,
        "cross_attention_dim": 128,
        "addition_time_embed_dim": 32,
        "projection_class_embeddings_input_dim": 256,
    },
    "full": {
        **_UNET,
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        "block_out_channels": [320, 640, 1280],
        "layers_per_block": 2,
        "transformer_layers_per_block": [1, 2, 10],
        "attention_head_dim": [5, 10, 20],
        "cross_attention_dim": 2048,
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    },
}


def _vae(channels: list[int], layers: int, groups: int) -> Config:
    return {
        "down_block_types": ["DownEncoderBlock2D"] * len(channels),
        "up_block_types": ["UpDecoderBlock2D"] * len(channels),
        "block_out_channels": channels,
        "layers_per_block": layers,
        "norm_num_groups": groups,
        "scaling_factor": 0.13025,
    }


_FULL_VAE = _vae([128, 256, 512, 512], 2, 32)
VAE: dict[str, Config] = {"mini": _vae([32, 64], 1, 8), "small": _FULL_VAE, "full": _FULL_VAE}

SCHEDULER: Config = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "timestep_spacing": "leading",
    "steps_offset": 1,
}
STEPS = 3
# SDXL's default, for the pipeline.
GUIDANCE = 5.0
# For one UNet step. Guidance multiplies rounding noise, at 5 by 6.4, and takes the same time at any
# value. At 1.5 both halves of the batch still count, and a check can be four times as tight.
STEP_GUIDANCE = 1.5
