"""Choose which axes number each layer's rows, so that it streams with its neighbours.

A row is what the first two axes number, and a model's shapes need not suit that: [1, heads, T, T]
has a whole head in a row. Views are free, so such a layer runs between two of them.
"""

import math
from collections import Counter
from collections.abc import Iterator

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Surroundings
from snugnet.graph.shapes import least_divisor
from snugnet.graph.structure import Join, View, is_layout
from snugnet.graph.tensor import Shape, Tensor

_USUAL_ROWS, _USUAL_ROW_BYTES = 32, 256
"""Where no neighbour says: more rows or shorter ones would save little, and take more steps."""
_FEW_ROWS = 4
"""A neighbour with no more has no rows worth following."""
_FEWEST_BYTES, _LEAST_SHARE = 512, 1 / 32
"""A smaller layer is not worth the steps. The share is of the inputs and the state."""


def choose_rows(graph: Graph) -> Graph:
    demand, given = _Demand(graph), dict[Tensor, int]()
    least = max(_FEWEST_BYTES, _LEAST_SHARE * sum(tensor.bytes for tensor in graph.filled_before))

    def rewritten(node: Node) -> list[Node]:
        nodes = [node]
        size = max(tensor.bytes for tensor in (*node.inputs, node.output))
        if node.inputs and not is_layout(node) and size >= least:
            around = demand.around(node, max(given.get(t, 1) for t in node.inputs))
            nodes = node.operator.in_rows(node, around) or _regrouped(node, around) or nodes
        for new in nodes:
            given[new.output] = new.output.rows
            if is_layout(new):
                rows = sum(given.get(tensor, 0) for tensor in new.inputs)
                given[new.output] = max(rows * new.output.bytes // _bytes_read(new), 1)
        return nodes

    return graph.rewritten(rewritten)


def _bytes_read(node: Node) -> int:
    return sum(tensor.bytes for tensor in node.inputs)


class _Demand:
    """What the later layers do with each tensor."""

    def __init__(self, graph: Graph) -> None:
        self._rows, self._results = Counter[Tensor](), set(graph.results)
        self._whole, readers = set(graph.results), graph.readers()
        for node in reversed(graph.nodes):
            for operand, tensor in enumerate(node.inputs):
                if isinstance(node.operator, View | Join):
                    rows = self._rows[node.output] * tensor.bytes // node.output.bytes
                    is_whole = node.output in self._whole
                    self._results |= {tensor} if node.output in self._results else set()
                elif node.row_access(operand) is None:
                    rows, is_whole = 0, True
                else:
                    rows = tensor.rows if tensor.rows > 1 else self._rows[node.output]
                    is_whole = node.output in self._whole and node.output.bytes >= tensor.bytes

                self._rows[tensor] = max(self._rows[tensor], rows)
                # One reader usually waits for what another makes of all the rows, as in a norm.
                if is_whole or len(readers[tensor]) > 1:
                    self._whole.add(tensor)

    def around(self, node: Node, given: int) -> Surroundings:
        output = node.output
        size = max(tensor.bytes for tensor in (*node.inputs, output) if tensor.data is None)
        usual = min(_USUAL_ROWS, size // _USUAL_ROW_BYTES)
        wanted = self._rows[output] if self._rows[output] > _FEW_ROWS else max(usual, 1)
        return Surroundings(given, wanted, output in self._whole, output in self._results)


def _regrouped(node: Node, around: Surroundings) -> list[Node] | None:
    """With the fewest rows that are as many as the neighbours', if the node has far fewer."""
    if node.operator.with_batch(node, 0, ()) is None:
        return None
    # A layer that swells its input, as attention's scores do, needs more rows to keep them short.
    growth = max(node.output.bytes // _bytes_read(node), 1)
    wanted = around.given * growth if around.given > _FEW_ROWS else around.wanted
    wanted = min(wanted, node.output.count)

    def merit(form: Node) -> tuple[bool, int, int]:
        """Whether it streams, in how many rows up to enough, and how much of its inputs."""
        inputs, rows = enumerate(form.inputs), form.output.rows
        streamed = sum(
            t.bytes for n, t in inputs if t.data is None and t.rows > 1 and form.row_access(n)
        )
        return streamed > 0, min(2 * rows, wanted + 1), streamed

    best, least = None, merit(node)
    for axes, batch in _batches(node.output.shape, wanted):
        if nodes := _with_batch(node, axes, batch):
            form = next(new for new in nodes if not is_layout(new))
            if merit(form) > least:
                best, least = nodes, merit(form)
    return best


def _batches(shape: Shape, wanted: int) -> Iterator[tuple[int, Shape]]:
    """For each axis that may number the rows: how many leading axes to replace, and by which."""
    for axis, extent in enumerate(shape):
        items = math.prod(shape[:axis])
        if (parts := least_divisor(extent, wanted / items)) < extent:
            yield axis + 1, (items, parts, extent // parts)
        if axis < len(shape) - 1:
            yield axis, (items,)


def _with_batch(node: Node, axes: int, batch: Shape) -> list[Node] | None:
    if (operator := node.operator.with_batch(node, axes, batch)) is None:
        return None
    shapes = [_input_shape(tensor, node.output.shape, axes, batch) for tensor in node.inputs]
    g, inputs = GraphBuilder.replacing(node), list[Tensor]()
    for tensor, shape in zip(node.inputs, shapes, strict=True):
        if shape is None:
            return None
        inputs.append(g.reshape(tensor, shape))
    output = g.tensor((*batch, *node.output.shape[axes:]), node.output)
    g.nodes.append(Node(operator, tuple(inputs), output, node.origin))
    return g.finish([output], [node.output])


def _input_shape(tensor: Tensor, output: Shape, axes: int, batch: Shape) -> Shape | None:
    """None if the input broadcasts along only some of the axes that become one."""
    if len(tensor.shape) <= len(output) - max(axes, 1) and tensor.count < math.prod(output):
        return tensor.shape
    shape = (1,) * (len(output) - len(tensor.shape)) + tensor.shape
    merged = axes - (len(batch) > 1)
    if shape[:merged] not in (output[:merged], (1,) * merged):
        return None
    split = batch[1:] if shape[merged:axes] == output[merged:axes] else (1, 1)
    return (math.prod(shape[:merged]), *split, *shape[axes:])
