"""Compute only a box of a tensor, by taking boxes of what its producers read."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.structure import View
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.matmul import MatrixProduct, in_order
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.splice import Splice
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.reduction.last_axis import AlongLines

Box = tuple[range, ...]


def whole_box(shape: Shape) -> Box:
    return tuple(map(range, shape))


class Parts:
    """Adds the nodes for each part once. The `shared` layers stay whole, and are only sliced."""

    def __init__(self, graph: Graph, shared: Collection[Node]) -> None:
        self._producers = {node.output: node for node in graph.nodes if node not in shared}
        self._readers = graph.readers()
        self._parts: dict[tuple[Tensor, Box], Tensor] = {}
        self.g = GraphBuilder(Origin(-1, "part"))
        self.divided: set[Node] = set()
        """The layers of which some part is computed by itself."""

    def take(self, tensor: Tensor, box: Box) -> Tensor:
        if box == whole_box(tensor.shape):
            return tensor
        if (tensor, box) not in self._parts:
            node = self._producers.get(tensor)
            part = node and self._computed(node, box)
            self._parts[tensor, box] = part or self.g.add(Slice(box), tensor, name=tensor.name)
        return self._parts[tensor, box]

    def _computed(self, node: Node, box: Box) -> Tensor | None:
        operator, source = node.operator, node.inputs[0] if node.inputs else node.output
        output = replace(node.output, shape=tuple(map(len, box)))
        match operator:
            case View():
                is_reshape = (source.count, source.bytes) == (node.output.count, node.output.bytes)
                reshaped = _reshaped(box, node.output.shape, source.shape) if is_reshape else None
                return self.g.view(self.take(source, reshaped), output) if reshaped else None
            case Slice():
                return self.g.view(self._sliced(source, operator, box), output)
            case Splice(axis=axis) if box[axis] == range(node.output.shape[axis]):
                pieces = (
                    self._sliced(tensor, taken, _keeping(box, taken.output_shape([tensor]), [axis]))
                    for tensor, taken in zip(node.inputs, operator.slices, strict=True)
                )
                return self.g.view(self.g.add(Concatenate(axis), *pieces), output)
            case Transpose(order=order):
                boxes = [in_order(box, order)]
            case Remap(sources=sources):
                read = [[own[at] for at in taken] for own, taken in zip(sources, box, strict=True)]
                boxes = [tuple(range(min(own), max(own) + 1) for own in read)]
                operator = Remap(tuple(tuple(at - min(own) for at in own) for own in read))
            case Concatenate(axis=axis) if box[axis] == range(node.output.shape[axis]):
                boxes = [_keeping(box, tensor.shape, [axis]) for tensor in node.inputs]
            case Elementwise():
                boxes = [_keeping(box, tensor.shape) for tensor in node.inputs]
            case AlongLines() if box[-1] == range(node.output.shape[-1]):
                boxes = [_keeping(box, tensor.shape, [-1]) for tensor in node.inputs]
            case MatrixProduct() if factors := _factors(node, operator, box):
                boxes = factors
            case Convolution() if operator.groups(node) == 1 and _only_channels(node, box):
                operator = operator.of_channels(node, box[3])
                boxes = [whole_box(source.shape)]
            case _:
                return None

        if any(len(t.quantization.scales) > 1 for t in node.inputs if t.quantization):
            return None
        inputs = tuple(map(self.take, node.inputs, boxes))
        self.divided.add(node)
        self.g.origin = node.origin
        piece = Node(operator.simplified(inputs), inputs, output, node.origin, piece_of=node)
        self.g.nodes.append(piece)
        return output

    def _sliced(self, source: Tensor, taken: Slice, box: Box) -> Tensor:
        """A box of a slice, from the same part that any reader of the whole source takes."""
        inside = Slice(box).after(taken).ranges
        if all(isinstance(reader.operator, Slice | Splice) for reader in self._readers[source]):
            return self.take(source, inside)
        outer, rest = list(inside), list(whole_box(tuple(map(len, box))))
        for axis, extent in enumerate(source.shape):
            if len(box[axis]) == len(taken.ranges[axis]):
                outer[axis], rest[axis] = range(extent), inside[axis]
        return self.g.add(Slice(tuple(rest)), self.take(source, tuple(outer)))


def _keeping(box: Box, shape: Shape, whole: Sequence[int] = ()) -> Box:
    """The box of an input that broadcasts, and of which some axes are read whole."""
    own = box[len(box) - len(shape) :]
    kept = {axis % len(shape) for axis in whole}
    return tuple(
        range(extent) if extent == 1 or axis in kept else own[axis]
        for axis, extent in enumerate(shape)
    )


def _only_channels(node: Node, box: Box) -> bool:
    return box[:3] == whole_box(node.output.shape[:3]) and box[3].step == 1


def _factors(node: Node, product: MatrixProduct, box: Box) -> list[Box] | None:
    """The boxes of both inputs, for some of the matrices."""
    rank = len(box)
    *orders, output_order = product.axes(rank)
    box = in_order(box, output_order)
    if box[-2:] != whole_box(in_order(node.output.shape, output_order)[-2:]):
        return None
    boxes = (
        _keeping(box, in_order(tensor.shape, order), [-2, -1])
        for tensor, order in zip(node.inputs, orders, strict=True)
    )
    return [tuple(own[axis] for axis in order) for own, order in zip(boxes, orders, strict=True)]


def _reshaped(box: Box, shape: Shape, other: Shape) -> Box | None:
    """The same elements as a box of another shape, if they are one."""
    if any(taken.step != 1 for taken in box):
        return None
    is_inside = np.zeros(shape, bool)
    is_inside[tuple(slice(taken.start, taken.stop) for taken in box)] = True
    places = np.nonzero(is_inside.reshape(other))
    hull = tuple(range(own.min(), own.max() + 1) for own in places)
    return hull if np.prod([len(own) for own in hull]) == len(places[0]) else None
