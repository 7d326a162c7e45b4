"""Swap the height and the width of a model's images, so that its rows are the shorter side."""

from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.fold_neighbours import fold_neighbours
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.tensor import Tensor
from snugnet.ops.movement.transpose import Transpose

_SWAP = Transpose((0, 2, 1, 3))


def has_wide_layers(graph: Graph) -> bool:
    wide = (n for n in graph.nodes if _is_image(n.output) and n.output.shape[2] > n.output.shape[1])
    return any(node.operator.multiplies(node) and node.operator.along_height(node) for node in wide)


def on_its_side(graph: Graph) -> Graph:
    """Inputs and outputs keep their layout.

    Whatever cannot turn reads and writes through a transposition. One that meets another, or a
    dense layer, folds into that.
    """
    turned: dict[Tensor, Tensor] = {}

    def rewritten(node: Node) -> list[Node] | None:
        is_image = any(map(_is_image, (*node.inputs, node.output))) and len(node.output.shape) == 4
        if not is_image or (operator := node.operator.along_height(node)) is None:
            return None

        g = GraphBuilder.replacing(node)
        for tensor in node.inputs:
            if len(tensor.shape) == 4 and tensor not in turned:
                turned[tensor] = g.add(_SWAP, tensor, name=tensor.name)
        inputs = (turned.get(tensor, tensor) for tensor in node.inputs)
        turned[node.output] = g.add(operator, *inputs, like=node.output)
        g.add(_SWAP, turned[node.output])
        return [*g.nodes[:-1], replace(g.nodes[-1], output=node.output)]

    return fold_neighbours(remove_unused(graph.rewritten(rewritten)))


def _is_image(tensor: Tensor) -> bool:
    return len(tensor.shape) == 4 and min(tensor.shape[1:3]) > 1
