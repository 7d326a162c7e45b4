"""Plan every block, and each turn's scratch, into the workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.memory import Gap, Request, WorkspacePool, plan
from snugnet.schedule.blocks import Blocks
from snugnet.schedule.lifetimes import Piece
from snugnet.schedule.steps import Layer, Step

WORKSPACE = WorkspacePool("workspace")


@dataclass(frozen=True, eq=False)
class Scratch:
    """Bytes that a kernel needs during each of its calls."""

    bytes: int
    alignment: int


ScratchUse = tuple[Scratch, int]
"""Scratch in one turn. It may lie elsewhere in the next."""


@dataclass(frozen=True)
class Workspace:
    """Where everything that is written at run time lies."""

    regions: Regions
    blocks: Blocks
    offsets: Mapping[Span | ScratchUse, int]
    used_bytes: int
    alignment: int

    def row_offset(self, tensor: Tensor, row: int) -> int:
        """Where a row starts in the workspace, or for an external tensor within its region."""
        span = self.regions.rows(tensor, row, 1)
        if self.regions.is_external(tensor):
            return span.start
        block, start = self.blocks.find(span)
        return self.offsets[block] + start


def plan_workspace(
    regions: Regions,
    blocks: Blocks,
    lifetimes: Mapping[Span, Sequence[Piece]],
    steps: Sequence[Step],
    scratch: Mapping[Layer, Sequence[Scratch]],
    alignment: int,
) -> Workspace:
    requests: dict[Span | ScratchUse, Request] = {}
    for block, pieces in lifetimes.items():
        requests[block] = _request(str(len(requests)), block, pieces, alignment)
    for step in steps:
        for item in scratch[step.layer]:
            turn, name = (step.time, step.time + 1), str(len(requests))
            request = Request(name, item.bytes, lifetime=turn, alignment=item.alignment)
            requests.setdefault((item, step.time), request)

    placed = plan(requests.values(), [WORKSPACE])
    return Workspace(
        regions,
        blocks,
        {item: placed.placements[request.name].offset for item, request in requests.items()},
        placed.used_bytes(WORKSPACE.name),
        max((request.alignment for request in requests.values()), default=1),
    )


def _request(name: str, block: Span, pieces: Sequence[Piece], preferred: int) -> Request:
    # The target's alignment only adds speed, so a short block of an odd size does without.
    size = block.stop - block.start
    alignment = max(
        block.region.dtype.itemsize,
        preferred if size >= 16 * preferred or not size % preferred else 1,
    )

    lifetime = min(piece.born for piece in pieces), max(piece.dead for piece in pieces)
    windows = [Gap(piece.born, piece.dead, (piece.start, piece.stop)) for piece in pieces]
    gaps = [Gap(*lifetime), *windows] if len(pieces) > 1 else []
    return Request(name, size, lifetime=lifetime, gaps=gaps, alignment=alignment)
