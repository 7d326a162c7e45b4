"""Frames and Fourier transforms. A complex value is a last axis of two: real, and imaginary."""

import math

from snugnet.graph.tensor import Tensor
from snugnet.ops.compose.spectra import cut_frames, fourier, on_parts
from snugnet.ops.signal.spectra.framing import SlidingFrames
from snugnet.ops.signal.spectra.parts import COMPLEX_PRODUCT, MAGNITUDE
from snugnet.sketch import checks
from snugnet.sketch.builder import SketchBuilder
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError


def frames(g: SketchBuilder, x: SketchTensor, size: int, step: int) -> Tensor:
    """From (..., samples) to (..., frames, size). Samples after the last whole frame are left."""
    *outer, samples = (source := g.with_rank(g.value(x), 1)).shape
    size, step = checks.integer("size", size, 1, samples), checks.integer("step", step)
    count = (samples - size) // step + 1
    result = cut_frames(g, SlidingFrames(size, step, count), source, math.prod(outer))
    return g.reshape(result, (*outer, count, size))


def rfft(g: SketchBuilder, x: SketchTensor, length: int | None = None) -> Tensor:
    """From (..., samples) to (..., length // 2 + 1, 2). The samples are cut, or padded."""
    source = g.with_rank(g.floats(x)[0], 1)
    return _transformed(g, g.reshape(source, (*source.shape, 1)), length, is_one_sided=True)


def irfft(g: SketchBuilder, x: SketchTensor, length: int | None = None) -> Tensor:
    """From (..., bins, 2) to (..., length), by default with 2 * (bins - 1) samples."""
    (source,) = _complex(g, x)
    length = 2 * (source.shape[-2] - 1) if length is None else length
    result = _transformed(g, source, length, is_inverse=True, is_one_sided=True)
    return g.reshape(result, result.shape[:-1])


def fft(g: SketchBuilder, x: SketchTensor, length: int | None = None) -> Tensor:
    """Along the axis before the parts."""
    return _transformed(g, _complex(g, x)[0], length)


def ifft(g: SketchBuilder, x: SketchTensor, length: int | None = None) -> Tensor:
    return _transformed(g, _complex(g, x)[0], length, is_inverse=True)


def magnitude(g: SketchBuilder, x: SketchTensor) -> Tensor:
    """From (..., 2) to (...)."""
    (source,) = _complex(g, x)
    return g.reshape(on_parts(g, MAGNITUDE, source), source.shape[:-1])


def complex_mul(g: SketchBuilder, left: Operand, right: Operand) -> Tensor:
    return on_parts(g, COMPLEX_PRODUCT, *_complex(g, left, right))


def _transformed(
    g: SketchBuilder,
    x: Tensor,
    length: int | None,
    *,
    is_inverse: bool = False,
    is_one_sided: bool = False,
) -> Tensor:
    count = x.shape[-2] if length is None else checks.integer("length", length)
    return fourier(g, x, len(x.shape) - 2, count, is_inverse=is_inverse, is_one_sided=is_one_sided)


def _complex(g: SketchBuilder, *given: Operand) -> list[Tensor]:
    for tensor in (inputs := g.floats(*given)):
        if len(tensor.shape) < 2 or tensor.shape[-1] != 2:
            raise InputError(f"complex values must be shaped (..., values, 2), not {tensor.shape}.")
    return inputs
