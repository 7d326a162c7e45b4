"""Import rules for LSTM, GRU and RNN. Each direction is one loop over the sequence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

from onnx import defs

from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.onnx.moves import picked, stacked
from snugnet.importers.onnx.operation import CALLED_OPSET, Imported, OnnxOp, OnnxRule
from snugnet.importers.onnx.operators.recurrent_integers import (
    Direction,
    fine_cells,
    fine_finals,
    fine_initial,
)
from snugnet.importers.onnx.types import FLOAT
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.numerics import float_curves
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.activations import LeakyRelu, Logistic, Tanh
from snugnet.ops.recurrent.cells import Activation, Gru, Lstm, Rnn
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.recurrence import Cell, Recurrence
from snugnet.ops.recurrent.scope import Gate
from snugnet.support.text import brief

_WEIGHTS, _RECURRENT_WEIGHTS, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_IN_INTEGERS = "In integers where `snugnet quantize` has marked it"
_LSTM_ROLES = ("input", "output", "forget", "candidate")

_FUNCTIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (arithmetic.elu, (1,)),
    "hardsigmoid": (arithmetic.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: LeakyRelu(alpha).of_float(x), (0.01,)),
    "relu": (lambda x: maximum(x, 0), ()),
    "scaledtanh": (lambda x, alpha, beta: Tanh().of_float(x * beta) * alpha, (1, 1)),
    "sigmoid": (Logistic().of_float, ()),
    "softplus": (float_curves.softplus, ()),
    "softsign": (lambda x: x / (arithmetic.absolute(x) + 1), ()),
    "tanh": (Tanh().of_float, ()),
    "thresholdedrelu": (lambda x, alpha: select(x > alpha, x, 0), (1,)),
}
"""Each activation, with the defaults of its alpha and beta if it takes them."""


@dataclass(frozen=True)
class _Kind:
    gates: int
    states: int
    activations: tuple[str, ...]
    cell: Callable[[OnnxOp, Sequence[Gate], Sequence[Activation], int], Cell]
    """The last argument is the direction's number."""


def _rnn(
    op: OnnxOp, gates: Sequence[Gate], functions: Sequence[Activation], direction: int
) -> Cell:
    return Rnn(gates[0], _clipping(op, functions[0]))


def _gru(
    op: OnnxOp, gates: Sequence[Gate], functions: Sequence[Activation], direction: int
) -> Cell:
    (update, reset, candidate), (first, second) = gates, (_clipping(op, f) for f in functions)
    return Gru(update, reset, candidate, first, second, bool(op.attributes["linear_before_reset"]))


def _lstm(
    op: OnnxOp, gates: Sequence[Gate], functions: Sequence[Activation], direction: int
) -> Cell:
    by_role = dict(zip(_LSTM_ROLES, gates, strict=True))
    if op.attributes["input_forget"]:
        del by_role["forget"]

    # As in ONNX Runtime, the clip bounds the gates' sums and not the cell state.
    first, second = (_clipping(op, function) for function in functions[:2])
    blocks = map(op.net.numbers, _blocks(op, _PEEPHOLES, direction))
    peepholes = dict(zip(_LSTM_ROLES, blocks, strict=False))
    return Lstm(by_role, first, second, functions[2], peepholes=peepholes)


def _recurrent(kind: _Kind, op: OnnxOp) -> Imported:
    net, directions = op.net, _IS_REVERSED.get(op.attributes["direction"])
    if directions is None:
        raise MalformedError(f"there is no direction {brief(op.attributes['direction'])}")
    _check_shapes(op, kind, len(directions))

    # Time and batch stay in the order in which they are stored.
    sequence = _time_first(op, op.input())
    axes = sequence.with_last(2)
    given, functions = op.optional_input(_LENGTHS), _activations(op, kind, len(directions))
    lengths = None if given is None else net.numbers(given)
    parts = [_direction(op, kind, number) for number in range(len(directions))]
    fine = fine_cells(op, sequence, parts) if _is_usual(op, kind) else None
    source = net.arranged(sequence, axes) if fine else net.numbers(sequence, axes)

    histories, states = [], []
    for number, (part, is_reversed) in enumerate(zip(parts, directions, strict=True)):
        cell: Cell
        if fine:
            cell, initial = fine[number], fine_initial(op, fine[number], part)
        else:
            cell = kind.cell(op, _gates(op, source, part), functions[number], number)
            initial = tuple(net.numbers(value) if value else None for value in part.initial)

        loop = Recurrence(cell, source, initial, axes[0] == 0, is_reversed, op.wants(0), lengths)
        results = loop.add_to(net)
        last = results[: len(initial)]
        histories += [Value(history, axes, FLOAT) for history in results[len(initial) :]]
        states.append(fine_finals(op, last) if fine else list(map(Value.of, last)))

    # Exporters go on to merge the directions with the units, so these are stored side by side.
    order = (1, 0, 2, 3) if op.attributes.get("layout") else (0, 2, 1, 3)
    everything = stacked(net, histories, 2).transposed(order) if histories else None
    finals = (_time_first(op, stacked(net, parts, 0)) for parts in zip(*states, strict=True))
    return [everything, *finals, None][: len(op.node.output)]


def _time_first(op: OnnxOp, value: Value) -> Value:
    """Between the node's layout and the default one, either way."""
    return value.transposed((1, 0, 2)) if op.attributes.get("layout") else value


def _check_shapes(op: OnnxOp, kind: _Kind, directions: int) -> None:
    if op.input().rank != 3 or op.input(_RECURRENT_WEIGHTS).rank != 3:
        raise MalformedError("its input and weights must have three axes")
    _, batch, depth = _time_first(op, op.input()).shape
    units = op.attributes.get("hidden_size", op.input(_RECURRENT_WEIGHTS).shape[2])
    state = (
        (batch, directions, units) if op.attributes.get("layout") else (directions, batch, units)
    )
    shapes: dict[int, Shape] = {
        _WEIGHTS: (directions, kind.gates * units, depth),
        _RECURRENT_WEIGHTS: (directions, kind.gates * units, units),
        _BIAS: (directions, 2 * kind.gates * units),
        _LENGTHS: (batch,),
        _HIDDEN: state,
        _CELL: state,
        _PEEPHOLES: (directions, 3 * units),
    }
    for position, shape in shapes.items():
        if (value := op.optional_input(position)) and value.shape != shape:
            name = brief(value.name)
            raise MalformedError(f"{name} has the shape {[*value.shape]}, not {[*shape]}")


def _is_usual(op: OnnxOp, kind: _Kind) -> bool:
    """Whether the layer has none of the options that only the float cells have."""
    names = op.attributes.get("activations", ())
    return not (
        any(name != usual for name, usual in zip(names, cycle(kind.activations)))
        or "clip" in op.attributes
        or op.attributes.get("input_forget")
        or any(map(op.optional_input, (_LENGTHS, _PEEPHOLES)))
    )


def _direction(op: OnnxOp, kind: _Kind, number: int) -> Direction:
    return Direction(
        _blocks(op, _WEIGHTS, number) + _blocks(op, _RECURRENT_WEIGHTS, number),
        _blocks(op, _BIAS, number),
        [_initial(op, position, number) for position in (_HIDDEN, _CELL)[: kind.states]],
    )


def _initial(op: OnnxOp, position: int, direction: int) -> Value | None:
    value = op.optional_input(position)
    if value is None or (value.data is not None and not value.data.any()):
        return None
    return picked(op.net, _time_first(op, value), 0, direction)


def _blocks(op: OnnxOp, position: int, direction: int) -> list[Value]:
    """An input's blocks of one row for each unit."""
    if (value := op.optional_input(position)) is None:
        return []
    net, units = op.net, op.input(_RECURRENT_WEIGHTS).shape[2]
    count = value.shape[1] // units
    blocks = net.reshaped(value, (value.shape[0] * count, units, *value.shape[2:]))
    return [picked(net, blocks, 0, direction * count + k) for k in range(count)]


def _gates(op: OnnxOp, source: Tensor, part: Direction) -> list[Gate]:
    """Weights that come as int8 stay so."""
    matrices = part.int8_matrices() or list(map(op.net.numbers, part.matrices))
    biases: Sequence[Tensor | None] = [*map(op.net.numbers, part.biases)] or [None] * len(matrices)
    layers = [Dense(source, w, bias, source) for w, bias in zip(matrices, biases, strict=True)]
    layers = part.as_stored(layers)
    count = len(layers) // 2
    return [Gate(layers[k], layers[count + k]) for k in range(count)]


def _activations(op: OnnxOp, kind: _Kind, directions: int) -> list[list[Activation]]:
    """For each direction. The functions that take an alpha or a beta use those up in order."""
    each = len(kind.activations)
    names = op.attributes.get("activations") or kind.activations * directions
    if len(names) < each * directions:
        raise MalformedError(f"it names {len(names)} activations, not {each * directions}")
    supplies = [iter(op.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]

    def activation(name: str) -> Activation:
        if name.lower() not in _FUNCTIONS:
            raise NotSupportedError(f"the activation {brief(name)} is not supported")
        function, defaults = _FUNCTIONS[name.lower()]
        numbers = [next(given, default) for given, default in zip(supplies, defaults, strict=False)]
        return lambda x: function(x, *numbers)

    return [list(map(activation, names[k * each : (k + 1) * each])) for k in range(directions)]


def _clipping(op: OnnxOp, function: Activation) -> Activation:
    limit = op.attributes.get("clip", math.inf)
    if not limit > 0:
        raise MalformedError(f"its clip is {limit}")
    return function if limit == math.inf else lambda x: function(minimum(maximum(x, -limit), limit))


_LSTM = _Kind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm)


def dynamic_lstm(op: OnnxOp) -> Imported:
    """An LSTM's inputs with the matrices transposed, then a scale and a zero point for each."""
    items = list(op.items[: _PEEPHOLES + 1])
    for position, first in ((_WEIGHTS, _PEEPHOLES + 1), (_RECURRENT_WEIGHTS, _PEEPHOLES + 3)):
        whole, scale, zero_point = op.input(position), op.input(first), op.input(first + 1)
        shape = (whole.shape[0], 1, scale.count // whole.shape[0])
        real = op.cast(whole, FLOAT)
        zero = op.cast(op.net.reshaped(zero_point, shape), FLOAT)
        real = op.call("Mul", op.call("Sub", real, zero), op.net.reshaped(scale, shape))
        items[position] = real.transposed((0, 2, 1))
    return _recurrent(_LSTM, replace(op, items=items, schema=defs.get_schema("LSTM", CALLED_OPSET)))


RULES = {
    "com.microsoft::DynamicQuantizeLSTM": OnnxRule(
        dynamic_lstm, "In float32 throughout, without onnxruntime's rounding of the inputs"
    ),
    "GRU": OnnxRule(partial(_recurrent, _Kind(3, 1, ("Sigmoid", "Tanh"), _gru)), _IN_INTEGERS),
    "LSTM": OnnxRule(partial(_recurrent, _LSTM), _IN_INTEGERS),
    "RNN": OnnxRule(partial(_recurrent, _Kind(1, 1, ("Tanh",), _rnn)), _IN_INTEGERS),
}
