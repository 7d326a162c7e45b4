"""Let a result take the place of an input that dies as it is read."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.structure import is_layout
from snugnet.graph.tensor import Tensor
from snugnet.kernels.copying import WORD_BYTES
from snugnet.schedule.steps import Step

_HEAD_START_BYTES = 16
"""A head start is a multiple of this, so that the input stays aligned."""

_FAR = 2**40

Homes = dict[Tensor, Span]
"""For each region that is computed in place, the bytes of another region that it takes over.

A join that updates an input may pass either end of it. An input that a result catches up with has
its home in that result instead, and may pass its end.
"""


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


def patches_of_inputs(graph: Graph, regions: Regions) -> dict[Node, list[Node]]:
    """The patches of a model's input or state, and of their results in turn.

    Each comes with the other readers of what it patches. It stays in place if it follows them.
    """
    layers = [node for node in graph.nodes if not is_layout(node)]
    kept = list(map(regions.span, (*graph.results, *graph.inputs * graph.keeps_inputs)))
    caches, updates = {regions.span(tensor).region for tensor in graph.filled_before}, {}
    for node in (node for node in layers if node.operator.patches and _is_own(node, 0, regions)):
        old = regions.span(node.inputs[0])
        if old.region in caches and not any(map(old.overlaps, kept)):
            others = (other for other in layers if other is not node)
            updates[node] = [
                n for n in others if any(map(old.overlaps, map(regions.span, n.inputs)))
            ]
            caches.add(regions.span(node.output).region)

    return updates


def updates_of_inputs(graph: Graph, regions: Regions) -> dict[Node, list[Node]]:
    """Those patches of inputs that lead to a result, as a cache's updates do."""
    updates = patches_of_inputs(graph, regions)
    wanted = {regions.span(tensor).region for tensor in graph.results}
    for node in reversed(list(updates)):
        if regions.span(node.output).region in wanted:
            wanted.add(regions.span(node.inputs[0]).region)
        else:
            del updates[node]
    return updates


def head_start(node: Node, regions: Regions) -> int | None:
    """How far into the node's output its first input's region may start, if that saves bytes."""
    if (least := node.operator.head_start(node)) is None or regions.is_external(node.inputs[0]):
        return None
    source, *others, result = map(regions.span, (*node.inputs, node.output))
    is_shared = any(other.region is source.region for other in (*others, result))
    if is_shared or result.region.bytes != node.output.bytes:
        return None

    start = max(least - source.start, 0)
    start += -start % _HEAD_START_BYTES
    return start if start + source.start < node.output.bytes else None


def find_homes(graph: Graph, regions: Regions, steps: Sequence[Step]) -> Homes:
    """Regions move in the order of their writers, so an input has already found its own home."""
    finder = _Finder(graph, regions, steps)
    for node in finder.turns:
        finder.visit(node)
    return finder.homes


class _Part(NamedTuple):
    """One result's bytes in its region."""

    span: Span
    born: int
    done: int
    """The turns in which its writer starts and ends."""
    taken: Span | None
    """The dying input whose place it could take."""
    is_patch: bool


class _Finder:
    def __init__(self, graph: Graph, regions: Regions, steps: Sequence[Step]) -> None:
        self._regions, self._given = regions, frozenset(graph.filled_before)
        self.homes: Homes = {}
        self.turns: dict[Node, list[Step]] = defaultdict(list)
        self._parts: dict[Tensor, list[_Part]] = defaultdict(list)
        self._claims: list[tuple[Span, int]] = []
        """Dead bytes that a join has taken for a new part, and from when."""

        reads: dict[Tensor, list[tuple[int, int, int]]] = defaultdict(list)
        for step in steps:
            self.turns[step.layer.node].append(step)
            for span in step.reads(regions):
                reads[span.region].append((span.start, span.stop, step.time))
        for span in map(regions.span, graph.needed_after):
            reads[span.region].append((span.start, span.stop, len(steps) + 1))
        self._last_writes = {s.region: step.time for step in steps for s in step.writes(regions)}
        self._reads = cache(lambda region: np.array(reads[region], np.int64).reshape(-1, 3).T)

    def visit(self, node: Node) -> None:
        regions, born, done = self._regions, self.turns[node][0].time, self.turns[node][-1].time
        choose = _patched_input if node.operator.patches else overwritable_inputs
        dying = (t for t in choose(node, regions) if self._is_dead_in_time(t, node))
        taken = {node.output: next(map(regions.span, dying), None)}
        for operand in overwritable_starts(node, regions):
            if not self._is_read_after(born, start := regions.span(node.inputs[operand])):
                taken[node.starts[operand]] = start

        for result in node.results:
            span = regions.span(result)
            parts = self._parts[span.region]
            parts.append(_Part(span, born, done, taken.get(result), node.operator.patches))
            if sum(part.span.stop - part.span.start for part in parts) == span.region.bytes:
                self._move(span.region, parts)
        if (ahead := head_start(node, regions)) is not None:
            self._move_into(regions.span(node.output).region, ahead, node)

    def _is_read_after(self, time: int, span: Span) -> bool:
        starts, stops, times = self._reads(span.region)
        return bool(np.any((starts < span.stop) & (stops > span.start) & (times > time)))

    def _is_dead_in_time(self, tensor: Tensor, node: Node) -> bool:
        span, turns, pitch = self._regions.span(tensor), self.turns[node], node.output.row_bytes
        if span.start and turns[0].time != turns[-1].time and not node.operator.patches:
            return False  # The node's turns would straddle the writer's, and join their blocks.

        firsts = ((span.start + step.first_row * pitch, step) for step in turns)
        return not any(
            self._is_read_after(step.time, Span(span.region, first, first + step.count * pitch))
            for first, step in firsts
        )

    def _move(self, region: Tensor, parts: Sequence[_Part]) -> None:
        """A join moves if all its parts take over bytes that lie just as they do themselves.

        One that keeps a part of a model's input may also put new parts beside that, or over bytes
        that are dead by then. So a cache stays where it is as it shifts or grows.
        """
        wishes = {part: self._home_for(part) for part in parts if part.taken}
        choices = dict.fromkeys(wishes.values())
        if len(wishes) < len(parts) or len(choices) > 1:
            kept = (p for p, home in wishes.items() if p.is_patch and home.region in self._given)
            longest_first = sorted(kept, key=lambda part: part.span.start - part.span.stop)
            choices = dict.fromkeys(wishes[part] for part in longest_first)

        for home in choices:
            places = {part: home_of(part.span, {region: home}) for part in parts}
            new = [part for part in parts if wishes.get(part) != home]
            is_free = all(self._is_free(places[part], part.born) for part in new)
            is_kept = not any(
                claim.overlaps(places[part]) and time >= part.born
                for claim, time in self._claims
                for part in parts
            )
            if is_free and is_kept and min(home.start, 0) % WORD_BYTES == 0:
                self.homes[region] = home
                self._claims += [(places[part], part.born) for part in new]
                return

    def _move_into(self, result: Tensor, start: int, node: Node) -> None:
        """A region moves with the one whose place it has taken, so that must be no larger."""
        source, after = self._regions.span(node.inputs[0]).region, self.turns[node][0].time + 1
        home = home_of(Span(source, 0, source.bytes), self.homes)
        is_whole = (home.start, home.stop) == (0, home.region.bytes)
        is_written = self._last_writes.get(source, 0) < after
        is_dead = is_written and self._is_free(Span(home.region, -_FAR, _FAR), after)
        if is_whole and is_dead and home.region.dtype.itemsize <= result.dtype.itemsize:
            self.homes[home.region] = Span(result, start, start + home.stop)

    def _home_for(self, part: _Part) -> Span:
        """Where the part's region must lie for the part to stay where its input is."""
        assert part.taken is not None
        taken = home_of(part.taken, self.homes)
        start = taken.start - part.span.start
        return Span(taken.region, start, start + part.span.region.bytes)

    def _is_free(self, place: Span, born: int) -> bool:
        """Whether every region that lies there has finished with some bytes before a turn."""
        for tenant in (place.region, *self.homes):
            home = home_of(Span(tenant, 0, 0), self.homes)
            own = Span(tenant, place.start - home.start, place.stop - home.start)
            writers = (part for part in self._parts[tenant] if part.span.overlaps(own))
            if home.region is place.region and (
                self._is_read_after(born - 1, own) or any(part.done >= born for part in writers)
            ):
                return False
        return True
