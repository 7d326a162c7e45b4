"""Refuse a graph whose rows would take too long to schedule, before any of them is visited."""

from collections.abc import Mapping

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import is_layout
from snugnet.schedule.cost import taps_of
from snugnet.schedule.steps import steady_rows
from snugnet.support import limits

_REMEDY = "Make the batch, the input or the windows smaller"


def check_rows(graph: Graph) -> None:
    nodes = [node for node in graph.nodes if not is_layout(node)]
    tensors = {node.output for node in nodes} | {
        tensor
        for node in nodes
        for operand, tensor in enumerate(node.inputs)
        if node.row_access(operand) is not None
    }
    limits.ROWS.check(sum(tensor.rows for tensor in tensors), "the model's tensors have", _REMEDY)

    calls = {node: _fewest_calls(node) for node in nodes}
    check_layers(limits.CALLS, calls)
    check_layers(limits.ROW_POINTERS, {node: _pointers(node, calls[node]) for node in nodes})


def check_layers(limit: limits.Limit, needs: Mapping[Node, float]) -> None:
    if (total := sum(needs.values())) > limit.most:
        worst = max(needs, key=needs.__getitem__)
        limit.check(total, "the model's layers need", f"{_REMEDY}, above all in {worst.origin}")


def _pointers(node: Node, calls: int) -> int:
    """The taps on adjacent rows are placed together, and any others anew for each call."""
    accesses = filter(None, map(node.row_access, range(len(node.inputs))))
    are_apart = any(access.window.dilation > 1 or access.sources for access in accesses)
    return calls + taps_of(node) * (calls if are_apart else 1)


def _fewest_calls(node: Node) -> int:
    (steady, crosses_items), height = steady_rows(node), node.domain.height
    if crosses_items and len(steady) == height:
        return 1
    return node.domain.rows // height * (height - len(steady) + bool(steady))
