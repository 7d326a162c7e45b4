"""Copy the outputs of a loop's body that lie in its carried values, which they overwrite."""

from collections.abc import Collection
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.control import Loop
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.regions import Regions
from snugnet.graph.tensor import Tensor


def protect_carried(graph: Graph) -> Graph:
    return graph.rewritten(_protected)


def _protected(node: Node) -> list[Node] | None:
    loop = node.operator
    if not isinstance(loop, Loop):
        return None

    (body,) = loop.subgraphs
    body = with_own_outputs(body, body.inputs[: loop.carried], node.origin)
    return [replace(node, operator=replace(loop, subgraphs=(body,)))]


def with_own_outputs(body: Graph, carried: Collection[Tensor], origin: Origin) -> Graph:
    regions, g = Regions(body), GraphBuilder(origin, nodes=list(body.nodes))
    overwritten = (t for t in dict.fromkeys(body.outputs) if regions.span(t).region in carried)
    copies = {tensor: g.copy(tensor) for tensor in overwritten}
    outputs = tuple(copies.get(tensor, tensor) for tensor in body.outputs)
    return replace(body, nodes=tuple(g.nodes), outputs=outputs)
