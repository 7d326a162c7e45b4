"""Convolution and dense layers: stage input rows as the multiplier wants them, and tile them."""

from collections.abc import Callable
from itertools import groupby

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import Operand, minimum, ramp
from snugnet.ir.types import UINT8
from snugnet.ops.convolution import Convolution
from snugnet.targets.host.channels import has_vector_scaling
from snugnet.targets.host.cpu import Cpu
from snugnet.targets.host.intrinsics import OPERAND_TYPES
from snugnet.targets.host.matmul import TileMultiplier
from snugnet.targets.host.threads import WHOLE, BlockedKernel, Part
from snugnet.targets.host.tiles import Tile, choose_tile, tile_cycles
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import tile_sizes, write_flat_tiles

Source = Callable[[Expr], Expr]
"""From a tap of the row window to a pointer."""


def offer_convolution(cpu: Cpu, node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or operator.groups(node) > 1:
        return None
    if not (node.reads("float32") or operator.multiplies_bytes(node)):
        return None
    constants = None if node.output.is_float else operator.integer_filter(node)
    if constants and not has_vector_scaling(constants):
        return None

    (source,), (_, _, width, channels) = node.inputs, node.output.shape
    vectors = -(-channels // cpu.lanes_for(channels))
    input_bytes = 4 if constants is None else OPERAND_TYPES[cpu.dot][0].bytes
    steps = operator.weights.count / channels * input_bytes / 4

    is_flat = _is_pointwise(operator) or width == 1

    def tile(rows: int) -> Tile:
        return choose_tile(cpu, rows * width if is_flat else width, vectors, is_flat)

    def cycles(rows: int) -> float:
        lines, line = (1, rows * width) if is_flat else (rows, width)
        return lines * steps * tile_cycles(tile(rows), line, vectors, is_flat) / 2

    def scratch_bytes(rows: int) -> int:
        pixels = tile(rows).pixels if is_flat else 1
        columns = operator.columns
        length = 1 if _is_pointwise(operator) else columns.before + source.shape[2] + columns.after
        staged = operator.rows.size * (
            pixels * length * source.shape[3] * input_bytes + 4 * cpu.lanes
        )
        return staged if constants is not None or columns.is_padded else 0

    def blocks(rows: int) -> int:
        return -(-vectors // tile(rows).vectors)

    def write(frame: RowFrame, part: Part = WHOLE) -> None:
        multiplier = TileMultiplier(
            frame.builder, cpu, node, constants, tile(max(frame.counts)), part
        )
        _Writer(cpu, frame, operator, multiplier).write()

    return BlockedKernel("vector", write, cycles, scratch_bytes, write_part=write, blocks=blocks)


def _is_pointwise(operator: Convolution) -> bool:
    return operator.columns == Window() and operator.rows.stride == 1


class _Writer:
    def __init__(
        self, cpu: Cpu, frame: RowFrame, operator: Convolution, multiplier: TileMultiplier
    ) -> None:
        self._cpu, self._frame, self._b = cpu, frame, frame.builder
        self._rows, self._columns = operator.rows, operator.columns
        _, _, self._input_width, self._depth = frame.node.inputs[0].shape
        _, _, self._width, self._channels = frame.node.output.shape

        self._is_pointwise = _is_pointwise(operator)
        self._multiplier = multiplier
        self._is_staged = not frame.node.output.is_float or self._columns.is_padded

    def write(self) -> None:
        if self._is_pointwise:
            self._write_pointwise()
        elif self._width == 1:
            self._write_column()
        else:
            self._write_rows()

    def _write_pointwise(self) -> None:
        """All of a call's pixels are one line, which is staged a tile at a time."""
        b, frame, largest = self._b, self._frame, self._multiplier.tile.pixels
        staged = self._stage(largest * self._depth)

        def write_tile(first: Expr, size: int) -> None:
            def source(tap: Expr) -> Expr:
                return frame.row_pointer(0, tap, 0).advanced(first * self._depth)

            if staged is not None:
                with b.serial("tap_y", self._rows.size) as tap:
                    self._convert(staged.address((tap, 0)), source(tap), size * self._depth)
            self._multiply(0, first, _rows_of(staged) if staged else source, size, self._depth)

        write_flat_tiles(frame, self._width, largest, write_tile)

    def _write_column(self) -> None:
        """Each row is one pixel, so a tile spans rows."""
        b, frame, largest = self._b, self._frame, self._multiplier.tile.pixels
        staged = self._stage(largest * self._padded_length)

        def write_tile(first: Expr, size: int) -> None:
            if staged is None:
                self._multiply(
                    first, 0, lambda tap: frame.row_pointer(0, tap, first), size, frame.row_pitch(0)
                )
                return
            with b.grid(tap_y=self._rows.size, pixel=size) as (tap, pixel):
                self._stage_row(
                    staged.address((tap, pixel * self._padded_length)), tap, first + pixel
                )
            self._multiply(first, 0, _rows_of(staged), size, self._padded_length)

        write_flat_tiles(frame, 1, largest, write_tile)

    def _write_rows(self) -> None:
        b, frame, pitch = self._b, self._frame, self._columns.stride * self._depth
        staged = self._stage(self._padded_length)

        with b.serial("row", frame.count) as row:
            if staged is not None:
                with b.serial("tap_y", self._rows.size) as tap:
                    self._stage_row(staged.address((tap, 0)), tap, row)

            def write_tile(first: Expr, size: int) -> None:
                def source(tap: Expr) -> Expr:
                    line = staged.address((tap, 0)) if staged else frame.row_pointer(0, tap, row)
                    return line.advanced(first * pitch)

                self._multiply(row, first, source, size, pitch)

            done = 0
            for size, alike in groupby(tile_sizes(self._width, self._multiplier.tile.pixels)):
                repeats = len(list(alike))
                with b.serial("tile", repeats) as tile:
                    write_tile(tile * size + done, size)
                done += repeats * size

    def _multiply(self, row: Operand, x: Operand, source: Source, size: int, pitch: int) -> None:
        output = self._frame.output.address((row, x * self._channels))
        self._multiplier.write(output, source, size, pitch)

    # Staging

    @property
    def _padded_length(self) -> int:
        return (self._columns.before + self._input_width + self._columns.after) * self._depth

    def _stage(self, length: int) -> Buffer | None:
        """Scratch with a line for each tap of the row window, unless rows are used in place."""
        if not self._is_staged:
            return None
        dtype, alignment = self._multiplier.filter.input_type, 4 * self._cpu.lanes
        length += self._multiplier.filter.group - 1
        length += -length % (alignment // dtype.bytes)
        return self._b.scratch("staged", dtype, (self._rows.size, length), alignment)

    def _stage_row(self, to: Expr, tap: Expr, row: Expr) -> None:
        b, source = self._b, self._frame.node.inputs[0]
        line = b.view("padded", to, (self._padded_length,))
        start, stop = self._columns.before * self._depth, self._padded_length
        end = start + source.row_elements

        for first, last in ((0, start), (end, stop)):
            if first < last:
                with b.serial("i", last, start=first) as i:
                    b.store(line, i, source.zero_point + self._multiplier.input_offset)
        self._convert(
            line.address(start), self._frame.row_pointer(0, tap, row), source.row_elements
        )

    def _convert(self, to: Expr, source: Expr, length: int) -> None:
        """Copy in the widest vectors that fit. The last one overlaps the one before."""
        b, group = self._b, self._multiplier.filter.group
        widths = (lanes * group for lanes in (16, 8, 4) if lanes <= self._cpu.lanes)
        lanes = next((width for width in widths if width <= length), 1)

        is_unsigned = self._multiplier.input_offset != 0
        inputs = b.view("from", source, (length,), UINT8 if is_unsigned else None)
        staged = b.view("to", to, (length,))
        with b.serial("chunk", -(-length // lanes)) as chunk:
            at = minimum(chunk * lanes, length - lanes) if length % lanes else chunk * lanes
            index = ramp(b.bind("at", at), lanes)
            b.store(staged, index, inputs[index] ^ 128 if is_unsigned else inputs[index])


def _rows_of(staged: Buffer) -> Source:
    return lambda tap: staged.address((tap, 0))
