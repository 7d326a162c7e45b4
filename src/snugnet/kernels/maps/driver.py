"""The driver for maps over lanes: an output element depends on the inputs' elements at its place.

Neighbouring axes merge where every operand steps evenly across both. The last axis that remains is
a line, and a micro-kernel takes the last two. So tensors of one shape are one line for each call,
and a per-channel operand makes a line of each pixel.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from snugnet.graph.boxes import strides_of
from snugnet.graph.graph import Node
from snugnet.ir import Expr
from snugnet.ir.expr import as_expr, const
from snugnet.ir.float16 import storable
from snugnet.ir.types import DType
from snugnet.kernels.kernel import RowFrame, RowKernel, first_taker
from snugnet.kernels.maps.addition import ByteAddition
from snugnet.kernels.maps.integers import integer_function
from snugnet.kernels.maps.micro_kernel import MapCall, MapFactory, MapMicroKernel
from snugnet.kernels.maps.problem import (
    ByteFunction,
    ByteTable,
    FloatConversion,
    LaneMap,
    MapOperand,
)
from snugnet.kernels.maps.product import ByteProduct
from snugnet.ops.elementwise.add import Add
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.formula import LookUp
from snugnet.ops.elementwise.multiply import Multiply
from snugnet.ops.elementwise.quantize import Dequantize, Quantize

_SHORT_LINE, _LONGEST_REPEAT = 16, 64


@dataclass(frozen=True)
class _Axis:
    extent: int
    strides: tuple[int, ...]
    """For each input, and then for the output."""
    spans_rows: bool = False
    """Whether the extent is for each row of a call."""

    def extent_for(self, rows: int) -> int:
        return self.extent * (rows if self.spans_rows else 1)


def map_kernel(factories: Sequence[MapFactory], node: Node) -> RowKernel | None:
    """No map takes scratch, so only the first micro-kernel that takes the layer is of use."""
    if not isinstance(node.operator, Elementwise) or not factories:
        return None
    grid, axes = _axes_of(node)
    repeats = _repeats(node, axes)
    if repeats > 1:
        *outer, lines, line = axes
        longer = tuple(repeats * step for step in lines.strides)
        lines = _Axis(lines.extent // repeats, longer, lines.spans_rows)
        axes = [*outer, lines, _Axis(repeats * line.extent, line.strides)]
    micro = first_taker(factories, _pose(node, node.operator, axes))

    def cycles(rows: int) -> float:
        length = axes[-1].extent_for(rows)
        return rows * node.output.row_elements / length * micro.cycles(length)

    return RowKernel(micro.name, lambda frame: _write(frame, micro, grid, axes, repeats), cycles)


def _axes_of(node: Node) -> tuple[list[_Axis], list[_Axis]]:
    """The axes that number the rows, and those of a call, which span its rows if they can."""
    shape, leading = node.output.shape, len(node.output.row_grid)
    shapes = [(*[1] * len(shape), *tensor.shape) for tensor in (*node.inputs, node.output)]

    def axis_at(number: int) -> _Axis:
        at = number - len(shape)
        return _Axis(shape[number], tuple(strides_of(s)[at] * (s[at] > 1) for s in shapes))

    axes = list(map(axis_at, range(len(shape))))
    grid, inner = _merged(axes[:leading]), _merged(axes[leading:])
    if len(grid) == 1:
        inner = _merged(inner, _Axis(1, grid[0].strides, spans_rows=True))
    return grid, inner or [_Axis(1, (1,) * len(shapes))]


def _merged(axes: Sequence[_Axis], *before: _Axis) -> list[_Axis]:
    merged = list(before)
    for axis in (axis for axis in axes if axis.extent > 1):
        if merged and merged[-1].strides == tuple(axis.extent * step for step in axis.strides):
            outer = merged.pop()
            merged.append(_Axis(outer.extent * axis.extent, axis.strides, outer.spans_rows))
        else:
            merged.append(axis)
    return merged


def _repeats(node: Node, axes: Sequence[_Axis]) -> int:
    """How many short lines make one, if the constants that they share are repeated to match."""
    length = axes[-1].extent
    if len(axes) < 2 or length >= _SHORT_LINE or not all(axes[-1].strides):
        return 1
    shared = (t for t, step in zip(node.inputs, axes[-2].strides, strict=False) if step != length)
    if any(tensor.data is None or tensor.count != length for tensor in shared):
        return 1
    return max(n for n in range(1, _LONGEST_REPEAT // length + 1) if axes[-2].extent % n == 0)


def _pose(node: Node, operator: Elementwise, axes: Sequence[_Axis]) -> LaneMap:
    operands = [
        MapOperand(tensor, axes[-1].strides[k] > 0, axes[-2].strides[k] if len(axes) > 1 else 0)
        for k, tensor in enumerate(node.inputs)
    ]
    return LaneMap(
        operands=operands,
        result=DType.of(node.output.dtype),
        define=lambda b, values: operator.apply(b, node, values),
        takes_vectors=operator.is_channelwise(node),
        function=_byte_function(node) or _float_conversion(node) or integer_function(node),
        length=axes[-1].extent,
        longest=axes[-1].extent_for(node.output.rows),
        elements=node.output.count,
    )


def _byte_function(node: Node) -> ByteFunction | None:
    operator, tensors = node.operator, (*node.inputs, node.output)
    if any(tensor.dtype.name not in ("int8", "uint8") for tensor in tensors):
        return None
    if isinstance(operator, LookUp):
        return ByteTable(np.roll(operator.results, int(node.inputs[0].lowest)))
    if not all(tensor.quantization and tensor.dtype == node.output.dtype for tensor in tensors):
        return None
    if isinstance(operator, Add):
        return ByteAddition.of(node, operator)
    return ByteProduct.of(node, operator) if isinstance(operator, Multiply) else None


def _float_conversion(node: Node) -> FloatConversion | None:
    operator, source, output = node.operator, node.inputs[0], node.output
    if isinstance(operator, Quantize) and source.dtype == np.float32:
        coding = output.scale, output.zero_point, operator.ties_to_even
        return FloatConversion(DType.of(output.dtype), *coding)
    if isinstance(operator, Dequantize) and not source.is_float:
        return FloatConversion(DType.of(source.dtype), source.scale, source.zero_point)
    return None


def _write(
    frame: RowFrame, micro: MapMicroKernel, grid: list[_Axis], axes: list[_Axis], repeats: int
) -> None:
    b, node = frame.builder, frame.node

    def extent(axis: _Axis) -> tuple[Expr, frozenset[int]]:
        """In this call, and in any."""
        own = as_expr(axis.extent * (frame.count if axis.spans_rows else 1))
        return own, frozenset(map(axis.extent_for, frame.counts))

    with ExitStack() as loops:
        row = loops.enter_context(b.serial("row", frame.count)) if len(grid) > 1 else const(0)
        position = [frame.first_row + row]
        if len(grid) > 1:
            item = b.bind("item", position[0] / grid[1].extent)
            position = [item, position[0] - item * grid[1].extent]

        def start_of(operand: int) -> Expr:
            if repeats > 1 and not axes[-2].strides[operand]:
                data = node.inputs[operand].data
                assert data is not None
                return b.constant("repeated", np.tile(storable(data).ravel(), repeats)).data
            if node.row_access(operand):
                return frame.row_pointer(operand, 0, row)
            offsets = (at * axis.strides[operand] for at, axis in zip(position, grid, strict=False))
            return frame.inputs[operand].data.advanced(sum(offsets))

        starts = [*map(start_of, range(len(node.inputs))), frame.output.address((row, 0))]
        for axis in axes[:-2]:
            at = loops.enter_context(b.serial("x", extent(axis)[0]))
            starts = [s.advanced(at * step) for s, step in zip(starts, axis.strides, strict=True)]

        lines = extent(axes[-2] if len(axes) > 1 else _Axis(1, ()))
        alignments = _alignments(frame, [*grid, *axes[:-1]])
        micro.write(b, MapCall(starts[-1], starts[:-1], *lines, *extent(axes[-1]), alignments))


def _alignments(frame: RowFrame, outer: Sequence[_Axis]) -> list[int]:
    """Of each operand's lines, which the `outer` axes number."""
    return [
        math.gcd(
            frame.alignment(tensor), *(axis.strides[k] * tensor.dtype.itemsize for axis in outer)
        )
        for k, tensor in enumerate((*frame.node.inputs, frame.node.output))
    ]
