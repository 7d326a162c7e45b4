"""Copy the outputs of a loop's body that lie in its carried values, which they overwrite."""

from dataclasses import replace

from snugnet.graph.control import Loop
from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions
from snugnet.graph.structure import Copy


def protect_carried(graph: Graph) -> Graph:
    return graph.rewritten(_protected)


def _protected(node: Node) -> list[Node] | None:
    loop = node.operator
    if not isinstance(loop, Loop):
        return None

    (body,) = loop.subgraphs
    regions, carried = Regions(body), body.inputs[: loop.carried]
    copies = {
        tensor: Node(Copy(), (tensor,), replace(tensor), node.origin)
        for tensor in body.outputs
        if regions.span(tensor).region in carried
    }
    outputs = tuple(copies[t].output if t in copies else t for t in body.outputs)
    body = replace(body, nodes=(*body.nodes, *copies.values()), outputs=outputs)
    return [replace(node, operator=replace(loop, subgraphs=(body,)))]
