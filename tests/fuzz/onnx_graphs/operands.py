"""Find or make the operands of a step."""

import math

import numpy as np

from fuzz.onnx_graphs.coding import as_the_graph_has_it, coding_for, dequantize, dequantized_weights
from fuzz.onnx_graphs.graph import MOST_AXES
from fuzz.onnx_graphs.reference import schema_of
from fuzz.onnx_graphs.tensor import FLOAT, RUNS, code_of

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = [FLOAT, np.dtype(bool), *INTEGERS]
ANY_RANK, SOME_AXES = range(MOST_AXES + 1), range(1, MOST_AXES + 1)


def types_of(g, name, position=0):
    """Those that an operator's input may have in the graph's opset."""
    allowed = schema_of(name, g.opset).inputs[position].types
    return [t for t in TYPES if f"tensor({t.name.replace('float32', 'float')})" in allowed]


def noise(g, shape, dtype=FLOAT, low=None, high=None):
    """Both bounds may occur. Without them, integers are small or of any size."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(g.numbers.random(shape) < 0.5)
    if dtype.kind == "f":
        low, high = (-2, 2) if low is None else (low, high)
        data = g.numbers.uniform(low, high, shape)
        is_coarse = high - low > 1 and g.chance(0.15)  # For ties, halves and zeros.
        return np.asarray(np.clip(np.rint(data * 2) / 2, low, high) if is_coarse else data, dtype)

    limits = np.iinfo(dtype)
    if low is None:
        reach = g.one_of(4, 100, 100, limits.max + 1)
        low, high = -reach, reach
    low, high = max(low, limits.min), min(high, limits.max)
    return np.asarray(g.numbers.integers(low, high, shape, dtype, endpoint=True))


def random_shape(g, rank):
    extents = (1, 2, 3, 4, 5, 6, 8, 9, 17) if rank < 3 else (1, 2, 3, 4, 5, 6)[: 10 - rank]
    return tuple(g.each(rank, *extents))


def new_source(g, shape=None, types=TYPES):
    """An input of the model, or a float that was dequantized from one."""
    shape = random_shape(g, g.one_of(0, 1, 2, 2, 3, 3, 4, 4, 4, 5)) if shape is None else shape
    is_float = FLOAT in types and (g.is_qdq or g.chance(0.1 if g.prefers_integers else 0.95))
    dtype = FLOAT if is_float else g.one_of(*types)
    if is_float and g.is_qdq and g.chance(0.5):
        dtype = g.one_of("int8", "uint8")
        whole = g.input(noise(g, (RUNS, *shape), dtype, -255, 255))
        return dequantize(g, whole, *coding_for(g, -g.random.uniform(0.5, 2), 2, dtype))
    bounds = g.one_of((-120, 120), (0, 1), (0, 255)) if is_float and g.chance(0.2) else ()
    return as_the_graph_has_it(g, g.input(noise(g, (RUNS, *shape), dtype, *bounds)))


def pick(g, types, ranks=ANY_RANK, where=None, shape=None):
    """Mostly the newest tensor that suits. `types` may be an operator's name.

    `shape` is one that suits `where`, for when a new tensor is needed.
    """
    types = types_of(g, types) if isinstance(types, str) else types
    found = [
        t for t in g.offered if t.dtype in types and t.rank in ranks and (not where or where(t))
    ]
    has_room = len(g.inputs) < g.most_inputs
    if found and not g.chance(0.06 if has_room else 0):
        return found[-1] if g.chance(0.7) else g.one_of(*found)

    shape = random_shape(g, g.one_of(*ranks[:5])) if shape is None else shape
    if g.chance(0.1):
        result = g.constant(noise(g, shape, g.one_of(*types)))
    elif has_room:
        result = new_source(g, shape, types)
    else:
        others = [t for t in g.offered if t.dtype in types]
        g.require(others and g.chance(0.5))
        result = fitted(g, others[-1], shape)
    g.require(not where or where(result))
    return result


def pick_float(g, ranks=ANY_RANK, where=None, shape=None):
    return pick(g, [FLOAT], ranks, where, shape)


def is_small(x):
    """Sums of such integers do not overflow, where references differ."""
    return x.is_float or x.magnitude <= 1000


def fitted(g, x, shape):
    """Elements of a tensor, in another shape."""
    if x.shape == tuple(shape):
        return x
    if x.size == math.prod(shape) and shape:
        return g.node("Reshape", x, list(shape))
    return g.node("Gather", g.node("Reshape", x, [-1]), noise(g, shape, "int64", 0, x.size - 1))


def given(g, make, share=0.4):
    """A constant or an input of the model, of the arrays that a function gives."""
    if len(g.inputs) < g.most_inputs and g.chance(share):
        return g.input([make() for _ in range(RUNS)])
    return g.constant(make())


def operand(g, shape, dtype=FLOAT, low=None, high=None, share=0.4):
    """`share` is how often it is known only at run time, if the graph has such a value."""
    shape = tuple(shape)
    found = [t for t in g.offered if (t.shape, t.dtype) == (shape, dtype)]
    found = [t for t in found if low is None or low <= t.low <= t.high <= high]
    if found and g.chance(2 * share):
        return g.one_of(*found)
    result = given(g, lambda: noise(g, shape, dtype, low, high), share)
    if g.is_qdq and dtype == FLOAT and low is None and g.chance(0.8):
        is_constant = result.is_constant
        return (
            dequantized_weights(g, result.runs[0])
            if is_constant
            else as_the_graph_has_it(g, result)
        )
    return result


def weights(g, shape, terms, axis=None):
    """For a sum of so many terms. `axis` is that of the output channels."""
    reach = 1.7 / math.sqrt(terms)
    result = given(g, lambda: noise(g, shape, FLOAT, -reach, reach), 0.12)
    if not result.is_constant:
        return as_the_graph_has_it(g, result)

    data = result.runs[0]
    if axis is not None and g.chance(0.15):
        np.moveaxis(data, axis, 0)[g.random.randrange(shape[axis])] = 0  # A dead channel.
    if g.opset > 10 and g.chance(0.9 if g.is_qdq else 0.1):
        return dequantized_weights(g, data, axis)
    if g.chance(0.08):
        return g.node("Cast", data.astype("float16"), to=code_of(FLOAT))
    return result


def bias(g, count):
    if g.is_qdq and g.chance(0.6):
        return g.node("DequantizeLinear", noise(g, (count,), "int32", -9000, 9000), 1e-4)
    return g.maybe(operand(g, [count], share=0.1))


def broadcast_shape(g, shape, may_grow=True):
    """One that broadcasts with this one."""
    if g.chance(0.35):
        return shape
    if len(shape) > 2 and g.chance(0.3):
        return (shape[1], *[1] * (len(shape) - 2))
    grown = (1, 1, 2, 3) if may_grow else (1,)
    other = [g.one_of(1, extent) if extent > 1 else g.one_of(*grown) for extent in shape]
    if may_grow and g.chance(0.1):
        return (2, *other)
    return tuple(other[g.between(0, len(shape)) :])


def within(g, x, low, high):
    """Floats in this range."""
    margin = (high - low) / 50
    if x.low < low or x.high > high:
        if x.high - x.low < high - low - 2 * margin:
            x = g.node("Add", x, float(low + margin - x.low))
        else:
            x = g.node("Clip", x, min=float(low + margin), max=float(high - margin))
        x = as_the_graph_has_it(g, x)
    return x
