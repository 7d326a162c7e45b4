"""Recurrent layers over (batch, time, channels), with their gates in PyTorch's order.

The weights are (gates * units, channels) and (gates * units, units). Each layer gives the hidden
state after every step, and then its last states. A state that is not given starts as zeros.
"""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.numerics.float_curves import logistic, tanh
from snugnet.ops.compose.movement import slice_axes
from snugnet.ops.recurrent.cells import Gru, Lstm, Rnn
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.recurrence import Cell, Recurrence
from snugnet.ops.recurrent.scope import Gate
from snugnet.sketch import checks
from snugnet.sketch.builder import FLOAT, SketchBuilder
from snugnet.sketch.operators.weights import check_channel_scales, weights_for
from snugnet.sketch.operators.windows import expect_axes
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError, UnsupportedError

_LSTM_ROLES = ("input", "forget", "candidate", "output")


def rnn(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    recurrent_weights: Operand,
    bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    reverse: bool = False,
) -> Sequence[Tensor]:
    """Its activation is `tanh`."""
    (gate,) = _gates(g, x, 1, (weights, bias), (recurrent_weights, None))
    return _run(g, Rnn(gate, tanh), x, [hidden], reverse)


def gru(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    recurrent_weights: Operand,
    bias: Operand | None = None,
    recurrent_bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    reverse: bool = False,
) -> Sequence[Tensor]:
    """The gates are reset, update and candidate. The reset scales the recurrent bias too."""
    reset, update, candidate = _gates(g, x, 3, (weights, bias), (recurrent_weights, recurrent_bias))
    cell = Gru(update, reset, candidate, logistic, tanh, resets_product=True)
    return _run(g, cell, x, [hidden], reverse)


def lstm(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    recurrent_weights: Operand,
    bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    cell: Operand | None = None,
    reverse: bool = False,
) -> Sequence[Tensor]:
    """The gates are input, forget, candidate and output."""
    gates = _gates(g, x, 4, (weights, bias), (recurrent_weights, None))
    by_role = dict(zip(_LSTM_ROLES, gates, strict=True))
    return _run(g, Lstm(by_role, logistic, tanh, tanh), x, [hidden, cell], reverse)


def _gates(
    g: SketchBuilder, x: SketchTensor, count: int, *given: tuple[Operand, Operand | None]
) -> list[Gate]:
    """The weights and the bias of the input come first, and then those of the hidden state."""
    *_, channels = expect_axes("input", source := g.floats(x)[0], "batch", "time", "channels")
    if source.dtype != FLOAT:
        raise UnsupportedError(f"it takes float32, not {source.dtype}. Cast it first.")
    matrices = [weights_for(g, source, matrix) for matrix, _ in given]
    _, units = expect_axes("recurrent weights", matrices[1], "gates * units", "units")

    def layers(matrix: Tensor, offsets: Operand | None, depth: int) -> list[Dense]:
        _expect_shape("weights", matrix, count * units, depth)
        check_channel_scales(matrix, count * units)
        bias = None if offsets is None else g.floats(x, offsets)[1]
        if bias is not None:
            _expect_shape("bias", bias, count * units)
        if not matrix.is_float and (matrix.data is None or (bias and bias.data is None)):
            raise UnsupportedError("quantized weights and their bias must be constant.")
        blocks = (range(gate * units, (gate + 1) * units) for gate in range(count))
        return [
            Dense(source, _rows(g, matrix, b), bias and _rows(g, bias, b), source) for b in blocks
        ]

    of_input, of_hidden = map(layers, matrices, (bias for _, bias in given), (channels, units))
    return list(map(Gate, of_input, of_hidden))


def _rows(g: SketchBuilder, tensor: Tensor, rows: range) -> Tensor:
    block, own = slice_axes(g, tensor, {0: rows}), tensor.quantization
    if own is None or len(own.scales) == 1:
        return block
    return replace(block, quantization=Quantization(own.scales[rows], own.zero_points))


def _run(
    g: SketchBuilder, cell: Cell, x: SketchTensor, initial: Sequence[Operand | None], reverse: bool
) -> list[Tensor]:
    source, states = g.value(x), [None if s is None else g.floats(x, s)[1] for s in initial]
    for state in filter(None, states):
        _expect_shape("state", state, source.shape[0], cell.states()[0].count)
    layer = Recurrence(cell, source, tuple(states), False, checks.flag("reverse", reverse))
    *finals, history = layer.add_to(g)
    return [history, *finals]


def _expect_shape(role: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise InputError(f"the {role} must be shaped {shape}, not {tensor.shape}.")
