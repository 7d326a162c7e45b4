"""The operators of a sketch in NumPy. They work in float64, and round each result once."""

import math

import numpy as np


def apply(operator, arrays, attributes):
    first, *others = arrays
    if operator == "cast":
        return cast(first, **attributes)
    wide = [array.astype(float) for array in (first, *others)]
    return np.asarray(_FUNCTIONS[operator](*wide, **attributes)).astype(first.dtype)


def cast(x, dtype, overflow="saturate"):
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return x.astype(dtype)

    limits = np.iinfo(dtype)

    def convert(value):
        if math.isnan(value) or (math.isinf(value) and overflow == "wrap"):
            return 0
        if overflow == "wrap":
            return (int(value) - limits.min) % 2**limits.bits + limits.min
        return int(min(max(value, limits.min), limits.max))

    return np.array([convert(value) for value in x.ravel().tolist()], dtype).reshape(x.shape)


def _patches(x, size, stride, padding, dilation=(1, 1), rounding="floor", fill=0):
    """(batch, y, x, tap y, tap x, channel)."""
    positions = []
    for extent, taps, step, margins, gap in zip(
        x.shape[1:3], size, stride, padding, dilation, strict=True
    ):
        count = getattr(math, rounding)((extent + sum(margins) - (taps - 1) * gap - 1) / step) + 1
        at = np.arange(count)[:, None] * step + np.arange(taps) * gap - margins[0]
        positions.append(np.where((at >= 0) & (at < extent), at, extent))
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=fill)
    return padded[:, positions[0][:, None, :, None], positions[1][None, :, None, :]]


def _conv2d(x, weights, bias=0, **window):
    return np.einsum("nyxijc,oijc->nyxo", _patches(x, weights.shape[1:3], **window), weights) + bias


def _depthwise(x, weights, bias=0, **window):
    repeated = x.repeat(weights.shape[2] // x.shape[3], axis=3)
    return (_patches(repeated, weights.shape[:2], **window) * weights).sum((3, 4)) + bias


def _pool2d(x, kind, **window):
    return (np.nanmax if kind == "max" else np.nanmean)(_patches(x, fill=np.nan, **window), (3, 4))


def _resize(x, size, method, sampling, align_corners):
    for axis, after in enumerate(size, 1):
        before, shift = x.shape[axis], np.float32(0.5 * (sampling == "center"))
        trim = int(align_corners and after > 1)
        # Which pixel is nearest at a tie depends on single precision.
        at = (np.arange(after, dtype="f4") + shift) * (np.float32(before - trim) / (after - trim))
        if method == "nearest":
            x = x.take((at.astype(float) + 0.5 * align_corners).astype(int), axis, mode="clip")
        else:
            x = np.apply_along_axis(_interpolate, axis, x, at - shift)
    return x


def _interpolate(line, at):
    return np.interp(at, np.arange(len(line)), line)


def _matmul(left, right, transpose_left=False, transpose_right=False):
    left = left.swapaxes(-1, -2) if transpose_left else left
    return left @ (right.swapaxes(-1, -2) if transpose_right else right)


def _softmax(x, beta=1, log=False):
    logs = x * beta - np.logaddexp.reduce(x * beta, axis=-1, keepdims=True)
    return logs if log else np.exp(logs)


_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "clamp": lambda x, low, high: np.clip(x, low, high),
    "sigmoid": lambda x: 0.5 + np.tanh(x / 2) / 2,
    "tanh": np.tanh,
    "conv2d": _conv2d,
    "depthwise_conv2d": _depthwise,
    "pool2d": _pool2d,
    "resize": _resize,
    "reshape": lambda x, shape: x.reshape(shape),
    "matmul": _matmul,
    "softmax": _softmax,
}
