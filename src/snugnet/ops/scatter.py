"""Operators that copy a tensor, and then write updates where a tensor of indices says.

A negative index counts from the end. An update that is still out of range is left out.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Operator, Site
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.types import INT32
from snugnet.ops.gather import from_start

Merge = Callable[[Expr, Expr], Expr]
"""From the value in place and an update to the new value."""


def overwrite(old: Expr, new: Expr) -> Expr:
    return new


@dataclass(frozen=True)
class _Scatter(Operator):
    """The inputs are the data, the indices and the updates. The output is one line."""

    merge: Merge

    def copy(self, node: Node, site: Site) -> Buffer:
        """Fill the output with the data, and give it in the data's shape."""
        b, data, line = site.builder, site.whole(0).flatten(), site.line
        with b.serial("i", node.output.count) as i:
            b.store(line, i, data[i])
        return b.view("result", line.data, node.inputs[0].shape)

    def update(self, b: Builder, result: Buffer, place: Sequence[Expr], value: Expr) -> None:
        b.store(result, place, self.merge(b.bind("old", result[place]), b.bind("new", value)))


@dataclass(frozen=True)
class ScatterPoints(_Scatter):
    """[*indexed, inner] at [pick, axis] takes [pick, inner]."""

    name = "scatter"

    def define(self, node: Node, site: Site) -> None:
        b, indices, updates = site.builder, site.whole(1), site.whole(2)
        result, (*extents, inner) = self.copy(node, site), node.inputs[0].shape
        with b.serial("pick", node.inputs[1].shape[0]) as pick:
            place = [from_start(b, indices[pick, axis], n) for axis, n in enumerate(extents)]
            with b.when(_is_inside(place, extents)), b.serial("i", inner) as i:
                self.update(b, result, [*(at.cast(INT32) for at in place), i], updates[pick, i])


@dataclass(frozen=True)
class ScatterElements(_Scatter):
    """Each update has an index of its own, which replaces its position on one axis."""

    name = "scatter_elements"

    axis: int

    def define(self, node: Node, site: Site) -> None:
        b, indices, updates = site.builder, site.whole(1), site.whole(2)
        result, extent = self.copy(node, site), node.inputs[0].shape[self.axis]
        with ExitStack() as loops:
            index = [loops.enter_context(b.serial("i", n)) for n in node.inputs[1].shape]
            at = from_start(b, indices[index], extent)
            with b.when(_is_inside([at], [extent])):
                place = [*index[: self.axis], at.cast(INT32), *index[self.axis + 1 :]]
                self.update(b, result, place, updates[index])


def _is_inside(place: Sequence[Expr], extents: Sequence[int]) -> Expr:
    return reduce(and_, ((at >= 0) & (at < n) for at, n in zip(place, extents, strict=True)))


def scatter_points(
    inputs: Sequence[Tensor], merge: Merge, output: Tensor, origin: Origin
) -> list[Node]:
    """The last axis of the indices holds a position on each of the data's first axes."""
    data, indices, _ = inputs
    depth = indices.shape[-1]
    picks, inner = indices.count // depth, math.prod(data.shape[depth:])
    shapes = ((*data.shape[:depth], inner), (picks, depth), (picks, inner))
    views = [reshaped(*pair, origin) for pair in zip(inputs, shapes, strict=True)]
    operands = [view.output for view in views]
    return [*views, *_as_one_line(ScatterPoints(merge), operands, output, origin)]


def scatter_elements(
    inputs: Sequence[Tensor], axis: int, merge: Merge, output: Tensor, origin: Origin
) -> list[Node]:
    return _as_one_line(ScatterElements(merge, axis), inputs, output, origin)


def _as_one_line(
    operator: Operator, inputs: Sequence[Tensor], output: Tensor, origin: Origin
) -> list[Node]:
    line = replace(output, shape=(output.count,))
    return as_shape(Node(operator, tuple(inputs), line, origin), output)
