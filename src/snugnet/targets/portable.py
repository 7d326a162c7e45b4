"""The kernel that any operator has on any target: loops around its definition of one element."""

from contextlib import ExitStack
from dataclasses import dataclass

from snugnet.graph.tensor import Shape
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import ramp
from snugnet.targets.kernel import Kernel, RowFrame


def portable_kernel(lanes: int = 1) -> Kernel:
    """With several lanes, a channelwise operator computes that many channels at once."""
    return Kernel("portable" if lanes == 1 else "vector", lambda frame: _write(frame, lanes))


@dataclass(frozen=True)
class _RowSite:
    frame: RowFrame
    output_row: Expr
    index: tuple[Expr, ...]

    @property
    def builder(self) -> Builder:
        return self.frame.builder

    def whole(self, operand: int) -> Buffer:
        return self.frame.inputs[operand]

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        pointer = self.frame.row_pointer(operand, tap, self.output_row)
        return self.builder.view("source", pointer, self.frame.node.inputs[operand].row_shape)

    def rows_inside(self, operand: int) -> Expr:
        return self.frame.rows_inside[operand]


def _write(frame: RowFrame, lanes: int) -> None:
    b, node = frame.builder, frame.node
    *line_grid, channels = node.output.row_shape

    with b.serial("row", frame.count) as row, ExitStack() as loops:
        destination = b.view("destination", frame.output.address((row, 0)), node.output.row_shape)
        leading = _leading_index(b, frame.first_row + row, node.output.row_grid)
        line = [loops.enter_context(b.serial("x", extent)) for extent in line_grid]
        element = node.operator.define(node, _RowSite(frame, row, (*leading, *line)))

        with b.serial("channel" if lanes == 1 else "vector", channels // lanes) as vector:
            channel = ramp(vector * lanes, lanes)
            b.store(destination, (*line, channel), element(channel))
        if channels % lanes:
            with b.serial("channel", channels, start=channels - channels % lanes) as channel:
                b.store(destination, (*line, channel), element(channel))


def _leading_index(b: Builder, row: Expr, grid: Shape) -> list[Expr]:
    if len(grid) < 2:
        return [row] * len(grid)
    batch, height = grid
    if batch == 1:
        return [b.bind("item", 0), b.bind("y", row)]
    item = b.bind("item", row / height)
    return [item, b.bind("y", row - item * height)]
