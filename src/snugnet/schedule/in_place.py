"""Let a result take the place of an input that dies as it is read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.steps import Step

Homes = dict[Tensor, Span]
"""For each region that is computed in place, the bytes of another region that it takes over."""


def home_of(span: Span, homes: Homes) -> Span:
    while (home := homes.get(span.region)) is not None:
        span = Span(home.region, home.start + span.start, home.start + span.stop)
    return span


def overwritable_inputs(node: Node, regions: Regions) -> list[Tensor]:
    """The inputs whose every element is read just before the output's takes its place."""
    output = node.output
    if regions.span(output).region.bytes != output.bytes:
        return []
    if node.operator.patches:
        return _patched_input(node, regions)
    if not node.operator.is_elementwise:
        return []

    def is_aligned(tensor: Tensor) -> bool:
        return (tensor.shape, tensor.bytes) == (output.shape, output.bytes)

    def is_read_otherwise(span: Span) -> bool:
        others = (t for t in node.inputs if regions.span(t).region is span.region)
        return any(regions.span(other) != span or not is_aligned(other) for other in others)

    stored = (t for t in node.inputs if is_aligned(t) and not regions.is_external(t))
    return [tensor for tensor in stored if not is_read_otherwise(regions.span(tensor))]


def overwritable_starts(node: Node, regions: Regions) -> list[int]:
    """The operands in whose place the node can update what it carries on from them."""
    return [operand for operand in node.starts if _is_own(node, operand, regions)]


def _patched_input(node: Node, regions: Regions) -> list[Tensor]:
    return [node.inputs[0]] if _is_own(node, 0, regions) else []


def _is_own(node: Node, operand: int, regions: Regions) -> bool:
    """Whether an input is in the workspace, and shares no byte with another."""
    spans = list(map(regions.span, node.inputs))
    is_shared = sum(map(spans[operand].overlaps, spans)) > 1
    return not (is_shared or regions.is_external(node.inputs[operand]))


def find_homes(graph: Graph, regions: Regions, steps: Sequence[Step]) -> Homes:
    reads: dict[Tensor, list[tuple[int, int, int]]] = defaultdict(list)
    turns: dict[Node, list[Step]] = defaultdict(list)
    for step in steps:
        turns[step.layer.node].append(step)
        for span in step.reads(regions):
            reads[span.region].append((span.start, span.stop, step.time))
    for span in map(regions.span, graph.needed_after):
        reads[span.region].append((span.start, span.stop, len(steps) + 1))

    @cache
    def reads_of(region: Tensor) -> NDArray[np.int64]:
        return np.array(reads[region]).T

    def is_read_after(step: Step, span: Span) -> bool:
        starts, stops, times = reads_of(span.region)
        return bool(np.any((starts < span.stop) & (stops > span.start) & (times > step.time)))

    def is_dead_in_time(tensor: Tensor, node: Node) -> bool:
        span = regions.span(tensor)
        is_streamed = turns[node][0].time != turns[node][-1].time
        if span.start and is_streamed and not node.operator.patches:
            return False  # The node's turns would straddle the writer's, and join their blocks.

        pitch = node.output.row_bytes
        firsts = ((span.start + step.first_row * pitch, step) for step in turns[node])
        return not any(
            is_read_after(step, Span(span.region, first, first + step.count * pitch))
            for first, step in firsts
        )

    # Regions move in the order of their writers, so an input has already found its own home.
    homes: Homes = {}
    parts: dict[Tensor, dict[Span, Span]] = defaultdict(dict)

    def move(result: Tensor, tensor: Tensor) -> None:
        part = regions.span(result)
        parts[part.region][part] = regions.span(tensor)
        if home := _common_home(part.region, parts[part.region], homes):
            homes[part.region] = home

    for node, (first, *_) in turns.items():
        for operand in overwritable_starts(node, regions):
            if not is_read_after(first, regions.span(node.inputs[operand])):
                move(node.starts[operand], node.inputs[operand])

        choose = _patched_input if node.operator.patches else overwritable_inputs
        dying = (t for t in choose(node, regions) if is_dead_in_time(t, node))
        if (tensor := next(dying, None)) is not None:
            move(node.output, tensor)
    return homes


def _common_home(region: Tensor, parts: Mapping[Span, Span], homes: Homes) -> Span | None:
    """A join moves only if all its parts take over bytes that lie just as they do themselves."""
    if sum(part.stop - part.start for part in parts) < region.bytes:
        return None
    taken = {part: home_of(span, homes) for part, span in parts.items()}
    (owner, start), *others = {(home.region, home.start - p.start) for p, home in taken.items()}
    return None if others else Span(owner, start, start + region.bytes)
