"""Liveness: the turns in which each part of each block holds a value that is still needed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.graph.graph import Graph
from snugnet.graph.regions import Regions, Span
from snugnet.schedule.blocks import Blocks
from snugnet.schedule.steps import Step


@dataclass(frozen=True)
class LiveRange:
    """The bytes `[start, stop)` of a block, live in the turns `[born, dead)`."""

    start: int
    stop: int
    born: int
    dead: int


def find_live_ranges(
    graph: Graph, regions: Regions, steps: Sequence[Step], blocks: Blocks
) -> dict[Span, list[LiveRange]]:
    touches: dict[Span, list[tuple[int, int, int]]] = defaultdict(list)
    for span, time in _uses(graph, regions, steps, blocks):
        if not regions.is_external(span.region):
            block, start = blocks.find(span)
            touches[block].append((start, start + span.stop - span.start, time))
    return {block: _ranges(uses) for block, uses in touches.items()}


def _uses(
    graph: Graph, regions: Regions, steps: Sequence[Step], blocks: Blocks
) -> Iterator[tuple[Span, int]]:
    """Each access, in order. The caller writes before the first turn, and reads after the last."""
    yield from ((regions.span(tensor), 0) for tensor in graph.filled_before)
    for step in steps:
        spans = (*step.writes(regions), *blocks.reads(step, regions))
        yield from ((span, step.time) for span in spans)

    end = steps[-1].time + 1 if steps else 1
    yield from ((regions.span(tensor), end) for tensor in graph.needed_after)


def _ranges(uses: list[tuple[int, int, int]]) -> list[LiveRange]:
    edges = sorted({edge for start, stop, _ in uses for edge in (start, stop)})
    if len(edges) == 2:
        return [LiveRange(edges[0], edges[1], uses[0][2], uses[-1][2] + 1)]

    numbers = {edge: number for number, edge in enumerate(edges)}
    born, dead = np.zeros((2, len(edges) - 1), np.int64)
    for start, stop, time in reversed(uses):
        born[numbers[start] : numbers[stop]] = time
    for start, stop, time in uses:
        dead[numbers[start] : numbers[stop]] = time + 1

    firsts = [0, *np.flatnonzero(np.diff(born) | np.diff(dead)) + 1]
    return [
        LiveRange(edges[first], edges[stop], int(born[first]), int(dead[first]))
        for first, stop in zip(firsts, [*firsts[1:], len(born)], strict=True)
    ]
