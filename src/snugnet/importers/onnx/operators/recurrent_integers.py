"""When a recurrent layer between quantizers is computed in integers, and its states' forms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import StringStringEntryProto

from snugnet.graph.tensor import ElementType, Tensor
from snugnet.importers.onnx.lookahead import type_ahead
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.types import FLOAT, INT8, INT32
from snugnet.importers.onnx.value import Value
from snugnet.importers.onnx.weights import as_integers, for_floats
from snugnet.ir import Expr
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import DType
from snugnet.numerics.fixed_point import Scaling, rescale
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.recurrent import fine_cells as fine
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.scope import Gate

INTEGER_CELLS = StringStringEntryProto(key="snugnet.cells", value="integer")
"""In a node's metadata, it says that the integer cells were tried on real inputs.

The weights alone do not tell whether a recurrence grows those cells' errors beyond a step.
"""

FINEST_HIDDEN_STEP, FINEST_CELL_STEP = 2.0**-11, 2.0**-9
"""Of the results. On a finer grid, the integer cells could be more than a step off."""

_LARGEST_HIDDEN = 8
_SUMS = Tensor("sums", (), INT32)


@dataclass(frozen=True)
class Direction:
    matrices: Sequence[Value]
    """Each gate's weights of the input, and then each gate's of the hidden state."""
    biases: Sequence[Value]
    """One for each matrix, or none."""
    initial: Sequence[Value | None]
    """The hidden state, and an LSTM's cell state. None stands for zeros."""

    def int8_matrices(self) -> list[Tensor] | None:
        """If they are symmetric, and the biases are constant."""
        whole = [w for w in map(as_integers, self.matrices) if w and w.dtype == INT8]
        is_plain = len(whole) == len(self.matrices) and not any(w.zero_point for w in whole)
        return whole if is_plain and all(bias.data is not None for bias in self.biases) else None

    def as_stored(self, layers: Sequence[Dense]) -> list[Dense]:
        """The layer of each matrix, which stays as small as the file has it."""
        blocks = [None if m.data is None else for_floats(m)[1] for m in self.matrices]
        return [
            replace(layer, has_packed_weights=matrix.is_packed or bool(own), block_scales=own)
            for layer, matrix, own in zip(layers, self.matrices, blocks, strict=True)
        ]


def fine_cells(op: OnnxOp, source: Value, parts: Sequence[Direction]) -> list[fine.FineCell] | None:
    """A cell for each direction, if all can be integer."""
    if INTEGER_CELLS not in op.node.metadata_props:
        return None
    if not source.is_quantized or (shown := _hidden_type(op, source.shape[0])) is None:
        return None
    cells = [cell for part in parts if (cell := _cell(op, source, part, shown))]
    return cells if len(cells) == len(parts) else None


def _hidden_type(op: OnnxOp, steps: int) -> ElementType | None:
    """That of the first hidden result, if every result is about to be quantized coarsely enough."""
    types = {at: type_ahead(op.scope, name) for at, name in enumerate(op.node.output) if name}
    for position, own in types.items():
        finest = FINEST_CELL_STEP if position == 2 else FINEST_HIDDEN_STEP
        if own is None or own.quantization is None or own.quantization.scale < finest:
            return None
        if own.dtype != INT8 and steps > 1:
            return None  # A long memory multiplies the gates' errors beyond a step of int16.
    first = types.get(0) or types.get(1)
    return first if first and first.dtype == INT8 else None


def _cell(op: OnnxOp, source: Value, part: Direction, shown: ElementType) -> fine.FineCell | None:
    matrices, (hidden_reach, *cell_reach) = part.int8_matrices(), map(_reach, part.initial)
    if matrices is None or not hidden_reach <= _LARGEST_HIDDEN:
        return None

    # A step adds at most 1 to an LSTM's cell state.
    if cell_reach and not cell_reach[0] + source.shape[0] < fine.LARGEST_SUM:
        return None

    count = len(matrices) // 2
    hidden = fine.fixed_point("int16", 15 - math.ceil(math.log2(max(hidden_reach, 1))))
    sources = [source.stored] * count + [hidden] * count
    layers = [Dense(x, weights, None, _SUMS) for x, weights in zip(sources, matrices, strict=True)]
    layers = part.as_stored(layers)
    biases = {layer: layer.float_bias for layer in layers}
    biases |= {layer: np.asarray(b.data) for layer, b in zip(layers, part.biases, strict=False)}
    if not all(fine.fits_sums(layer, bias) for layer, bias in biases.items()):
        return None

    gates = [Gate(layers[k], layers[count + k]) for k in range(count)]
    common = gates, biases, Tensor("hidden", (), shown.dtype, shown.quantization)
    if op.node.op_type == "GRU":
        return fine.FineGru(*common, bool(op.attributes["linear_before_reset"]))
    return fine.FineLstm(*common) if cell_reach else fine.FineRnn(*common)


def _reach(value: Value | None) -> float:
    """The largest magnitude that an initial state can have."""
    if value is None:
        return 0
    if value.data is not None:
        return float(np.abs(value.data).max())
    if not value.is_quantized:
        return math.inf
    limits, stored = np.iinfo(value.stored.dtype), value.stored
    return max(limits.max - stored.zero_point, stored.zero_point - limits.min) * stored.scale


def fine_initial(op: OnnxOp, cell: fine.FineCell, part: Direction) -> tuple[Tensor | None, ...]:
    """No step reads the int8 state. A GRU's int32 is its hidden state again."""

    def stored(value: Value, state: Tensor) -> Tensor:
        if value.data is None:
            return _rescaled(
                op, op.net.arranged(value), ElementType(state.dtype, state.quantization)
            )
        limits = np.iinfo(state.dtype)
        steps = np.rint(value.data.astype(float) / state.scale).clip(limits.min, limits.max)
        return Tensor.constant(value.name, steps.astype(state.dtype))

    values = (None, part.initial[0], part.initial[-1])
    pairs = zip(values, cell.states(), strict=False)
    return tuple(stored(value, state) if value else None for value, state in pairs)


def fine_finals(op: OnnxOp, states: Sequence[Tensor]) -> list[Value]:
    """The last hidden state, and an LSTM's cell state if that is wanted."""
    finals = [states[1]]
    if op.wants(2) and (quantized := type_ahead(op.scope, op.node.output[2])):
        finals.append(_rescaled(op, states[2], quantized))
    return [Value(final, (0, 1), FLOAT) for final in finals]


def _rescaled(op: OnnxOp, source: Tensor, result: ElementType) -> Tensor:
    """`Requantize` has no int32 on either side."""
    coding = result.quantization
    assert coding is not None
    scaling = Scaling.nearest(source.scale / coding.scale)

    def steps(x: Expr) -> Expr:
        scaled = rescale(x.cast("int32") - source.zero_point, scaling.multiplier, scaling.shift)
        if result.dtype == INT32:
            return scaled
        return saturate(scaled + coding.zero_point, DType.of(result.dtype))

    return op.net.add(Formula("state", steps), source, like=result)
