"""The operators of a sketch in NumPy. On real numbers, they work in float64."""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from snugnet import CustomOperator
from support.onnx_graphs import OnnxGraph


class PoolingModel(bytes):
    """An ONNX model that pools with its channels first. Its ends have them last."""

    def __new__(cls, shape, dtype, scale=None, zero_point=None):
        g = OnnxGraph()
        coding = [] if scale is None else [np.float32(scale), np.array(zero_point, dtype)]
        x = g.add("Transpose", g.input(shape, dtype), perm=[0, 3, 1, 2])
        x = g.add("DequantizeLinear", x, *coding) if coding else x
        x = g.add("MaxPool", x, kernel_shape=[2, 2], pads=[1, 0, 0, 1])
        x = g.add("QuantizeLinear", x, *coding) if coding else x
        g.add("Transpose", x, perm=[0, 2, 3, 1])
        return super().__new__(cls, g.content())


class Difference(CustomOperator):
    elementwise = True

    def element(self, b, inputs, index):
        return inputs[0][index] - inputs[1][index]


def apply(operator, arrays, attributes):
    first, *others = arrays
    if operator == "cast":
        return cast(first, **attributes)
    wide = [array.astype(float) for array in (first, *others)]
    return np.asarray(FUNCTIONS[operator](*wide, **attributes)).astype(first.dtype)


def cast(x, dtype, overflow="saturate"):
    if np.dtype(dtype).kind in "fb":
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


def _conv2d(x, weights, bias=0, groups=1, **window):
    patches = np.split(_patches(x, weights.shape[1:3], **window), groups, -1)
    pairs = zip(patches, np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("nyxijc,oijc->nyxo", *pair) for pair in pairs], -1) + bias


def _conv1d(x, weights, bias, stride, padding):
    window = {"stride": (stride, 1), "padding": (padding, (0, 0))}
    return _conv2d(x[:, :, None], weights[:, :, None], bias, **window)[:, :, 0]


def _conv3d(x, weights, bias, stride, padding):
    blocks = sliding_window_view(
        np.pad(x, [(0, 0), *padding, (0, 0)]), weights.shape[1:4], (1, 2, 3)
    )
    taken = blocks[:, :: stride[0], :: stride[1], :: stride[2]]
    return np.einsum("nzyxcijk,oijkc->nzyxo", taken, weights) + bias


def _transposed_conv2d(x, weights, bias, stride, padding):
    (items, height, width, _), (outputs, *size, _) = x.shape, weights.shape
    extents = (np.array([height, width]) - 1) * stride + size
    full = np.zeros((items, *extents, outputs))
    for row, column in np.ndindex(height, width):
        top, left = row * stride[0], column * stride[1]
        block = np.einsum("nc,oijc->nijo", x[:, row, column], weights)
        full[:, top : top + size[0], left : left + size[1]] += block
    rows, columns = (slice(a, n - b) for n, (a, b) in zip(extents, padding, strict=True))
    return full[:, rows, columns] + bias


def _depthwise(x, weights, bias=0, **window):
    repeated = x.repeat(weights.shape[2] // x.shape[3], axis=3)
    return (_patches(repeated, weights.shape[:2], **window) * weights).sum((3, 4)) + bias


def _pool2d(x, kind, **window):
    return (np.nanmax if kind == "max" else np.nanmean)(_patches(x, fill=np.nan, **window), (3, 4))


def _resize(x, size, method, sampling, align_corners, has_ten_bits=False):
    """On int8 and int16, the distance between two bilinear samples has ten fraction bits."""
    for axis, after in enumerate(size, 1):
        before, shift = x.shape[axis], np.float32(0.5 * (sampling == "center"))
        trim = int(align_corners and after > 1)
        # Which pixel is nearest at a tie depends on single precision.
        at = (np.arange(after, dtype="f4") + shift) * (np.float32(before - trim) / (after - trim))
        if method == "nearest":
            x = x.take((at.astype(float) + 0.5 * align_corners).astype(int), axis, mode="clip")
            continue
        if has_ten_bits:
            step = math.floor(1024 * (before - trim) / (after - trim) + 0.5)
            at = np.floor((np.arange(after) + shift) * step) / 1024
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


def _sigmoid(x):
    return 0.5 + np.tanh(x / 2) / 2


def _gelu(x, approximate):
    tail = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return x * (1 + (tail if approximate else _erf(x / math.sqrt(2)))) / 2


def _rms_norm(x, weights, epsilon=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights


def _layer_norm(x, weights, bias, epsilon=1e-5):
    return _rms_norm(x - x.mean(-1, keepdims=True), weights, epsilon) + bias


def _recurrent(step, x, weights, recurrent, bias, second=0, *, hidden, reverse):
    states, history = (hidden, np.zeros_like(hidden)), {}
    for time in range(x.shape[1])[:: -1 if reverse else 1]:
        states = step(x[:, time] @ weights.T + bias, states[0] @ recurrent.T + second, *states)
        history[time] = states[0]
    return np.stack([history[time] for time in range(x.shape[1])], 1), *states


def _gru(new, old, hidden):
    (*gates, candidate), (*others, kept) = np.split(new, 3, -1), np.split(old, 3, -1)
    reset, update = _sigmoid(np.add(gates, others))
    return ((1 - update) * np.tanh(candidate + reset * kept) + update * hidden,)


def _lstm(new, old, hidden, cell):
    taken, kept, candidate, shown = np.split(new + old, 4, -1)
    cell = _sigmoid(kept) * cell + _sigmoid(taken) * np.tanh(candidate)
    return _sigmoid(shown) * np.tanh(cell), cell


def _top_k(x, k, axis, largest):
    order = np.argsort(-x.astype(float) if largest else x, axis, kind="stable")
    positions = order.take(range(k), axis)
    return np.take_along_axis(x, positions, axis), positions


def _cumsum(x, axis, exclusive, reverse):
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


def _pad(x, widths, mode, value):
    return np.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))


def _depth_to_space(x, block):
    items, height, width, _ = x.shape
    blocks = x.reshape(items, height, width, *block, -1).swapaxes(2, 3)
    return blocks.reshape(items, height * block[0], width * block[1], -1)


def _space_to_depth(x, block):
    items, height, width, _ = np.array(x.shape) // (1, *block, 1)
    blocks = x.reshape(items, height, block[0], width, block[1], -1).swapaxes(2, 3)
    return blocks.reshape(items, height, width, -1)


def _scatter_nd(x, indices, updates, merge):
    result = x.copy()
    for (place,), update in zip(indices, updates, strict=True):
        result[place] = update + result[place] if merge == "add" else update
    return result


def _block(x, starts, shape):
    starts = np.clip(starts, 0, np.subtract(x.shape, shape))
    return tuple(map(slice, starts, starts + shape))


def _replace_slice(x, block, starts):
    result = x.copy()
    result[_block(x, starts, block.shape)] = block
    return result


def _complex(x):
    return x[..., 0] + 1j * x[..., 1]


def _parts(values):
    return np.stack([values.real, values.imag], -1)


_erf = np.vectorize(math.erf)

_AS_IN_NUMPY = """
    abs add all any argmax argmin bitwise_and bitwise_or bitwise_xor broadcast_to ceil concatenate
    cos equal exp floor greater greater_equal invert left_shift less less_equal log max maximum mean
    min minimum mod not_equal prod right_shift round sign sin split sqrt stack sum tanh tile
    transpose where
"""

FUNCTIONS = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "model": lambda file, x: _pool2d(
        x, "max", size=(2, 2), stride=(1, 1), padding=((1, 0), (0, 1))
    ),
    "custom": lambda definition, left, right: left - right,
    "update": lambda state, value: (),
    "cast": cast,
    "quantize": lambda x, dtype: x,
    "dequantize": lambda x, dtype: x,
    "with_scale": lambda x, scale, zero_point: (x.astype(float) - zero_point) * scale,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_div": np.floor_divide,
    "pow": np.power,
    "atan2": np.arctan2,
    "neg": np.negative,
    "rsqrt": lambda x: x**-0.5,
    "erf": _erf,
    "clamp": lambda x, low, high: np.clip(x, low, high),
    "relu": lambda x, high: np.clip(x, 0, high),
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "elu": lambda x, alpha: np.where(x < 0, np.expm1(np.minimum(x, 0)) * alpha, x),
    "gelu": _gelu,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sigmoid": _sigmoid,
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "conv1d": _conv1d,
    "conv2d": _conv2d,
    "conv3d": _conv3d,
    "depthwise_conv2d": _depthwise,
    "transposed_conv2d": _transposed_conv2d,
    "dense": lambda x, weights, bias: x @ weights.T + bias,
    "matmul": _matmul,
    "pool2d": _pool2d,
    "resize": _resize,
    "rnn": partial(_recurrent, lambda new, old, *_: (np.tanh(new + old),)),
    "gru": partial(_recurrent, lambda new, old, hidden, *_: _gru(new, old, hidden)),
    "lstm": partial(_recurrent, _lstm),
    "logsumexp": lambda x, axis, keepdims: np.logaddexp.reduce(x, axis, keepdims=keepdims),
    "top_k": _top_k,
    "cumsum": _cumsum,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "l2_normalize": lambda x: x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6),
    "reshape": lambda x, shape: x.reshape(shape),
    "slice": lambda x, index: x[index],
    "pad": _pad,
    "flip": lambda x, axes: np.flip(x, axes),
    "depth_to_space": _depth_to_space,
    "space_to_depth": _space_to_depth,
    "gather": np.take,
    "embedding": lambda table, indices: table[indices],
    "gather_elements": np.take_along_axis,
    "gather_nd": lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))],
    "scatter_nd": _scatter_nd,
    "slice_at": lambda x, starts, shape: x[_block(x, starts, shape)],
    "replace_slice": _replace_slice,
    "frames": lambda x, size, step: sliding_window_view(x, size, -1)[..., ::step, :],
    "rfft": lambda x, length: _parts(np.fft.rfft(x, length)),
    "irfft": lambda x, length: np.fft.irfft(_complex(x), length),
    "fft": lambda x, length: _parts(np.fft.fft(_complex(x), length)),
    "ifft": lambda x, length: _parts(np.fft.ifft(_complex(x), length)),
    "magnitude": lambda x: np.abs(_complex(x)),
    "complex_mul": lambda left, right: _parts(_complex(left) * _complex(right)),
}
