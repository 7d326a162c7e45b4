"""Plan every block, and each turn's scratch, into the workspace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from snugnet.graph.graph import Graph
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.memory import Gap, Request, WorkspacePool
from snugnet.schedule.banks import Banked, plan_banks
from snugnet.schedule.blocks import Blocks
from snugnet.schedule.lifetimes import Piece
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.traffic import count_traffic

WORKSPACE = WorkspacePool("workspace")


@dataclass(frozen=True, eq=False)
class Scratch:
    """Bytes that a kernel needs during each of its calls."""

    bytes: int
    alignment: int


ScratchUse = tuple[Scratch, int]
"""Scratch in one turn. It may lie elsewhere in the next."""

CURSOR = Scratch(8, 4)
"""With a streamed input, two words remember how far the run has come."""
NOWHERE = Scratch(1, 1)
"""Even a tensor with no elements needs an address."""

Item = Span | ScratchUse | Scratch


@dataclass(frozen=True)
class Workspace:
    """Where everything that is written at run time lies."""

    regions: Regions
    blocks: Blocks
    placed: Banked[Item]
    lasting: frozenset[Item]
    """What must survive from one run to the next."""

    @property
    def offsets(self) -> Mapping[Item, int]:
        return self.placed.offsets

    @property
    def used_bytes(self) -> int:
        return self.placed.used_bytes

    @property
    def alignment(self) -> int:
        return max(bank.alignment for bank in self.placed.banks)

    def row_offset(self, tensor: Tensor, row: int) -> int:
        """Where a row starts in the workspace, or for an external tensor within its region."""
        span = self.regions.rows(tensor, row, 1)
        if self.regions.is_external(tensor):
            return span.start
        block, start = self.blocks.find(span)
        return self.offsets[block] + start

    def in_pools(self, pools: Sequence[WorkspacePool], state: WorkspacePool | None) -> "Workspace":
        """The same, planned anew. With a pool for the `state`, that holds nothing else."""
        requests = self.placed.requests
        if state is not None:
            others = [pool.name for pool in pools]
            requests = {
                item: replace(request, pools=[state.name] if item in self.lasting else others)
                for item, request in requests.items()
            }
        return replace(self, placed=plan_banks(requests, [*pools, *filter(None, [state])]))


def plan_workspace(
    graph: Graph,
    regions: Regions,
    blocks: Blocks,
    lifetimes: Mapping[Span, Sequence[Piece]],
    steps: Sequence[Step],
    scratch: Mapping[Layer, Sequence[Scratch]],
    alignment: int,
) -> Workspace:
    reads, writes = count_traffic(steps, regions, blocks, scratch)
    requests: dict[Item, Request] = {}

    def add(item: Item, make: Callable[..., Request]) -> None:
        if item not in requests:
            requests[item] = make(str(len(requests)), reads=reads[item], writes=writes[item])

    def add_scratch(item: Item, size: Scratch, born: int, dead: int) -> None:
        add(
            item, partial(Request, size=size.bytes, lifetime=(born, dead), alignment=size.alignment)
        )

    for block, pieces in lifetimes.items():
        add(block, partial(_request, block=block, pieces=pieces, preferred=alignment))
    for step in steps:
        for item in scratch[step.layer]:
            add_scratch((item, step.time), item, step.time, step.time + 1)

    end = steps[-1].time + 2 if steps else 2
    if graph.streams_input:
        add_scratch(CURSOR, CURSOR, 0, end)
    if not all(tensor.count for tensor in (*graph.inputs, *graph.outputs)):
        add_scratch(NOWHERE, NOWHERE, end, end + 1)

    lasting: set[Item] = {
        CURSOR,
        *(blocks.find(regions.span(state.current))[0] for state in graph.state),
    }
    return Workspace(regions, blocks, plan_banks(requests, [WORKSPACE]), frozenset(lasting))


def _request(
    name: str, *, block: Span, pieces: Sequence[Piece], preferred: int, reads: int, writes: int
) -> Request:
    # The target's alignment only adds speed, so a short block of an odd size does without.
    size = block.stop - block.start
    alignment = max(
        block.region.dtype.itemsize,
        preferred if size >= 16 * preferred or not size % preferred else 1,
    )

    lifetime = min(piece.born for piece in pieces), max(piece.dead for piece in pieces)
    windows = [Gap(piece.born, piece.dead, (piece.start, piece.stop)) for piece in pieces]
    gaps = [Gap(*lifetime), *windows] if len(pieces) > 1 else []
    return Request(
        name, size, lifetime=lifetime, gaps=gaps, alignment=alignment, reads=reads, writes=writes
    )
