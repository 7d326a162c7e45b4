"""What is alive when the most is, and why it is there."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.lifetimes import Piece
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch


@dataclass(frozen=True)
class Holder:
    name: str
    bytes: int
    reason: str


@dataclass(frozen=True)
class Peak:
    live_bytes: int
    origin: Origin | None
    """The operator that is running, or None before and after the run."""
    holders: tuple[Holder, ...]
    """The largest first."""


def find_peak(
    graph: Graph,
    regions: Regions,
    steps: Sequence[Step],
    lifetimes: Mapping[Span, Sequence[Piece]],
    scratch: Mapping[Layer, Sequence[Scratch]],
) -> Peak:
    layers = {step.time: step.layer for step in steps}
    scratch_bytes = {time: sum(s.bytes for s in scratch[layer]) for time, layer in layers.items()}
    changes = np.zeros(len(layers) + 3, np.int64)
    for pieces in lifetimes.values():
        for piece in pieces:
            changes[piece.born] += piece.stop - piece.start
            changes[piece.dead] -= piece.stop - piece.start

    live = np.cumsum(changes)
    time = max([*layers, 0, len(layers) + 1], key=lambda t: live[t] + scratch_bytes.get(t, 0))

    held: Counter[Tensor] = Counter()
    for block, pieces in lifetimes.items():
        held[block.region] += sum(p.stop - p.start for p in pieces if p.born <= time < p.dead)
    later = list(dict.fromkeys(step.layer.node for step in steps if step.time >= time))
    holders = [
        Holder(region.name, size, _reason(region, size, graph, regions, later))
        for region, size in held.items()
        if size
    ]
    if scratch_bytes.get(time):
        holders.append(Holder("scratch", scratch_bytes[time], "the kernel's working space"))

    holders.sort(key=lambda holder: -holder.bytes)
    origin = layers[time].node.origin if time in layers else None
    return Peak(sum(holder.bytes for holder in holders), origin, tuple(holders))


def _reason(region: Tensor, size: int, graph: Graph, regions: Regions, later: list[Node]) -> str:
    def shows(tensor: Tensor) -> bool:
        return regions.span(tensor).region is region

    if any(shows(state.current) or shows(state.value) for state in graph.state):
        return "state, which the next run needs"
    if any(map(shows, graph.outputs)):
        return "an output, which the caller reads whole"
    if any(map(shows, graph.filled_before)):
        if graph.keeps_inputs:
            return "an input, which --keep-inputs preserves"
        return "an input, which the caller fills whole unless --stream-input is given"

    uses = [(n, k) for n in later for k, tensor in enumerate(n.inputs) if shows(tensor)]
    for node, operand in uses:
        access, height = node.row_access(operand), node.inputs[operand].height
        if height > 1 and (access is None or access.window.size >= height):
            return f"{node.origin} reads all of its rows at once"

    reader = f"{uses[-1][0].origin}" if uses else "a later operator"
    if size < region.bytes:
        return f"the rows that {reader} has yet to read"
    return f"stored whole for {reader}; streaming it is slower or no smaller"
