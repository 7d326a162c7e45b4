"""Import rules for LSTMs and plain recurrent cells over a sequence, in one direction or both."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.recurrent_inputs import dense, state, weights
from snugnet.importers.tflite.requantizing import requantizing_results
from snugnet.importers.tflite.types import FLOAT, SIGNED
from snugnet.numerics.activation import Clamp
from snugnet.ops.elementwise.activations import Logistic, Tanh
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.recurrent.cells import Activation, Lstm, Projection, Rnn
from snugnet.ops.recurrent.integer_lstm import GATE_SUM, IntegerLstm, is_binary_scale
from snugnet.ops.recurrent.recurrence import Cell, Recurrence
from snugnet.ops.recurrent.scope import Gate
from snugnet.support.tflite_schema import schema

_GATES = {
    "input": (1, 5, 9, 12),
    "forget": (2, 6, 10, 13),
    "candidate": (3, 7, None, 14),
    "output": (4, 8, 11, 15),
}
"""Where a gate's input weights, recurrent weights, peephole and bias are among the inputs."""
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL, _LAYER_NORM = range(16, 21)
_CELL_SCALES = (2.0**-24, 1.0)

_Direction = tuple[Cell, list[Tensor]]
"""A cell, and the variable tensors that hold its state."""
_CellReader = Callable[[TfliteOp], _Direction]


def sequence_lstm(op: TfliteOp) -> list[Tensor]:
    if any(op.inputs[_LAYER_NORM:]):
        raise NotSupportedError("layer normalization inside an LSTM is not supported")
    if op.options.get("DiagonalRecurrentTensors"):
        raise NotSupportedError("diagonal recurrent weights are not supported")
    return [_one_way(op, _lstm)]


def sequence_rnn(op: TfliteOp) -> Tensor:
    return _one_way(op, _rnn)


def bidirectional_lstm(op: TfliteOp) -> list[Tensor]:
    inputs = op.inputs
    return _both_ways(
        op, _lstm, inputs[1:18] + inputs[35:37], inputs[18:35] + inputs[37:39], inputs[39:]
    )


def bidirectional_rnn(op: TfliteOp) -> list[Tensor]:
    return _both_ways(op, _rnn, op.inputs[1:5], op.inputs[5:9], op.inputs[9:])


def _both_ways(op: TfliteOp, read: _CellReader, *groups: tuple[Tensor | None, ...]) -> list[Tensor]:
    """The groups of inputs are the forward cell's, the backward cell's, and the auxiliary ones."""
    *directions, auxiliary = groups
    is_merged = bool(op.options.get("MergeOutputs"))
    if any(auxiliary):
        raise NotSupportedError("an auxiliary input is not supported")
    if len(op.outputs) != 2 - is_merged:
        raise MalformedError(f"there are {len(op.outputs)} outputs")

    halves = []
    for number, inputs in enumerate(directions):
        output = op.outputs[0 if is_merged else number]
        one = replace(op, inputs=(op.input(0), *inputs), outputs=(output,))
        halves.append(_one_way(one, read, is_reversed=number == 1))
    if not is_merged:
        return halves
    if _batch(op) > 1 and not op.options.get("TimeMajor"):
        op.depart("LiteRT misplaces the later items of a batch in a merged output")
    return [op.add(Concatenate(2), *halves)]


def _one_way(op: TfliteOp, read: _CellReader, *, is_reversed: bool = False) -> Tensor:
    """Update the variables, and give the hidden state after every step."""
    g, source, batch = op.net, op.input(0, rank=3), _batch(op)
    op.expect_one_type(source, types=(*FLOAT, *SIGNED))
    cell, variables = read(op)
    initial = tuple(g.reshape(state, (batch, state.count // batch)) for state in variables)
    is_time_major = bool(op.options.get("TimeMajor"))
    *finals, history = Recurrence(cell, source, initial, is_time_major, is_reversed).add_to(g)
    for variable, final in zip(variables, finals, strict=True):
        op.updates[variable] = g.view(final, replace(variable))
    return history


def _batch(op: TfliteOp) -> int:
    return op.input(0).shape[bool(op.options.get("TimeMajor"))]


def _rnn(op: TfliteOp) -> _Direction:
    source, units = op.input(0), op.input(1, rank=2).shape[0]
    op.expect_one_type(source)
    hidden = state(op, 4, (_batch(op), units), "float32")
    gate = Gate(
        dense(op, source, hidden, (units, source.shape[2]), 1, 3),
        dense(op, hidden, hidden, (units, units), 2),
    )
    return Rnn(gate, _activation(op)), [hidden]


def _lstm(op: TfliteOp) -> _Direction:
    source = op.input(0)
    units, width = op.input(_GATES["output"][1], rank=2).shape
    hidden = state(op, _HIDDEN, (_batch(op), width), source.dtype.name)
    cell = state(op, _CELL, (_batch(op), units), "float32" if source.is_float else "int16")
    total = hidden if source.is_float else GATE_SUM

    gates = {
        role: Gate(
            dense(op, source, total, (units, source.shape[2]), of_input, bias),
            dense(op, hidden, total, (units, width), of_hidden),
        )
        for role, (of_input, of_hidden, _, bias) in _GATES.items()
        if role != "input" or op.optional_input(of_input)
    }
    peepholes = {role: found for role in gates if (found := _peephole(op, _GATES[role][2], units))}

    projection = None
    if op.optional_input(_PROJECTION):
        layer = dense(op, hidden, hidden, (width, units), _PROJECTION, _PROJECTION_BIAS)
        projection = Projection(layer, _limiter(op, "ProjClip"))
    elif width != units:
        raise MalformedError("its recurrent weights are not square, and it has no projection")

    variables = [hidden, cell]
    if source.is_float:
        curve, limit = _activation(op), _limiter(op, "CellClip")
        sigmoid = Logistic().of_float
        return Lstm(gates, sigmoid, curve, curve, limit, projection, peepholes), variables

    if projection or "input" not in gates or peepholes:
        raise NotSupportedError("a projection, peepholes and coupled gates need a float LSTM")
    if op.options.get("FusedActivationFunction") != schema.ActivationFunctionType.TANH:
        raise NotSupportedError("an activation other than tanh needs a float LSTM")
    if len(op.intermediates) > 5:
        raise NotSupportedError("an LSTM with 8-bit gates is not supported")
    if not _CELL_SCALES[0] <= cell.scale <= _CELL_SCALES[1]:
        raise MalformedError(f"its cell state has the scale {cell.scale}")
    op.expect_modest_factor(lambda: 2**-30 / hidden.scale, bits=30)
    if not is_binary_scale(cell.scale):
        op.depart("Micro takes the cell state's scale for the nearest power of two")
    return IntegerLstm(gates, hidden, cell, _limit(op, "CellClip")), variables


def _peephole(op: TfliteOp, position: int | None, units: int) -> Tensor | None:
    if position is None or op.optional_input(position) is None:
        return None
    tensor = weights(op, position, (units,), "float32" if op.output.is_float else "int16")
    if tensor.quantization is None or tensor.data is None:
        return tensor
    values = tensor.data.astype(np.float32) * tensor.quantization.scales
    return Tensor.constant(tensor.name, values)


def _activation(op: TfliteOp) -> Activation:
    if op.options.get("FusedActivationFunction") == schema.ActivationFunctionType.TANH:
        return Tanh().of_float
    clamp = op.clamp()
    return lambda x: clamp.apply(x, op.output)


def _limit(op: TfliteOp, option: str) -> float:
    limit: float = op.options.get(option, 0)
    return limit if limit > 0 else math.inf


def _limiter(op: TfliteOp, option: str) -> Activation:
    limit = _limit(op, option)
    return lambda x: Clamp(-limit, limit).apply(x, op.output)


RULES = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Rule(bidirectional_lstm, ("float32",), "No auxiliary input."),
    "BIDIRECTIONAL_SEQUENCE_RNN": Rule(bidirectional_rnn, ("float32",), "No auxiliary input."),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Rule(
        requantizing_results(sequence_lstm),
        ("float32", "int8", "int16"),
        "No layer norm; peepholes, a projection and coupled gates only in float32.",
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Rule(sequence_rnn, ("float32",)),
}
