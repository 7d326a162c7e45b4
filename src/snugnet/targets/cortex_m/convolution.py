"""Int8 convolution and dense layers: widen a tile's inputs once, then multiply every channel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import INT16
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.cortex_m.matmul import (
    LARGEST_TILE,
    Matmul,
    can_merge,
    multiplication,
    pack_constants,
)
from snugnet.targets.cortex_m.requantize import ChannelScaling, choose_scaling
from snugnet.targets.cortex_m.widen import Offsets, pair_order, widening
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import tile_runs, write_flat_tiles

_LARGEST_STORE_OFFSET = 4095
_LONGEST_WIDENED_PIXEL = 1024
"""A lone pixel longer than this is read in place: a little slower, but it saves the scratch."""


def offer_convolution(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or node.output.is_float or operator.groups(node) > 1:
        return None

    constants = operator.integer_filter(node)
    scaling = choose_scaling(constants)
    if scaling is None:
        return None
    return Kernel("dsp", _Convolution(node, operator, constants, scaling).write)


@dataclass(frozen=True)
class _Convolution:
    node: Node
    operator: Convolution
    constants: IntegerFilter
    scaling: ChannelScaling

    @property
    def channels(self) -> int:
        return self.node.output.shape[3]

    @property
    def depth(self) -> int:
        return self.node.inputs[0].shape[3]

    @property
    def row_pairs(self) -> int:
        return (self.operator.columns.size * self.depth + 1) // 2

    def write(self, frame: RowFrame) -> None:
        b, columns = frame.builder, self.operator.columns
        input_width, width = self.node.inputs[0].shape[2], self.node.output.shape[2]
        merged = can_merge(self.constants)
        bias = self.constants.folded_bias()
        packed = b.constant(
            "constants", pack_constants(self._ordered_weights(), bias, self.scaling, merged)
        )

        # Where the pixels of consecutive rows are evenly spaced, a tile may span rows.
        pitch = frame.row_pitch(0) if width == 1 else columns.stride * self.depth
        is_flat = width == 1 or (columns.size == 1 and width * pitch == frame.row_pitch(0))
        line = width * (max(frame.counts) if is_flat else 1)
        largest = min(LARGEST_TILE, line, _LARGEST_STORE_OFFSET // self.channels + 1)
        tile = _TileWriter(self, frame, packed, merged, largest)

        if is_flat:
            taps = tuple(x if 0 <= x < input_width else None for x in columns.taps(0))

            def write_tile(first: Expr, size: int) -> None:
                offsets = [self._offsets(taps, pixel * pitch) for pixel in range(size)]
                tile.write(0, first, first * pitch, offsets)

            write_flat_tiles(frame, width, largest, write_tile)
            return

        with b.serial("row", frame.count) as row:
            for run in tile_runs(columns, input_width, largest):
                with b.serial("tile", run.repeats) as repeat:
                    start = repeat * (run.pixels * pitch) + run.origin * self.depth
                    offsets = [self._offsets(taps) for taps in run.columns]
                    tile.write(row, repeat * run.pixels + run.first, start, offsets)

    def _offsets(self, columns: Offsets, start: int = 0) -> Offsets:
        return tuple(
            None if column is None else start + column * self.depth + channel
            for column in columns
            for channel in range(self.depth)
        )

    def _ordered_weights(self) -> NDArray[np.int8]:
        """[channel, input], in the order of the widened pairs. A lone byte's partner is zero."""
        rows = self.constants.weights.reshape(self.channels, self.operator.rows.size, -1)
        zero = rows.shape[2]
        order = [index for pair in pair_order(zero) for index in (*pair, zero)[:2]]
        ordered = np.pad(rows, ((0, 0), (0, 0), (0, 1)))[:, :, order]
        return np.ascontiguousarray(ordered.reshape(self.channels, -1))


class _TileWriter:
    def __init__(
        self, layer: _Convolution, frame: RowFrame, packed: Buffer, merged: bool, largest: int
    ) -> None:
        self._layer, self._frame, self._packed, self._merged = layer, frame, packed, merged
        self._taps_y = layer.operator.rows.size
        self._pairs = self._taps_y * layer.row_pairs

        depth, is_pointwise = layer.depth, self._taps_y * layer.operator.columns.size == 1
        is_not_worth_widening = depth > _LONGEST_WIDENED_PIXEL or layer.channels <= 2
        self._reads_bytes = (
            largest == 1 and is_pointwise and depth % 4 == 0 and is_not_worth_widening
        )
        self._widened = frame.builder.scratch("widened", INT16, (self._pairs * largest * 2,), 4)

    def write(self, row: Operand, pixel: Expr, start: Expr, offsets: list[Offsets]) -> None:
        """Compute a tile from the output's `pixel`, whose inputs lie at `offsets` from `start`."""
        frame, layer, b = self._frame, self._layer, self._frame.builder

        def source(tap: Operand) -> Expr:
            return frame.row_pointer(0, tap, row).advanced(start)

        inputs = source(0) if self._reads_bytes else self._widened.data
        if not self._reads_bytes:
            widen = widening(tuple(offsets), layer.constants.input_zero_point)
            with b.serial("tap", self._taps_y) as tap:
                pairs = self._widened.address(tap * (layer.row_pairs * len(offsets) * 2))
                b.call(widen, pairs, source(tap))

        requantizer = layer.scaling.requantizer
        shape = Matmul(
            len(offsets), self._pairs, layer.channels, self._merged, requantizer, self._reads_bytes
        )
        destination = frame.output.address((row, pixel * layer.channels))
        b.call(multiplication(shape), destination, inputs, self._packed.data)
