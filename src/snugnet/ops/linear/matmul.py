"""Batched matrix products (GEMM). The batch axes broadcast."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, reader
from snugnet.graph.shapes import MisfitError, broadcast
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import Operand, const
from snugnet.ir.types import FLOAT32, UINT32, UINT64, DType
from snugnet.numerics.activation import Clamp
from snugnet.numerics.filter_arithmetic import factor_reader, sum_finisher
from snugnet.numerics.summation import LONGEST_PLAIN_PRODUCT, Total

_Item = TypeVar("_Item")

Axes = tuple[int, ...]
"""The product's axis that each stored axis of a tensor is. Empty if they are in order."""


class MatrixProduct(Operator):
    """Both inputs have as many axes as the output.

    Integers are multiplied without their zero points. An output that is not quantized is the
    accumulator, which wraps. The right input may have a scale for each column, even for floats.
    """

    name = "matrix_product"
    converts = True

    left_axes: Axes = ()
    right_axes: Axes = ()
    output_axes: Axes = ()
    """The last axis stays last in the left input and in the output."""
    scale: float = 1
    """A factor for each float result."""

    def axes(self, rank: int) -> list[Axes]:
        """Of the left input, the right input and the output."""
        given = (self.left_axes, self.right_axes, self.output_axes)
        return [axes or tuple(range(rank)) for axes in given]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        left, right = (tensor.shape for tensor in inputs)
        if not 2 <= len(left) == len(right):
            raise MisfitError(f"{list(left)} and {list(right)} are not matrices of one rank")
        left_axes, right_axes, output_axes = self.axes(len(left))
        left, right = in_order(left, left_axes), in_order(right, right_axes)
        if left[-1] != right[-2]:
            raise MisfitError(f"a row has {left[-1]} elements, but a column has {right[-2]}")
        shape = (*broadcast(left[:-2], right[:-2], prefix="the batches "), left[-2], right[-1])
        return tuple(shape[axis] for axis in output_axes)

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        rank, grid = len(node.output.shape), node.output.row_grid
        leading = [axes[: len(grid)] for axes in self.axes(rank)]
        is_in_row = leading[operand] == leading[-1] and (operand == 0 or rank - 2 not in leading[1])
        return RowAccess() if is_in_row and node.inputs[operand].row_grid == grid else None

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        rank = len(node.output.shape)
        orders = self.axes(rank)
        if axes > rank - 2 or any(order[:axes] != tuple(range(axes)) for order in orders):
            return None
        left, right, output = (
            (*range(len(batch)), *(axis - axes + len(batch) for axis in order[axes:]))
            for order in orders
        )
        return replace(self, left_axes=left, right_axes=right, output_axes=output)

    def multiplies(self, node: Node) -> int:
        return node.output.count * node.inputs[0].shape[-1]

    def needs_partial_sums(self, node: Node) -> bool:
        return node.output.is_float and node.inputs[0].shape[-1] > LONGEST_PLAIN_PRODUCT

    def define(self, node: Node, site: Site) -> Element:
        b, output, axes = site.builder, node.output, self.axes(len(node.output.shape))
        *batch, row = in_order(site.index, axes[-1][:-1])
        dtype = sum_type_of(output)
        finish = sum_finisher(b, node.inputs[0], node.inputs[1], Clamp(), output)
        factors = [factor_reader(b, tensor, dtype) for tensor in node.inputs]
        readers = [reader(node, site, operand) for operand in range(2)]

        def factor(operand: int, column: Expr, *position: Operand) -> Expr:
            index, shape = (*batch, *position), node.inputs[operand].shape
            pairs = zip(axes[operand], shape, strict=True)
            stored = [0 if extent == 1 else index[axis] for axis, extent in pairs]
            return factors[operand](readers[operand](stored), column)

        def element(column: Expr) -> Expr:
            depth = node.inputs[0].shape[-1]
            total = Total(b, const(0, dtype), depth, longest_plain=LONGEST_PLAIN_PRODUCT)
            with total.loop("i", depth) as i:
                total.add(factor(0, column, row, i) * factor(1, column, i, column))
            return finish(total.value if self.scale == 1 else total.value * self.scale, column)

        return element


def in_order(stored: Sequence[_Item], axes: Axes) -> tuple[_Item, ...]:
    """From an item for each stored axis, such as its extent, to one for each of the product's."""
    return tuple(stored[axes.index(axis)] for axis in range(len(axes)))


def sum_type_of(output: Tensor) -> DType:
    if output.is_float:
        return FLOAT32
    is_scaled_int16 = output.dtype.name == "int16" and output.quantization is not None
    return UINT64 if is_scaled_int16 or output.dtype.itemsize == 8 else UINT32
