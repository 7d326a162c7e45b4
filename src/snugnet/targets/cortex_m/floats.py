"""Float convolution, depthwise and dense layers, with a tile of sums in the FPU's registers.

These are plain C: with 32 registers, compilers keep a tile without spilling. The weights stay as
they are stored, and each sum grows in the portable kernel's order.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, product

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr
from snugnet.ops.accumulate import DotRows
from snugnet.ops.convolution import Convolution
from snugnet.ops.filter_arithmetic import Arithmetic, in_floats
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.sums import start_sums
from snugnet.targets.tiling import TileRun, tile_runs

_PIXELS, _DEPTHWISE_PIXELS = 4, 8
_MOST_SUMS, _MOST_CHANNELS = 16, 8
_LONGEST_UNROLLED_ROW = 7
"""A filter's row of up to so many weights is unrolled, so that pixels share their loads."""
_MOST_RUNS = 8
_CYCLES_PER_PASS, _CYCLES_PER_RESULT = 6, 10


def offer_float_convolution(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or not (
        node.reads("float32") and node.output.is_float
    ):
        return None
    layer = _Convolution(node, operator)
    return Kernel("fpu", layer.write, layer.cycles) if len(layer.runs) <= _MOST_RUNS else None


def offer_float_dot_rows(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, DotRows) or not node.output.is_float:
        return None
    channels, _, length = operator.weights.shape

    def write(frame: RowFrame) -> None:
        b = frame.builder
        weights, bias = b.constant("weights", operator.weights), b.constant("bias", operator.bias)
        first = start_sums(frame, lambda channel: bias[channel])

        with b.serial("row", frame.count) as row:
            line = b.view("line", frame.row_pointer(0, 0, row), (length,))
            for block in _blocks(b, 0, channels, _MOST_CHANNELS):
                sums = [b.variable("sum", frame.output[0, channel]) for channel in block]
                with b.serial("i", length) as i:
                    for total, channel in zip(sums, block, strict=True):
                        b.assign(total, total.value + line[i] * weights[channel, first + row, i])
                for total, channel in zip(sums, block, strict=True):
                    b.store(frame.output, (0, channel), total.value)

    per_row = channels * length * _cycles_per_product(1, min(channels, _MOST_CHANNELS))
    return Kernel("fpu", write, lambda rows: rows * per_row)


def _cycles_per_product(pixels: int, channels: int) -> float:
    return 2 + (pixels + channels + _CYCLES_PER_PASS) / (pixels * channels)


def _blocks(b: Builder, first: Operand, channels: int, size: int) -> Iterator[list[Expr]]:
    """The channels of a block inside a loop over the whole blocks, and then those left over."""
    full, rest = divmod(channels, size)
    if full:
        with b.serial("block", full) as block:
            yield [block * size + first + at for at in range(size)]
    if rest:
        with b.scope():
            yield [as_expr(first) + (full * size + at) for at in range(rest)]


class _Convolution:
    def __init__(self, node: Node, operator: Convolution) -> None:
        self._node, self._operator = node, operator
        self._groups, self._depth = operator.groups(node), operator.weights.shape[3]
        self._channels = node.output.shape[3] // self._groups
        largest = _DEPTHWISE_PIXELS if self._channels <= 2 else _PIXELS
        self.runs = tile_runs(operator.columns, node.inputs[0].shape[2], largest)

    def cycles(self, rows: int) -> float:
        products = self._operator.weights.count // self._operator.weights.shape[0]

        def per_result(pixels: int) -> float:
            return (
                products * _cycles_per_product(pixels, self._block_size(pixels))
                + _CYCLES_PER_RESULT
            )

        per_channel = sum(run.repeats * run.pixels * per_result(run.pixels) for run in self.runs)
        return rows * self._groups * self._channels * per_channel

    def write(self, frame: RowFrame) -> None:
        b, operator, output = frame.builder, self._operator, self._node.output
        bias, is_packed = operator.float_filter()[1], operator.has_packed_weights
        arithmetic = in_floats(b, operator.weights, bias, operator.clamp, output, is_packed)

        with b.serial("row", frame.count) as row:
            for run in self.runs:
                with b.grid(tile=run.repeats, group=self._groups) as (tile, group):
                    size = self._block_size(run.pixels)
                    for block in _blocks(b, group * self._channels, self._channels, size):
                        self._write_tile(frame, arithmetic, run, (row, tile, group), block)

    def _block_size(self, pixels: int) -> int:
        return min(_MOST_CHANNELS if pixels <= 2 else _MOST_SUMS // _PIXELS, self._channels)

    def _write_tile(
        self,
        frame: RowFrame,
        arithmetic: Arithmetic,
        run: TileRun,
        place: Sequence[Expr],
        channels: Sequence[Expr],
    ) -> None:
        b, window, (row, tile, group) = frame.builder, self._operator.columns, place
        sums = [[b.variable("sum", arithmetic.initial(c)) for c in channels] for _ in run.columns]

        def add_products(
            line: Buffer, tap_y: Expr, first_tap: int, step: Operand, i: Operand
        ) -> None:
            origin = tile * (run.pixels * window.stride) + run.origin + step * window.dilation
            weights = [
                b.bind("weight", arithmetic.weights[c, tap_y, step + first_tap, i])
                for c in channels
            ]
            for totals, columns in zip(sums, run.columns, strict=True):
                if (column := columns[first_tap]) is not None:
                    value = b.bind("value", line[origin + column, group * self._depth + i])
                    for total, weight in zip(totals, weights, strict=True):
                        b.assign(total, total.value + arithmetic.product(value, weight))

        with b.serial("tap_y", self._operator.rows.size) as tap_y:
            line = b.view("line", frame.row_pointer(0, tap_y, row), self._node.inputs[0].row_shape)
            for taps in _stretches(run):
                if window.size * self._depth <= _LONGEST_UNROLLED_ROW:
                    for step, at in product(range(len(taps)), range(self._depth)):
                        add_products(line, tap_y, taps[0], step, at)
                else:
                    with b.grid(tap_x=len(taps), i=self._depth) as (tap_x, i):
                        add_products(line, tap_y, taps[0], tap_x, i)

        results = b.view("results", frame.output.address((row, 0)), self._node.output.row_shape)
        for pixel, totals in enumerate(sums):
            for total, channel in zip(totals, channels, strict=True):
                x = tile * run.pixels + (run.first + pixel)
                b.store(results, (x, channel), arithmetic.finish(total.value, channel))


def _stretches(run: TileRun) -> Iterator[list[int]]:
    """Neighbouring taps of a filter's row for which the same pixels, and some, are inside."""

    def inside(tap: int) -> list[bool]:
        return [columns[tap] is not None for columns in run.columns]

    taps = range(len(run.columns[0]))
    return (list(alike) for pixels, alike in groupby(taps, inside) if any(pixels))
