"""Import rules for LSTMs and plain recurrent cells over a sequence, in one direction or both."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tflite import ActivationFunctionType

from snugnet.graph.graph import Node
from snugnet.graph.structure import View, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Operation, Rule
from snugnet.importers.tflite.recurrent_inputs import dense, state, weights
from snugnet.ops.activation import Clamp
from snugnet.ops.concatenate import concatenation_along
from snugnet.ops.curves import Logistic, Tanh
from snugnet.ops.recurrent.cells import Activation, Gate, Lstm, Projection, Rnn
from snugnet.ops.recurrent.integer_lstm import GATE_SUM, IntegerLstm
from snugnet.ops.recurrent.recurrence import Carried, Cell, Recurrence

_GATES = {
    "input": (1, 5, 9, 12),
    "forget": (2, 6, 10, 13),
    "candidate": (3, 7, None, 14),
    "output": (4, 8, 11, 15),
}
"""Where a gate's input weights, recurrent weights, peephole and bias are among the inputs."""
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL, _LAYER_NORM = range(16, 21)
_CELL_SCALES = (2.0**-24, 1.0)

_Direction = tuple[Cell, list[tuple[Tensor, int]]]
"""A cell, and each of its variable tensors with the units of one item."""
_CellReader = Callable[[Operation], _Direction]


def sequence_lstm(op: Operation) -> list[Node]:
    if any(op.inputs[_LAYER_NORM:]):
        raise NotSupportedError("layer normalization inside an LSTM is not supported")
    if op.options.get("DiagonalRecurrentTensors"):
        raise NotSupportedError("diagonal recurrent weights are not supported")
    return _one_way(op, _lstm, op.output)[0]


def sequence_rnn(op: Operation) -> list[Node]:
    return _one_way(op, _rnn, op.output)[0]


def bidirectional_lstm(op: Operation) -> list[Node]:
    inputs = op.inputs
    return _both_ways(
        op, _lstm, inputs[1:18] + inputs[35:37], inputs[18:35] + inputs[37:39], inputs[39:]
    )


def bidirectional_rnn(op: Operation) -> list[Node]:
    return _both_ways(op, _rnn, op.inputs[1:5], op.inputs[5:9], op.inputs[9:])


def _both_ways(op: Operation, read: _CellReader, *groups: tuple[Tensor | None, ...]) -> list[Node]:
    """The groups of inputs are the forward cell's, the backward cell's, and the auxiliary ones."""
    *directions, auxiliary = groups
    is_merged = bool(op.options.get("MergeOutputs"))
    if any(auxiliary):
        raise NotSupportedError("an auxiliary input is not supported")
    if len(op.outputs) != 2 - is_merged:
        raise MalformedError(f"there are {len(op.outputs)} outputs")

    nodes, halves = [], []
    for number, inputs in enumerate(directions):
        one = replace(op, inputs=(op.input(0), *inputs))
        output = None if is_merged else op.outputs[number]
        more, half = _one_way(one, read, output, is_reversed=number == 1)
        nodes += more
        halves.append(half)
    if is_merged:
        op.expect_output_shape((*op.input(0).shape[:2], sum(half.shape[2] for half in halves)))
        nodes.append(op.node(concatenation_along(2, op.output.shape), *halves))
    return nodes


def _one_way(
    op: Operation, read: _CellReader, output: Tensor | None, *, is_reversed: bool = False
) -> tuple[list[Node], Tensor]:
    """The nodes, and the hidden states that they give: `output`, or else a new tensor."""
    source = op.input(0, rank=3)
    if output is not None:
        op = replace(op, outputs=(output,))
    op.expect_one_type(source)
    cell, variables = read(op)

    shape = (*source.shape[:2], variables[0][1])
    if output is not None:
        op.expect_output_shape(shape)
    history = output or replace(op.output, shape=shape)

    before, after, carried = [], [], []
    for variable, units in variables:
        before.append(reshaped(variable, (_batch(op), units), op.origin))
        carried.append(Carried(before[-1].output, replace(before[-1].output)))
        after.append(op.node(View(), carried[-1].final, output=replace(variable)))
        op.updates[variable] = after[-1].output

    is_time_major = bool(op.options.get("TimeMajor"))
    recurrence = Recurrence(cell, source, tuple(carried), history, is_time_major, is_reversed)
    return [*before, *recurrence.nodes(op.origin), *after], history


def _batch(op: Operation) -> int:
    return op.input(0).shape[bool(op.options.get("TimeMajor"))]


def _rnn(op: Operation) -> _Direction:
    source, units = op.input(0), op.input(1, rank=2).shape[0]
    op.expect_one_type(source, quantized=())
    hidden = state(op, 4, (_batch(op), units), "float32")
    gate = Gate(
        dense(op, source, hidden, (units, source.shape[2]), 1, 3),
        dense(op, hidden, hidden, (units, units), 2),
    )
    return Rnn(gate, _activation(op)), [(hidden, units)]


def _lstm(op: Operation) -> _Direction:
    source = op.input(0)
    units, width = op.input(_GATES["output"][1], rank=2).shape
    hidden = state(op, _HIDDEN, (_batch(op), width), source.dtype.name)
    cell = state(op, _CELL, (_batch(op), units), "float32" if source.is_float else "int16")
    total = hidden if source.is_float else GATE_SUM

    gates = {
        role: Gate(
            dense(op, source, total, (units, source.shape[2]), of_input, bias),
            dense(op, hidden, total, (units, width), of_hidden),
            _peephole(op, peephole, units),
        )
        for role, (of_input, of_hidden, peephole, bias) in _GATES.items()
        if role != "input" or op.optional_input(of_input)
    }

    projection = None
    if op.optional_input(_PROJECTION):
        layer = dense(op, hidden, hidden, (width, units), _PROJECTION, _PROJECTION_BIAS)
        projection = Projection(layer, _limiter(op, "ProjClip"))
    elif width != units:
        raise MalformedError("its recurrent weights are not square, and it has no projection")

    variables = [(hidden, width), (cell, units)]
    if source.is_float:
        curve, limit = _activation(op), _limiter(op, "CellClip")
        return Lstm(gates, Logistic().of_float, curve, curve, limit, projection), variables

    if projection or "input" not in gates or any(gate.peephole for gate in gates.values()):
        raise NotSupportedError("a projection, peepholes and coupled gates need a float LSTM")
    if op.options.get("FusedActivationFunction") != ActivationFunctionType.TANH:
        raise NotSupportedError("an activation other than tanh needs a float LSTM")
    if len(op.intermediates) > 5:
        raise NotSupportedError("an LSTM with 8-bit gates is not supported")
    if not _CELL_SCALES[0] <= cell.scale <= _CELL_SCALES[1]:
        raise MalformedError(f"its cell state has the scale {cell.scale}")
    op.expect_modest_factor(lambda: 2**-30 / hidden.scale, bits=30)
    return IntegerLstm(gates, hidden, cell, _limit(op, "CellClip")), variables


def _peephole(op: Operation, position: int | None, units: int) -> Tensor | None:
    if position is None or op.optional_input(position) is None:
        return None
    tensor = weights(op, position, (units,), "float32" if op.output.is_float else "int16")
    if tensor.quantization is None or tensor.data is None:
        return tensor
    values = tensor.data.astype(np.float32) * tensor.quantization.scales
    return Tensor(tensor.name, tensor.shape, values.dtype, data=values)


def _activation(op: Operation) -> Activation:
    if op.options.get("FusedActivationFunction") == ActivationFunctionType.TANH:
        return Tanh().of_float
    clamp = op.clamp()
    return lambda x: clamp.apply(x, op.output)


def _limit(op: Operation, option: str) -> float:
    limit: float = op.options.get(option, 0)
    return limit if limit > 0 else math.inf


def _limiter(op: Operation, option: str) -> Activation:
    limit = _limit(op, option)
    return lambda x: Clamp(-limit, limit).apply(x, op.output)


RULES = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Rule(
        bidirectional_lstm, ("float32",), "No auxiliary input.", has_several_outputs=True
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": Rule(
        bidirectional_rnn, ("float32",), "No auxiliary input.", has_several_outputs=True
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Rule(
        sequence_lstm,
        ("float32", "int8", "int16"),
        "No layer norm; peepholes, a projection and coupled gates only in float32.",
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Rule(sequence_rnn, ("float32",)),
}
