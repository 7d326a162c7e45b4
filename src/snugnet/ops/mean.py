"""The mean over some axes, which stay in the output with one element."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from operator import add

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.ops.accumulate import FoldRows
from snugnet.ops.fixed_point import Scaling, rescale
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class Mean(Operator):
    name = "mean"

    axes: frozenset[int]

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if node.inputs[0].row_grid == node.output.row_grid else None

    def along_height(self, node: Node) -> Operator | None:
        return Mean(frozenset({1: 2, 2: 1}.get(axis, axis) for axis in self.axes))

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        # The reduced axes must be the height and those straight after it.
        shape, last = node.inputs[0].shape, max(self.axes, default=0)
        if len(shape) < 3 or last < 1 or node.output.shape[: last + 1] != (shape[0], *[1] * last):
            return None
        folded = (*shape[:2], math.prod(shape[2 : last + 1]), math.prod(shape[last + 1 :]))
        return FoldRows(add, 0).nodes(node, folded, lambda b, total, _: _average(node, total))

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), read = site.builder, node.inputs, reader(node, site, 0)
        dtype = FLOAT32 if source.is_float else INT32

        def element(channel: Expr) -> Expr:
            total, index = b.variable("total", 0, dtype), [*site.index, channel]
            with ExitStack() as loops:
                for axis in sorted(self.axes):
                    index[axis] = loops.enter_context(b.serial("i", source.shape[axis]))
                b.assign(total, total.value + read(index).cast(dtype))
            return _average(node, total.value)

        return element


def _average(node: Node, total: Expr) -> Expr:
    (source,), output = node.inputs, node.output
    count = source.count // output.count
    if output.is_float:
        return total / count

    # TensorFlow Lite Micro divides the multiplier by the count, rounding down.
    scaling = Scaling.nearest(source.scale / output.scale)
    extra = min(count.bit_length() - 1, 31 - scaling.shift)
    multiplier = (scaling.multiplier << extra) // count
    mean = rescale(total - source.zero_point * count, multiplier, scaling.shift + extra)
    return saturate(mean + output.zero_point, DType.of(output.dtype))
