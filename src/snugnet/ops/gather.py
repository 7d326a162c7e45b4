"""Operators that read where a tensor of indices says.

A negative index counts from the end. One that is still out of range reads the nearest element.
"""

import math
from dataclasses import dataclass, replace

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.types import INT32, INT64
from snugnet.ops.reading import reader


def from_start(b: Builder, index: Expr, extent: int) -> Expr:
    """An index of any integer type, counted from the start. It may still be out of range."""
    index = b.bind("index", index.cast(INT64 if index.dtype.bits > 32 else INT32))
    return b.bind("index", select(index < 0, index + extent, index))


def nearest_inside(b: Builder, index: Expr, extent: int) -> Expr:
    inside = minimum(maximum(from_start(b, index, extent), 0), extent - 1)
    return b.bind("position", inside.cast(INT32))


@dataclass(frozen=True)
class Gather(Operator):
    """[batch, outer, *indexed, inner] at [batch, pick, axis] gives [batch, outer, pick, inner]."""

    name = "gather"

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return None if operand else RowAccess()

    def define(self, node: Node, site: Site) -> Element:
        (item, _, pick), indices, row = site.index, site.whole(1), site.row(0)
        place = [
            nearest_inside(site.builder, indices[item, pick, axis], extent)
            for axis, extent in enumerate(node.inputs[0].shape[2:-1])
        ]
        return lambda channel: row[(*place, channel)]


@dataclass(frozen=True)
class GatherElements(Operator):
    """Each element has an index of its own, which replaces its position on one axis."""

    name = "gather_elements"

    axis: int

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        grid = node.output.row_grid
        is_in_row = self.axis >= len(grid) and node.inputs[0].row_grid == grid
        return RowAccess() if operand or is_in_row else None

    def define(self, node: Node, site: Site) -> Element:
        read, indices = reader(node, site, 0), reader(node, site, 1)

        def element(channel: Expr) -> Expr:
            index, extent = [*site.index, channel], node.inputs[0].shape[self.axis]
            index[self.axis] = nearest_inside(site.builder, indices(index), extent)
            return read(index)

        return element


def gather_along(
    source: Tensor, indices: Tensor, axis: int, batch_axes: int, output: Tensor, origin: Origin
) -> list[Node]:
    """As NumPy's `take`. The source and the indices share their first `batch_axes`."""
    shape = source.shape
    parts = (shape[:batch_axes], shape[batch_axes:axis], shape[axis : axis + 1], shape[axis + 1 :])
    return _gathered(source, tuple(map(math.prod, parts)), indices, output, origin)


def gather_points(
    source: Tensor, indices: Tensor, batch_axes: int, output: Tensor, origin: Origin
) -> list[Node]:
    """The last axis of the indices holds a position on each of the source's next axes."""
    shape, stop = source.shape, batch_axes + indices.shape[-1]
    parts = (math.prod(shape[:batch_axes]), 1, *shape[batch_axes:stop], math.prod(shape[stop:]))
    return _gathered(source, parts, indices, output, origin)


def _gathered(
    source: Tensor, parts: Shape, indices: Tensor, output: Tensor, origin: Origin
) -> list[Node]:
    batch, outer, *indexed, inner = parts
    picks = indices.count // batch // len(indexed)
    data, places = (
        reshaped(source, parts, origin),
        reshaped(indices, (batch, picks, len(indexed)), origin),
    )
    result = replace(output, shape=(batch, outer, picks, inner))
    node = Node(Gather(), (data.output, places.output), result, origin)
    return [data, places, *as_shape(node, output)]
