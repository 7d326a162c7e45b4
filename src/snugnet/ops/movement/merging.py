"""Merge neighbouring slices and concatenations, and slice before transposing, or do without.

No rule keeps a tensor alive for longer, in place of a smaller one that was cut from it.
"""

from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.passes.stream_input import only_readers
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.movement.caches import shifted_in_place, transposed_parts
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.dynamic_slice import ReplaceSlice
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.splice import Splice
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.movement.undoing import without_earlier_transpose
from snugnet.ops.reduction.reduce import Reduction

_MOST_SWEEPS = 8
_CHANNELS_FIRST = (0, 3, 1, 2)


def merge_moves(graph: Graph) -> Graph:
    for _ in range(_MOST_SWEEPS):
        merged = graph.rewritten(_Merger(graph).merged)
        if merged.nodes == graph.nodes:
            break
        graph = remove_unused(merged)
    return graph


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self._readers, self._kept = graph.readers(), frozenset(graph.needed_after)
        self._producers = {n.output: n for n in graph.nodes if n.output not in self._kept}
        self._given = frozenset(graph.filled_before)
        self._at_input = _first_transpose(graph) if len(graph.inputs) == 1 else None
        """It stays, since it tells in which rows the input is pushed, or slides."""
        self._places = {node: place for place, node in enumerate(graph.nodes)}

    def merged(self, node: Node) -> list[Node] | None:
        g, operator = GraphBuilder.replacing(node), node.operator
        if result := self._in_cache(g, node):
            return g.finish([result], [node.output])
        if isinstance(operator, Slice):
            result = self._slice_sooner(g, node, operator)
        elif splice := _as_splice(node):
            result = self._splice_sources(g, node, splice)
        elif isinstance(operator, Convolution):
            result = self._skip_unread_rows(g, node, operator)
        elif isinstance(operator, Transpose | Reduction):
            result = without_earlier_transpose(g, node, self._feeder)
        else:
            return None
        return None if result is None else g.finish([result], [node.output])

    def _in_cache(self, g: GraphBuilder, node: Node) -> Tensor | None:
        """Do without a splice of a cache: the next cache, a block of it, or a filter's input."""
        if splice := _as_splice(node):
            cache, corner = node.inputs[0], [0] * len(node.output.shape)
            is_next = self._is_next_of(cache, node)
            return shifted_in_place(g, cache, corner, node, splice) if is_next else None

        is_update = isinstance(node.operator, ReplaceSlice)
        if not (is_update or isinstance(node.operator, Transpose)):
            return None
        splicing = self._producers.get(node.inputs[is_update])
        if not (splicing and (splice := _as_splice(splicing))):
            return None
        if not is_update:
            readers = (reader for source in splicing.inputs for reader in self._readers[source])
            is_cache = any(reader.operator.patches for reader in readers)
            return (
                transposed_parts(g, node, splicing, splice, self._producers) if is_cache else None
            )
        cache, block, start = node.inputs
        if start.data is None or len(self._readers[block]) > 1:
            return None
        return shifted_in_place(g, cache, start.data.tolist(), splicing, splice)

    def _is_next_of(self, cache: Tensor, node: Node) -> bool:
        """Whether a node gives an input or a state its next value, as far as shapes tell."""
        source = cache
        while source in self._producers and isinstance(self._producers[source].operator, View):
            (source,) = self._producers[source].inputs
        return source in self._given and cache.shape == node.output.shape

    def _feeder(self, tensor: Tensor) -> Node | None:
        producer = self._producers.get(tensor) if len(self._readers[tensor]) == 1 else None
        return None if producer is self._at_input else producer

    def _slice_sooner(self, g: GraphBuilder, node: Node, taken: Slice) -> Tensor | None:
        if (producer := self._producers.get(node.inputs[0])) is None:
            return None
        earlier, readers = producer.operator, self._readers[producer.output]
        if splice := _as_splice(producer):
            is_only_sliced = all(isinstance(reader.operator, Slice) for reader in readers)
            return _slice_of_splice(g, node, taken, producer, splice) if is_only_sliced else None

        if len(readers) > 1:
            return None
        if isinstance(earlier, Slice):
            return _if_streams(g, node, producer, taken.after(earlier))
        if isinstance(earlier, Transpose):
            ranges = (taken.ranges[earlier.order.index(axis)] for axis in range(len(earlier.order)))
            return g.add(earlier, g.add(Slice(tuple(ranges)), *producer.inputs), like=node.output)
        return None

    def _splice_sources(self, g: GraphBuilder, node: Node, splice: Splice) -> Tensor | None:
        """Read a sliced input where it came from, if that lives on anyway."""
        inputs, slices = list(node.inputs), list(splice.slices)
        for operand, part in enumerate(node.inputs):
            producer = self._producers.get(part)
            if producer and isinstance(producer.operator, Slice) and self._outlives(producer, node):
                inputs[operand] = producer.inputs[0]
                slices[operand] = slices[operand].after(producer.operator)
        if inputs == list(node.inputs):
            return None
        return g.add(Splice(splice.axis, tuple(slices)), *inputs, like=node.output)

    def _outlives(self, slicing: Node, node: Node) -> bool:
        """Whether the sliced tensor is still needed, all at once, after a node."""
        (source,) = slicing.inputs
        later = (r for r in self._readers[source] if self._places[r] > self._places[node])
        is_updated = self._is_next_of(source, node) or any(r.operator.patches for r in later)
        return source in self._kept or is_updated

    def _skip_unread_rows(self, g: GraphBuilder, node: Node, conv: Convolution) -> Tensor | None:
        """A streaming model's dilated filter reads a few rows of its transposed history."""
        source, rows = node.inputs[0], conv.rows
        producer, taps = self._producers.get(source), rows.taps(0)
        if not producer or not isinstance(producer.operator, Transpose):
            return None
        is_inside = taps[0] >= 0 and taps[-1] < source.shape[1]
        if node.output.height > 1 or rows.size == source.shape[1] or not is_inside:
            return None
        if len(self._readers[source]) > 1:
            return None
        batch, _, width, channels = map(range, source.shape)
        read = g.add(Slice((batch, taps, width, channels)), source)
        return g.add(replace(conv, rows=Window(rows.size)), read, like=node.output)


def _first_transpose(graph: Graph) -> Node | None:
    is_computed = False
    for node in only_readers(graph, graph.inputs[0]):
        if isinstance(node.operator, Transpose):
            if node.operator.order == _CHANNELS_FIRST:
                return None  # The input's rows are those of an image, with or without it.
            return None if is_computed and not node.operator.pushed_by_rows(node) else node
        is_computed |= node.operator.multiplies(node) > 0
    return None


def _as_splice(node: Node) -> Splice | None:
    if isinstance(node.operator, Concatenate):
        return node.operator.as_splice(node)
    return node.operator if isinstance(node.operator, Splice) else None


def _if_streams(g: GraphBuilder, node: Node, producer: Node, both: Slice) -> Tensor | None:
    """Two slices as one, unless that would need all of a source that came by rows."""
    (source,) = producer.inputs
    if producer.row_access(0) and not both.rows_of(source):
        return None
    return g.add(both, source, like=node.output)


def _slice_of_splice(
    g: GraphBuilder, node: Node, taken: Slice, producer: Node, splice: Splice
) -> Tensor | None:
    axis, starts = splice.axis, splice.starts
    along = taken.ranges[axis]
    if along.step < 0 or not node.row_access(0):
        return None

    inputs, slices = [], []
    for part, earlier, start, stop in zip(
        producer.inputs, splice.slices, starts, starts[1:], strict=False
    ):
        before, until = (len(range(along.start, edge, along.step)) for edge in (start, stop))
        if inside := along[before:until]:
            own = range(inside.start - start, inside.stop - start, inside.step)
            inputs.append(part)
            slices.append(
                Slice((*taken.ranges[:axis], own, *taken.ranges[axis + 1 :])).after(earlier)
            )
    operator = Splice(axis, tuple(slices)) if len(slices) > 1 else slices[0]
    return g.add(operator, *inputs, like=node.output)
