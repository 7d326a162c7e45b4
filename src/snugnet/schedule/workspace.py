"""Plan every block, and each turn's scratch, into the workspace."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from snugnet.graph.graph import Graph
from snugnet.graph.regions import Regions, Span
from snugnet.graph.structure import Receive
from snugnet.graph.tensor import Tensor
from snugnet.kernels.copying import WORD_BYTES
from snugnet.memory import Gap, Pool, Request, ShortfallError, WorkspacePool
from snugnet.schedule.banks import Bank, plan_banks
from snugnet.schedule.blocks import Blocks
from snugnet.schedule.cost import elements_loaded
from snugnet.schedule.layer_functions import LoweredKernel, Scratch
from snugnet.schedule.live_ranges import LiveRange, find_live_ranges
from snugnet.schedule.steps import Layer, Step, StepTaps

WORKSPACE = WorkspacePool("workspace")

_LITTLE_STATE = 1 / 4
"""Of the workspace."""

CURSOR = Scratch(8, 4)
"""With a streamed input, two words remember how far the run has come."""
NOWHERE = Scratch(1, 1)
"""Even a tensor with no elements needs an address."""

Item = Span | tuple[Scratch, int] | Scratch
"""A block, a kernel's scratch in one turn, or one of the two above."""


@dataclass(frozen=True)
class Workspace:
    """Where everything that is written at run time lies."""

    regions: Regions
    blocks: Blocks
    live_ranges: Mapping[Span, Sequence[LiveRange]]
    lasting: frozenset[Item]
    """What must survive from one run to the next."""
    edges: frozenset[Item]
    """The blocks that the caller writes inputs to, or reads outputs from."""
    requests: Mapping[Item, Request]
    offsets: Mapping[Item, int]
    banks: Sequence[Bank]
    preferred_alignment: int
    """The most that `row_alignments` promises a kernel, if that is more than a word."""

    @property
    def used_bytes(self) -> int:
        return sum(bank.used_bytes for bank in self.banks)

    @property
    def waiting_cycles(self) -> float:
        return sum(bank.waiting_cycles for bank in self.banks)

    def row_offset(self, tensor: Tensor, row: int) -> int:
        """Where a row starts in the workspace, or for an external tensor within its region."""
        span = self.regions.rows(tensor, row, 1)
        if self.regions.is_external(tensor):
            return span.start
        block, start = self.blocks.find(span)
        return self.offsets[block] + start

    def taps(self, step: Step, operand: int) -> list[StepTaps]:
        """A step's pointers to an input. Those of a run follow evenly from its first."""
        return self.blocks.divided(step.taps(operand), self.regions)

    def in_pools(
        self,
        pools: Sequence[WorkspacePool],
        state: WorkspacePool | None,
        edge_pools: Sequence[str],
        cache_line: int = 1,
    ) -> "Workspace":
        """The same items, planned into other pools. A pool for the `state` holds nothing else.

        Inputs and outputs lie in the `edge_pools`, on whole cache lines. So whoever invalidates
        the cache for DMA discards nothing outside the pool.
        """

        def confined(item: Item, request: Request) -> Request:
            names = [pool.name for pool in pools]
            if item in self.edges:
                size, names = request.size + -request.size % cache_line, list(edge_pools)
                request = replace(request, size=size, alignment=max(request.alignment, cache_line))
            return replace(request, pools=[state.name] if state and item in self.lasting else names)

        requests = {item: confined(item, request) for item, request in self.requests.items()}
        split = self._replanned(requests, [*pools, *filter(None, [state])])
        return split._together_if_cheaper(edge_pools) if len(edge_pools) < len(pools) else split

    def _together_if_cheaper(self, edge_pools: Sequence[str]) -> "Workspace":
        """An input's bytes are free for most of a run, which only buffers of its pool can use."""
        requests = {
            item: replace(request, pools=edge_pools) if len(request.pools) > 1 else request
            for item, request in self.requests.items()
        }
        try:
            together = self._replanned(requests, [bank.pool for bank in self.banks])
        except ShortfallError:
            return self

        def cost(workspace: Workspace) -> tuple[float, int]:
            """Bytes that DMA reaches count twice, since the rest of a firmware needs those most."""
            scarce = (bank for bank in workspace.banks if bank.pool.name in edge_pools)
            size = workspace.used_bytes + sum(bank.used_bytes for bank in scarce)
            return workspace.waiting_cycles, size

        return min(self, together, key=cost)

    def _replanned(self, requests: Mapping[Item, Request], pools: Sequence[Pool]) -> "Workspace":
        offsets, banks = plan_banks(requests, pools)
        return replace(self, requests=requests, offsets=offsets, banks=banks)


def plan_workspace(
    graph: Graph,
    regions: Regions,
    blocks: Blocks,
    steps: Sequence[Step],
    kernels: Mapping[Layer, LoweredKernel],
    alignment: int,
) -> Workspace:
    """Into one pool of any size. `alignment` is what the target prefers for a block."""
    reads, writes = _count_traffic(steps, regions, blocks, kernels)
    requests: dict[Item, Request] = {}

    def add(
        item: Item, size: int, alignment: int, lifetime: tuple[int, int], gaps: Sequence[Gap] = ()
    ) -> None:
        if item not in requests:
            requests[item] = Request(
                str(len(requests)),
                size,
                lifetime=lifetime,
                gaps=gaps,
                alignment=alignment,
                reads=reads[item],
                writes=writes[item],
            )

    live_ranges = find_live_ranges(graph, regions, steps, blocks)
    for block, ranges in live_ranges.items():
        lifetime = min(live.born for live in ranges), max(live.dead for live in ranges)
        windows = [Gap(live.born, live.dead, (live.start, live.stop)) for live in ranges]
        gaps = [Gap(*lifetime), *windows] if len(ranges) > 1 else []
        add(block, block.stop - block.start, _alignment(block, alignment), lifetime, gaps)
    for step in steps:
        for scratch in kernels[step.layer].scratch:
            add((scratch, step.time), scratch.bytes, scratch.alignment, (step.time, step.time + 1))

    end = steps[-1].time + 2 if steps else 2
    if graph.streams_input:
        add(CURSOR, CURSOR.bytes, CURSOR.alignment, (0, end))
    if not all(tensor.count for tensor in (*graph.inputs, *graph.outputs)):
        add(NOWHERE, NOWHERE.bytes, NOWHERE.alignment, (end, end + 1))

    states = (blocks.find(regions.span(state.current))[0] for state in graph.state)
    lasting = frozenset[Item]({CURSOR, *states})
    edges = frozenset(blocks.find(span)[0] for span in _edge_spans(graph, regions, steps))
    offsets, banks = plan_banks(requests, [WORKSPACE])
    if graph.state and (pinned := _state_on_top(requests, lasting, banks[0].used_bytes)):
        offsets, banks = plan_banks(pinned, [WORKSPACE])
    return Workspace(
        regions, blocks, live_ranges, lasting, edges, requests, offsets, banks, alignment
    )


def _state_on_top(
    requests: Mapping[Item, Request], lasting: frozenset[Item], to_beat: int
) -> dict[Item, Request] | None:
    """Pins with the state above all else, if that is smaller. A little state can upset a search."""
    state = {item: request for item, request in requests.items() if item in lasting}
    if sum(request.size for request in state.values()) > to_beat * _LITTLE_STATE:
        return None
    others = {item: request for item, request in requests.items() if item not in lasting}
    offsets, (bank,) = plan_banks(others, [WORKSPACE])

    top = bank.used_bytes
    for item, request in state.items():
        offsets[item] = top + -top % request.alignment
        top = offsets[item] + request.size
    if top >= to_beat:
        return None
    return {item: replace(request, offset=offsets[item]) for item, request in requests.items()}


def _count_traffic(
    steps: Sequence[Step], regions: Regions, blocks: Blocks, kernels: Mapping[Layer, LoweredKernel]
) -> tuple[Counter[Item], Counter[Item]]:
    """The bytes that a run reads and writes of each item, so that busy ones get the fast pools.

    A kernel with scratch is taken to multiply out of that, as im2col does.
    """
    reads: Counter[Item] = Counter()
    writes: Counter[Item] = Counter()

    for step in steps:
        node, own = step.layer.node, kernels[step.layer].scratch
        loaded = sum(elements_loaded(node, step.count) * t.dtype.itemsize for t in node.inputs[:1])
        for span in step.writes(regions):
            writes[blocks.find(span)[0]] += span.stop - span.start
        for scratch in own:
            reads[scratch, step.time] += max(scratch.bytes, loaded // len(own))
            writes[scratch, step.time] += scratch.bytes
        for operand in range(len(node.inputs)):
            runs = blocks.divided(step.read(operand, regions), regions)
            taps = sum(run.taps for run in runs)
            for run in runs:
                (span,) = run.part(0, 1).spans(regions)
                each = max(span.stop - span.start, 0 if own else loaded // taps)
                reads[blocks.find(span)[0]] += run.taps * each
    return reads, writes


def _edge_spans(graph: Graph, regions: Regions, steps: Sequence[Step]) -> list[Span]:
    pushed = [
        step.written(regions) for step in steps if isinstance(step.layer.node.operator, Receive)
    ]
    tensors = graph.outputs if graph.streams_input else (*graph.inputs, *graph.outputs)
    whole = [regions.span(x) for x in tensors if x.count and not regions.is_external(x)]
    return [*pushed, *whole]


def row_alignments(
    graph: Graph, regions: Regions, blocks: Blocks, preferred: int
) -> dict[Tensor, int]:
    """What each stored tensor's rows all start on, wherever their blocks come to lie."""

    def alignment(tensor: Tensor) -> int:
        holding = blocks.holding(regions.span(tensor))
        starts = (math.gcd(_alignment(block, preferred), start) for block, start in holding)
        return math.gcd(max(preferred, WORD_BYTES), tensor.row_bytes, *starts)

    tensors = {tensor for node in graph.nodes for tensor in (*node.inputs, node.output)}
    return {t: alignment(t) for t in tensors if t.count and not regions.is_external(t)}


def _alignment(block: Span, preferred: int) -> int:
    # The target's alignment only adds speed, so a short block of an odd size does with less.
    size = block.stop - block.start
    while preferred > WORD_BYTES and size < 16 * preferred and size % preferred:
        preferred //= 2
    is_worth_it = size >= 16 * preferred or not size % preferred
    return max(block.region.dtype.itemsize, preferred if is_worth_it else 1)
