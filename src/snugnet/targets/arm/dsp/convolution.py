"""Integer convolution and dense layers: widen a tile's inputs once, then multiply every channel."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT8, INT16
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, joined
from snugnet.targets.arm.dsp.assembler import OFFSETS
from snugnet.targets.arm.dsp.input_sums import append_sums, pairs_of_sums
from snugnet.targets.arm.dsp.matmul import multiplication
from snugnet.targets.arm.dsp.matmul_layout import (
    LARGEST_TILE,
    SLIDING_TAPS,
    MatmulLayout,
    WeightForm,
    choose_block_size,
    choose_form,
    form_for,
    pack_constants,
    pack_weights,
)
from snugnet.targets.arm.dsp.matmul_scaling import couple_scaling
from snugnet.targets.arm.dsp.widen import Offsets, checked_widening, in_pair_order, widening

_LONGEST_WIDENED_PIXEL = 1024
"""A lone pixel longer than this is read in place: a little slower, but it saves the scratch."""
_CYCLES_PER_CALL, _CYCLES_PER_WORD, _CYCLES_PER_SUMMED_WORD = 30, 2.8, 2.3

_PRICE_OF_ONE_SCALE = 4 / LARGEST_TILE / 12
"""Storing it once saves twelve bytes a couple, for four cycles a tile."""
_MOST_EDGE_TAPS = 200
"""Edge tiles are unrolled, so this caps the size of their code."""


class DspMatmul(GemmMicroKernel):
    name, unrolls_edges, is_lean = "dsp", True, False
    panel_type, panel_alignment = INT16, 4

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        problem.require_bytes(INT8, INT16)
        self._element = problem.input_type
        self._form = choose_form(problem.filter, problem.groups)
        if problem.is_expanded:
            self._form = WeightForm.PLAIN
        self._scaling = couple_scaling(problem, self._form.excess_bits)
        self._pairs = problem.taps_y * ((problem.columns.size * problem.depth + 1) // 2)
        self._is_whole_words = problem.depth * self._element.bytes % 4 == 0

        has_zero_points = not problem.filter.integer.has_byte_weights
        require(self._element == INT8 or not has_zero_points, "its weights do not fit int8")
        self._sum_pairs = pairs_of_sums(self._pairs) if has_zero_points else 0

        within_reach = OFFSETS[-1] // (problem.channels * problem.output_type.bytes) + 1
        self.most_pixels = 1 if self.is_lean else min(LARGEST_TILE, within_reach)

        columns = problem.columns
        is_plain = columns == Window(SLIDING_TAPS).padded(columns.before, columns.after)
        has_few_edges = columns.before + columns.after < 2 * SLIDING_TAPS
        has_registers = self._form is WeightForm.MERGED and problem.depth % 4 == 0
        shares_inputs = not self.is_flat and self.tile_pixels > 1 and not has_zero_points
        self._slides = is_plain and has_few_edges and has_registers and shares_inputs

    def row_tiles(self) -> list[TileRun]:
        """Where there are too many edge tiles to unroll, they find their padding at run time."""
        runs, columns = list(super().row_tiles()), self.problem.columns
        if sum(run.meets_padding for run in runs) * columns.size <= _MOST_EDGE_TAPS:
            return runs

        merged = []
        for (is_edge, _), group in groupby(runs, lambda run: (run.meets_padding, run.pixels)):
            alike = list(group)
            merged += [replace(joined(alike), columns=())] if is_edge else alike
        return merged

    @cached_property
    def _bias(self) -> NDArray[np.int64]:
        return self.problem.filter.integer.folded_bias()

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        constants = self.problem.filter.integer
        weights = self.weight_bytes[channels]
        if self._slides:
            pairs = in_pair_order(weights, self._element).reshape(*weights.shape[:3], -1, 2)
            weights = pairs.swapaxes(2, 3)
        else:
            weights = in_pair_order(weights.reshape(*weights.shape[:2], -1), self._element)

        layout, matrix = self._layout(self.tile_pixels), weights.reshape(len(weights), -1)
        if self._sum_pairs:
            assert constants.weight_zero_points is not None
            zero_points = constants.weight_zero_points[channels].astype(np.int8)
            matrix = np.column_stack([matrix, *[zero_points] * (2 * self._sum_pairs)])
        return {
            "weights": pack_weights(layout, matrix),
            "constants": pack_constants(layout, self._bias, self._scaling, channels),
        }

    def multiply_cycles(self, pixels: int) -> float:
        return _CYCLES_PER_CALL + self._unrolled(pixels).cycles

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        is_aligned = not self.reads_in_place or self._is_aligned
        layout, (weights, constants) = self._unrolled(pixels), packed
        sizes = (
            (layout.channels, layout.pairs // layout.unrolled_pairs) if layout.takes_sizes else ()
        )
        b.call(multiplication(layout, is_aligned), output, constants, panel, weights, *sizes)

    def _unrolled(self, pixels: int) -> MatmulLayout:
        """A size of tile that is seldom called gets less code."""
        total = self.call.pixels
        calls = total // pixels if pixels == self.tile_pixels else 1
        price = self.problem.price.code * total / (calls * self.problem.groups)
        return self._layout(pixels).with_unrolling(price)

    def _layout(self, pixels: int) -> MatmulLayout:
        channels, pairs = self.problem.group_channels, self._pairs + self._sum_pairs
        block_size = choose_block_size(self.tile_pixels, channels, self._form)
        is_worth_it = block_size > 2 or self.problem.price.constants >= _PRICE_OF_ONE_SCALE
        return MatmulLayout(
            pixels,
            pairs,
            channels,
            form_for(self._form, block_size, pairs),
            self._scaling.endings,
            len(self._scaling.layer_words),
            self._scaling.has_one_scale and channels > 2 * block_size and is_worth_it,
            self._element,
            self.reads_in_place,
            block_size,
            self.problem.groups,
            self._slides,
        )

    # Im2col, which widens the inputs to int16

    @property
    def reads_in_place(self) -> bool:
        problem = self.problem
        is_possible = super().reads_in_place and problem.columns.size == 1 and self._is_whole_words
        gains_little = problem.channels <= 2 or self._element == INT16
        is_wanted = self.is_lean or gains_little or problem.depth > _LONGEST_WIDENED_PIXEL
        return is_possible and is_wanted and not self._sum_pairs

    @property
    def widens_in_order(self) -> bool:
        return not self.reads_in_place

    def panel_bytes(self, tile: TileRun) -> int:
        return 4 * math.prod(self._layout(tile.pixels).input_words)

    def gather_cycles(self, tile: TileRun) -> float:
        words = self.panel_bytes(tile) // 4
        summing = _CYCLES_PER_CALL + _CYCLES_PER_SUMMED_WORD * words if self._sum_pairs else 0
        return self.problem.taps_y * _CYCLES_PER_CALL + _CYCLES_PER_WORD * words + summing

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        b, problem, element = site.builder, self.problem, self._element
        widened = self.panel_bytes(tile) // INT16.bytes - 2 * tile.pixels * self._sum_pairs
        with b.serial("tap", problem.taps_y) as tap:
            pairs = panel.advanced(tap * (widened // problem.taps_y))
            if tile.columns:
                widen = widening(self._offsets(tile), problem.padding, element, self._is_aligned)
                b.call(widen, pairs, site.inputs(tap))
            else:
                row = (problem.input_width, problem.input_channels)
                widen = checked_widening(
                    problem.columns, row, problem.depth, tile.pixels, problem.padding, element
                )
                b.call(widen, pairs, site.rows[tap].advanced(site.row_offset), site.x)

            if self._sum_pairs and problem.columns.size * problem.depth % 2:
                b.comment("The last input has no partner, which must not count in the sums.")
                halves = b.view("halves", pairs, (self._pairs // problem.taps_y, tile.pixels, 2))
                for pixel in range(tile.pixels):
                    b.store(halves, (self._pairs // problem.taps_y - 1, pixel, 1), 0)
        if self._sum_pairs:
            append_sums(b, panel, self._pairs, tile.pixels)

    @property
    def _is_aligned(self) -> bool:
        """Whether each pixel's inputs for each group start on a word."""
        return self._is_whole_words and self.call.is_aligned

    def _offsets(self, tile: TileRun) -> tuple[Offsets, ...]:
        """Where the values of each column of the panel lie. Sliding pixels share those columns."""
        by_pixel = tile.columns
        if self._slides:
            shared = [*tile.columns[0], *(taps[-1] for taps in tile.columns[1:])]
            by_pixel = tuple((column,) for column in shared)
        return tuple(
            tuple(
                None if column is None else column * self.problem.input_channels + channel
                for column in columns
                for channel in range(self.problem.depth)
            )
            for columns in by_pixel
        )


class LeanDspMatmul(DspMatmul):
    """One pixel at a time, for a third of the scratch or none."""

    name, is_lean = "dsp-lean", True
