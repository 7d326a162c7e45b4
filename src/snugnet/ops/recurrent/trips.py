"""Run the part of a loop that constants decide, to count its trips and to see where they read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.control import Control, Loop, in_subgraphs
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.tensor import Tensor
from snugnet.ops.folding import folded
from snugnet.ops.recurrent.many_trips import ManyTrips, Values

_MOST_EFFORT = 40_000
"""For a count alone, in interpreted elements. A longer loop is left uncounted."""
_MOST_AT_ONCE = 1024


class Trips(NamedTuple):
    total: int
    known: Values


def count_trips(graph: Graph) -> Graph:
    """For the report and the estimates."""
    return in_subgraphs(graph, count_trips).rewritten(_counted)


def _counted(node: Node) -> list[Node] | None:
    loop = node.operator
    if not isinstance(loop, Loop) or loop.most_trips is not None:
        return None
    trips = known_trips(loop, node, (), _MOST_EFFORT)
    return [replace(node, operator=replace(loop, counted_trips=trips.total if trips else None))]


def known_trips(loop: Loop, node: Node, wanted: Sequence[Tensor], most_effort: int) -> Trips | None:
    """The number of trips, with those of some tensors of the body that constants decide.

    Counters are guessed to go on as they last did, so that many trips run at once. Those count
    up to the first that does not hand on what was guessed.
    """
    (body,) = loop.subgraphs
    slots, counter = carried_for(loop, [body.inputs[0], *wanted])
    if any(isinstance(inner.operator, Control) for inner in counter.nodes):
        return None

    following = {body.inputs[slot]: body.outputs[slot] for slot in slots}
    starts = {body.inputs[slot]: node.inputs[slot].data for slot in slots if slot not in loop.lists}
    values, nodes = _decided(counter.nodes, starts, following)
    if body.inputs[0] not in values:
        return None

    parts: list[Values] = []
    earlier, total, size, effort = values, 0, 1, 0
    while values[body.inputs[0]].any() and total != loop.most_trips:
        size = size if loop.most_trips is None else min(size, loop.most_trips - total)
        guess = {t: _continued(earlier[t], value, size) for t, value in values.items()}
        trips = ManyTrips(nodes, guess, size)
        if (effort := effort + trips.effort) > most_effort:
            return None

        pairs = ((trips.of(following[t])[:-1], guess[t][1:]) for t in values)
        wrong = np.hstack([given.view("u1") != guessed.view("u1") for given, guessed in pairs])
        done = 1 + int(np.append(wrong.any(axis=1), True).argmax())
        parts.append({t: trips.of(t)[:done] for t in wanted if trips.knows(t)})
        earlier = {t: guess[t][done - 1] for t in values}
        values = {t: trips.of(following[t])[done - 1] for t in values}
        total, size = total + done, min(2 * done, _MOST_AT_ONCE)
    known = parts[0] if parts else ()
    return Trips(total, {t: np.vstack([part[t] for part in parts]) for t in known})


def _decided(
    nodes: Sequence[Node],
    starts: Mapping[Tensor, NDArray[Any] | None],
    following: Mapping[Tensor, Tensor],
) -> tuple[Values, list[Node]]:
    """The carried values that constants decide on every trip, and the nodes that those decide."""
    values = {tensor: value for tensor, value in starts.items() if value is not None}
    known = values | folded(nodes, values)
    kept = {
        t: v for t, v in values.items() if known.get(following[t], following[t].data) is not None
    }
    if len(kept) < len(values):
        return _decided(nodes, kept, following)
    return {t: v.ravel() for t, v in values.items()}, [n for n in nodes if n.output in known]


def _continued(earlier: NDArray[Any], value: NDArray[Any], trips: int) -> NDArray[Any]:
    if value.dtype.kind not in "iu":
        return np.tile(value, (trips, 1))
    return np.asarray(value + np.outer(np.arange(trips).astype(value.dtype), value - earlier))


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
