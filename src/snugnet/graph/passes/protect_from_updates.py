"""Copy what the updates of state, at the end of a run, would overwrite while it is still needed."""

from dataclasses import replace

from snugnet.graph.graph import Graph, Node, Origin, State
from snugnet.graph.regions import Regions
from snugnet.graph.structure import Copy
from snugnet.graph.tensor import Tensor

_ORIGIN = Origin(-1, "state")


def protect_from_updates(graph: Graph) -> Graph:
    regions, copies = Regions(graph), []

    def protected(tensor: Tensor, own: State | None = None) -> Tensor:
        span = regions.span(tensor)
        for state in graph.state:
            updated = regions.span(state.current)

            # An update copies forward, so it can shift its own state down, as a stream's history.
            is_shift = state is own and span.start >= updated.start
            if span.overlaps(updated) and not is_shift:
                copies.append(Node(Copy(), (tensor,), replace(tensor), _ORIGIN))
                return copies[-1].output
        return tensor

    outputs = tuple(map(protected, graph.outputs))
    state = tuple(replace(state, value=protected(state.value, state)) for state in graph.state)
    return replace(graph, nodes=(*graph.nodes, *copies), outputs=outputs, state=state)
