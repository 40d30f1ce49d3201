"""Flux for halo: the transformer and the VAE decoder, in bf16. `export/main.py` writes the data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halo_core import Case, exported_case, hookimpl

DATA = Path(__file__).parent / "data"

_FLAGS = {"hip": ["--iree-opt-level=O3"]}
_MODELS: dict[str, dict[str, Any]] = {
    "transformer": {"description": "One denoising step of the diffusion transformer"},
    "vae": {"description": "The VAE decoder: latents to a picture", "images": [0]},
}
# On the relative RMS error and the largest error. The README gives the errors behind them.
_LIMITS = {"transformer": (0.025, 0.08), "vae": (0.025, 0.05)}


@hookimpl
def halo_cases() -> Iterator[Case]:
    for name, fields in _MODELS.items():
        limit, atol = _LIMITS[name]
        checks = {"relative_rms": {"limit": limit}, "allclose": {"atol": atol, "rtol": 0.0}}
        mini, full = (DATA / f"{name}-{edition}" for edition in ("mini", "full"))
        yield exported_case(f"flux.{name}@mini", mini, flags=_FLAGS, checks=checks, **fields)
        yield exported_case(f"flux.{name}@full", full, flags=_FLAGS, requires={"gpu"}, **fields)
