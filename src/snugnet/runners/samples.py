"""Inputs for a model when the user gives none, in the range that its first layers expect."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph
from snugnet.graph.tensor import Shape, Tensor
from snugnet.runners.input_ranges import InputRange, input_ranges

Spread = Literal["usual", "wide", "bits"]
"""Only "bits", in which plain integers are 0 or 1, suits any count, exponent or hidden index."""

_USUAL_FLOATS = ((-1, 1), (-1, 1), (0, 1), (-3, 3))
_WIDE_FLOATS = ((0, 255), (-1, 1), (-10, 10), (-128, 128), (0, 1), (-0.1, 0.1), (-3000, 3000))
_USUAL_INTEGERS, _WIDE_INTEGERS = (-9, 9), (-300, 300)


@dataclass(frozen=True)
class _Style:
    """What the inputs of one run share."""

    floats: tuple[float, float]
    spread: Spread
    rng: np.random.Generator


def generated_inputs(
    graph: Graph, runs: int, seed: int = 0, spread: Spread = "usual"
) -> list[NDArray[Any]]:
    """One array for each input, with a leading axis of runs."""
    rng, ranges = np.random.default_rng(seed), input_ranges(graph)
    floats = _WIDE_FLOATS if spread == "wide" else _USUAL_FLOATS
    styles = [_Style(floats[run % len(floats)], spread, rng) for run in range(runs)]
    return [
        np.stack([_sample(tensor, ranges.get(tensor), style) for style in styles])
        for tensor in graph.inputs
    ]


def _sample(tensor: Tensor, known: InputRange | None, style: _Style) -> NDArray[Any]:
    if tensor.dtype.kind == "b":
        return np.asarray(style.rng.random(tensor.shape) < 0.5)

    is_by_feature = known and tensor.is_float and (len(known.by_feature),) == tensor.shape[-1:]
    low, high = (
        np.transpose(known.by_feature) if known and is_by_feature else _bounds(tensor, known, style)
    )
    values = low + (_field(tensor.shape, style) + 1) / 2 * (high - low)
    is_whole = not tensor.is_float or (known is not None and known.is_strict)
    return np.asarray(np.rint(values) if is_whole else values).astype(tensor.dtype)


def _bounds(tensor: Tensor, known: InputRange | None, style: _Style) -> tuple[float, float]:
    if tensor.is_float:
        return style.floats if known is None else (known.low, known.high)

    stored = np.iinfo(tensor.dtype)
    low, high = float(max(stored.min, -(2**31))), float(min(stored.max, 2**31 - 1))
    if tensor.quantization is not None:
        return low, high
    if known is not None:
        return min(max(known.low, low), high), max(min(known.high, high), low)
    if style.spread == "bits":
        return 0, 1
    if tensor.dtype.itemsize <= 2:  # Pixels, or samples of sound.
        return low, high
    least, most = _WIDE_INTEGERS if style.spread == "wide" else _USUAL_INTEGERS
    return max(least, low), most


def _field(shape: Shape, style: _Style) -> NDArray[np.float64]:
    """Noisy patches between -1 and 1, since white noise alone saturates most classifiers."""
    rng = style.rng
    patches = rng.choice([1, 3, 12], len(shape))
    positions = [
        np.arange(extent) // patch if extent > 8 else np.arange(extent)
        for extent, patch in zip(shape, patches, strict=True)
    ]
    coarse = np.asarray(rng.uniform(-1, 1, shape))[np.ix_(*positions)]
    if style.spread != "wide":
        level, contrast = 0.0, rng.uniform(0.4, 1)
    else:
        # A level and a contrast of its own make each run faint, dark or loud.
        level, contrast = rng.choice([0, rng.uniform(-1, 1)]), 2 ** rng.uniform(-5, 1)
    return np.asarray(np.clip(level + contrast * (coarse + rng.normal(0, 0.15, shape)), -1, 1))
