"""Transposition."""

from dataclasses import dataclass, replace

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import View, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.pad import Pad
from snugnet.ops.reading import reader

_CHANNELS_LAST = (0, 2, 3, 1)
_MOST_PLANES = 16


@dataclass(frozen=True)
class Transpose(Operator):
    name = "transpose"

    order: tuple[int, ...]
    """The input axis that each output axis is."""

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        leading = len(node.output.row_grid)
        return RowAccess() if self.order[:leading] == tuple(range(leading)) else None

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        if isinstance(pad := producer.operator, Pad) and is_only_reader:
            # With the padding last, a convolution can absorb it in turn.
            (source,) = producer.inputs
            moved = replace(source, shape=tuple(source.shape[a] for a in self.order), data=None)
            amounts = tuple(pad.amounts[axis] for axis in self.order)
            padding = Node(replace(pad, amounts=amounts), (moved,), node.output, producer.origin)
            return [*transposition(source, self.order, moved, node.origin), padding]
        if not isinstance(producer.operator, Transpose):
            return None
        order = tuple(producer.operator.order[axis] for axis in self.order)
        return transposition(producer.inputs[0], order, node.output, node.origin)

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        (source,) = node.inputs
        if self.order != _CHANNELS_LAST or source.shape[1] > _MOST_PLANES:
            return None
        batch, channels, height, width = source.shape
        planes = reshaped(source, (batch, channels * height, width), node.origin)
        return [planes, replace(node, operator=Interleave(), inputs=(planes.output,))]

    def pushed_by_rows(self, node: Node) -> list[Node] | None:
        if self.order != _CHANNELS_LAST:
            return None
        batch, channels, height, width = node.inputs[0].shape
        rows = replace(node.inputs[0], shape=(batch, height, channels, width))
        return transposition(rows, (0, 1, 3, 2), node.output, node.origin)

    def define(self, node: Node, site: Site) -> Element:
        read, axes = reader(node, site, 0), range(len(self.order))
        return lambda channel: read([(*site.index, channel)[self.order.index(a)] for a in axes])


@dataclass(frozen=True)
class Interleave(Operator):
    """From channels first to last. With the planes as one tall image, a dilated window does it."""

    name = "interleave"

    def row_access(self, node: Node, operand: int) -> RowAccess:
        _, height, _, channels = node.output.shape
        return RowAccess(Window(channels, dilation=height))

    def define(self, node: Node, site: Site) -> Element:
        return lambda channel: site.row(0, channel)[site.index[2]]


def transposition(
    source: Tensor, order: tuple[int, ...], output: Tensor, origin: Origin
) -> list[Node]:
    """Moving only axes of one element is a view."""
    moved = [axis for axis in order if source.shape[axis] > 1]
    return [Node(View() if moved == sorted(moved) else Transpose(order), (source,), output, origin)]
