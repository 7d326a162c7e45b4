"""Weights and biases in each form that a file may hold them, with an output that suits them."""

import math
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from fuzz.tflite_graphs.drawing import require
from fuzz.tflite_graphs.records import BLOCK, RUNS, Value
from fuzz.tflite_graphs.references import by_litert
from support import small_weights
from support.models import limits

_MOST_MULTIPLIES = 250_000
_MOST_FACTOR = 127
"""Micro asserts that it shifts a 64-bit sum left by less than eight bits."""


def draw_layer(d, x, shape, axis, output_shape, *, may_be_packed=True):
    """The weights, whose output channels lie along `axis`, the bias or None, and the output."""
    channels = shape[axis]
    depth = math.prod(shape) // channels
    require(0 < math.prod(output_shape) * depth <= _MOST_MULTIPLIES and min(output_shape) > 0)
    if x.dtype == "float32":
        bias = d.filled(Value((channels,), "float32")) if d.chance(0.85) else None
        weights = _float_weights(d, shape, axis, depth, may_be_packed)
        return weights, bias, Value(tuple(output_shape), "float32")

    weights = _integer_weights(d, x.dtype, shape, axis, may_be_packed)
    steps = (weights.stand_in or weights).data.astype(float) - weights.zero_point
    typical_sum = max(_root_mean_square(x.real / x.scale), 1) * math.sqrt(depth)
    typical_sum *= max(_root_mean_square(steps), 1)

    output = d.coded(output_shape, x.dtype, d.between(0.5, 12))
    low, high = limits(x.dtype)
    count = channels if x.dtype != "uint8" and d.chance(0.75) else 1
    factors = (high - low) / 8 / typical_sum * 2 ** d.rng.uniform(-1.5, 1, count)
    bias = d.rng.standard_normal(channels) * typical_sum * d.one_of(0.1, 0.5, 2)
    if d.chance(0.2):
        factors = 2 ** np.round(np.log2(factors))  # These make ties.
    require(factors.max() < _MOST_FACTOR)
    if count > 1 and x.dtype == "int8" and d.chance(0.25):
        _deaden_channels(d, factors, bias)

    weights.scale = np.float32(factors * output.scale / x.scale)
    if weights.stand_in:
        weights.stand_in.scale = weights.scale
    if x.dtype == "int8" and len(shape) == 2:
        weights = _as_litert_has_them(weights)
    if x.dtype != "uint8" and d.chance(0.1):
        return weights, None, output
    bias_type = "int64" if x.dtype == "int16" else "int32"
    data = bias.clip(-(2**30), 2**30).astype(bias_type)
    return weights, Value((channels,), bias_type, weights.scale * x.scale, data=data), output


def _root_mean_square(values):
    return math.sqrt(np.mean(values**2))


def _deaden_channels(d, factors, bias):
    """Trained networks have channels with a tiny scale and a huge bias."""
    is_dead = d.rng.random(len(factors)) < d.one_of(0.2, 0.6)
    factors[is_dead] = 10 ** d.rng.uniform(-9, -6.5, is_dead.sum())
    bias[is_dead] = d.rng.uniform(-1, 1, is_dead.sum()) * 2**30


def _integer_weights(d, dtype, shape, axis, may_be_packed):
    if dtype == "uint8":
        return d.filled(Value(shape, dtype, zero_point=d.random.randint(90, 160)))

    weights = Value(shape, "int8", channel_axis=axis)
    if may_be_packed and d.chance(0.2):
        return small_integers(d, weights, axis)

    d.filled(weights, d.one_of((-127, 127), (-127, 127), (-128, 127), (-2, 2), (0, 127)))
    weights.data *= d.rng.random(shape) < d.one_of(1, 1, 1, 0.2)
    return weights


def small_integers(d, weights, axis=0):
    """Fill int8 weights as int4, int2 or palettes."""
    if bits := d.one_of(4, 4, 2, 0, 0):
        return _packed(d.filled(weights, (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)), bits)
    return _in_palettes(d, d.filled(weights, (-127, 127)), axis)


def small_floats(d, plain, axis=0):
    """About the same weights, in blocks or palettes."""
    if plain.rank < 2 or plain.shape[-1] % BLOCK or d.chance(0.3):
        return _in_palettes(d, plain, axis)
    plain.data = small_weights.as_in_blocks(plain.data, BLOCK)
    return replace(plain, stored={"name": "blocks"}, stand_in=plain)


def _packed(plain, bits):
    data = small_weights.fields(plain.data, bits).view(np.int8)
    stored = {"type": getattr(schema.TensorType, f"INT{bits}")}
    return replace(plain, data=data, stored=stored, stand_in=plain.stand_in or plain)


def _in_palettes(d, plain, axis):
    """Of one palette, each channel takes all, or a few entries of its own."""
    palette = d.rng.choice(plain.data.ravel(), d.one_of(2, 4, 7, 16, 16, 60))
    own = np.indices(plain.shape)[axis] * d.one_of(0, 3)
    plain.data = palette[(own + d.rng.integers(0, d.one_of(4, 16, 60), plain.shape)) % len(palette)]
    return replace(plain, stored={"name": "weights"}, stand_in=plain)


def _as_litert_has_them(weights):
    """Of a dense layer on int8. Where Micro lacks their type, no int8 may stand in for it."""
    stored = weights.stored.get("type")
    if stored == schema.TensorType.INT2 or (stored and np.size(weights.scale) > 1):
        return replace(weights, stand_in=None)
    return weights


def _float_weights(d, shape, axis, depth, may_be_packed):
    size = 2 / math.sqrt(depth)
    plain = d.filled(Value(shape, "float32"), (-size, size))
    match d.one_of(*["plain"] * 8, "float16", "hybrid", "sparse", "input", "small", "small"):
        case "float16":
            return _expanded(d, "DEQUANTIZE", Value(shape, "float16", data=np.float16(plain.data)))
        case "hybrid":
            is_packed = may_be_packed and d.chance(0.5)
            scale, within = (size / 7, (-8, 7)) if is_packed else (size / 127, None)
            whole = d.filled(Value(shape, "int8", np.float32(scale), channel_axis=axis), within)
            whole.stand_in = Value(shape, "float32", data=np.float32(whole.data * whole.scale))
            return _packed(whole, 4) if is_packed else whole
        case "small" if may_be_packed:
            return small_floats(d, plain, axis)
        case "sparse" if len(shape) == 2:
            return _sparse(d, plain.data * (d.rng.random(shape) < 0.5))
        case "input" if d.takes_inputs:
            return d.fed(Value(shape, "float32"), (-size, size))
    return plain


def _expanded(d, name, stored, reference=by_litert):
    weights = d.apply(
        name, [stored], Value(stored.shape, "float32"), reference=reference, is_exact=True
    )
    d.values.remove(weights)
    return weights


def _sparse(d, matrix):
    rows, columns = np.nonzero(matrix)
    require(len(rows))
    ends = np.cumsum(np.bincount(rows, minlength=len(matrix)))
    compressed = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT([0, *ends.tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Int32Vector,
        arrayIndices=schema.Int32VectorT(columns.tolist()),
    )
    axes = [schema.DimensionMetadataT(denseSize=len(matrix)), compressed]
    stored = {"sparsity": schema.SparsityParametersT([0, 1], [], axes)}
    sparse = Value(matrix.shape, "float32", data=matrix[rows, columns], stored=stored)
    return _expanded(d, "DENSIFY", sparse, lambda *_: [np.stack([matrix] * RUNS)])
