"""Make the model's one input arrive a row at a time."""

from dataclasses import replace

from snugnet.errors import InputError
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.structure import Receive, View, as_shape
from snugnet.graph.tensor import Shape, Tensor
from snugnet.text import counted

_ORIGIN = Origin(-1, "input")


def stream_input(graph: Graph) -> Graph:
    if len(graph.inputs) != 1:
        raise InputError(
            f"--stream-input needs a model of one input, but this has "
            f"{counted(len(graph.inputs), 'input')}. Leave the option out."
        )

    (source,) = graph.inputs
    if (planar := _from_planar_rows(graph, source)) is not None:
        return replace(planar, streams_input=True)

    rows = replace(source, shape=_pushed_shape(source, graph.readers()[source]))
    arrival = as_shape(Node(Receive(), (), rows, _ORIGIN), source)
    return replace(graph, nodes=(*arrival, *graph.nodes), streams_input=True)


def _from_planar_rows(graph: Graph, source: Tensor) -> Graph | None:
    """If the input is channels first: the graph that takes a row of every channel at a time."""
    readers, tensor, chain = graph.readers(), source, []
    while len(readers[tensor]) == 1 and tensor not in graph.results:
        (node,) = readers[tensor]
        chain.append(node)
        if by_rows := node.operator.pushed_by_rows(node):
            break
        if not node.operator.is_elementwise or len(node.inputs) > 1:
            return None
        tensor = node.output
    else:
        return None

    # Conversions on the way, such as quantization, do not care about the order of their elements.
    shape = by_rows[0].inputs[0].shape
    nodes = [Node(Receive(is_planar=True), (), replace(source, shape=shape), _ORIGIN)]
    for node in chain[:-1]:
        nodes.append(
            replace(node, inputs=(nodes[-1].output,), output=replace(node.output, shape=shape))
        )
    nodes += [replace(by_rows[0], inputs=(nodes[-1].output,)), *by_rows[1:]]
    return replace(graph, nodes=(*nodes, *(node for node in graph.nodes if node not in chain)))


def _pushed_shape(source: Tensor, readers: list[Node]) -> Shape:
    """Rows of an image, or moments of a signal. A flat input takes the rows that it is given."""
    views = [node.output for node in readers if isinstance(node.operator, View)]
    if source.rows == 1 and len(source.shape) < 3 and views and views[0].count == source.count:
        source = views[0]
    if len(source.shape) == 4 and source.shape[1] == 1:
        return (source.shape[0], *source.shape[2:])
    return source.shape
