"""Dealing the pixels of [batch, *spatial, channel] tensors out to a larger batch, and back.

Exporters write a dilated convolution as these two around a plain one. The convolution moves the
first behind itself, where the second cancels it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, Site
from snugnet.graph.structure import View, as_shape, reshaped
from snugnet.graph.tensor import Shape
from snugnet.ir import Expr
from snugnet.ir.expr import const, select
from snugnet.ops.pad import Pad
from snugnet.ops.slice import slice_of

Margins = tuple[tuple[int, int], ...]
"""Before and after, for each spatial axis."""


@dataclass(frozen=True)
class SpaceToBatch(Operator):
    """Each position within a block becomes a batch of its own. The padding is zeros."""

    name = "space_to_batch"

    blocks: Shape
    padding: Margins
    cropped_producer: Callable[[Margins], Node | None] | None = field(default=None, compare=False)
    """What gives a node that computes the input without these margins, where one can."""

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        pad, source = producer.operator, producer.inputs[:1]
        if not isinstance(pad, Pad) or pad.amounts[0] != (0, 0) or pad.amounts[-1] != (0, 0):
            return None
        if pad.fill != producer.output.zero_point or not source[0].is_coded_like(producer.output):
            return None
        pairs = zip(self.padding, pad.amounts[1:-1], strict=True)
        padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in pairs)
        return [replace(node, operator=SpaceToBatch(self.blocks, padding), inputs=source)]

    def with_output_shape(self, node: Node, shape: Shape) -> tuple[Node, "SpaceToBatch"] | None:
        """A view of the input and an operator on it, for a shape that differs in axes of one."""
        (source,), batched = node.inputs, node.output.shape
        matched = _matching_axes(batched, self.blocks, shape)
        if matched is None:
            return None
        extents = (1 if axis is None else source.shape[1 + axis] for axis in matched)
        blocks = tuple(1 if axis is None else self.blocks[axis] for axis in matched)
        padding = tuple((0, 0) if axis is None else self.padding[axis] for axis in matched)
        view = reshaped(source, (source.shape[0], *extents, shape[-1]), node.origin)
        return view, SpaceToBatch(blocks, padding)

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), (item, *position) = site.builder, node.inputs, site.index
        batch, index, conditions = source.shape[0], [], []
        for axis, (block, padding) in enumerate(zip(self.blocks, self.padding, strict=True)):
            phase = item // (batch * math.prod(self.blocks[axis + 1 :])) % block
            index.append(b.bind("at", position[axis] * block + phase - padding[0]))
            if any(padding):
                conditions += [index[axis] >= 0, index[axis] < source.shape[1 + axis]]

        def element(channel: Expr) -> Expr:
            value = site.whole(0)[(item % batch, *index, channel)]
            if not conditions:
                return value
            return select(reduce(and_, conditions), value, node.output.zero_point)

        return element


@dataclass(frozen=True)
class BatchToSpace(Operator):
    """The inverse of `SpaceToBatch`."""

    name = "batch_to_space"

    blocks: Shape
    crops: Margins

    def absorb_through_views(self, node: Node, producer: Node) -> list[Node] | None:
        earlier, origin = producer.operator, node.origin
        if not isinstance(earlier, SpaceToBatch) or any(map(any, earlier.padding)):
            return None
        matched = _matching_axes(node.inputs[0].shape, self.blocks, producer.output.shape)
        if matched is None:
            return None
        if earlier.blocks != tuple(1 if axis is None else self.blocks[axis] for axis in matched):
            return None

        crops = tuple((0, 0) if axis is None else self.crops[axis] for axis in matched)
        (source,) = producer.inputs
        if not any(map(any, crops)):
            return [Node(View(), (source,), node.output, origin)]
        if earlier.cropped_producer and (cropped := earlier.cropped_producer(crops)):
            return as_shape(cropped, node.output)

        margins = zip(((0, 0), *crops, (0, 0)), source.shape, strict=True)
        kept = tuple(range(before, extent - after) for (before, after), extent in margins)
        part = replace(source, shape=tuple(map(len, kept)), data=None)
        return as_shape(Node(slice_of(source, kept), (source,), part, origin), node.output)

    def define(self, node: Node, site: Site) -> Element:
        b, (item, *position) = site.builder, site.index
        phase: Expr = const(0)
        index = []
        for at, block, (before, _) in zip(position, self.blocks, self.crops, strict=True):
            phase = phase * block + (at + before) % block
            index.append(b.bind("at", (at + before) // block))
        first = b.bind("phase", phase * node.output.shape[0] + item)
        return lambda channel: site.whole(0)[(first, *index, channel)]


def _matching_axes(batched: Shape, blocks: Shape, other: Shape) -> list[int | None] | None:
    """For each spatial axis of `other`, that of `batched`, or None for an added axis of one.

    None if the shapes differ in any other way.
    """
    if other == batched:
        return list(range(len(blocks)))
    if len(other) < 3 or (other[0], other[-1]) != (batched[0], batched[-1]):
        return None

    needed = [axis for axis, block in enumerate(blocks) if block * batched[1 + axis] > 1]
    matched: list[int | None] = []
    for extent in other[1:-1]:
        is_next = bool(needed) and extent == batched[1 + needed[0]]
        if not is_next and extent > 1:
            return None
        matched.append(needed.pop(0) if is_next else None)
    return None if needed else matched
