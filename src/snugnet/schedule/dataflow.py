"""Which rows of which layer write and read each piece of memory.

Regions are cut into units, small enough that every row of every view is whole units. Layers are
numbered in their order. All of this holds for any schedule, and is in arrays for the search's sake.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions
from snugnet.graph.tensor import Tensor
from snugnet.schedule.in_place import overwritable_inputs
from snugnet.schedule.order import order_nodes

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
        self.graph, self.regions = graph, Regions(graph)
        self.nodes = order_nodes(graph, self.regions)
        self._layout, self.unit_bytes = self._cut_into_units()

        count = len(self.unit_bytes)
        self.writer = np.full(count, CALLER)
        self.first_write, self.last_write = np.zeros((2, count), np.int64)
        """The writer's rows that start and finish a unit. They differ for sums."""
        for layer, node in enumerate(self.nodes):
            self._note_writes(layer, node)

        self.reads = [self._reads(node) for node in self.nodes]
        self.last_reader = self.writer.copy()
        """The number of layers, for what outlives the run."""
        for layer, reads in enumerate(self.reads):
            self.last_reader[reads.units] = layer
        for tensor in graph.needed_after:
            self.last_reader[self._units(tensor)] = len(self.nodes)

        self.is_overwritten = np.zeros(count, bool)
        """Whether the last reader can put its result in a unit's place."""
        for layer, node in enumerate(self.nodes):
            choices = [self._units(tensor) for tensor in overwritable_inputs(node, self.regions)]
            dying = [units for units in choices if np.all(self.last_reader[units] == layer)]
            if dying:
                self.is_overwritten[max(dying, key=lambda units: self.writer[units].max())] = True

        self.needs = [self._needs(layer) for layer in range(len(self.nodes))]
        """By layer and producer: how many of the producer's rows each row waits for."""

    def live_before(self) -> Integers:
        """The bytes alive before each layer starts, if all earlier ones have finished."""
        changes = np.zeros(len(self.nodes) + 2, np.int64)
        np.add.at(changes, self.writer + 1, self.unit_bytes)
        np.subtract.at(changes, self.last_reader + 1, self.unit_bytes)
        return np.cumsum(changes)

    def _cut_into_units(self) -> tuple[dict[Tensor, tuple[int, int]], Integers]:
        """Each region's first unit and unit size, and the size of every unit."""
        sizes: dict[Tensor, int] = defaultdict(int)
        used = [tensor for node in self.nodes for tensor in (*node.inputs, node.output)]
        for tensor in (*self.graph.filled_before, *used, *self.graph.needed_after):
            if not self.regions.is_external(tensor):
                span = self.regions.span(tensor)
                size = sizes[span.region] or span.region.bytes
                sizes[span.region] = math.gcd(size, span.start, tensor.row_bytes)

        counts = [region.bytes // size for region, size in sizes.items()]
        firsts = np.cumsum([0, *counts]).tolist()
        layout = {
            region: (first, sizes[region]) for region, first in zip(sizes, firsts, strict=False)
        }
        return layout, np.repeat(np.array(list(sizes.values()), np.int64), counts)

    def _units(self, tensor: Tensor) -> Integers:
        """[row, unit of the row]"""
        if self.regions.is_external(tensor):
            return np.empty((tensor.rows, 0), np.int64)
        span = self.regions.span(tensor)
        first, size = self._layout[span.region]
        return (first + np.arange(span.start // size, span.stop // size)).reshape(tensor.rows, -1)

    def _note_writes(self, layer: int, node: Node) -> None:
        units, per_output = self._units(node.output), node.domain.rows // node.output.rows
        self.writer[units] = layer
        self.first_write[units] = np.arange(node.output.rows)[:, None] * per_output
        self.last_write[units] = self.first_write[units] + per_output - 1

    def _reads(self, node: Node) -> Reads:
        rows, units = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for operand, tensor in enumerate(node.inputs):
            by_row, access = self._units(tensor), node.row_access(operand)
            if access is None:
                rows.append(np.repeat([0, node.domain.rows - 1], by_row.size))
                units.append(np.tile(by_row.ravel(), 2))
                continue

            item, y = np.divmod(np.arange(node.domain.rows), node.domain.height)
            if access.sources is None:
                taps = y[:, None] * access.window.stride + np.array(access.window.taps(0))
            else:
                taps = np.array(access.sources)[y]
            reader, tap = np.nonzero((taps >= 0) & (taps < tensor.height))
            rows.append(np.repeat(reader, by_row.shape[1]))
            units.append(by_row[item[reader] * tensor.height + taps[reader, tap]].ravel())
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
