"""Operators that ONNX defines in terms of simpler ones."""

import numpy as np

from fuzz.onnx_graphs.moves import divisors
from fuzz.onnx_graphs.operands import SOME_AXES, noise, operand, pick, pick_float, weights
from fuzz.onnx_graphs.tensor import FLOAT, code_of

_INT64, _UINT8 = np.dtype("int64"), np.dtype("uint8")


def attend(g, name):
    query = pick_float(g, [4])
    batch, heads, length, depth = query.shape
    shape = (batch, g.one_of(*divisors(heads)), g.one_of(length, 2, 5))
    key, value = operand(g, (*shape, depth)), operand(g, (*shape, g.one_of(depth, 3)))
    mask = g.maybe(operand(g, (length, shape[2])))
    attributes = {"is_causal": g.maybe(1), "scale": g.maybe(0.3), "softcap": g.maybe(2.0)}
    return g.node(name, query, key, value, mask, **attributes)


def attend_linearly(g, name):
    query = pick_float(g, [3], lambda t: t.shape[1] <= 6)
    heads, rule = g.one_of(*divisors(query.shape[2])), g.one_of("linear", "gated", "delta")
    gates = (*query.shape[:2], heads)
    return g.node(
        name,
        *(query, weights(g, query.shape, query.shape[2]), operand(g, query.shape)),
        decay=operand(g, gates, FLOAT, -1, 0) if rule == "gated" else None,
        beta=operand(g, gates, FLOAT, 0, 1) if rule == "delta" else None,
        q_num_heads=heads,
        kv_num_heads=heads,
        update_rule=rule,
        outputs=2,
    )


def rotate(g, name):
    x = pick_float(g, [4], lambda t: t.shape[3] % 2 == 0, (1, 2, 3, 4))
    batch, _, length, depth = x.shape
    positions = g.maybe(operand(g, (batch, length), _INT64, 0, 6))
    shape = (7, depth // 2) if positions else (batch, length, depth // 2)
    return g.node(name, x, operand(g, shape), operand(g, shape), positions, interleaved=g.maybe(1))


def convolve_causally(g, name):
    x, size, dilation = pick_float(g, [3]), g.between(2, 4), g.between(1, 2)
    batch, channels, _ = x.shape
    past = g.maybe(operand(g, (batch, channels, (size - 1) * dilation)))
    taps, bias = weights(g, (channels, 1, size), size, 0), g.maybe(operand(g, [channels]))
    attributes = {"dilation": dilation, "activation": g.maybe("silu")}
    return g.node(name, x, taps, bias, past, **attributes, outputs=2)


def gate(g, name):
    x = pick_float(g)
    attribute = {"alpha": g.maybe(0.7)} if name == "SwiGLU" else {"approximate": g.maybe("tanh")}
    return g.node(name, x, operand(g, x.shape), **attribute)


def multiply_by_groups(g, name):
    x, groups, count = pick_float(g, [2]), g.between(1, 3), g.between(1, 4)
    rows, depth = x.shape
    chosen = operand(g, (rows, g.between(1, 2)), _INT64, 0, groups - 1)
    bias = g.maybe(operand(g, (groups, count)))
    return g.node(name, x, weights(g, (groups, depth, count), depth), chosen, bias)


def affine_grid(g, name):
    batch, rank = g.between(1, 2), g.between(2, 3)
    theta = operand(g, (batch, rank, rank + 1), share=0.9)
    aligns = g.maybe(1)
    extents = g.each(rank, 2 if aligns else 1, 2, 3, 5)  # One point cannot lie on both corners.
    return g.node(name, theta, [batch, 1, *extents], align_corners=aligns)


def loss(g, name):
    x = pick_float(g, [2, 3, 4])
    classes = x.shape[1]
    labels = operand(g, (x.shape[0], *x.shape[2:]), _INT64, 0, classes - 1)
    attributes = {"reduction": g.one_of(None, "none", "sum"), "ignore_index": g.maybe(0)}
    g.require(labels.high > 0 and all(run.any() for run in labels.runs))
    return g.node(name, x, labels, g.maybe(noise(g, (classes,), FLOAT, 0.5, 2)), **attributes)


def pack(g, name):
    x, bits = pick(g, [_UINT8], SOME_AXES), g.between(1, 8)
    axis, codes = g.axis(x.rank), g.node("BitwiseAnd", x, np.uint8(2**bits - 1))
    words = g.node("Pack", codes, axis=axis, bits=bits, output_type=g.maybe(code_of("uint32")))
    return words if name == "Pack" else g.node(name, words, x.shape[axis], axis=axis, bits=bits)


STEPS = {
    **dict.fromkeys(["GeGLU", "SwiGLU"], gate),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], loss),
    **dict.fromkeys(["Pack", "Unpack"], pack),
    "AffineGrid": affine_grid,
    "Attention": attend,
    "CausalConvWithState": convolve_causally,
    "GroupedMatMul": multiply_by_groups,
    "LinearAttention": attend_linearly,
    "RotaryEmbedding": rotate,
}
