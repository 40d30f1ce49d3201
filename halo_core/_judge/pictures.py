"""A failed image, as a picture: expected, actual and difference, left to right."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from halo_core._judge.checks import Array, Target

_CAPTION = 16
_LEAST_WIDTH = 256
_MAGENTA = (255, 0, 255)


def save(path: Path, result: Array, reference: Target) -> None:
    """Both images share the reference's range. NaN is magenta; what a sample omits is black."""
    actual = result.astype(np.float32)
    expected = reference.values.astype(np.float32)
    known = np.ones(actual.shape, bool)
    if reference.index is not None:
        values, expected, known = expected, np.zeros_like(actual), ~known
        expected.flat[reference.index], known.flat[reference.index] = values, True
    low, high = _range(expected[known])
    difference = np.where(known, np.abs(actual - expected), 0)
    largest = _range(difference)[1]
    panels = {
        "expected": _panel(np.where(known, expected, low), low, high),
        "actual": _panel(actual, low, high),
        f"difference (white: {largest:.3g})": _panel(difference, 0, largest),
    }
    width, height = panels["actual"].size
    sheet = Image.new("RGB", (3 * width + 8, height + _CAPTION), "white")
    for number, (caption, panel) in enumerate(panels.items()):
        sheet.paste(panel, (number * (width + 4), _CAPTION))
        ImageDraw.Draw(sheet).text((number * (width + 4) + 2, 2), caption, "black")
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def _range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def _panel(values: Array, low: float, high: float) -> Image.Image:
    """Return the first image of a batch; in grey, its first channel, unless it has three."""
    values = np.atleast_2d(values)
    planes = values.reshape(-1, *values.shape[-2:])
    colour = values.ndim > 2 and values.shape[-3] == 3
    pixels = np.moveaxis(planes[[0, 1, 2] if colour else [0, 0, 0]], 0, -1)
    scaled = np.nan_to_num((pixels - low) / ((high - low) or 1)).clip(0, 1) * 255
    scaled[~np.isfinite(pixels).all(axis=-1)] = _MAGENTA
    image = Image.fromarray(scaled.astype(np.uint8))
    zoom = -(-_LEAST_WIDTH // max(image.size))
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
