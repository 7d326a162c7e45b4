"""Products of matrices."""

import numpy as np

from fuzz.onnx_graphs.operands import (
    SOME_AXES,
    broadcast_shape,
    is_small,
    operand,
    pick,
    pick_float,
    weights,
)


def multiply(g, name):
    x, count = pick(g, name, SOME_AXES, is_small), g.one_of(1, 2, 3, 8, 13)
    if x.rank > 1 and g.chance(0.15):
        swapped = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return g.node(name, *g.shuffled([x, swapped]))

    if x.is_float and x.rank > 2 and g.chance(0.25):
        return _attend(g, name, x)

    is_left = x.rank == 1 or g.chance(0.75)
    depth = x.shape[-1 if is_left else -2]
    batch = g.one_of((), (), broadcast_shape(g, x.shape[:-2]))
    shape = (
        (depth,) if g.chance(0.1) else (*batch, *((depth, count) if is_left else (count, depth)))
    )
    if not x.is_float:
        other = operand(g, shape, x.dtype, -100, 100)
    elif g.chance(0.2):
        other = operand(g, shape, share=0.9)
    else:
        other = weights(g, shape, depth, len(shape) - (1 if is_left else min(len(shape), 2)))

    product = g.node(name, *([x, other] if is_left else [other, x]))
    if x.is_float and g.chance(0.4):
        return g.node("Add", *g.shuffled([product, operand(g, product.shape[-1:], share=0.1)]))
    return product


def _attend(g, name, x):
    """As exporters write it. The last three axes are the tokens, the heads and their channels."""
    *batch, tokens, heads, channels = range(x.rank)

    def by_head(value, *matrix):
        return g.node("Transpose", value, perm=[*batch, heads, *(matrix or (tokens, channels))])

    scores = g.node(name, by_head(x), by_head(operand(g, x.shape, share=0.9), channels, tokens))
    if g.chance(0.6):
        scores = g.node("Mul", scores, np.float32(0.3))
    if g.chance(0.5):
        scores = g.node("Add", scores, operand(g, broadcast_shape(g, scores.shape)))
    weighted = g.node("Softmax", scores, axis=channels)
    return by_head(g.node(name, weighted, by_head(operand(g, x.shape, share=0.9))))


def general_product(g, name):
    x, count = pick_float(g, [2]), g.one_of(1, 2, 3, 8, 13)
    flips_left, flips_right = g.chance(0.25), g.chance(0.5)
    rows, depth = x.shape[::-1] if flips_left else x.shape
    other = weights(g, (count, depth) if flips_right else (depth, count), depth, 1 - flips_right)
    bias = operand(g, g.one_of((count,), (count,), (), (1, count), (rows, 1), (rows, count)))
    return g.node(
        name,
        *(x, other, g.maybe(bias) if g.opset > 10 else bias),
        transA=int(flips_left),
        transB=int(flips_right),
        alpha=g.one_of(None, None, 0.5, -1.25),
        beta=g.one_of(None, None, 0.0, 0.75),
    )


def einsum(g, name):
    x = pick(
        g, name, range(1, 5), lambda t: t.dtype in ("float32", "int32", "int64") and is_small(t)
    )
    labels = g.random.sample("abcdE", x.rank)
    if x.rank > 1 and x.shape[0] == x.shape[-1] and g.chance(0.5):
        labels[-1] = labels[0]
    extents = {
        "x": g.between(1, 3),
        "y": g.between(2, 4),
        **dict(zip(labels, x.shape, strict=True)),
    }

    terms, operands = ["".join(labels)], [x]
    for _ in range(g.one_of(0, 1, 1, 2)):
        terms.append("".join(g.random.sample(list(extents), g.between(1, 3))))
        operands.append(operand(g, [extents[label] for label in terms[-1]], x.dtype, -2, 2))
    used = sorted(set("".join(terms)))
    wanted = "".join(g.random.sample(used, g.between(0, len(used))))

    equation = ",".join(terms) + g.one_of("", f"->{wanted}", f"->{wanted}")
    is_batch = labels[0] in wanted and labels.count(labels[0]) == 1
    if is_batch and "->" in equation and g.chance(0.3):
        equation = equation.replace(labels[0], "...")
    return g.node(name, *operands, equation=equation)


def _random_bytes(g, *shape):
    return g.numbers.integers(0, 256, shape, "uint8")


def multiply_by_blocks(g, name):
    x, count = pick_float(g, SOME_AXES), g.one_of(1, 3, 8, 13)
    depth, bits, size = x.shape[-1], g.one_of(2, 4, 4, 8), g.one_of(16, 32)
    blocks = -(-depth // size)
    scales = g.numbers.uniform(1, 4, (count, blocks)).astype("float32") / (2**bits * depth**0.5)
    zero_points = _random_bytes(g, count, -(-blocks * bits // 8)) if g.chance(0.5) else None
    operands = (x, _random_bytes(g, count, blocks, size * bits // 8), scales, zero_points)
    return g.node(name, *operands, K=depth, N=count, bits=bits, block_size=size)


def gather_blocks(g, name):
    rows, blocks = g.one_of(3, 20), g.between(1, 3)
    picks = operand(g, g.one_of((1,), (2, 3)), np.dtype("int64"), -rows, rows - 1)
    scales = g.numbers.uniform(0.1, 0.2, (rows, blocks)).astype("float32")
    zero_points = _random_bytes(g, rows, (blocks + 1) // 2) if g.chance(0.5) else None
    return g.node(
        name, _random_bytes(g, rows, blocks * 8), picks, scales, zero_points, block_size=16
    )


STEPS = {
    "Einsum": einsum,
    "Gemm": general_product,
    "MatMul": multiply,
    "com.microsoft::GatherBlockQuantized": gather_blocks,
    "com.microsoft::MatMulNBits": multiply_by_blocks,
}
