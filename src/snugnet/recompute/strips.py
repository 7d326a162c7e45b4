"""Run some layers on one strip of columns after another, so that their rows are shorter.

Neighbouring strips both compute the halo: the columns that their windows share. While a strip runs,
the columns of its source that later strips need are copied aside. So the source's rows still die as
they are read, and each strip leaves more room for the next, which can be wider.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.tensor import Tensor
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.slice import Slice
from snugnet.recompute.pieces import piece_of, work_of
from snugnet.sliding.rules import slide_along
from snugnet.sliding.slides import Slide, end_to_end

_COLUMNS = 2
_MOST_STRIPS = 8
"""Each width of strip has code of its own."""
_LOOSENESS, _LATER_LOOSENESS = 1.2, 1.8
"""Rows that come and go leave gaps. After the first strip, the free bytes are in pieces too."""
_COPYING_WORK = 4
"""In multiplies, for each element."""

Columns = dict[Tensor, range]


class _Held(NamedTuple):
    """A tensor with some columns of another."""

    columns: range
    piece: Tensor


@dataclass(frozen=True, eq=False)
class StripChain:
    """Neighbouring layers that can compute any range of columns. Others read only the last."""

    slides: Sequence[Slide]
    dying: Sequence[Tensor]
    """The sources that nothing needs after these layers."""
    halos: Mapping[Tensor, float]
    """For each tensor: the share of its width that a strip needs beyond its own."""

    @property
    def result(self) -> Tensor:
        return self.slides[-1].node.output

    def strips_within(self, room: int, growth: int) -> list[range] | None:
        """The fewest strips that each take at most `room` bytes more than is alive before them all.

        At its full width, the chain takes `growth` bytes more.
        """
        width, start = _width(self.result), 0
        strips: list[range] = []
        while len(strips) < _MOST_STRIPS:
            done, need = start / width, growth * (_LATER_LOOSENESS if start else _LOOSENESS)
            freed = sum(t.bytes * max(done - self.halos[t] / 2, 0) for t in self.dying)
            share = (room + freed - done * self.result.bytes) / need - self._halo / 2 * (done > 0)
            if done + share >= 1:
                return [*strips, range(start, width)]
            if (stop := start + math.floor((share - self._halo / 2) * width)) <= start:
                break
            strips.append(range(start, stop))
            start = stop
        return None

    def extra_work(self, strips: int) -> float:
        return (strips - 1) * self._work_of_seam + _COPYING_WORK * self.result.count

    @cached_property
    def _halo(self) -> float:
        """Of the rows in flight."""
        tensors = [slide.node.output for slide in self.slides]
        return sum(self.halos[t] * t.row_bytes for t in tensors) / sum(t.row_bytes for t in tensors)

    @cached_property
    def _work_of_seam(self) -> float:
        nodes = [slide.node for slide in self.slides]
        repeated = sum(work_of(n) * (self.halos[n.output] + 1 / _width(n.output)) for n in nodes)
        return repeated + _COPYING_WORK * sum(tensor.count for tensor in self.dying)

    def written(self, strips: Sequence[range]) -> list[Node]:
        needs = [_needed(self.slides, strip) for strip in strips]
        held: dict[Tensor, _Held] = {}
        nodes: list[Node] = []
        parts = []
        for number, needed in enumerate(needs, start=1):
            for slide in self.slides:
                node, columns = slide.node, needed[slide.node.output]
                with piece_of(node, nodes) as g:
                    held[node.output] = _Held(
                        columns, slide.write(g, columns, partial(_take, g, held))
                    )
            parts.append(_take_result(self.slides[-1].node, strips[number - 1], held, nodes))

            for source in self.dying if number < len(needs) else ():
                later = _hull([each[source] for each in needs[number:]])
                with piece_of(self._reader_of(source), nodes) as g:
                    held[source] = _Held(later, _take(g, held, source, [later]))

        last = self.slides[-1].node
        join = Node(Concatenate(_COLUMNS), tuple(parts), last.output, last.origin)
        return [*nodes, replace(join, piece_of=last.whole)]

    def _reader_of(self, source: Tensor) -> Node:
        return next(slide.node for slide in self.slides if source in slide.node.inputs)


def chains_ending(layers: Sequence[Node], graph: Graph) -> Iterator[StripChain]:
    """Of the last layer, of the last two, and so on for as long as they form a chain."""
    readers, kept = graph.readers(), set(graph.needed_after)
    slides: list[Slide] = []
    inside: set[Node] = set()
    probe: Columns = {}
    read_whole: set[Tensor] = set()

    def ends_inside(tensor: Tensor) -> bool:
        return not (tensor in kept or tensor in read_whole) and inside.issuperset(readers[tensor])

    for node in reversed(layers):
        slide = _along_columns(node)
        if slide is None or (slides and not (node.output in probe and ends_inside(node.output))):
            return
        if not slides:
            width = _width(node.output)
            probe[node.output] = range(width // 2, width // 2 + 1)

        slides.insert(0, slide)
        inside.add(node)
        read_whole.update(t for n, t in enumerate(node.inputs) if n not in slide.axes)
        _pass_back(slide, probe)

        computed = {each.output for each in inside}
        dying = [t for t in probe if t not in computed and t.data is None and ends_inside(t)]
        halos = {t: max(len(own) / _width(t) - 1 / width, 0) for t, own in probe.items()}
        yield StripChain(tuple(slides), dying, halos)


def in_strips(graph: Graph, strips: Mapping[StripChain, Sequence[range]]) -> Graph:
    last = {chain.slides[-1].node: chain for chain in strips}
    replaced = {slide.node for chain in strips for slide in chain.slides}
    nodes: list[Node] = []
    for node in graph.nodes:
        if chain := last.get(node):
            nodes += chain.written(strips[chain])
        elif node not in replaced:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _along_columns(node: Node) -> Slide | None:
    if len(node.output.shape) != 4 or node.output.height == 1:
        return None
    slide = slide_along(node, _COLUMNS - 4)
    if slide is None or slide.axis != _COLUMNS:
        return None
    return slide if all(len(node.inputs[n].shape) == 4 for n in slide.axes) else None


def _needed(slides: Sequence[Slide], strip: range) -> Columns:
    needed = {slides[-1].node.output: strip}
    for slide in reversed(slides):
        _pass_back(slide, needed)
    return needed


def _pass_back(slide: Slide, needed: Columns) -> None:
    """Add what a layer reads for the columns that are needed of it."""
    node = slide.node
    columns = needed[node.output] = slide.widened(needed[node.output])
    for operand in slide.axes:
        tensor, read = node.inputs[operand], slide.reads(operand, columns)
        needed[tensor] = _hull([*read, needed.get(tensor, read[0])])


def _take(
    g: GraphBuilder, held: Mapping[Tensor, _Held], tensor: Tensor, wanted: Sequence[range] | None
) -> Tensor:
    if wanted is None:
        return tensor
    columns, piece = held.get(tensor, (range(_width(tensor)), tensor))

    def sliced(part: range) -> Tensor:
        batch, height, _, channels = map(range, piece.shape)
        own = range(part.start - columns.start, part.stop - columns.start)
        return g.add(Slice((batch, height, own, channels)), piece, name=tensor.name)

    return end_to_end(g, [piece if part == columns else sliced(part) for part in wanted], _COLUMNS)


def _take_result(
    last: Node, strip: range, held: Mapping[Tensor, _Held], nodes: list[Node]
) -> Tensor:
    """A strip that lies in the padding has been computed wider."""
    with piece_of(last, nodes) as g:
        return _take(g, held, last.output, [strip])


def _hull(ranges: Sequence[range]) -> range:
    return range(min(each.start for each in ranges), max(each.stop for each in ranges))


def _width(tensor: Tensor) -> int:
    return tensor.shape[_COLUMNS]
