"""Cut regions into blocks: the pieces that must be contiguous, which the planner places freely.

A tensor that is streamed falls into a block for each turn of its producer. One that is read or
written whole, such as an input, is one block.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from snugnet.graph.graph import Graph
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.in_place import Homes, find_homes
from snugnet.schedule.steps import Step


class Blocks:
    def __init__(self, homes: Homes, contiguous: Iterable[Span]) -> None:
        self.homes = homes
        by_region: dict[Tensor, list[tuple[int, int]]] = defaultdict(list)
        for span in map(homes, contiguous):
            by_region[span.region].append((span.start, span.stop))

        self._blocks = {region: _merged(region, spans) for region, spans in by_region.items()}
        self._starts = {r: [block.start for block in blocks] for r, blocks in self._blocks.items()}

    def find(self, span: Span) -> tuple[Span, int]:
        """The block in which some bytes start, and how far into it."""
        home = self.homes(span)
        block = self._blocks[home.region][bisect_right(self._starts[home.region], home.start) - 1]
        return block, home.start - block.start


def cut_into_steps(
    graph: Graph, regions: Regions, turns: Sequence[Step]
) -> tuple[list[Step], Blocks]:
    """The blocks of a schedule, and its steps, none of whose pointers leaves its block."""
    even = [step for turn in turns for step in turn.split_evenly()]
    spans = [regions.span(t) for t in (*graph.filled_before, *graph.needed_after)]
    spans += [turn.written(regions) for turn in turns]

    sliding: dict[Step, list[int]] = {}
    for step in even:
        node = step.layer.node
        is_only_turn = turns[step.time - 1].count == node.domain.rows
        for operand in range(len(node.inputs)):
            access = node.row_access(operand)
            if is_only_turn or step.count == 1 or access is None or access.window.size == 1:
                spans += step.read(operand, regions)
                continue

            # Overlapping windows would chain the whole tensor into one block.
            sliding.setdefault(step, []).append(operand)
            spans += (span for row in _each_row(step) for span in row.read(operand, regions))

    blocks = Blocks(find_homes(graph, regions, even), spans)

    def within_blocks(step: Step) -> Iterable[Step]:
        if step not in sliding:
            return [step]
        touched = [
            [
                blocks.find(span)[0]
                for operand in sliding[step]
                for span in row.read(operand, regions)
            ]
            for row in _each_row(step)
        ]
        return step.split(
            lambda row: touched[row - step.first_row] == touched[row - step.first_row - 1]
        )

    return [part for step in even for part in within_blocks(step)], blocks


def _each_row(step: Step) -> Iterator[Step]:
    return (replace(step, first_row=row, count=1) for row in range(step.first_row, step.stop_row))


def _merged(region: Tensor, spans: list[tuple[int, int]]) -> list[Span]:
    blocks: list[Span] = []
    for start, stop in sorted(spans):
        if not blocks or start >= blocks[-1].stop:
            blocks.append(Span(region, start, stop))
        elif stop > blocks[-1].stop:
            blocks[-1] = Span(region, blocks[-1].start, stop)
    return blocks
