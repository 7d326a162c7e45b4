"""Operators that keep state in variable tensors."""

import math

import numpy as np

from fuzz.tflite_graphs.drawing import require, step
from fuzz.tflite_graphs.moves import move
from fuzz.tflite_graphs.records import Value
from fuzz.tflite_graphs.references import by_litert, by_micro
from fuzz.tflite_graphs.weights import draw_layer, small_floats, small_integers
from support.models import ACTIVATIONS, limits


def _with_rank(d, x, rank):
    require(x.rank >= 2)
    shape = (*[1] * (rank - 2), math.prod(x.shape[:-1]), x.shape[-1])
    x = x if x.rank == rank else move(d, "RESHAPE", [x, d.integers(shape)], x, shape)
    require(math.prod(x.shape[:-1]) <= 40 and x.shape[-1] <= 64 and np.abs(x.real).max() < 30)
    return x


def _variable(x, shape, dtype=None, scale=None, zero_point=0):
    if not x.is_quantized:
        return Value(shape, "float32", is_variable=True)
    return Value(shape, dtype or x.dtype, scale, zero_point, is_variable=True)


def _matrix(d, x, *shape, dtype="int8", is_small=False):
    size = 0.7 / math.sqrt(shape[-1])
    if not x.is_quantized:
        plain = d.filled(Value(shape, "float32"), (-size, size))
        return small_floats(d, plain) if is_small else plain
    if is_small and dtype == "int8":
        return small_integers(d, Value(shape, dtype, size * d.between(0.5, 2) / 127))
    most = limits(dtype)[1]
    within = (-most, most) if d.chance(0.9) else None  # Converters leave out the least value.
    return d.filled(Value(shape, dtype, size * d.between(0.5, 2) / most), within)


def _bias(d, source, weights, dtype=None):
    real = d.noise(weights.shape[:1], "float32")
    if not source.is_quantized:
        return Value(real.shape, "float32", data=real)
    scale = source.scale * weights.scale
    dtype = dtype or ("int64" if source.dtype == "int16" else "int32")
    return Value(real.shape, dtype, scale, data=(real / scale).clip(-1e9, 1e9).astype(dtype))


def _lstm_inputs(d, x, batch, units, has_extras=False):
    """The seventeen weights, and the two states."""
    peeks, is_coupled, projects = (has_extras and d.chance(0.5) for _ in range(3))
    width = d.one_of(1, 3) if projects else units
    is_small = d.chance(0.3)
    of_input = [_matrix(d, x, units, x.shape[2], is_small=is_small) for _ in range(4)]
    of_hidden = [_matrix(d, x, units, width, is_small=is_small) for _ in range(4)]
    peepholes = [_matrix(d, x, units) if peeks else None for _ in range(3)]
    biases = [_bias(d, x, weights) for weights in of_input]
    if is_coupled:
        of_input[0] = of_hidden[0] = peepholes[0] = biases[0] = None
    projection = _matrix(d, x, width, units) if projects else None

    coding = d.coded((), x.dtype, 1)
    hidden = _variable(x, (batch, width), None, coding.scale, coding.zero_point)
    cell = _variable(x, (batch, units), "int16", 2.0 ** -d.random.randint(9, 14))
    projection_bias = projection and _bias(d, x, projection)
    return [*of_input, *of_hidden, *peepholes, *biases, projection, projection_bias], [hidden, cell]


def _rnn_inputs(d, x, batch, units):
    weights = [_matrix(d, x, units, x.shape[2]), _matrix(d, x, units, units)]
    return [*weights, _bias(d, x, weights[0]), _variable(x, (batch, units))]


@step("float32 int8 int16", weight=2)
def lstm(d, x):
    x, time_major = _with_rank(d, x, 3), d.chance(0.3)
    has_extras = x.dtype == "float32" and d.chance(0.5)
    weights, states = _lstm_inputs(d, x, x.shape[time_major], d.one_of(1, 3, 8, 9, 21), has_extras)
    options = {
        "fusedActivationFunction": ACTIVATIONS["tanh"],
        "cellClip": d.one_of(0.0, 0.8, 10.0),
        "timeMajor": time_major,
    }
    return d.apply(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights, *states, *[None] * 4],
        states[0].like((*x.shape[:2], states[0].shape[1])),
        "UnidirectionalSequenceLSTMOptions",
        options,
        reference=by_litert if has_extras else by_micro,
    )


@step("float32")
def other_sequences(d, x):
    x, time_major, units = _with_rank(d, x, 3), d.chance(0.5), d.one_of(1, 4, 5)
    batch, kind = x.shape[time_major], d.one_of("RNN", "LSTM", None)
    options = {"fusedActivationFunction": ACTIVATIONS["tanh"], "timeMajor": time_major}
    if kind is None:
        inputs, y = [x, *_rnn_inputs(d, x, batch, units)], x.like((*x.shape[:2], units))
        return d.apply("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, y, "SequenceRNNOptions", options)

    if kind == "RNN":
        inputs = [*_rnn_inputs(d, x, batch, units), *_rnn_inputs(d, x, batch, units), *[None] * 3]
    else:
        (forward, first), (backward, second) = (_lstm_inputs(d, x, batch, units) for _ in "ab")
        inputs = [*forward, *backward, *first, *second, *[None] * 9]

    # LiteRT misplaces the later items of a merged output unless time is the major axis.
    options["mergeOutputs"] = time_major and d.chance(0.5)
    widths = [2 * units] if options["mergeOutputs"] else [units, units]
    outputs = [x.like((*x.shape[:2], width)) for width in widths]
    name, table = f"BIDIRECTIONAL_SEQUENCE_{kind}", f"BidirectionalSequence{kind}Options"
    return d.apply(name, [x, *inputs], outputs, table, options)


@step("float32 int8")
def svdf(d, x):
    x, units, rank, length = (
        _with_rank(d, x, 2),
        d.one_of(1, 3, 2, 8, 22),
        d.one_of(1, 2),
        d.one_of(1, 3, 6),
    )
    (batch, depth), filters = x.shape, units * rank
    state_type = d.one_of("int8", "int16", "int16")
    coding = d.coded((), state_type, np.abs(x.real).max() * 2)
    memory = _variable(x, (batch, filters * length), state_type, coding.scale)
    of_time = _matrix(d, x, filters, length, dtype=state_type)

    bias = _bias(d, memory, of_time.like((units,)), "int32")
    inputs = [x, _matrix(d, x, filters, depth, is_small=d.chance(0.3)), of_time, bias, memory]
    y = d.coded((batch, units), x.dtype, np.abs(x.real).max() + 2)
    options = {"rank": rank, "fusedActivationFunction": d.one_of(0, 1)}

    def with_activation(operator, arrays):
        """Micro leaves out that of an integer SVDF."""
        (result,) = by_micro(operator, arrays)
        return [result.clip(min=y.zero_point) if options["fusedActivationFunction"] else result]

    return d.apply("SVDF", inputs, y, "SVDFOptions", options, reference=with_activation)


@step("int8")
def unrolled_steps(d, x):
    """Dense layers with the same weights."""
    require(16 <= x.size <= 600)
    channels = d.one_of(1, 6, 11, 53)
    weights, bias, y = draw_layer(d, x, (channels, x.size), 0, (1, channels))
    for _ in range(3):
        inputs, result = [x, weights, bias], y.like(y.shape)
        d.apply("FULLY_CONNECTED", inputs, result, "FullyConnectedOptions", d.activation())
    return result


@step("int8")
def circular_buffer(d, x):
    require(x.size <= 400)
    shape = (1, 1, x.size // x.shape[-1], x.shape[-1]) if x.rank else (1, 1, 1, 1)
    x = move(d, "RESHAPE", [x, d.integers(shape)], x, shape)
    history = x.like((1, d.one_of(2, 3, 5), *shape[2:]))
    history.stored = {"isVariable": True}
    return d.apply("CUSTOM:CIRCULAR_BUFFER", [x], history, custom={"cycles_max": 1})
