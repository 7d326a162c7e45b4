"""A schedule is a list of steps. A step is one call of a kernel, for some rows of one node."""

from collections.abc import Iterator
from dataclasses import dataclass

from snugnet.graph.graph import Graph, Node
from snugnet.targets.kernel import Kernel
from snugnet.targets.target import Target


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    kernel: Kernel


@dataclass(frozen=True)
class Step:
    """Rows are numbered through the whole batch."""

    layer: Layer
    first_row: int
    count: int

    def tap_rows(self, operand: int) -> list[int | None]:
        """The input row under each tap for the first output row, or None for padding."""
        node = self.layer.node
        access, height = node.row_access(operand), node.inputs[operand].height
        assert access is not None
        item, y = divmod(self.first_row, node.output.height)
        return [item * height + row if 0 <= row < height else None for row in access.window.taps(y)]


def choose_kernels(graph: Graph, target: Target) -> list[Layer]:
    computed = (node for node in graph.nodes if not node.operator.is_view)
    return [Layer(node, target.choose_kernel(node)) for node in computed]


def whole_tensor_steps(layers: list[Layer]) -> list[Step]:
    """Finish each layer before the next begins."""
    return [step for layer in layers for step in _steps_for(layer, range(layer.node.output.rows))]


def _steps_for(layer: Layer, rows: range) -> Iterator[Step]:
    """The fewest calls that compute some rows: each lasts while its row pointers move evenly."""
    first = rows.start
    for row in range(rows.start + 1, rows.stop):
        if not _follows_evenly(layer.node, row):
            yield Step(layer, first, row - first)
            first = row
    yield Step(layer, first, rows.stop - first)


def _follows_evenly(node: Node, row: int) -> bool:
    """Whether a row reads each input one stride below where the row before it did."""
    y, height = row % node.output.height, node.output.height
    for operand, tensor in enumerate(node.inputs):
        if (access := node.row_access(operand)) is None:
            continue
        interior = access.window.interior(tensor.height)
        if y not in interior or (y - 1) % height not in interior:
            return False
        if y == 0 and tensor.height != height * access.window.stride:
            return False
    return True
