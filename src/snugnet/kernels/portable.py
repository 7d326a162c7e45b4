"""The kernel that any operator has on any target: loops around its definition of one element."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Shape
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import ramp
from snugnet.kernels.kernel import RowFrame, RowKernel, require

_CYCLES_PER_MULTIPLY, _CYCLES_PER_READ, _CYCLES_PER_RESULT = 6, 4, 12


def portable_kernel(node: Node, lanes: int = 1) -> RowKernel:
    """With several lanes, a channelwise operator computes that many channels at once."""
    cycles = node.operator.portable_cycles(node) or (
        _CYCLES_PER_MULTIPLY * node.operator.multiplies(node)
        + _CYCLES_PER_READ * sum(tensor.count for tensor in node.inputs)
        + _CYCLES_PER_RESULT * node.output.count
    )
    return RowKernel(
        "portable" if lanes == 1 else "vector",
        lambda frame: _write(frame, lanes),
        lambda rows: cycles * rows / node.domain.rows / lanes,
    )


def vector_kernel(lanes_for: Callable[[int], int], node: Node) -> RowKernel | None:
    """The portable kernel on vectors of channels, for a core whose C compiler has them."""
    if not node.operator.is_channelwise(node):
        return None
    channels = node.output.row_shape[-1]
    lanes = lanes_for(channels)
    require(channels >= lanes, f"it has fewer than {lanes} channels")
    return portable_kernel(node, lanes)


@dataclass(frozen=True)
class _RowSite:
    frame: RowFrame
    output_row: Expr
    index: tuple[Expr, ...]
    destination: Buffer

    @property
    def line(self) -> Buffer:
        node = self.frame.node
        first = self.destination.address((*self.index[len(node.domain.row_grid) :], 0))
        return self.builder.view("line", first, node.output.row_shape[-1:])

    @property
    def builder(self) -> Builder:
        return self.frame.builder

    def whole(self, operand: int) -> Buffer:
        return [*self.frame.inputs, *self.frame.carried][operand]

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        pointer = self.frame.row_pointer(operand, tap, self.output_row)
        return self.builder.view("source", pointer, self.frame.node.inputs[operand].row_shape)

    def rows_inside(self, operand: int) -> Expr:
        return self.frame.rows_inside[operand]

    def so_far(self, channel: Expr, initial: Expr) -> Expr:
        total = self.builder.variable("so_far", initial)
        with self.builder.when(self.index[1] > 0):
            self.builder.assign(total, self.frame.output[0, channel])
        return total.value


def _write(frame: RowFrame, lanes: int) -> None:
    b, node = frame.builder, frame.node
    *line_grid, channels = node.output.row_shape

    with b.serial("row", frame.count) as row, ExitStack() as loops:
        destination = b.view(
            "destination",
            frame.output.address((0 if node.operator.accumulates else row, 0)),
            node.output.row_shape,
        )
        leading = leading_index(b, frame.first_row + row, node.domain.row_grid)
        line = [loops.enter_context(b.serial("x", extent)) for extent in line_grid]
        element = node.operator.define(node, _RowSite(frame, row, (*leading, *line), destination))
        if element is None:
            return

        with b.serial("channel" if lanes == 1 else "vector", channels // lanes) as vector:
            channel = ramp(vector * lanes, lanes)
            b.store(destination, (*line, channel), element(channel))
        if channels % lanes:
            with b.serial("channel", channels, start=channels - channels % lanes) as channel:
                b.store(destination, (*line, channel), element(channel))


def leading_index(b: Builder, row: Expr, grid: Shape) -> list[Expr]:
    if len(grid) < 2:
        return [row] * len(grid)
    batch, height = grid
    if batch == 1:
        return [b.bind("item", 0), b.bind("y", row)]
    item = b.bind("item", row / height)
    return [item, b.bind("y", row - item * height)]
