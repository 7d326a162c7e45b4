"""Which rows of which layer write and read each part of memory.

Regions are cut into units, wherever a row that is written or read by itself starts. Layers are
numbered in their order. All of this holds for any schedule, and is in arrays for the search's sake.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.schedule.in_place import (
    head_start,
    overwritable_inputs,
    overwritable_starts,
    patches_of_inputs,
)
from snugnet.schedule.order import order_nodes
from snugnet.schedule.patched_state import patch_state_in_order
from snugnet.schedule.size_limits import check_layers, check_rows
from snugnet.support import limits

Integers = NDArray[np.int64]

CALLER = -1
"""The writer of an input, and the last reader of one that nothing reads."""


@dataclass(frozen=True)
class Reads:
    """Pairs of a layer's row and a unit that it reads."""

    rows: Integers
    units: Integers


class Dataflow:
    def __init__(self, graph: Graph) -> None:
        check_rows(graph)
        self.regions = Regions(graph)
        self.nodes = order_nodes(graph, self.regions)
        self.graph = graph = patch_state_in_order(graph, self.regions, self.nodes)
        self._overtaken = {node: span for node in self.nodes if (span := self._covered_by(node))}
        self._layout, self.unit_bytes = self._cut_into_units()

        count = len(self.unit_bytes)
        self.writer = np.full(count, CALLER)
        self.first_write, self.last_write = np.zeros((2, count), np.int64)
        """The writer's rows that start and finish a unit. They differ for sums and carries."""
        for layer, node in enumerate(self.nodes):
            self._note_writes(layer, node)

        check_layers(limits.ROW_READS, {node: self._most_reads(node) for node in self.nodes})
        self.reads = [self._reads(node) for node in self.nodes]
        self.last_reader = self.writer.copy()
        """By unit. What outlives the run has the number of layers."""
        for layer, reads in enumerate(self.reads):
            self.last_reader[reads.units] = layer
        for tensor in graph.needed_after:
            self.last_reader[self._units(tensor)] = len(self.nodes)

        self.is_overwritten = np.zeros(count, bool)
        """Whether the last reader can put its result in a unit's place."""
        self.is_overtaken = np.zeros(count, bool)
        """Whether it can with a head start, which takes all its rows in one turn."""
        updates = patches_of_inputs(graph, self.regions)
        for layer, node in enumerate(self.nodes):
            choices = [self._units(tensor) for tensor in overwritable_inputs(node, self.regions)]
            if node in updates:
                choices = [self._units(node.inputs[0])]
            dying = [units for units in choices if np.all(self.last_reader[units] == layer)]
            if dying:
                self.is_overwritten[max(dying, key=lambda units: self.writer[units].max())] = True
            if node in self._overtaken:
                self._note_overtaken(layer, self._overtaken[node])
            for operand in overwritable_starts(node, self.regions):
                units = self._units(node.inputs[operand])
                self.is_overwritten[units] = np.all(self.last_reader[units] == layer)

        self.needs = [self._needs(layer) for layer in range(len(self.nodes))]
        """By layer and producer: how many of the producer's rows each row waits for."""

    def live_before(self) -> Integers:
        """The bytes alive before each layer starts, if all earlier ones have finished."""
        changes = np.zeros(len(self.nodes) + 2, np.int64)
        np.add.at(changes, self.writer + 1, self.unit_bytes)
        np.subtract.at(changes, self.last_reader + 1, self.unit_bytes)
        return np.cumsum(changes)

    def _covered_by(self, node: Node) -> Span | None:
        """The bytes of the first input that an output with a head start catches up with."""
        if (start := head_start(node, self.regions)) is None:
            return None
        source = self.regions.span(node.inputs[0])
        return Span(source.region, source.start, min(node.output.bytes - start, source.stop))

    def _note_overtaken(self, layer: int, covered: Span) -> None:
        whole = self._units_within(Span(covered.region, 0, covered.region.bytes))
        if self.last_reader[whole].max() == layer:
            self.is_overtaken[self._units_within(covered)] = True

    def _cut_into_units(self) -> tuple[dict[Tensor, tuple[int, Integers]], Integers]:
        """Each region's first unit and the edges of its units, and the size of every unit."""
        edges_of_graph = (*self.graph.filled_before, *self.graph.needed_after)
        uses = [(tensor, False) for tensor in edges_of_graph]
        for node in self.nodes:
            uses += [(t, node.row_access(n) is not None) for n, t in enumerate(node.inputs)]
            uses += [(tensor, tensor is node.output) for tensor in node.results]

        cuts: dict[Tensor, list[Integers]] = defaultdict(list)
        for tensor, is_by_rows in dict.fromkeys(uses):
            if not self.regions.is_external(tensor):
                span = self.regions.span(tensor)
                pitch = tensor.row_bytes if is_by_rows else tensor.bytes
                cuts[span.region].append(np.arange(span.start, span.stop + 1, pitch))
        for span in self._overtaken.values():
            cuts[span.region].append(np.array([span.stop]))

        layout, sizes, first = {}, [np.empty(0, np.int64)], 0
        for region, parts in cuts.items():
            edges = np.unique(np.concatenate([[0, region.bytes], *parts]))
            layout[region] = first, edges
            sizes.append(np.diff(edges))
            first += len(edges) - 1
        return layout, np.concatenate(sizes)

    def _units(self, tensor: Tensor) -> slice:
        if self.regions.is_external(tensor):
            return slice(0, 0)
        return self._units_within(self.regions.span(tensor))

    def _units_within(self, span: Span) -> slice:
        first, edges = self._layout[span.region]
        return slice(*(first + edges.searchsorted([span.start, span.stop])).tolist())

    def _row_starts(self, tensor: Tensor) -> Integers:
        """The first unit of each row, and then the one after the last."""
        span = self.regions.span(tensor)
        first, edges = self._layout[span.region]
        return first + edges.searchsorted(np.arange(span.start, span.stop + 1, tensor.row_bytes))

    def _note_writes(self, layer: int, node: Node) -> None:
        units, per_output = self._units(node.output), node.domain.rows // node.output.rows
        rows = np.repeat(np.arange(node.output.rows), np.diff(self._row_starts(node.output)))
        self.writer[units] = layer
        self.first_write[units] = rows * per_output
        self.last_write[units] = (rows + 1) * per_output - 1
        for carried in map(self._units, node.carried):
            self.writer[carried], self.last_write[carried] = layer, node.domain.rows - 1

    def _most_reads(self, node: Node) -> float:
        """A bound on the pairs in the node's `Reads`. A row that views cut up has several units."""
        total = 0.0
        for operand, tensor in enumerate(node.inputs):
            units, access = self._units(tensor), node.row_access(operand)
            taps = 2 if access is None else node.domain.rows * access.window.size / tensor.rows
            total += taps * (units.stop - units.start)
        return total

    def _reads(self, node: Node) -> Reads:
        rows, units = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for operand, tensor in enumerate(node.inputs):
            if self.regions.is_external(tensor):
                continue
            if (access := node.row_access(operand)) is None:
                whole = np.r_[self._units(tensor)]
                last = 0 if operand in node.starts else node.domain.rows - 1
                rows.append(np.repeat([0, last], whole.size))
                units.append(np.tile(whole, 2))
                continue

            item, y = np.divmod(np.arange(node.domain.rows), node.domain.height)
            if access.sources is None:
                taps = y[:, None] * access.window.stride + np.array(access.window.taps(0))
            else:
                taps = np.array(access.sources)[y]
            reader, tap = np.nonzero((taps >= 0) & (taps < tensor.height))
            read, starts = (
                item[reader] * tensor.height + taps[reader, tap],
                self._row_starts(tensor),
            )

            counts = np.diff(starts)[read]
            earlier = np.cumsum(counts) - counts
            rows.append(np.repeat(reader, counts))
            units.append(np.repeat(starts[read] - earlier, counts) + np.arange(counts.sum()))
        return Reads(np.concatenate(rows), np.concatenate(units))

    def _needs(self, layer: int) -> dict[int, list[int]]:
        node, reads = self.nodes[layer], self.reads[layer]
        writers = self.writer[reads.units]
        producers = {int(w) for t in node.inputs for w in np.unique(self.writer[self._units(t)])}

        needs = {}
        for producer in sorted(producers - {CALLER}):
            rows, chosen = np.zeros(node.domain.rows, np.int64), writers == producer
            np.maximum.at(rows, reads.rows[chosen], self.last_write[reads.units[chosen]] + 1)

            # Rows that nothing reads are computed too, and then must not be left for later.
            rows[-1] = self.nodes[producer].domain.rows
            needs[producer] = np.maximum.accumulate(rows).tolist()
        return needs
