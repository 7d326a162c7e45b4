"""Int8 convolution and dense layers. A window of one row is read in place, and others staged."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import INT8
from snugnet.ops.accumulate import DotRows
from snugnet.ops.convolution import Convolution
from snugnet.targets.helium.matmul import SLACK_WORDS, Matmul, multiplication, pack_constants
from snugnet.targets.helium.requantize import Requantizer, choose_requantizer
from snugnet.targets.helium.staging import Strip, staging
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.sums import start_sums
from snugnet.targets.tiling import Spacing

_STAGING_BYTES = 512
"""Enough to make the calls cheap. A tile takes more only where two pixels need it."""

_Pointers = tuple[Expr, Expr, Expr]


def offer_convolution(node: Node, *, is_lean: bool = False) -> Kernel | None:
    """The lean kernel stages one pixel at a time."""
    operator = node.operator
    if not isinstance(operator, Convolution) or operator.groups(node) > 1:
        return None
    if not operator.multiplies_bytes(node) or operator.has_packed_weights:
        return None
    requantizer = choose_requantizer(operator.integer_filter(node))
    if requantizer is None:
        return None

    columns = operator.columns
    if operator.rows.size == 1 and not columns.is_padded and columns.span == columns.size:
        direct = _Direct(node, operator, requantizer)
        return None if is_lean else Kernel("helium", direct.write, direct.cycles)

    if columns.span != columns.size or (is_lean and node.output.shape[2] == 1):
        return None
    staged = _Staged(node, operator, requantizer, is_lean)
    name = "helium-lean" if is_lean else "helium"
    return Kernel(name, staged.write, staged.cycles, lambda rows: staged.bytes)


def offer_dot_rows(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, DotRows) or not node.reads("int8"):
        return None
    channels, _, length = operator.weights.shape
    shape = Matmul(1, 0, length, channels, None)

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, operator.weights.swapaxes(0, 1)
        words = [*(pack_constants(shape, row) for row in rows), np.zeros(SLACK_WORDS, np.int32)]
        weights = b.constant("weights", np.concatenate(words))
        bias = b.constant("bias", operator.bias)
        first = start_sums(frame, lambda channel: bias[channel])

        with b.serial("row", frame.count) as row:
            start, inputs = (
                weights.address((first + row) * shape.words),
                frame.row_pointer(0, 0, row),
            )
            b.call(multiplication(shape), 1, inputs, start, frame.output.data)

    return Kernel("helium", write, lambda rows: rows * shape.instructions(1))


class _Layer:
    """Multiplies lines of evenly spaced pixels: in pairs, and then the one left over."""

    def __init__(
        self, node: Node, operator: Convolution, requantizer: Requantizer, pitch: int
    ) -> None:
        self._filter = operator.integer_filter(node)
        _, _, self._width, self._channels = node.output.shape
        depth = self._filter.weights[0].size
        self._single, self._pair = (
            Matmul(pixels, pitch * (pixels - 1), depth, self._channels, requantizer)
            for pixels in (1, 2)
        )

    def _constants(self, b: Builder) -> Buffer:
        weights = self._filter.weights.swapaxes(1, 2).reshape(self._channels, -1)
        return b.constant("constants", pack_constants(self._single, weights, self._filter))

    def _line_cycles(self, pixels: int) -> float:
        return self._pair.instructions(pixels // 2) + self._single.instructions(pixels % 2)

    def _write_line(self, b: Builder, pointers: _Pointers, pixels: Expr, sizes: set[int]) -> None:
        """The pointers are to output, inputs and constants. `sizes` are what `pixels` can be."""
        output, inputs, constants = pointers
        if max(sizes) > 1:
            with b.when(pixels > 1) if min(sizes) == 1 else b.scope():
                b.call(multiplication(self._pair), pixels >> 1, inputs, constants, output)

        parities = {size % 2 for size in sizes}
        if 1 in parities:
            with b.when((pixels & 1).equals(1)) if 0 in parities else b.scope():
                output = output.advanced((pixels - 1) * self._channels)
                inputs = inputs.advanced((pixels - 1) * self._pair.pitch)
                b.call(multiplication(self._single), 1, inputs, constants, output)


class _Direct(_Layer):
    def __init__(self, node: Node, operator: Convolution, requantizer: Requantizer) -> None:
        spacing = Spacing.of(node, operator)
        super().__init__(node, operator, requantizer, spacing.pitch)
        self._is_flat = spacing.is_flat

    def cycles(self, rows: int) -> float:
        if self._is_flat:
            return self._line_cycles(rows * self._width)
        return rows * self._line_cycles(self._width)

    def write(self, frame: RowFrame) -> None:
        b, width = frame.builder, self._width
        constants = self._constants(b).data
        pointers: _Pointers
        if self._is_flat:
            pointers = (frame.output.data, frame.row_pointer(0, 0, 0), constants)
            self._write_line(b, pointers, frame.count * width, {n * width for n in frame.counts})
            return

        with b.serial("row", frame.count) as row:
            pointers = (frame.output.address((row, 0)), frame.row_pointer(0, 0, row), constants)
            self._write_line(b, pointers, as_expr(width), {width})


@dataclass(frozen=True)
class _Tiles:
    """Neighbouring tiles that are staged alike."""

    first: int
    pixels: int
    strip: Strip
    repeats: int


class _Staged(_Layer):
    def __init__(
        self, node: Node, operator: Convolution, requantizer: Requantizer, is_lean: bool
    ) -> None:
        self._taps_y, self._columns = operator.rows.size, operator.columns
        _, _, self._input_width, self._depth = node.inputs[0].shape
        column_bytes = self._taps_y * self._depth
        super().__init__(node, operator, requantizer, self._columns.stride * column_bytes)

        fitting = (_STAGING_BYTES // column_bytes - self._columns.size) // self._columns.stride + 1
        self._runs = self._tile(1 if is_lean else max(fitting - fitting % 2, 2))
        self.bytes = max(run.strip.bytes for run in self._runs)
        self._row_cycles = sum(
            run.repeats * (run.strip.instructions + self._line_cycles(run.pixels))
            for run in self._runs
        )

    def cycles(self, rows: int) -> float:
        return rows * self._row_cycles

    def write(self, frame: RowFrame) -> None:
        b, rows, window = frame.builder, frame.tap_table(0), self._columns
        constants, staged = self._constants(b), b.scratch("staged", INT8, (self.bytes,), 4)

        with b.serial("row", frame.count) as row:
            for run in self._runs:
                with b.serial("tile", run.repeats) as tile:
                    first, strip = tile * run.pixels + run.first, run.strip
                    column = first * window.stride + (strip.before - window.before)
                    offset = row * frame.row_pitch(0) + column * self._depth
                    b.call(staging(strip), staged.data, rows.data, offset if strip.inside else 0)

                    output = frame.output.address((row, first * self._channels))
                    pointers = (output, staged.data, constants.data)
                    self._write_line(b, pointers, as_expr(run.pixels), {run.pixels})

    def _tile(self, largest: int) -> list[_Tiles]:
        def layout(first: int) -> tuple[int, Strip]:
            pixels = min(largest, self._width - first)
            start, stop = self._columns.taps(first)[0], self._columns.taps(first + pixels - 1).stop
            inside = max(min(stop, self._input_width) - max(start, 0), 0)
            before = min(max(-start, 0), stop - start)
            after, padding = stop - start - before - inside, self._filter.input_zero_point
            return pixels, Strip(before, inside, after, self._taps_y, self._depth, padding)

        runs = [(key, list(run)) for key, run in groupby(range(0, self._width, largest), layout)]
        return [_Tiles(firsts[0], *key, len(firsts)) for key, firsts in runs]
