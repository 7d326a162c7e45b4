"""Random scales and zero points, and the pairs of nodes that the QDQ form is made of."""

import numpy as np
from onnx import TensorProto, helper

from fuzz.onnx_graphs.tensor import FLOAT


def coding_for(g, low, high, dtype):
    """A scale and a zero point for about this range, so that some values may saturate."""
    limits = np.iinfo(dtype)
    low, high = min(low, 0), max(high, 0)
    if limits.min and g.chance(0.2):
        low, high = -max(-low, high), max(-low, high)
    scale = max(high - low, 0.05) / (limits.max - limits.min) * g.random.uniform(0.8, 1.3)
    if g.chance(0.15):
        scale = 2.0 ** round(np.log2(scale))  # Many results are then ties.
    zero_point = np.clip(round(limits.min - low / scale), limits.min, limits.max)
    return np.float32(scale), np.dtype(dtype).type(zero_point)


def quantize(g, x, dtype=None):
    """The integers, their scale and their zero point."""
    dtype = dtype or g.one_of("int8", "int8", "uint8")
    scale, zero_point = coding_for(g, x.low, x.high, dtype)
    if x.accuracy.step and g.chance(0.6):
        earlier = [t.quantized for t in g.offered if t.quantized]
        alike = [q[1:] for q in earlier if q[1] == x.accuracy.step and q[2].dtype == dtype]
        scale, zero_point = alike[-1] if alike else (scale, zero_point)
    return g.node("QuantizeLinear", x, scale, zero_point), scale, zero_point


def dequantize(g, whole, scale, zero_point):
    is_implied = zero_point == 0 and g.chance(0.5)
    result = g.node("DequantizeLinear", whole, scale, None if is_implied else zero_point)
    result.quantized = whole, scale, zero_point
    return result


def as_the_graph_has_it(g, x):
    """In a QDQ graph, most floats go through a pair of nodes."""
    if not g.is_qdq or x.dtype != FLOAT or x.quantized or g.chance(0.12):
        return x
    dtype = g.one_of("int16", "int16", "uint16", "int16", "int8") if g.has_16_bits else None
    return dequantize(g, *quantize(g, x, dtype))


def quantized_weights(g, data, axis, dtype=None, most=127):
    """Integers, scales and zero points: one of each, or one for each position of an axis."""
    dtype = np.dtype(dtype or g.one_of("int8", "int8", "int8", "uint8"))
    is_per_axis = axis is not None and g.chance(0.6)
    others = tuple(a for a in range(data.ndim) if not is_per_axis or a != axis % data.ndim)
    scales = (np.abs(data).max(others, keepdims=True).clip(1e-3) / most).astype(FLOAT)

    middle = 0 if dtype.kind == "i" else 128
    shifts = g.numbers.integers(-20, 20, g.one_of((), scales.shape)) if g.chance(0.25) else 0
    zero_points = np.broadcast_to(middle + shifts, scales.shape)
    whole = np.clip(np.rint(data / scales) + zero_points, middle - most - 1, middle + most)
    shape = (-1,) if is_per_axis else ()
    return np.asarray(whole, dtype), scales.reshape(shape), zero_points.astype(dtype).reshape(shape)


def dequantized_weights(g, data, axis=None):
    axis = axis if g.opset >= 13 else None
    if g.opset >= 21 and data.ndim and g.chance(0.3):
        return _dequantized_nibbles(g, data, axis)
    whole, *coding = quantized_weights(g, data, axis)
    if whole.ndim and g.chance(0.2):
        palette = g.numbers.choice(whole.ravel(), g.one_of(2, 5, 16))
        whole = g.node("Gather", palette, np.abs(whole[..., None] * 1.0 - palette).argmin(-1))
    return g.node("DequantizeLinear", whole, *coding, axis=axis)


def _dequantized_nibbles(g, data, axis):
    """With a scale for each block of some axis, or as for bytes."""
    int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    whole, scales, _ = quantized_weights(g, data, axis, "int8", most=7)
    if g.chance(0.5):
        return g.node("DequantizeLinear", whole.astype(int4), scales, axis=axis)
    axis, size = g.between(0, data.ndim - 1), g.one_of(2, 8)
    shape = [-(-n // size) if at == axis else n for at, n in enumerate(data.shape)]
    scales = (g.numbers.uniform(0.5, 1, shape) * scales.max()).astype(FLOAT)
    return g.node("DequantizeLinear", whole.astype(int4), scales, axis=axis, block_size=size)
