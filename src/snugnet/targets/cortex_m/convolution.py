"""Integer convolution and dense layers: widen a tile's inputs once, then multiply every channel."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import INT16
from snugnet.ops.convolution import Convolution
from snugnet.targets.cortex_m.assembler import OFFSETS
from snugnet.targets.cortex_m.matmul import multiplication
from snugnet.targets.cortex_m.matmul_layout import (
    LARGEST_TILE,
    SLIDING_TAPS,
    Matmul,
    WeightForm,
    choose_block_size,
    choose_form,
    pack_constants,
)
from snugnet.targets.cortex_m.requantize import ChannelScaling, scaling_of
from snugnet.targets.cortex_m.widen import Offsets, checked_widening, in_pair_order, widening
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import Spacing, TileRun, tile_runs, write_flat_tiles

_LONGEST_WIDENED_PIXEL = 1024
"""A lone pixel longer than this is read in place: a little slower, but it saves the scratch."""
_CYCLES_PER_CALL, _CYCLES_PER_WORD = 30, 2.8

_MOST_EDGE_TAPS = 200
"""Over all tiles that meet padding. Each has code of its own, up to this."""

_Widen = Callable[[Expr, Expr], None]
"""Writes the call that widens a tile's inputs: from where they go, and a pointer to their row."""


def offer_convolution(node: Node, *, is_lean: bool = False) -> Kernel | None:
    """The lean kernel takes a pixel at a time, for a third of the scratch or none."""
    operator = node.operator
    if not isinstance(operator, Convolution):
        return None
    if operator.groups(node) > 1 and operator.weights.shape[3] == 1:
        return None
    scaling = scaling_of(node)
    if scaling is None:
        return None
    form = choose_form(
        operator.integer_filter(node), operator.has_packed_weights, operator.groups(node)
    )
    if form is None:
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
        self._element = scaling.requantizer.element
        self._taps_y, self._columns = operator.rows.size, operator.columns
        _, _, self._input_width, self._input_channels = node.inputs[0].shape
        self._groups, self._depth = operator.groups(node), operator.weights.shape[3]
        self._spacing, self._channels = Spacing.of(node, operator), node.output.shape[3]
        self._row_pairs = (self._columns.size * self._depth + 1) // 2
        self._pairs = self._taps_y * self._row_pairs
        self._has_one_column = self._columns.size == 1 and not self._columns.is_padded

        is_plain = self._columns == Window(SLIDING_TAPS).padded(
            self._columns.before, self._columns.after
        )
        has_few_edges = self._columns.before + self._columns.after < 2 * SLIDING_TAPS
        has_registers = form is WeightForm.MERGED and self._depth % 4 == 0 and not is_lean
        self._slides = (
            is_plain
            and has_few_edges
            and has_registers
            and not self._spacing.is_flat
            and self._largest_tile(1) > 1
        )

    def scratch_bytes(self, rows: int) -> int:
        return 0 if self._reads_in_place(rows) else 4 * self._words(self._largest_tile(rows), rows)

    def cycles(self, rows: int) -> float:
        def per_tile(pixels: int) -> float:
            multiply = self._shape(pixels, rows).cycles
            widen = self._taps_y * _CYCLES_PER_CALL + _CYCLES_PER_WORD * self._words(pixels, rows)
            per_group = _CYCLES_PER_CALL + multiply + (0 if self._reads_in_place(rows) else widen)
            return self._groups * per_group

        return self._spacing.cycles(rows, self._largest_tile(rows), per_tile)

    def write(self, frame: RowFrame) -> None:
        b, rows = frame.builder, max(frame.counts)
        largest = self._largest_tile(rows)
        packed = b.constant("constants", self._packed(self._shape(largest, rows)))
        widened = b.scratch("widened", INT16, (2 * self._words(largest, rows),), 4)
        in_place = self._reads_in_place(rows)

        def write_tile(row: Operand, first: Expr, size: int, widen: _Widen) -> None:
            with b.serial("group", self._groups) as group:
                inputs: Expr = widened.data
                if in_place:
                    start = first * self._spacing.pitch + group * self._depth
                    inputs = frame.row_pointer(0, 0, row).advanced(start)
                else:
                    with b.serial("tap", self._taps_y) as tap:
                        widen(
                            widened.address(tap * (2 * self._words(size, rows) // self._taps_y)),
                            frame.row_pointer(0, tap, row).advanced(group * self._depth),
                        )

                shape = self._shape(size, rows)
                output = frame.output.address(
                    (row, first * self._channels + group * shape.channels)
                )
                b.call(multiplication(shape), output, inputs, packed.address((group, 0, 0)))

        if self._spacing.is_flat:
            taps = tuple(x if 0 <= x < self._input_width else None for x in self._columns.taps(0))

            def write_flat_tile(first: Expr, size: int) -> None:
                offsets = [
                    self._offsets(taps, pixel * self._spacing.pitch) for pixel in range(size)
                ]
                write_tile(0, first, size, self._unrolled(b, offsets, first * self._spacing.pitch))

            write_flat_tiles(frame, self._spacing.width, largest, write_flat_tile)
            return

        with b.serial("row", frame.count) as row:
            for run, is_unrolled in self._runs(largest):
                with b.serial("tile", run.repeats) as repeat:
                    first = repeat * run.pixels + run.first
                    if is_unrolled:
                        start = (
                            repeat * (run.pixels * self._spacing.pitch)
                            + run.origin * self._input_channels
                        )
                        widen = self._unrolled(b, self._tile_offsets(run), start)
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
        widen = widening(tuple(offsets), padding, self._element)
        return lambda to, row: b.call(widen, to, row.advanced(start))

    def _checked(self, b: Builder, pixels: int, first: Expr) -> _Widen:
        padding = self._constants.input_zero_point
        widen = checked_widening(
            self._columns,
            (self._input_width, self._input_channels),
            self._depth,
            pixels,
            padding,
            self._element,
        )
        return lambda to, row: b.call(widen, to, row, first)

    def _largest_tile(self, rows: int) -> int:
        within_reach = OFFSETS[-1] // (self._channels * self._element.bytes) + 1
        return 1 if self._is_lean else min(LARGEST_TILE, self._spacing.line(rows), within_reach)

    def _reads_in_place(self, rows: int) -> bool:
        is_whole_words = self._depth * self._element.bytes % 4 == 0
        is_possible = self._taps_y == 1 and self._has_one_column and is_whole_words
        gains_little = self._channels <= 2 or self._element == INT16
        is_wanted = self._is_lean or gains_little or self._depth > _LONGEST_WIDENED_PIXEL
        return is_possible and is_wanted and self._largest_tile(rows) == 1

    def _shape(self, pixels: int, rows: int) -> Matmul:
        """For one tile of a layer that takes up to so many rows at once."""
        channels = self._channels // self._groups
        return Matmul(
            pixels,
            self._pairs,
            channels,
            self._form,
            self._scaling.requantizer,
            self._reads_in_place(rows),
            choose_block_size(self._largest_tile(rows), channels, self._form),
            self._groups,
            self._slides,
        )

    def _words(self, pixels: int, rows: int) -> int:
        """Of a tile's widened inputs."""
        return math.prod(self._shape(pixels, rows).input_words)

    def _tile_offsets(self, run: TileRun) -> list[Offsets]:
        if not self._slides:
            return list(map(self._offsets, run.columns))
        columns = [*run.columns[0], *(taps[-1] for taps in run.columns[1:])]
        return [self._offsets((column,)) for column in columns]

    def _offsets(self, columns: Offsets, start: int = 0) -> Offsets:
        return tuple(
            None if column is None else start + column * self._input_channels + channel
            for column in columns
            for channel in range(self._depth)
        )

    def _packed(self, shape: Matmul) -> NDArray[np.int32]:
        weights, bias = self._constants.weights, self._constants.folded_bias()
        if self._slides:
            pairs = in_pair_order(weights, self._element).reshape(*weights.shape[:3], -1, 2)
            weights = pairs.swapaxes(2, 3)
        else:
            weights = in_pair_order(weights.reshape(*weights.shape[:2], -1), self._element)

        weights = weights.reshape(self._channels, -1)
        groups = np.arange(self._channels).reshape(self._groups, -1)
        return np.stack(
            [pack_constants(shape, weights[g], bias[g], self._scaling.of(g)) for g in groups]
        )
