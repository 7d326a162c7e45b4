"""What is alive when the most is, and why it is there."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.lifetimes import Piece
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch, Workspace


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
    workspace: Workspace,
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

    alive = {b: [p for p in pieces if p.born <= time < p.dead] for b, pieces in lifetimes.items()}
    holders = []
    for region, sizes in _next_readers(alive, steps, time, workspace).items():
        reader = sizes.most_common(1)[0][0]
        reason = why_held(region, sizes.total(), reader, graph, workspace.regions)
        holders.append(Holder(region.name, sizes.total(), reason))
    if scratch_bytes.get(time):
        holders.append(Holder("scratch", scratch_bytes[time], "the kernel's working space"))

    holders.sort(key=lambda holder: -holder.bytes)
    origin = layers[time].node.origin if time in layers else None
    return Peak(sum(holder.bytes for holder in holders), origin, tuple(holders))


def _next_readers(
    alive: Mapping[Span, Sequence[Piece]], steps: Sequence[Step], time: int, workspace: Workspace
) -> dict[Tensor, Counter[Node | None]]:
    """The live bytes by region and by the node that reads them next."""
    regions = workspace.regions
    reads = (
        (span, step.layer.node)
        for step in steps
        if step.time >= time
        for operand in range(len(step.layer.node.inputs))
        for span in step.read(operand, regions)
    )

    waiting: dict[Tensor, Counter[Node | None]] = defaultdict(Counter)
    is_read = {block: bytearray(len(pieces)) for block, pieces in alive.items()}
    for span, node in reads:
        block, start = workspace.blocks.find(span)
        pieces = alive[block]
        at = bisect_right(pieces, start, key=attrgetter("stop"))
        stop = bisect_left(pieces, start + span.stop - span.start, key=attrgetter("start"))
        while (at := is_read[block].find(False, at, stop)) >= 0:
            waiting[span.region][node] += pieces[at].stop - pieces[at].start
            is_read[block][at] = True

    for block, pieces in alive.items():
        for piece, has_reader in zip(pieces, is_read[block], strict=True):
            if not has_reader:
                waiting[block.region][None] += piece.stop - piece.start
    return waiting


def why_held(region: Tensor, size: int, reader: Node | None, graph: Graph, regions: Regions) -> str:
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

    if reader is None:
        return "a result that nothing else reads"
    if any(map(shows, graph.sums)):
        return f"the running sums of {reader.origin}"
    if size < region.bytes:
        return f"the rows that {reader.origin} has yet to read"

    for operand, tensor in enumerate(reader.inputs):
        access = reader.row_access(operand)
        if shows(tensor) and tensor.rows == 1:
            return f"{reader.origin} takes it as a single row"
        if shows(tensor) and (access is None or access.window.span >= tensor.height > 1):
            return f"{reader.origin} reads all of its rows at once"
    return f"stored whole until {reader.origin} starts: a cut between stages, or a waiting branch"
