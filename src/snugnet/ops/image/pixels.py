"""What a node does with the pixels of [batch, height, width, channel] tensors.

It may select some, blend neighbours, or work on each by itself. Only the first two say which
pixels are read, so the passes of this package follow them backward through the third.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import RowAccess, Surroundings
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.slice import Slice
from snugnet.ops.window.resize import WHOLE_SHARE, ResizeBilinear, ResizeNearest

_LONGEST_AXIS = 2**16
"""The positions along each axis are listed."""

Positions = tuple[int, ...]


class Picks(NamedTuple):
    """For each position along an axis of the result, the one that it has in the source."""

    rows: Positions
    columns: Positions
    channels: Positions

    @staticmethod
    def whole(image: Tensor) -> "Picks":
        return Picks(*(tuple(range(extent)) for extent in image.shape[1:]))

    def of(self, g: GraphBuilder, image: Tensor) -> Tensor:
        if self == Picks.whole(image):
            return image
        sources = (tuple(range(image.shape[0])), *self)
        runs = tuple(map(_as_run, sources))
        is_slice = tuple(map(tuple, runs)) == sources
        return g.add(Slice(runs) if is_slice else Remap(sources, lists_rows=True), image)


def _as_run(positions: Positions) -> range:
    step = max(positions[1] - positions[0], 1) if len(positions) > 1 else 1
    return range(positions[0], positions[-1] + 1, step)


def picked(positions: Sequence[int], at: Sequence[int]) -> Positions:
    return tuple(positions[each] for each in at)


def is_image(tensor: Tensor) -> bool:
    """A signal is none. Its rows are left to trimming, which also knows of windows."""
    shape = tensor.shape
    is_plane = len(shape) == 4 and min(shape[1:3]) > 1
    return is_plane and max(shape) <= _LONGEST_AXIS and tensor.data is None


def selection_of(node: Node) -> Picks | None:
    """None unless the node only picks rows, columns and channels of each image."""
    operator, output = node.operator, node.output
    if len(node.inputs) != 1 or not (is_image(source := node.inputs[0]) and is_image(output)):
        return None

    batch, *others = map(range, source.shape)
    sources: Sequence[Sequence[int]]
    if isinstance(operator, Slice):
        sources = operator.ranges
    elif isinstance(operator, Remap):
        sources = operator.sources
    elif isinstance(operator, ResizeNearest):
        rows, columns = (operator.sources(*operator.extents(node, n), False) for n in (1, 2))
        sources = batch, rows[:, 0].tolist(), columns[:, 0].tolist(), others[2]
    elif isinstance(operator, View) and _keeps_rows(node, operator.offset):
        first = operator.offset // source.row_bytes
        sources = batch, range(first, first + output.height), *others[1:]
    else:
        return None
    return Picks(*map(tuple, sources[1:])) if tuple(sources[0]) == tuple(batch) else None


def _keeps_rows(view: Node, offset: int) -> bool:
    (source,), output = view.inputs, view.output
    is_alike = (source.dtype, source.row_shape) == (output.dtype, output.row_shape)
    is_one_item = source.shape[0] == output.shape[0] == 1
    return (
        is_alike and not offset % source.row_bytes and (is_one_item or source.shape == output.shape)
    )


def is_same_for_all_pixels(operand: Tensor) -> bool:
    return operand.count == operand.row_shape[-1]


class Taps(NamedTuple):
    """Along one axis of a bilinear resize: each output's two inputs, and the second's share."""

    first: Positions
    second: Positions
    shares: NDArray[Any]


class BlendPixels(ResizeBilinear):
    """A bilinear resize whose taps are given, since the pixels between them are gone."""

    taps: tuple[Taps, ...] = ()
    """Down, and across."""

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess(Window(2), sources=tuple(zip(*self.taps[0][:2], strict=True)))

    def columns(self, node: Node) -> NDArray[np.int32]:
        return np.column_stack(self.taps[1][:2]).astype(np.int32)

    def shares(self, node: Node) -> list[NDArray[Any]]:
        return [each.shares for each in self.taps]

    def in_rows(self, node: Node, around: Surroundings) -> None:
        return None


def taps_of(node: Node) -> tuple[Taps, ...] | None:
    """Down and across, for a bilinear resize to fewer pixels."""
    operator = node.operator
    if isinstance(operator, BlendPixels):
        return operator.taps
    if not isinstance(operator, ResizeBilinear) or not is_image(source := node.inputs[0]):
        return None
    if node.output.count >= source.count:
        return None
    pairs = np.array(operator.row_access(node, 0).sources), operator.columns(node)
    return tuple(map(_neighbouring, pairs, operator.shares(node), source.shape[1:3]))


def _neighbouring(pairs: NDArray[Any], shares: NDArray[Any], extent: int) -> Taps:
    """An integer with no share adds nothing. So both taps can be neighbours, with one address."""
    first, second = pairs.T
    is_single = first == second
    if shares.dtype.kind == "i" and not is_single.all():
        is_last = first == extent - 1
        shares = np.where(is_single, is_last * WHOLE_SHARE, shares).astype(shares.dtype)
        first = first - is_last
        second = first + 1
    return Taps(tuple(first.tolist()), tuple(second.tolist()), shares)


class Wiring:
    """Who writes and reads each tensor of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._readers, self._kept = graph.readers(), set(graph.needed_after)
        self._writers = {node.output: node for node in graph.nodes}
        self._places = {node: place for place, node in enumerate(graph.nodes)}

    def groups_ending_in(self, last: Node, admits: Callable[[Node], bool]) -> Iterator[list[Node]]:
        """Ever more nodes, in their order, whose results nothing else reads but for the last's."""
        group = [last]
        while True:
            yield group
            inner = [
                self._writers[tensor]
                for tensor in sources_of(group)
                if tensor in self._writers
                and tensor not in self._kept
                and all(reader in group for reader in self._readers[tensor])
                and admits(self._writers[tensor])
            ]
            if not inner:
                return
            place = self._places.__getitem__
            group = sorted([max(inner, key=place), *group], key=place)


def sources_of(group: Sequence[Node]) -> list[Tensor]:
    """What some nodes read from outside, apart from constants."""
    inner = {node.output for node in group}
    read = (tensor for node in group for tensor in node.inputs if tensor.data is None)
    return list(dict.fromkeys(tensor for tensor in read if tensor not in inner))


class Replacement(NamedTuple):
    group: list[Node]
    nodes: list[Node]


Cycles = Callable[[Graph], float]
"""How long a core takes for some layers."""


def with_groups_replaced(
    graph: Graph, offer: Callable[[Wiring, Node], Replacement | None], cycles: Cycles
) -> Graph:
    """From the last node backward, take each offer for a group that ends there, unless slower."""
    wiring, changes = Wiring(graph), dict[Node, list[Node]]()
    for last in reversed(graph.nodes):
        if last in changes or not is_image(last.output) or not (found := offer(wiring, last)):
            continue
        old, new = (Graph(tuple(each), tuple(sources_of(each)), (last.output,)) for each in found)
        if cycles(new) <= cycles(old):
            changes |= {member: [member] for member in found.group} | {last: found.nodes}
    return remove_unused(graph.rewritten(changes.get)) if changes else graph
