"""What is live at the peak of memory use, and why."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

import numpy as np

from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.in_place import updates_of_inputs
from snugnet.schedule.layer_functions import LoweredKernel
from snugnet.schedule.live_ranges import LiveRange
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.workspace import Workspace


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
    """What takes the bytes, the largest first."""


def find_peak(
    graph: Graph,
    steps: Sequence[Step],
    kernels: Mapping[Layer, LoweredKernel],
    workspace: Workspace,
) -> Peak:
    layers = {step.time: step.layer for step in steps}
    scratch_bytes = {time: kernels[layer].scratch_bytes for time, layer in layers.items()}
    changes = np.zeros(len(layers) + 3, np.int64)
    for ranges in workspace.live_ranges.values():
        for live in ranges:
            changes[live.born] += live.stop - live.start
            changes[live.dead] -= live.stop - live.start

    total = np.cumsum(changes)
    time = max([*layers, 0, len(layers) + 1], key=lambda t: total[t] + scratch_bytes.get(t, 0))

    alive = {
        block: [live for live in ranges if live.born <= time < live.dead]
        for block, ranges in workspace.live_ranges.items()
    }
    holders = []
    for region, sizes in _next_readers(graph, alive, steps, time, workspace).items():
        reader = sizes.most_common(1)[0][0]
        reason = why_held(region, sizes.total(), reader, graph, workspace.regions)
        holders.append(Holder(region.name, sizes.total(), reason))
    if scratch_bytes.get(time):
        holders.append(Holder("scratch", scratch_bytes[time], "the kernel's working space"))

    holders.sort(key=lambda holder: -holder.bytes)
    origin = layers[time].node.origin if time in layers else None
    return Peak(sum(holder.bytes for holder in holders), origin, tuple(holders))


def _next_readers(
    graph: Graph,
    alive: Mapping[Span, Sequence[LiveRange]],
    steps: Sequence[Step],
    time: int,
    workspace: Workspace,
) -> dict[Tensor, Counter[Node | None]]:
    """The live bytes by region and by the node that reads them next."""
    later = (step for step in steps if step.time >= time)
    blocks, regions = workspace.blocks, workspace.regions
    reads = ((span, step.layer.node) for step in later for span in blocks.reads(step, regions))

    waiting: dict[Tensor, Counter[Node | None]] = defaultdict(Counter)
    is_read = {block: bytearray(len(ranges)) for block, ranges in alive.items()}
    ends = ((span, None) for span in map(regions.span, graph.needed_after))
    for span, node in chain(reads, ends):
        if regions.is_external(span.region):
            continue
        block, start = blocks.find(span)
        ranges = alive[block]
        at = bisect_right(ranges, start, key=attrgetter("stop"))
        stop = bisect_left(ranges, start + span.stop - span.start, key=attrgetter("start"))
        while (at := is_read[block].find(False, at, stop)) >= 0:
            waiting[span.region][node] += ranges[at].stop - ranges[at].start
            is_read[block][at] = True

    for block, ranges in alive.items():
        for live, has_reader in zip(ranges, is_read[block], strict=True):
            if not has_reader:
                waiting[block.region][None] += live.stop - live.start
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

    if any(shows(update.output) for update in updates_of_inputs(graph, regions)):
        return "a cache, which is updated where it lies"
    if carrier := next((node for node in graph.nodes if any(map(shows, node.carried))), None):
        return f"what {carrier.origin} carries from step to step"
    if any(shows(n.output) and n.output.bytes > n.whole.output.bytes for n in graph.nodes):
        return "a result, and its kernel's working space"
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
