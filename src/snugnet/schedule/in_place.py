"""Let an elementwise result take the place of an input that dies as it is read."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.steps import Step


class Homes:
    """Where regions lie once some have moved into others."""

    def __init__(self) -> None:
        self._places: dict[Tensor, Span] = {}

    def move(self, region: Tensor, into: Span) -> None:
        """Regions move in the order of their writers, so `into` has already found its home."""
        self._places[region] = self(into)

    def __call__(self, span: Span) -> Span:
        place = self._places.get(span.region)
        if place is None:
            return span
        return Span(place.region, place.start + span.start, place.start + span.stop)


def overwritable_inputs(node: Node, regions: Regions) -> list[Tensor]:
    """The inputs whose every element is read just before the output's takes its place."""
    output = node.output
    if not node.operator.is_elementwise or regions.span(output).region.bytes != output.bytes:
        return []

    def is_aligned(tensor: Tensor) -> bool:
        return (tensor.shape, tensor.bytes) == (output.shape, output.bytes)

    def is_read_otherwise(span: Span) -> bool:
        others = (t for t in node.inputs if regions.span(t).region is span.region)
        return any(regions.span(other) != span or not is_aligned(other) for other in others)

    stored = (t for t in node.inputs if is_aligned(t) and not regions.is_external(t))
    return [tensor for tensor in stored if not is_read_otherwise(regions.span(tensor))]


def find_homes(graph: Graph, regions: Regions, steps: Sequence[Step]) -> Homes:
    reads: dict[Tensor, list[tuple[int, int, int]]] = defaultdict(list)
    turns: dict[Node, list[Step]] = defaultdict(list)
    for step in steps:
        turns[step.layer.node].append(step)
        for operand in range(len(step.layer.node.inputs)):
            for span in step.read(operand, regions):
                reads[span.region].append((span.start, span.stop, step.time))
    for span in map(regions.span, graph.needed_after):
        reads[span.region].append((span.start, span.stop, len(steps) + 1))

    def is_dead_in_time(tensor: Tensor, node: Node) -> bool:
        span = regions.span(tensor)
        if span.start and turns[node][0].time != turns[node][-1].time:
            return False  # Its turns would straddle the writer's, and tie them into one block.

        starts, stops, times = np.array(reads[span.region]).T
        for step in turns[node]:
            rows = regions.rows(tensor, step.first_row, step.count)
            if np.any((starts < rows.stop) & (stops > rows.start) & (times > step.time)):
                return False
        return True

    homes = Homes()
    for node in turns:
        dying = (t for t in overwritable_inputs(node, regions) if is_dead_in_time(t, node))
        if (tensor := next(dying, None)) is not None:
            homes.move(regions.span(node.output).region, regions.span(tensor))
    return homes
