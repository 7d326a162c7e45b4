"""Some of a call's rows, or a part of each, for a kernel to treat as a whole call."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, const, minimum
from snugnet.ir.types import INT32
from snugnet.kernels.kernel import WHOLE, RowFrame


class RowSlice(RowFrame):
    def __init__(self, whole: RowFrame, start: Expr, count: Expr, counts: Collection[int]) -> None:
        """`counts` holds every value that `count` takes."""
        vars(self).update(vars(whole))
        b = whole.builder
        self._whole, self._start = whole, b.bind("start", start)

        self.counts = frozenset(counts) - {0}
        self.count = b.bind("own_rows", count if len(counts) > 1 else min(counts))
        self.first_row = whole.first_row + self._start
        shape = (max(counts), whole.node.output.row_elements)
        self.output = b.view("own_output", whole.output.address((self._start, 0)), shape)

    def row_offset(self, operand: int, row: Operand) -> Expr:
        return self._whole.row_offset(operand, self._start + row)


class RowPart(RowFrame):
    def __init__(self, whole: RowFrame, input_start: int, output_start: int) -> None:
        """What lies so many elements into each row, of the one input and of the output."""
        vars(self).update(vars(whole))
        self._whole, self._input_start = whole, input_start

        (source,), result = whole.node.inputs, whole.node.output
        starts = {source: input_start, result: output_start}
        self._alignments = {
            tensor: math.gcd(whole.alignment(tensor), start * tensor.dtype.itemsize)
            for tensor, start in starts.items()
        }
        self.aligned = {tensor for tensor in starts if self.alignment(tensor) >= INT32.bytes}
        first = whole.output.address((0, output_start))
        self.output = whole.builder.view("own_output", first, whole.output.shape)

    def row_offset(self, operand: int, row: Operand) -> Expr:
        return self._whole.row_offset(operand, row) + self._input_start


class OneRow(RowFrame):
    def __init__(self, b: Builder, node: Node, source: Expr, result: Expr) -> None:
        """For a layer of one row and one input that another kernel computes on its way."""
        self.builder, self.node, self.channel_part = b, node, WHOLE
        self.counts, self.count, self.first_row = frozenset([1]), const(1), const(0)
        self.inputs, self.rows_inside = (
            [b.view("input", source, [node.inputs[0].count])],
            [const(1)],
        )
        self.output = b.view("output", result, (1, node.output.count))
        self._alignments = {}
        self.aligned = {t for t in (*node.inputs, node.output) if t.dtype.itemsize >= INT32.bytes}


@contextmanager
def bands(frame: RowFrame, height: int) -> Iterator[RowFrame]:
    """A loop over a call's rows, at most so many at a time."""
    if max(frame.counts) <= height:
        yield frame
        return

    counts = {height} | {count % height or height for count in frame.counts}
    with frame.builder.serial("band", (frame.count + (height - 1)) / height) as band:
        yield RowSlice(frame, band * height, minimum(frame.count - band * height, height), counts)
