"""Import rules for softmax and the normalizations."""

import math
from collections.abc import Sequence

import numpy as np

from snugnet.graph.tensor import ElementType, Quantization
from snugnet.importers.onnx.operation import Imported, OnnxOp, OnnxRule, integers
from snugnet.importers.onnx.operators.binary import affine
from snugnet.importers.onnx.operators.reductions import along_one_axis
from snugnet.importers.onnx.types import FLOAT, INT8
from snugnet.importers.onnx.value import Value, channels_last
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ir import Expr, libm
from snugnet.ir.expr import select
from snugnet.ops.reduction.layer_normalization import LayerNormalization
from snugnet.ops.reduction.softmax import MOST_SHARES, Softmax, input_factor

_SHARES = Quantization.of(1 / 256, -128)
"""What an int8 softmax gives."""


def softmax(op: OnnxOp) -> Value:
    (source, axis), coding = along_one_axis(op), op.coding
    is_integer = (
        source.is_coded
        and coding is not None
        and coding.scale > 0.99 * _SHARES.scale
        and source.shape[axis] <= MOST_SHARES
        and 1 < input_factor(1, source.stored.scale) < 2**31 - 1
    )
    axes = source.with_last(axis)
    stored = op.net.arranged(source if is_integer else op.net.plain(source), axes)
    shares = op.net.add(Softmax(), stored, like=ElementType(INT8, _SHARES) if is_integer else None)
    return op.net.reshaped(source.holding(shares, axes), op.shape)


def log_softmax(op: OnnxOp) -> Value:
    source, axis = along_one_axis(op)
    shifted = op.call("Sub", source, op.call("ReduceMax", source, integers(axis)))
    total = op.call("ReduceLogSumExp", shifted, integers(axis))
    return op.net.reshaped(op.call("Sub", shifted, total), op.shape)


def _by_channel(op: OnnxOp, position: int) -> Value:
    return op.net.reshaped(
        op.input(position), (op.input(position).count, *[1] * (op.input().rank - 2))
    )


def _moments(op: OnnxOp, source: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the differences from it, and the variance.

    ONNX's own bodies take the mean's square from that of the squares, which loses most digits
    where the mean is large.
    """
    mean = op.call("ReduceMean", source, integers(*axes))
    centred = op.call("Sub", source, mean)
    return mean, centred, op.call("ReduceMean", op.call("Mul", centred, centred), integers(*axes))


def _inverse_deviation(op: OnnxOp, variance: Value) -> Value:
    epsilon = op.attributes["epsilon"]
    if variance.data is not None:
        with np.errstate(all="ignore"):
            return Value.constant(1 / np.sqrt(variance.data + np.float32(epsilon)))
    return op.net.formula(
        "inverse_deviation", lambda x: 1 / libm("sqrt", x + epsilon), [variance], FLOAT
    )


def _scaled(op: OnnxOp, source: Value, factors: Value, offsets: Value | None) -> Value:
    if result := offsets and affine(op.net, source, factors.data, offsets.data):
        return result
    product = op.call("Mul", source, factors)
    return product if offsets is None else op.call("Add", product, offsets)


def batch_normalization(op: OnnxOp) -> Imported:
    source = op.input()
    if not op.attributes.get("spatial", 1):
        scale, bias, mean, variance = op.present_inputs[1:]
    else:
        scale, bias, mean, variance = (_by_channel(op, position) for position in range(1, 5))

    running = []
    if op.attributes.get("training_mode"):
        mean, _, variance = _moments(op, source, [0, *range(2, source.rank)])
        kept = np.float32(op.attributes["momentum"])
        for old, new in ((op.input(3), mean), (op.input(4), variance)):
            fresh = op.call("Mul", op.net.reshaped(new, old.shape), 1 - kept)
            running.append(op.call("Add", op.call("Mul", old, kept), fresh))
    elif any(op.node.output[1:]):
        raise NotSupportedError("it is in training mode. Export the model in inference mode")

    factors = op.call("Mul", scale, _inverse_deviation(op, variance))
    offsets = op.call("Sub", bias, op.call("Mul", mean, factors))
    return [_as_depthwise(op, factors, offsets) or _scaled(op, source, factors, offsets), *running]


def _as_depthwise(op: OnnxOp, factors: Value, offsets: Value) -> Value | None:
    """A quantized batch norm. Each weight has a scale of its own, so none is rounded."""
    source, channels = op.input(), factors.count
    if factors.data is None or offsets.data is None or not (source.is_quantized and op.quantized):
        return None
    if source.rank not in (3, 4) or channels != source.shape[1]:
        return None
    data = factors.data.reshape(channels, *[1] * (source.rank - 1))
    weights = Value.constant(data, steps=np.abs(data) / 127)
    bias = offsets.data.ravel()
    return op.call("Conv", source, weights, bias, quantized=op.quantized, group=channels)


def _along_lines(op: OnnxOp, is_centred: bool) -> Value | None:
    """One node, if the normalized axes are stored last and the factors vary only along them."""
    (source, *others), axis = op.present_inputs, op.axis()
    if source.axes[axis:] != tuple(range(axis, source.rank)) or source.data is not None:
        return None
    length = math.prod(source.shape[axis:])
    if any(v.count != length or math.prod(v.shape[axis - source.rank :]) != length for v in others):
        return None

    stored = op.net.numbers(source, source.axes)
    lines = op.net.reshape(stored, (*stored.shape[:axis], length))
    terms = [op.net.reshape(op.net.numbers(value), (length,)) for value in others]
    normal = op.net.add(LayerNormalization(op.attributes["epsilon"], is_centred), lines, *terms)
    return Value.of(op.net.reshape(normal, stored.shape), source.axes)


def rms_normalization(op: OnnxOp) -> Imported:
    return _along_lines(op, is_centred=False) or op.interpreter.expand(op)


def layer_normalization(op: OnnxOp) -> Imported:
    if not (op.wants(1) or op.wants(2)) and (result := _along_lines(op, is_centred=True)):
        return result

    source = op.input()
    mean, centred, variance = _moments(op, source, range(op.axis(), source.rank))
    inverse = _inverse_deviation(op, variance)
    normal = op.call("Mul", centred, inverse)
    return [_scaled(op, normal, op.input(1), op.optional_input(2)), mean, inverse]


def instance_normalization(op: OnnxOp) -> Value:
    _, centred, variance = _moments(op, op.input(), range(2, op.input().rank))
    factors = op.call("Mul", _inverse_deviation(op, variance), _by_channel(op, 1))
    return _scaled(op, centred, factors, _by_channel(op, 2))


def group_normalization(op: OnnxOp) -> Value:
    source, count = op.input(), op.attributes["num_groups"]
    batch, channels, *space = source.shape
    if count < 1 or channels % count:
        raise MalformedError(f"{channels} channels do not make {count} groups")
    groups = op.net.reshaped(source, (batch, count, channels // count, *space))
    _, centred, variance = _moments(op, groups, range(2, groups.rank))

    # In opset 18 there is a scale for each group, and later one for each channel.
    scale, bias = (
        op.net.reshaped(value, (count, value.count // count, *[1] * len(space)))
        for value in op.present_inputs[1:]
    )
    factors = op.call("Mul", _inverse_deviation(op, variance), scale)
    return op.net.reshaped(_scaled(op, centred, factors, bias), source.shape)


def lp_normalization(op: OnnxOp) -> Value:
    source = op.input()
    norm = op.call({1: "ReduceL1", 2: "ReduceL2"}[op.attributes["p"]], source, integers(op.axis()))
    return op.net.formula("share", lambda x, n: select(n > 0, x / n, 0), [source, norm], FLOAT)


def local_response_normalization(op: OnnxOp) -> Value:
    source, size = op.input(), op.attributes["size"]
    alpha, beta, bias = (op.attributes[name] for name in ("alpha", "beta", "bias"))

    # Each pixel's channels become a signal of their own, for a pool to slide along.
    squares = op.call("Mul", source, source).transposed(axes := channels_last(source.rank))
    lines = op.net.reshaped(squares, (source.count // source.shape[1], 1, source.shape[1]))
    pads = [(size - 1) // 2, size // 2]
    means = op.call("AveragePool", lines, kernel_shape=[size], pads=pads, count_include_pad=1)
    means = op.net.reshaped(means, squares.shape).transposed(tuple(np.argsort(axes).tolist()))

    def normalized(x: Expr, mean: Expr) -> Expr:
        return x * libm("pow", mean * alpha + bias, -beta)

    return op.net.formula("normalize_response", normalized, [source, means], FLOAT)


RULES = {
    "BatchNormalization": OnnxRule(batch_normalization, "Folds into the convolution before it"),
    "GroupNormalization": OnnxRule(group_normalization),
    "InstanceNormalization": OnnxRule(instance_normalization),
    "LayerNormalization": OnnxRule(layer_normalization),
    "LogSoftmax": OnnxRule(log_softmax),
    "LpNormalization": OnnxRule(lp_normalization),
    "LRN": OnnxRule(local_response_normalization),
    "RMSNormalization": OnnxRule(rms_normalization),
    "Softmax": OnnxRule(softmax),
}
