"""Add random steps to a graph."""

from fuzz.onnx_graphs.coding import as_the_graph_has_it
from fuzz.onnx_graphs.reference import exists
from fuzz.onnx_graphs.tensor import Tensor, UnfitError

_TRIES = 6


def grow(g, count, name=None):
    """Add steps of one operator, or of those that the graph chooses. Tells how many fitted."""
    return sum(
        any(_try(g, name or g.choose_operator()) for _ in range(_TRIES)) for _ in range(count)
    )


def _try(g, name):
    mark = g.mark()
    try:
        g.require(exists(name, g.opset))
        results = g.steps[name](g, name)
        for result in [results] if isinstance(results, Tensor) else results:
            g.offer(as_the_graph_has_it(g, result))
    except UnfitError:
        g.take_back(mark)
        return False
    return True
