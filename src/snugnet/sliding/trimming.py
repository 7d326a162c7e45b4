"""Compute only the rows that an output needs, as when a causal network reads its last step.

Going backward, each tensor gets the evenly spaced rows, on one of its axes, that hold all that is
read of it. So a layer stays one node, and under a dilated filter only every so many rows are left.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import is_layout
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.movement.gather import Gather
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.slice import Slice
from snugnet.sliding.rules import slide_along
from snugnet.sliding.slides import Remapped, Reshaped, Slide, Windowed, bytes_of_row

_LEAST_SAVING = 1 / 5
"""Of the work. Less may not pay for the slices, and for layers that no longer share their code."""
_WORK_PER_RESULT = 4
"""In multiplies."""


def trim_rows(graph: Graph) -> Graph:
    """The graph itself, unless enough is saved. A sweep trims each tensor on one axis."""
    while True:
        trimmed = _swept(graph.rewritten(gather_as_remap))
        if _work(trimmed) >= _work(graph) * (1 - _LEAST_SAVING):
            return graph
        graph = trimmed


def _work(graph: Graph) -> int:
    results = sum(node.output.count for node in graph.nodes if not is_layout(node))
    return graph.multiplies + results * _WORK_PER_RESULT


def gather_as_remap(node: Node) -> list[Node] | None:
    if type(node.operator) is not Gather:
        return None
    source, indices = node.inputs
    if indices.data is None or len(source.shape) != 4 or source.shape[0] > 1:
        return None
    sources, extent = [tuple(range(extent)) for extent in source.shape], source.shape[2]
    picks = indices.data.ravel().astype(np.int64).clip(-extent, extent - 1) % extent
    sources[2] = tuple(picks.tolist())
    return [replace(node, operator=Remap(tuple(sources)), inputs=(source,))]


class _Part(NamedTuple):
    axis: int
    rows: range


@dataclass(frozen=True)
class _Cut:
    """A node that computes some rows, and those that it reads of each operand that has rows."""

    slide: Slide
    rows: range
    reads: Mapping[int, range]

    @property
    def share_read(self) -> float:
        return sum(map(len, self.reads.values())) / sum(
            len(self.slide.rows_of(operand)) for operand in self.reads
        )


def _swept(graph: Graph) -> Graph:
    cuts, pieces = _cuts(graph), _Pieces()

    def rewrite(node: Node) -> list[Node] | None:
        cut, g = cuts.get(node), GraphBuilder.replacing(node)
        if cut is None:
            return None
        if cut.rows != cut.slide.all_rows:
            pieces.held[node.output] = cut.rows, _write(g, cut, pieces)
            return g.nodes or None
        if pieces.held.keys().isdisjoint(node.inputs) and all(cut.reads.values()):
            return None
        return g.finish([_write(g, cut, pieces)], [node.output])

    return remove_unused(graph.rewritten(rewrite))


def _cuts(graph: Graph) -> dict[Node, _Cut]:
    """A node without a cut computes its whole output from whole inputs."""
    cuts: dict[Node, _Cut] = {}
    whole, parts = set(graph.results), defaultdict[Tensor, list[_Part]](list)
    for node in reversed(graph.nodes):
        needed = parts[node.output]
        if not needed and node.output not in whole:
            continue
        cut = _best_cut(node, None if node.output in whole else _around(needed))
        if cut:
            cuts[node] = cut
        for operand, tensor in enumerate(node.inputs):
            if not cut or operand not in cut.reads:
                whole.add(tensor)
            elif cut.reads[operand]:
                parts[tensor].append(_Part(cut.slide.axes[operand], cut.reads[operand]))
    return cuts


def _around(parts: Sequence[_Part]) -> _Part | None:
    """None if they lie on different axes."""
    axis, *others = {part.axis for part in parts}
    ends = [row for part in parts for row in (*part.rows[:2], part.rows[-1])]
    return None if others else _Part(axis, _evenly_through(ends))


def _evenly_through(rows: Sequence[int]) -> range:
    first = min(rows)
    return range(first, max(rows) + 1, math.gcd(*(row - first for row in rows)) or 1)


def _best_cut(node: Node, needed: _Part | None) -> _Cut | None:
    """A node that is needed whole may still read only some rows, as a slice does."""
    slides = list(_slides(node))
    for slide in slides:
        if needed and slide.axis == needed.axis and needed.rows != slide.all_rows:
            return _cut(slide, needed.rows)
    cuts = filter(None, (_cut(slide, slide.all_rows) for slide in slides))
    return min((x for x in cuts if x.share_read < 1), key=lambda x: x.share_read, default=None)


def _slides(node: Node) -> Iterator[Slide]:
    rank = max((len(tensor.shape) for tensor in node.inputs), default=0)
    return filter(None, (slide_along(node, -1 - axis) for axis in range(rank)))


def _cut(slide: Slide, rows: range) -> _Cut | None:
    """None if these rows read only padding."""
    if isinstance(slide, Windowed):
        reads = {n: _taps(slide, n, rows).inside for n in slide.axes}
        return _Cut(slide, rows, reads) if all(reads.values()) else None
    if isinstance(slide, Remapped):
        sources = slide.remap.sources[slide.axis]
        return _Cut(slide, rows, {0: _evenly_through([sources[row] for row in rows])})
    if (skipped := _rows_skipped(slide)) is not None:
        return _Cut(slide, rows, {0: range(rows.start + skipped, rows.stop + skipped, rows.step)})

    rows = slide.widened(range(rows[0], rows[-1] + 1))
    return _Cut(slide, rows, {n: next(iter(slide.reads(n, rows)), range(0)) for n in slide.axes})


def _rows_skipped(slide: Slide) -> int | None:
    """For a view whose rows are its input's: how many it leaves out before its first."""
    if not isinstance(slide, Reshaped) or slide.pace(0) != 1:
        return None
    skipped, rest = divmod(slide.offset, bytes_of_row(slide.node.output, slide.axis))
    return None if rest else skipped


class _Taps(NamedTuple):
    inside: range
    """The rows that are read, without the padding."""
    window: Window
    """The window over just those."""


def _taps(slide: Windowed, operand: int, rows: range) -> _Taps:
    window = slide.windows[operand]
    stride = window.stride * rows.step if len(rows) > 1 else 0
    dilation = window.dilation if window.size > 1 else 0
    step = math.gcd(stride, dilation) or 1

    taps = range(window.taps(rows[0])[0], window.taps(rows[-1])[-1] + 1, step)
    before = len(range(taps.start, 0, step))
    inside = taps[before : len(range(taps.start, len(slide.rows_of(operand)), step))]
    after = len(taps) - before - len(inside)
    unpadded = Window(window.size, stride // step or 1, dilation // step or 1)
    return _Taps(inside, unpadded.padded(before, after))


class _Pieces:
    def __init__(self) -> None:
        self.held: dict[Tensor, tuple[range, Tensor]] = {}
        """For a trimmed tensor: the rows that are left, and the tensor of only those."""

    def take(self, g: GraphBuilder, tensor: Tensor, part: _Part) -> Tensor:
        held, piece = self.held.get(tensor, (range(tensor.shape[part.axis]), tensor))
        if part.rows == held:
            return piece
        ranges = list(map(range, piece.shape))
        ranges[part.axis] = _evenly_through([*map(held.index, (*part.rows[:2], part.rows[-1]))])
        return g.add(Slice(tuple(ranges)), piece, name=tensor.name)


def _write(g: GraphBuilder, cut: _Cut, pieces: _Pieces) -> Tensor:
    slide, rows, node = cut.slide, cut.rows, cut.slide.node
    taken = [
        pieces.take(g, tensor, _Part(slide.axes[n], cut.reads[n])) if cut.reads.get(n) else tensor
        for n, tensor in enumerate(node.inputs)
    ]
    if isinstance(slide, Windowed):
        operator = slide.refit({n: _taps(slide, n, rows).window for n in slide.axes}, len(rows))
        if operator is not None:
            return g.add(operator, *taken, like=node.output)
    elif isinstance(slide, Remapped):
        sources = list(slide.remap.sources)
        sources[slide.axis] = tuple(cut.reads[0].index(sources[slide.axis][row]) for row in rows)
        return g.add(Remap(tuple(sources)), *taken, like=node.output)
    elif _rows_skipped(slide) is None:
        # A view or a join asks for its operands in order, and not for those that it does not read.
        asked = iter(each for n, each in enumerate(taken) if slide.reads(n, rows))
        return slide.write(g, rows, lambda *_: next(asked))
    return g.view(taken[0], slide.piece(rows))
