"""A dense layer whose kernel widens its input over that input's own bytes.

The panel is the end of the node's output, and no node reads it. So it dies with the layer, as
scratch would, and like any output with a head start it may catch up with a dying input.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Operator, RowAccess, Site
from snugnet.graph.passes.separate_joins import separate_joins
from snugnet.graph.regions import Regions
from snugnet.graph.structure import is_layout
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir.types import INT16, INT32, DType

_NOTABLE_SAVING, _LOST_TO_ALIGNMENT = 1.03, 32


class DenseWithPanel(Operator):
    name, gives = "convolution", "int32"

    dense: Node
    """A convolution of one pixel."""
    panel_bytes: int

    @property
    def panel_start(self) -> int:
        return _in_words(self.dense.output.bytes)

    @property
    def lead(self) -> int:
        """From here on, what is widened in order never passes what has been read."""
        (source,) = self.dense.inputs
        return self.panel_start + _in_words(source.count * INT16.bytes - source.bytes)

    @property
    def peak_bytes(self) -> int:
        return max(self.panel_start + self.panel_bytes, self.lead + self.dense.inputs[0].bytes)

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (1, 1, 1, _in_words(self.panel_start + self.panel_bytes) // INT32.bytes)

    def head_start(self, node: Node) -> int:
        return self.lead

    def kernel_name(self, node: Node) -> str:
        return self.dense.operator.kernel_name(self.dense)

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return self.dense.row_access(operand)

    def multiplies(self, node: Node) -> int:
        return self.dense.operator.multiplies(self.dense)

    def define(self, node: Node, site: Site) -> None:
        b, output = site.builder, self.dense.output
        element = self.dense.operator.define(self.dense, site)
        assert element is not None
        results = b.view("results", site.line.data, [output.count], DType.of(output.dtype))
        with b.serial("channel", output.count) as channel:
            b.store(results, channel, element(channel))


def widening_over_inputs(graph: Graph, panel_of: Callable[[Node], int]) -> Graph | None:
    """A variant for a model whose peak may be a dense layer's panel, or else None.

    `panel_of` gives the bytes of a layer's panel, or zero if its kernel cannot overlap one.
    """
    layers = [node for node in graph.nodes if node.inputs and not is_layout(node)]
    regions = Regions(graph)
    aligned = (
        n
        for n in layers
        if n.inputs[0].data is None and not regions.span(n.inputs[0]).start % INT32.bytes
    )
    widened = {n: DenseWithPanel(n, panel) for n in aligned if (panel := panel_of(n))}
    least_peak = max(
        [
            sum(tensor.bytes for tensor in graph.filled_before),
            *(widened[n].peak_bytes if n in widened else _one_row_each(n) for n in layers),
        ]
    )

    def rewritten(node: Node) -> list[Node] | None:
        if (operator := widened.get(node)) is None:
            return None
        apart = _one_row_each(node) + operator.panel_bytes
        if apart < least_peak * _NOTABLE_SAVING + _LOST_TO_ALIGNMENT:
            return None
        g = GraphBuilder.replacing(node)
        g.view(g.add(operator, *node.inputs), node.output)
        layer, view = g.nodes
        return [replace(layer, piece_of=node.whole), view]

    variant = graph.rewritten(rewritten)
    return None if variant.nodes == graph.nodes else separate_joins(variant)


def _one_row_each(node: Node) -> int:
    return sum(tensor.row_bytes for tensor in (*node.inputs, node.output) if tensor.data is None)


def _in_words(size: int) -> int:
    return size + -size % INT32.bytes
