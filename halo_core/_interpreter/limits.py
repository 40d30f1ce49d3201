"""From the interpreter's tensor to a result's values and limits."""

import functools
import math
from collections.abc import Callable

import numpy as np
from msgspec import structs

from halo_core._interpreter import elements
from halo_core._interpreter.blocks import LARGE, blocks, rounded_up
from halo_core._interpreter.elements import Array
from halo_core._interpreter.expected import Expected, distance
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.rounding import VAST, gaps_of
from halo_core._interpreter.tensor import Tensor, unbounded

_RMS_MARGIN = 3.0  # How many times the root mean square of the samples' errors a device may show.
# The limit of an f32 or f64 result is at least that of so many roundings.
_LEAST_ROUNDINGS = 4


def expected(
    value: Tensor, element: str, prepare: Callable[[Tensor], Tensor] = lambda block: block
) -> Expected:
    """Return a result as plain data. `prepare` is applied to each block of it first."""
    if value.data.size <= LARGE or value.ties is not None:
        return _of_block(prepare(value), element)
    is_integer, parts = elements.is_integer(element), list[Expected]()
    values = value.data
    limit = np.zeros(value.shape, "f8" if element in ("f64", "cf128") else "f4")
    for key in blocks(value.shape):
        part = _of_block(prepare(value[key]), element)
        if not parts and (
            is_integer or values.dtype.name not in ("float32", part.values.dtype.name)
        ):
            values = np.empty(value.shape, part.values.dtype)
        if values is not value.data:
            values[key] = part.values
        limit[key] = rounded_up(part.limit, limit.dtype)
        parts.append(structs.replace(part, values=values, limit=limit))
    return Expected(
        values,
        limit,
        element,
        rms=max(part.rms for part in parts),
        undefined=sum(part.undefined for part in parts),
        spread=max(part.spread for part in parts),
        is_sizeable=all(part.is_sizeable for part in parts),
        out_of_bounds=max(part.out_of_bounds for part in parts),
    )


def _of_block(value: Tensor, element: str) -> Expected:
    if monitor.is_lost:
        value = unbounded(value)
    reach, values = value.reach, elements.widened(value.data)
    limit, rms = np.where(reach < VAST, reach, np.inf), 1.0
    if elements.is_integer(element):
        width, stored = elements.bits(element), elements.dtype(element)
        if element.startswith("u") and width > 1:
            values, stored = elements.unsigned(values, width), np.dtype(f"u{stored.itemsize}")
        limit = np.where(limit < 2.0 ** max(width - 1, 0), np.floor(limit), np.inf)
        values = values.astype(stored)
    else:
        rms = _rms_limit(value.wide(), limit)
        if elements.bits(element) >= 32:
            # Where every step happens to be exact, an equivalent formula may still round.
            least = _LEAST_ROUNDINGS * elements.precision(element).roundoff * np.abs(values)
            limit = np.where(least < np.inf, np.maximum(limit, least), limit)
    undefined = int(np.isnan(reach).sum())
    return Expected(
        np.array(values),
        limit,
        element,
        rms=rms,
        undefined=undefined,
        spread=max((distance(s, value.data, element) for s in value.samples), default=0.0),
        is_sizeable=_is_sizeable(value),
        out_of_bounds=monitor.out_of_bounds if undefined else "",
        ties=value.ties,
    )


def _rms_limit(value: Tensor, limit: Array) -> float:
    if not value.samples:
        return 1.0
    usable, gaps, negligible = gaps_of(value)
    bound = limit[usable]
    if (judged := np.isfinite(bound)).sum() < 64:
        return 1.0
    ratios = [(np.maximum(gap, negligible) / bound)[judged] for gap in gaps]
    return min(1.0, _RMS_MARGIN * max(math.sqrt(np.mean(r * r)) for r in ratios))


def _is_sizeable(value: Tensor) -> bool:
    """Tell whether nearly all of many elements keep their sign and about their size in each run."""
    if value.data.size < 16 or not value.samples or value.data.dtype.kind != "f":
        return False
    ratios = (sample / value.data for sample in value.samples)
    kept = functools.reduce(np.logical_and, ((r > 1 / 16) & (r < 16) for r in ratios))
    return bool((kept & (value.reach >= 0)).mean() > 0.9)
