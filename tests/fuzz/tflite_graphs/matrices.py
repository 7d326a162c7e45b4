"""Products of matrices, alone and as attention has them."""

from fuzz.tflite_graphs.drawing import require, step
from fuzz.tflite_graphs.elementwise import arithmetic
from fuzz.tflite_graphs.moves import move
from fuzz.tflite_graphs.reductions import softmax

_TYPES = "float32 int8 int16"


def multiplied(d, x, other, **flips):
    left, right = (
        value.real.swapaxes(-1, -2) if flips.get(flag) else value.real
        for value, flag in ((x, "adjX"), (other, "adjY"))
    )
    y = d.suiting(left @ right[0], x.dtype)
    return d.apply("BATCH_MATMUL", [x, other], y, "BatchMatMulOptions", flips)


@step(_TYPES, weight=3)
def matrix_product(d, x):
    require(2 <= x.rank <= 4)
    flips = {"adjX": d.chance(0.3), "adjY": d.chance(0.4)}
    depth = x.shape[-2 if flips["adjX"] else -1]
    batch = [d.one_of(extent, extent, 1) for extent in x.shape[:-2]] if d.chance(0.7) else []
    matrix = [depth, d.one_of(1, 2, 5, 8, 19)][:: -1 if flips["adjY"] else 1]
    return multiplied(d, x, d.fed_or_filled(d.coded((*batch, *matrix), x.dtype, 1)), **flips)


@step(_TYPES, weight=2)
def attention(d, x):
    """The last three axes are the tokens, the heads and their channels."""
    require(3 <= x.rank <= 4)
    order = [*range(x.rank - 3), x.rank - 2, x.rank - 3, x.rank - 1]

    def swapped(value):
        shape = [value.shape[axis] for axis in order]
        return move(d, "TRANSPOSE", [value, d.integers(order)], value, shape)

    scores = multiplied(d, swapped(x), swapped(d.partner(x, broadcasts=False)), adjY=True)
    for function in (arithmetic, softmax):
        scores = d.take(function, scores) if d.chance(0.7) else scores
    require(scores.dtype == x.dtype and scores.rank == x.rank and not scores.slack)
    require(scores.shape[-3:] == (x.shape[-2], x.shape[-3], x.shape[-3]))
    return swapped(multiplied(d, scores, swapped(d.partner(x, broadcasts=False))))
