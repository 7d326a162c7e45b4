"""Move crops and resizes ahead of the work that is done on each pixel by itself.

That work then runs only on the pixels that are read. A bilinear resize does not commute with it,
so only the picking of its taps moves, and the blending stays behind. No result changes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Operator
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ops.image.pixels import (
    BlendPixels,
    Cycles,
    Picks,
    Positions,
    Replacement,
    Taps,
    Wiring,
    is_image,
    is_same_for_all_pixels,
    picked,
    selection_of,
    taps_of,
    with_groups_replaced,
)
from snugnet.ops.linear.convolution import Convolution

_MOST_NODES = 64
_MOST_WORK = 0.8
"""Of what there was. A smaller saving may not pay for picking from wider pixels."""


def sample_first(graph: Graph, cycles: Cycles) -> Graph:
    return with_groups_replaced(graph, _sampled_first, cycles)


def _sampled_first(wiring: Wiring, last: Node) -> Replacement | None:
    taps = taps_of(last)
    if not (taps or selection_of(last)):
        return None
    (source,), output = last.inputs, last.output
    if _pixels(output) >= _pixels(source):
        return None

    *_, group = islice(wiring.groups_ending_in(last, _lets_pass), _MOST_NODES)
    g = GraphBuilder.replacing(last)
    writer = _Writer(g, group)
    if taps:
        rows, columns = (tuple(sorted({*each.first, *each.second})) for each in taps)
        blend = BlendPixels(
            output.shape[1:3], False, False, taps=tuple(map(_among, taps, (rows, columns)))
        )
        result = g.add(blend, writer.pixels(source, rows, columns), like=output)
    else:
        result = writer.pixels(output, *Picks.whole(output)[:2])

    if not 0 < _work(g.nodes) <= _MOST_WORK * _work(group):
        return None
    return Replacement(group, g.finish([result], [output]))


def _pixels(image: Tensor) -> int:
    return math.prod(image.shape[1:3])


def _among(taps: Taps, kept: Positions) -> Taps:
    places = {position: place for place, position in enumerate(kept)}
    first, second = (tuple(map(places.__getitem__, each)) for each in taps[:2])
    return Taps(first, second, taps.shares)


def _lets_pass(node: Node) -> bool:
    return bool(selection_of(node) or _for_other_pixels(node, node.output.shape[:3]))


def _work(nodes: Sequence[Node]) -> int:
    working = (node for node in nodes if _lets_pass(node) and not selection_of(node))
    return sum(node.output.count + node.operator.multiplies(node) for node in working)


def _for_other_pixels(node: Node, grid: Shape) -> Operator | None:
    """The operator for another number of pixels, if it works on each by itself."""
    operator, output = node.operator, node.output
    images = [tensor for tensor in node.inputs if not is_same_for_all_pixels(tensor)]
    if not images or not all(
        is_image(t) and t.shape[:3] == output.shape[:3] for t in (*images, output)
    ):
        return None
    if isinstance(operator, Convolution):
        return operator if operator.rows == operator.columns == Window() else None
    return operator.with_batch(node, 3, grid)


class _Writer:
    """Adds the nodes that give some pixels of a tensor, each only once."""

    def __init__(self, g: GraphBuilder, group: Sequence[Node]) -> None:
        self._g, self._writers = g, {node.output: node for node in group}
        self._written: dict[tuple[Tensor, Positions, Positions], Tensor] = {}

    def pixels(self, image: Tensor, rows: Positions, columns: Positions) -> Tensor:
        if (image, rows, columns) not in self._written:
            self._written[image, rows, columns] = self._write(image, rows, columns)
        return self._written[image, rows, columns]

    def _write(self, image: Tensor, rows: Positions, columns: Positions) -> Tensor:
        g, node = self._g, self._writers.get(image)
        if node is None:
            return Picks(rows, columns, Picks.whole(image).channels).of(g, image)

        if taken := selection_of(node):
            inner = picked(taken.rows, rows), picked(taken.columns, columns)
            source = self.pixels(node.inputs[0], *inner)
            result = Picks.whole(source)._replace(channels=taken.channels).of(g, source)
            if result.quantization is image.quantization:
                return result
            return g.view(result, g.tensor(result.shape, image))

        grid = (image.shape[0], len(rows), len(columns))
        operator = _for_other_pixels(node, grid)
        assert operator is not None
        inputs = tuple(
            tensor if is_same_for_all_pixels(tensor) else self.pixels(tensor, rows, columns)
            for tensor in node.inputs
        )
        output = replace(image, shape=(*grid, image.shape[3]))
        g.nodes.append(Node(operator, inputs, output, node.origin))
        return output
