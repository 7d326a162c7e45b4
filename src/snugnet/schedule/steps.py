"""A schedule is a list of turns. In a turn a layer computes some rows, in one or more steps."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import filterfalse, pairwise

from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.kernels.kernel import RowKernel


@dataclass(frozen=True)
class Layer:
    node: Node
    kernel: RowKernel

    @property
    def identity(self) -> Hashable:
        """What all pieces of one layer of the model have in common."""
        return self.node.piece_of or self


@dataclass(frozen=True)
class Step:
    """One call of a kernel. Rows are those of the node's domain, numbered through the batch."""

    layer: Layer
    first_row: int
    count: int
    time: int
    """The number of the step's turn, from 1. All that a turn touches is live together."""

    @property
    def output_rows(self) -> tuple[int, int]:
        """The first row of the output that the step writes, and how many."""
        node = self.layer.node
        if not node.operator.accumulates:
            return self.first_row, self.count
        each = node.domain.rows // node.output.rows
        first, last = (row // each for row in (self.first_row, self.stop_row - 1))
        return first, last - first + 1

    @property
    def stop_row(self) -> int:
        return self.first_row + self.count

    def tap_rows(self, operand: int) -> list[int | None]:
        """The input row under each tap for the first row, or None for padding."""
        node = self.layer.node
        access, height = node.row_access(operand), node.inputs[operand].height
        assert access is not None
        item, y = divmod(self.first_row, node.domain.height)
        return [item * height + row if 0 <= row < height else None for row in access.taps(y)]

    def written(self, regions: Regions) -> Span:
        return regions.rows(self.layer.node.output, *self.output_rows)

    def writes(self, regions: Regions) -> list[Span]:
        """The output's rows, and what the layer carries."""
        return [self.written(regions), *map(regions.span, self.layer.node.results[1:])]

    def read(self, operand: int, regions: Regions) -> list[Span]:
        """The bytes that must be contiguous behind each pointer to an input."""
        node = self.layer.node
        tensor, access = node.inputs[operand], node.row_access(operand)
        if regions.is_external(tensor) or (self.first_row and operand in node.starts):
            return []
        if access is None:
            return [regions.span(tensor)]
        rows = (self.count - 1) * access.window.stride + 1
        return [
            regions.rows(tensor, row, rows) for row in self.tap_rows(operand) if row is not None
        ]

    def reads(self, regions: Regions) -> list[Span]:
        """What `read` gives, for all the inputs."""
        operands = range(len(self.layer.node.inputs))
        return [span for operand in operands for span in self.read(operand, regions)]

    def split(self, rows: Iterable[int]) -> list["Step"]:
        """Start a new step at each of these rows."""
        edges = [self.first_row, *sorted(rows), self.stop_row]
        if len(edges) == 2:
            return [self]
        return [Step(self.layer, first, stop - first, self.time) for first, stop in pairwise(edges)]

    def split_evenly(self) -> list["Step"]:
        """The fewest calls in each of which every row pointer moves by its stride."""
        node = self.layer.node
        height = node.domain.height
        steady, crosses_items = steady_rows(node)

        def can_follow(row: int) -> bool:
            y = row % height
            return y in steady and (y - 1) % height in steady and (y > 0 or crosses_items)

        return self.split(filterfalse(can_follow, range(self.first_row + 1, self.stop_row)))


def steady_rows(node: Node) -> tuple[range, bool]:
    """The rows of an item that one call can compute, and whether it can go on into the next."""
    height = node.domain.height
    steady, crosses_items = range(height), not node.is_sequential
    for operand, tensor in enumerate(node.inputs):
        if (access := node.row_access(operand)) is not None:
            inside = access.interior(tensor.height)
            steady = range(max(steady.start, inside.start), min(steady.stop, inside.stop))
            crosses_items &= tensor.height == height * access.window.stride
    return steady, crosses_items
