"""Cut regions into blocks: the parts that must be contiguous, each of which is placed by itself.

A tensor that is streamed falls into a block for each turn of its producer. One that is read or
written whole, such as an input, is one block.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from snugnet.graph.graph import Graph
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.schedule.in_place import Homes, home_of
from snugnet.schedule.patched_state import patch_state
from snugnet.schedule.steps import Step, StepTaps


class Blocks:
    def __init__(self, homes: Homes, contiguous: Iterable[Span]) -> None:
        self._home = partial(home_of, homes=homes)
        by_region: dict[Tensor, list[tuple[int, int]]] = defaultdict(list)
        for span in map(self._home, contiguous):
            by_region[span.region].append((span.start, span.stop))

        self._blocks = {region: _merged(region, spans) for region, spans in by_region.items()}
        self._starts = {r: [block.start for block in blocks] for r, blocks in self._blocks.items()}

    def find(self, span: Span) -> tuple[Span, int]:
        """The block in which some bytes start, and how far into it."""
        home = self._home(span)
        block = self._blocks[home.region][bisect_right(self._starts[home.region], home.start) - 1]
        return block, home.start - block.start

    def coincide(self, first: Span, second: Span) -> bool:
        """Whether one of the two has taken the other's place."""
        return self._home(first) == self._home(second)

    def holding(self, span: Span) -> list[tuple[Span, int]]:
        """The blocks that hold any of some bytes, and where those start from each one's start."""
        home = self._home(span)
        starts = self._starts.get(home.region, [])
        first, stop = max(bisect_right(starts, home.start) - 1, 0), bisect_left(starts, home.stop)
        blocks = self._blocks.get(home.region, [])[first:stop]
        return [(block, home.start - block.start) for block in blocks]

    def cuts_within(self, span: Span) -> list[int]:
        """How far into some bytes each further block starts."""
        home = self._home(span)
        starts = self._starts[home.region]
        inside = starts[bisect_right(starts, home.start) : bisect_left(starts, home.stop)]
        return [start - home.start for start in inside]

    def divided(self, runs: Iterable[StepTaps], regions: Regions) -> list[StepTaps]:
        """The same taps, in runs that each lie in one block."""
        parts = []
        for run in runs:
            if run.row is None or run.taps == 1 or regions.is_external(run.tensor):
                parts.append(run)
                continue
            before_last = (run.taps - 1) * run.dilation
            cuts = self.cuts_within(regions.rows(run.tensor, run.row, before_last + 1))
            pitch = run.dilation * run.tensor.row_bytes
            edges = dict.fromkeys([0, *(-(-cut // pitch) for cut in cuts), run.taps])
            parts += [run.part(start, stop) for start, stop in pairwise(edges)]
        return parts

    def reads(self, step: Step, regions: Regions) -> list[Span]:
        """The bytes that a step reads, in spans that each lie in one block."""
        runs = (step.read(operand, regions) for operand in range(len(step.layer.node.inputs)))
        parts = self.divided((run for own in runs for run in own), regions)
        return [span for part in parts for span in part.spans(regions)]


def cut_into_steps(
    graph: Graph, regions: Regions, turns: Sequence[Step]
) -> tuple[Graph, list[Step], Blocks]:
    """The graph with its state patched, steps whose pointers stay in a block, and the blocks."""
    even = [step for turn in turns for step in turn.split_evenly()]
    graph, homes = patch_state(graph, regions, even)
    contiguous = [regions.span(t) for t in (*graph.filled_before, *graph.needed_after)]
    contiguous += [span for turn in turns for span in turn.writes(regions)]

    fixed, by_rows, sliding = _sort_reads(even, turns, regions, contiguous)
    contiguous += fixed

    # A row is read through one pointer, so it must lie in one block, even where a view makes its
    # producer's turn end in the middle of it.
    blocks = Blocks(homes, contiguous)
    for tensor, first, count in by_rows:
        cuts = blocks.cuts_within(regions.rows(tensor, first, count))
        inside = (cut // tensor.row_bytes for cut in cuts if cut % tensor.row_bytes)
        contiguous += [regions.rows(tensor, first + row, 1) for row in inside]
    blocks = Blocks(homes, contiguous)

    new_steps: dict[Step, set[int]] = defaultdict(set)
    for step, tensor, window, spans in sliding:
        pitch = window.stride * tensor.row_bytes
        cuts = [cut for span in spans for cut in blocks.cuts_within(span)]
        new_steps[step].update(step.first_row + math.ceil(cut / pitch) for cut in cuts)
    return graph, [part for step in even for part in step.split(new_steps[step])], blocks


class _SlidingRead(NamedTuple):
    step: Step
    tensor: Tensor
    window: Window
    spans: list[Span]


def _sort_reads(
    steps: Sequence[Step], turns: Sequence[Step], regions: Regions, written: Sequence[Span]
) -> tuple[list[Span], set[tuple[Tensor, int, int]], list[_SlidingRead]]:
    """Reads that get one block, ranges of rows that get one each, and reads that split their steps.

    Reads that overlap each other, or straddle what was written together, are of the last kind:
    kept contiguous, they would chain a whole tensor into one block.
    """
    edges = {(span.region, edge) for span in written for edge in (span.start, span.stop)}

    def takes_whole_turns(run: StepTaps, window: Window) -> bool:
        if (window.size, window.before, regions.span(run.tensor).start) != (1, 0, 0):
            return False
        (span,) = run.spans(regions)
        return {(span.region, span.start), (span.region, span.stop)} <= edges

    fixed, by_rows, sliding = [], set[tuple[Tensor, int, int]](), []
    for step in steps:
        node = step.layer.node
        cannot_slide = step.count == 1 or turns[step.time - 1].count == node.domain.rows
        for operand, tensor in enumerate(node.inputs):
            access = node.row_access(operand)
            for run in step.read(operand, regions):
                if not (cannot_slide or access is None or takes_whole_turns(run, access.window)):
                    spans = run.spans(regions, by_tap=True)
                    sliding.append(_SlidingRead(step, tensor, access.window, spans))
                    by_rows.add((tensor, 0, tensor.rows))
                elif run.length == 1 and run.taps > 1:
                    by_rows.update((tensor, *rows) for rows in run.rows())
                else:
                    fixed += run.spans(regions, by_tap=run.length == run.dilation)
    return fixed, by_rows, sliding


def _merged(region: Tensor, spans: list[tuple[int, int]]) -> list[Span]:
    blocks: list[Span] = []
    for start, stop in sorted(spans):
        if not blocks or start >= blocks[-1].stop:
            blocks.append(Span(region, start, stop))
        elif stop > blocks[-1].stop:
            blocks[-1] = Span(region, blocks[-1].start, stop)
    return blocks
