"""Run the part of a loop that constants decide, to count its trips and to see where they read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.control import Control, Loop, in_subgraphs
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.tensor import Tensor
from snugnet.ops.folding import folded

_MOST_EVALUATIONS = 4096
"""Of a loop's nodes, over all its trips. A longer loop is left uncounted."""

Known = Mapping[Tensor, NDArray[Any]]


def count_trips(graph: Graph) -> Graph:
    """For the report and the estimates."""
    return in_subgraphs(graph, count_trips).rewritten(_counted)


def _counted(node: Node) -> list[Node] | None:
    loop = node.operator
    if not isinstance(loop, Loop) or loop.most_trips is not None:
        return None
    trips = known_trips(loop, node, (), _MOST_EVALUATIONS)
    count = None if trips is None else len(trips)
    return [replace(node, operator=replace(loop, counted_trips=count))]


def known_trips(
    loop: Loop, node: Node, wanted: Sequence[Tensor], most_evaluations: int
) -> list[Known] | None:
    """For each trip, those of some tensors of the body that constants decide.

    None unless constants decide the number of trips too.
    """
    (body,) = loop.subgraphs
    slots, counter = carried_for(loop, [body.inputs[0], *wanted])
    if any(isinstance(inner.operator, Control) for inner in counter.nodes):
        return None

    trips: list[Known] = []
    values = {body.inputs[slot]: node.inputs[slot].data for slot in slots if slot not in loop.lists}
    for _ in range(most_evaluations // max(len(counter.nodes), 1)):
        if (goes_on := values[body.inputs[0]]) is None:
            return None
        if not goes_on.any() or len(trips) == loop.most_trips:
            return trips
        given = {tensor: value for tensor, value in values.items() if value is not None}
        known = given | folded(counter.nodes, given)
        trips.append({tensor: known[tensor] for tensor in wanted if tensor in known})
        followings = {body.inputs[slot]: body.outputs[slot] for slot in slots}
        values = {
            tensor: known.get(followings[tensor], followings[tensor].data) for tensor in values
        }
    return None


def carried_for(loop: Loop, wanted: Sequence[Tensor]) -> tuple[list[int], Graph]:
    """The carried values on which some tensors of the body depend, and the nodes for them all."""
    (body,), slots = loop.subgraphs, list[int]()
    while True:
        outputs = (*wanted, *(body.outputs[slot] for slot in slots))
        part = remove_unused(replace(body, outputs=outputs))
        read = {*outputs, *(tensor for node in part.nodes for tensor in node.inputs)}
        needed = [slot for slot in range(loop.carried) if body.inputs[slot] in read]
        if needed == slots:
            return slots, part
        slots = needed
