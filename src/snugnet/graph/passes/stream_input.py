"""Make the model's one input arrive a row at a time."""

from dataclasses import replace
from itertools import takewhile

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.structure import Receive, is_reshape
from snugnet.graph.tensor import Tensor
from snugnet.support.errors import InputError
from snugnet.support.text import counted

_ORIGIN = Origin(-1, "input")


def stream_input(graph: Graph) -> Graph:
    if len(graph.inputs) != 1:
        raise InputError(
            f"--stream-input needs a model of one input, but this has "
            f"{counted(len(graph.inputs), 'input')}. Leave the option out."
        )

    (source,) = graph.inputs
    if not source.count:
        raise InputError("--stream-input needs an input that has elements. Leave the option out.")

    chain = only_readers(graph, source)
    replaced, nodes = _planar_rows(source, chain) or _plain_rows(source, chain)
    kept = (node for node in graph.nodes if node not in chain[:replaced])
    return replace(graph, nodes=(*nodes, *kept), streams_input=True)


def only_readers(graph: Graph, tensor: Tensor) -> list[Node]:
    """The nodes from the input on, for as long as each reads only the one before and constants."""
    readers, chain = graph.readers(), []
    while len(readers[tensor]) == 1 and tensor not in graph.results:
        (node,) = readers[tensor]
        if node.inputs[0] is not tensor or any(other.data is None for other in node.inputs[1:]):
            break
        chain.append(node)
        tensor = node.output
    return chain


def _planar_rows(source: Tensor, chain: list[Node]) -> tuple[int, list[Node]] | None:
    """For a channels-first input: how many nodes to replace, and those that take it by rows.

    Nodes before the transposition run with the channels and the height in each other's place.
    """
    if len(source.shape) != 4:
        return None

    nodes = [Node(Receive(is_planar=True), (), _swapped(source), _ORIGIN)]
    for count, node in enumerate(chain, start=1):
        if by_rows := node.operator.pushed_by_rows(node):
            return count, [*nodes, replace(by_rows[0], inputs=(nodes[-1].output,)), *by_rows[1:]]
        if any(len(tensor.shape) > 4 for tensor in node.inputs) or len(node.output.shape) != 4:
            return None

        inputs = (nodes[-1].output, *map(_swapped, node.inputs[1:]))
        operator = node.operator.along_height(replace(node, inputs=inputs))
        if operator is None:
            return None
        nodes.append(Node(operator, inputs, _swapped(node.output), node.origin))
    return None


def _swapped(tensor: Tensor) -> Tensor:
    batch, channels, height, width = shape = (1, 1, 1, 1, *tensor.shape)[-4:]
    data = None if tensor.data is None else tensor.data.reshape(shape).swapaxes(1, 2).copy()
    return replace(tensor, shape=(batch, height, channels, width), data=data)


def _plain_rows(source: Tensor, chain: list[Node]) -> tuple[int, list[Node]]:
    """Rows of an image, or moments of a signal. A flat input takes the rows that it is given."""
    conversions = list(takewhile(lambda n: n.operator.is_elementwise and len(n.inputs) == 1, chain))
    shape, following = source.shape, chain[len(conversions) :]
    if source.rows == 1 and len(shape) < 4 and following:
        view = following[0]
        if is_reshape(view):
            shape = view.output.shape
    if len(shape) == 4 and shape[1] == 1:
        shape = (shape[0], *shape[2:])

    received = replace(source, shape=shape)
    g = GraphBuilder(_ORIGIN, nodes=[Node(Receive(), (), received, _ORIGIN)])
    for node in conversions:
        g.origin = node.origin
        received = g.add(node.operator, received, like=node.output, name=node.output.name)
    g.view(received, conversions[-1].output if conversions else source)
    return len(conversions), g.nodes
