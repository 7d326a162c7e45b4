"""A schedule is a list of turns. In a turn a layer computes some rows, in one or more steps."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import filterfalse, pairwise
from typing import NamedTuple

from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.kernels.kernel import RowKernel


@dataclass(frozen=True)
class Layer:
    node: Node
    kernel: RowKernel

    @property
    def identity(self) -> Hashable:
        """What all pieces of one layer of the model have in common."""
        return self.node.piece_of or self


class StepTaps(NamedTuple):
    """Consecutive taps of a step, on evenly spaced rows or on padding.

    A long filter has about as many steps as taps, so nothing should visit each tap of each.
    """

    tensor: Tensor
    row: int | None
    """Under the first tap. None is padding."""
    taps: int = 1
    dilation: int = 1
    length: int = 1
    """The rows that must be contiguous behind each tap's pointer."""

    def part(self, start: int, stop: int) -> "StepTaps":
        assert self.row is not None
        row = self.row + start * self.dilation
        return StepTaps(self.tensor, row, stop - start, self.dilation, self.length)

    def rows(self, *, by_tap: bool = False) -> list[tuple[int, int]]:
        """The first and the count of the rows that are read: as one range, if they leave no gap."""
        if self.row is None:
            return []
        last = self.row + (self.taps - 1) * self.dilation
        if by_tap or self.length < self.dilation:
            return [(row, self.length) for row in range(self.row, last + 1, self.dilation)]
        return [(self.row, last - self.row + self.length)]

    def spans(self, regions: Regions, *, by_tap: bool = False) -> list[Span]:
        return [regions.rows(self.tensor, *rows) for rows in self.rows(by_tap=by_tap)]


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

    def taps(self, operand: int) -> list[StepTaps]:
        """An input's window for the first row. An input without one is a single tap."""
        node = self.layer.node
        tensor, access = node.inputs[operand], node.row_access(operand)
        if access is None:
            return [StepTaps(tensor, 0, length=tensor.rows)]

        window, height = access.window, tensor.height
        item, y = divmod(self.first_row, node.domain.height)
        top, length = item * height, (self.count - 1) * window.stride + 1
        if access.sources is not None:
            rows = (top + row if 0 <= row < height else None for row in access.sources[y])
            return [StepTaps(tensor, row, length=length) for row in rows]

        if not (inside := window.inside(y, height)):
            return [StepTaps(tensor, None, window.size)]
        first = top + window.taps(y)[inside.start]
        runs = (
            StepTaps(tensor, None, inside.start),
            StepTaps(tensor, first, len(inside), window.dilation, length),
            StepTaps(tensor, None, window.size - inside.stop),
        )
        return [run for run in runs if run.taps]

    def written(self, regions: Regions) -> Span:
        return regions.rows(self.layer.node.output, *self.output_rows)

    def writes(self, regions: Regions) -> list[Span]:
        """The output's rows, and what the layer carries."""
        return [self.written(regions), *map(regions.span, self.layer.node.results[1:])]

    def read(self, operand: int, regions: Regions) -> list[StepTaps]:
        """An input's taps that read the workspace."""
        node = self.layer.node
        if regions.is_external(node.inputs[operand]) or (self.first_row and operand in node.starts):
            return []
        return [run for run in self.taps(operand) if run.row is not None]

    def reads(self, regions: Regions) -> list[Span]:
        """The bytes that the step reads, of all its inputs. A span may cover several blocks."""
        runs = (self.read(operand, regions) for operand in range(len(self.layer.node.inputs)))
        return [span for own in runs for run in own for span in run.spans(regions)]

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
