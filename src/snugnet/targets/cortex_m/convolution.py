"""Int8 convolution and dense layers: widen a tile's inputs once, then multiply every channel."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import INT16
from snugnet.ops.convolution import Convolution
from snugnet.targets.cortex_m.matmul import (
    LARGEST_TILE,
    Matmul,
    WeightForm,
    choose_form,
    multiplication,
    pack_constants,
)
from snugnet.targets.cortex_m.requantize import ChannelScaling, choose_scaling
from snugnet.targets.cortex_m.widen import Offsets, checked_widening, in_pair_order, widening
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import TileRun, tile_runs, tile_sizes, write_flat_tiles

_LARGEST_STORE_OFFSET = 4095
_LONGEST_WIDENED_PIXEL = 1024
"""A lone pixel longer than this is read in place: a little slower, but it saves the scratch."""
_CYCLES_PER_CALL = 12

_MOST_EDGE_TAPS = 200
"""Over all tiles that meet padding. Each has code of its own, up to this."""

_Widen = Callable[[Expr, Expr], None]
"""Writes the call that widens a tile's inputs: from where they go, and a pointer to their row."""


def offer_convolution(node: Node, *, is_lean: bool = False) -> Kernel | None:
    """The lean kernel takes a pixel at a time, for a third of the scratch or none."""
    operator = node.operator
    if not isinstance(operator, Convolution) or operator.groups(node) > 1:
        return None
    if not operator.multiplies_bytes(node):
        return None

    constants = operator.integer_filter(node)
    scaling, form = choose_scaling(constants), choose_form(constants, operator.has_packed_weights)
    if scaling is None or form is None:
        return None
    layer = _Convolution(node, operator, scaling, form, is_lean)
    return Kernel("dsp-lean" if is_lean else "dsp", layer.write, layer.cycles, layer.scratch_bytes)


class _Convolution:
    def __init__(
        self,
        node: Node,
        operator: Convolution,
        scaling: ChannelScaling,
        form: WeightForm,
        is_lean: bool,
    ) -> None:
        self._constants, self._scaling = operator.integer_filter(node), scaling
        self._form, self._is_lean = form, is_lean
        self._taps_y, self._columns = operator.rows.size, operator.columns
        _, _, self._input_width, self._depth = node.inputs[0].shape
        _, _, self._width, self._channels = node.output.shape
        self._row_pairs = (self._columns.size * self._depth + 1) // 2
        self._pairs = self._taps_y * self._row_pairs

        # Where the pixels of consecutive rows are evenly spaced, a tile may span rows.
        row_pitch = operator.rows.stride * node.inputs[0].row_elements
        self._pitch = row_pitch if self._width == 1 else self._columns.stride * self._depth
        self._has_one_column = self._columns.size == 1 and not self._columns.is_padded
        self._is_flat = self._width == 1 or (
            self._has_one_column and self._width * self._pitch == row_pitch
        )

    def scratch_bytes(self, rows: int) -> int:
        return 0 if self._reads_bytes(rows) else 4 * self._pairs * self._largest_tile(rows)

    def cycles(self, rows: int) -> float:
        def per_tile(pixels: int) -> float:
            multiply = self._shape(pixels, self._reads_bytes(rows)).instructions
            widen = self._taps_y * (_CYCLES_PER_CALL + self._row_pairs * (1.5 * pixels + 0.5))
            return _CYCLES_PER_CALL + multiply + (0 if self._reads_bytes(rows) else widen)

        largest = self._largest_tile(rows)
        if not self._is_flat:
            return rows * sum(map(per_tile, tile_sizes(self._width, largest)))
        tiles, rest = divmod(rows * self._width, largest)
        return tiles * per_tile(largest) + (per_tile(rest) if rest else 0)

    def write(self, frame: RowFrame) -> None:
        b, largest = frame.builder, self._largest_tile(max(frame.counts))
        words = pack_constants(
            self._ordered_weights(), self._constants.folded_bias(), self._scaling, self._form
        )
        packed = b.constant("constants", words)
        widened = b.scratch("widened", INT16, (self._pairs * largest * 2,), 4)
        reads_bytes = self._reads_bytes(max(frame.counts))

        def write_tile(row: Operand, first: Expr, size: int, widen: _Widen) -> None:
            inputs: Expr = widened.data
            if reads_bytes:
                inputs = frame.row_pointer(0, 0, row).advanced(first * self._pitch)
            else:
                with b.serial("tap", self._taps_y) as tap:
                    widen(
                        widened.address(tap * (self._row_pairs * size * 2)),
                        frame.row_pointer(0, tap, row),
                    )

            multiply = multiplication(self._shape(size, reads_bytes))
            b.call(
                multiply, frame.output.address((row, first * self._channels)), inputs, packed.data
            )

        if self._is_flat:
            taps = tuple(x if 0 <= x < self._input_width else None for x in self._columns.taps(0))

            def write_flat_tile(first: Expr, size: int) -> None:
                offsets = [self._offsets(taps, pixel * self._pitch) for pixel in range(size)]
                write_tile(0, first, size, self._unrolled(b, offsets, first * self._pitch))

            write_flat_tiles(frame, self._width, largest, write_flat_tile)
            return

        with b.serial("row", frame.count) as row:
            for run, is_unrolled in self._runs(largest):
                with b.serial("tile", run.repeats) as repeat:
                    first = repeat * run.pixels + run.first
                    if is_unrolled:
                        start = repeat * (run.pixels * self._pitch) + run.origin * self._depth
                        widen = self._unrolled(b, list(map(self._offsets, run.columns)), start)
                    else:
                        widen = self._checked(b, run.pixels, first)
                    write_tile(row, first, run.pixels, widen)

    def _runs(self, largest: int) -> Iterator[tuple[TileRun, bool]]:
        """A row's tiles, and whether they get their own code. Many edge tiles share a loop."""

        def is_edge(run: TileRun) -> bool:
            return any(None in taps for taps in run.columns)

        runs = tile_runs(self._columns, self._input_width, largest)
        has_few_edges = sum(map(is_edge, runs)) * self._columns.size <= _MOST_EDGE_TAPS
        for (is_unrolled, _), group in groupby(
            runs, lambda r: (has_few_edges or not is_edge(r), r.pixels)
        ):
            alike = list(group)
            if is_unrolled:
                yield from ((run, True) for run in alike)
            else:
                yield replace(alike[0], repeats=sum(run.repeats for run in alike)), False

    def _unrolled(self, b: Builder, offsets: list[Offsets], start: Expr) -> _Widen:
        padding = self._constants.input_zero_point
        return lambda to, row: b.call(widening(tuple(offsets), padding), to, row.advanced(start))

    def _checked(self, b: Builder, pixels: int, first: Expr) -> _Widen:
        padding = self._constants.input_zero_point
        widen = checked_widening(self._columns, self._input_width, self._depth, pixels, padding)
        return lambda to, row: b.call(widen, to, row, first)

    def _largest_tile(self, rows: int) -> int:
        line = self._width * (rows if self._is_flat else 1)
        within_reach = _LARGEST_STORE_OFFSET // self._channels + 1
        return 1 if self._is_lean else min(LARGEST_TILE, line, within_reach)

    def _reads_bytes(self, rows: int) -> bool:
        is_possible = self._taps_y == 1 and self._has_one_column and self._depth % 4 == 0
        is_wanted = self._is_lean or self._depth > _LONGEST_WIDENED_PIXEL or self._channels <= 2
        return is_possible and is_wanted and self._largest_tile(rows) == 1

    def _shape(self, pixels: int, reads_bytes: bool) -> Matmul:
        requantizer = self._scaling.requantizer
        return Matmul(pixels, self._pairs, self._channels, self._form, requantizer, reads_bytes)

    def _offsets(self, columns: Offsets, start: int = 0) -> Offsets:
        return tuple(
            None if column is None else start + column * self._depth + channel
            for column in columns
            for channel in range(self._depth)
        )

    def _ordered_weights(self) -> NDArray[np.int8]:
        rows = self._constants.weights.reshape(self._channels, self._taps_y, -1)
        return in_pair_order(rows).reshape(self._channels, -1)
