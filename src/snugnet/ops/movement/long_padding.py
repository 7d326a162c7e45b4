"""Give a long filter's padding rows of its own.

A row at an edge takes a call, with a pointer for each tap, and a filter has about as many such rows
as taps. A padded copy of the input saves those calls.
"""

from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.time_as_rows import time_as_rows
from snugnet.graph.window import LONG_WINDOW
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.general_convolution import Correlation
from snugnet.ops.movement.pad import Pad
from snugnet.ops.window.pooling import MaxPool


def long_padding_as_rows(graph: Graph) -> Graph:
    return graph if graph.streams_long_windows else graph.rewritten(_behind_a_pad)


def streaming_long_windows(graph: Graph) -> list[Graph]:
    """The variant that makes those calls instead. Dilated taps would be too slow to place."""
    nodes = (node for node in time_as_rows(graph).nodes if node.output.height > LONG_WINDOW)
    accesses = filter(None, (node.row_access(0) for node in nodes if node.inputs))
    dilations = {each.window.dilation for each in accesses if each.window.size > LONG_WINDOW}
    return [replace(graph, streams_long_windows=True)] if dilations == {1} else []


def _behind_a_pad(node: Node) -> list[Node] | None:
    operator = node.operator
    if not isinstance(operator, Convolution | Correlation | MaxPool):
        return None  # An average would count such rows.
    source, access = node.inputs[0], node.row_access(0)
    assert access is not None
    window = access.window
    edges = node.output.height - len(window.interior(source.height))
    if min(window.size, edges) <= LONG_WINDOW:
        return None

    g, before, after = GraphBuilder.replacing(node), max(window.before, 0), max(window.after, 0)
    amounts = ((0, 0), (before, after), *[(0, 0)] * (len(source.shape) - 2))
    padded = g.add(Pad(amounts, access.fill), source, name=f"{source.name}, padded")
    rest = window.padded(-before, -after)
    if isinstance(operator, Correlation):
        operator = replace(operator, windows=(rest, *operator.windows[1:]))
    else:
        operator = replace(operator, rows=rest)
    return [*g.nodes, replace(node, operator=operator, inputs=(padded, *node.inputs[1:]))]
