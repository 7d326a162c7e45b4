"""Read and update a streaming model's cache where it lies, with no copy of its history.

A model splices a part of its cache with a new moment. It transposes that for a filter, and puts
all but the oldest moment back.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from snugnet.graph.boxes import StridedBox
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowWise, Site, reader
from snugnet.graph.shapes import with_extent
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import select
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.dynamic_slice import ReplaceSlice
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.splice import Splice
from snugnet.ops.movement.transpose import Transpose


class TransposedSlice(Operator):
    name = "transposed_slice"
    only_moves = True

    taken: Slice
    order: tuple[int, ...]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return tuple(len(self.taken.ranges[axis]) for axis in self.order)

    def boxes(self, node: Node) -> list[StridedBox]:
        axes = self.taken.box_of(node.inputs[0]).axes
        return [StridedBox(tuple(axes[axis] for axis in self.order))]

    def define(self, node: Node, site: Site) -> Element:
        def element(channel: Expr) -> Expr:
            index = [(*site.index, channel)[at] for at in np.argsort(self.order)]
            return site.whole(0)[self.taken.source_index(index)]

        return element


class Shift(RowWise):
    """Within each row, some positions of an axis take the elements of those further on."""

    name = "shift"
    patches = True

    axis: int
    positions: range
    distance: int

    def moved_box(self, node: Node) -> StridedBox:
        """Copied in ascending order, it may overlap its source."""
        axes = list(StridedBox.holding(node.output.shape).axes)
        first = (self.positions.start + self.distance) * axes[self.axis].stride
        axes[self.axis] = axes[self.axis]._replace(positions=self.positions, first=first)
        return StridedBox(tuple(axes))

    def define(self, node: Node, site: Site) -> Element:
        def element(channel: Expr) -> Expr:
            index = [*site.index, channel]
            at = index[self.axis]
            is_moved = (at >= self.positions.start) & (at < self.positions.stop)
            index[self.axis] = select(is_moved, at + self.distance, at)
            return reader(node, site, 0)(index)

        return element


def transposed_parts(
    g: GraphBuilder, node: Node, splicing: Node, splice: Splice, producers: Mapping[Tensor, Node]
) -> Tensor | None:
    """A transposition of a splice as a join of its parts, each transposed from its source."""
    assert isinstance(node.operator, Transpose)
    order, parts = node.operator.order, []
    axis = order.index(splice.axis)
    if max(node.output.shape[:axis], default=1) > 1:
        return None

    for source, taken in zip(splicing.inputs, splice.slices, strict=True):
        earlier = producers.get(source)
        is_whole = taken.ranges == tuple(map(range, source.shape))
        if is_whole and earlier and isinstance(earlier.operator, Transpose):
            both = Transpose(tuple(earlier.operator.order[each] for each in order))
            parts.append(g.add(both, *earlier.inputs))
        else:
            parts.append(g.add(TransposedSlice(taken, order), source))
    return g.add(Concatenate(axis), *parts, like=node.output)


def shifted_in_place(
    g: GraphBuilder, data: Tensor, corner: Sequence[int], splicing: Node, splice: Splice
) -> Tensor | None:
    """The data with a splice put at a corner, if the splice starts with a part of the data."""
    block, axis, (old, *others) = splicing.output, splice.axis, splice.slices
    along = old.ranges[axis]
    if splicing.inputs[0] is not data or data in splicing.inputs[1:]:
        return None

    start = int(np.clip(corner[axis], 0, data.shape[axis] - block.shape[axis]))
    whole = tuple(map(range, data.shape))
    is_across = old.ranges == (*whole[:axis], along, *whole[axis + 1 :])
    if not is_across or axis < len(data.row_grid) or along.step != 1 or along.start < start:
        return None

    shift = Shift(axis, range(start, start + len(along)), along.start - start)
    result = g.add(shift, data) if shift.distance else data
    for source, taken, at in zip(splicing.inputs[1:], others, splice.starts[1:], strict=False):
        place = np.array(with_extent((0,) * len(whole), axis, start + at), np.int32)
        inputs = (result, g.add(taken, source), Tensor.constant("corner", place))
        result = g.add(ReplaceSlice(), *inputs)
    return result
