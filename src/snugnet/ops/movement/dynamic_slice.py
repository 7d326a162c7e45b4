"""Reading and replacing a block of fixed size whose start is known only at run time.

A start that would put the block out of range is moved to the nearest one that does not.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, reader
from snugnet.graph.shapes import MisfitError, common_dtype
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr, maximum, minimum, select
from snugnet.ir.types import INT32


class SliceAt(Operator):
    """The inputs are the data and the start on each axis."""

    name = "slice_at"

    shape: Shape

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        _check_place(inputs[0], self.shape, inputs[1])
        return self.shape

    def define(self, node: Node, site: Site) -> Element:
        starts = clamped_starts(
            site.builder, site.whole(1), node.inputs[0].shape, node.output.shape
        )
        return lambda channel: site.whole(0)[
            [at + start for at, start in zip((*site.index, channel), starts, strict=True)]
        ]


class ReplaceSlice(Operator):
    """The inputs are the data, the new block, and its start on each axis."""

    name = "replace_slice"
    patches = True

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        _check_place(inputs[0], inputs[1].shape, inputs[2])
        return inputs[0].shape

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return common_dtype(inputs[:2])

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        """A block that has a part of every row comes by rows too."""
        is_by_rows = operand < 2 and node.inputs[operand].row_grid == node.output.row_grid
        return RowAccess() if is_by_rows else None

    def define(self, node: Node, site: Site) -> Element:
        b, old, block = site.builder, reader(node, site, 0), node.inputs[1].shape
        starts = clamped_starts(b, site.whole(2), node.output.shape, block)

        def element(channel: Expr) -> Expr:
            index = (*site.index, channel)
            place = [b.bind("at", at - start) for at, start in zip(index, starts, strict=True)]
            checks = ((at >= 0) & (at < n) for at, n in zip(place, block, strict=True))
            return select(reduce(and_, checks), reader(node, site, 1)(place), old(index))

        return element


def _check_place(whole: Tensor, block: Shape, starts: Tensor) -> None:
    is_aligned = starts.shape == (len(whole.shape),) == (len(block),)
    if not is_aligned or np.greater(block, whole.shape).any():
        raise MisfitError(f"{list(block)} has no place in {list(whole.shape)}")


def clamped_starts(b: Builder, given: Buffer, whole: Shape, block: Shape) -> list[Expr]:
    def start(axis: int, latest: int) -> Expr:
        if latest == 0:
            return as_expr(0)
        return b.bind("start", minimum(maximum(given[axis], 0), latest).cast(INT32))

    return [start(axis, whole[axis] - extent) for axis, extent in enumerate(block)]
