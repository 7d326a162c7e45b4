"""What the float micro-kernels share: choosing a tile, cutting rows, and calling the routines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, maximum, minimum
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.floats.blocks import ChannelBlock
from snugnet.kernels.floats.tiles import Geometry, Tiles, routine_for
from snugnet.kernels.floats.weights import FpuWeights
from snugnet.kernels.tiling import TileRun, full_and_rest, full_tiles_first, runs_by_padding

_MOST_PIXELS, _MOST_CHANNELS = 8, 14
_LARGEST_MULTIPLIER = 4
_MOST_UNROLLED_EDGES = 6
"""Each pattern of padding has its own routine. More pixels than this share one that clips."""
_COST_OF_A_ROUTINE = 1.03
"""A further routine, for the rest of the pixels or channels, must be worth its code."""


def has_small_multiplier(problem: FilterProblem) -> bool:
    """Otherwise each input channel of a depthwise layer is a convolution of its own."""
    return problem.groups > 1 and problem.group_channels <= _LARGEST_MULTIPLIER


class TileChooser:
    """The cycles of every tile of pixels by channels that fits the registers."""

    def __init__(self, kind: type[Tiles], geometry: Geometry, whole: ChannelBlock) -> None:
        """`whole` is all the channels as one block."""
        self._kind, self._geometry, self._whole = kind, geometry, whole
        self._cycles = cache(self._tile_cycles)
        self.best = cache(self._best)

    def parts(self, width: int, taps: Sequence[range]) -> Iterator[Tiles]:
        """The full blocks of `width` channels, and then the rest."""
        for blocks, channels in full_and_rest(self._whole.channels, width):
            block = replace(
                self._whole, form=self._whole.form.for_channels(channels), channels=channels
            )
            yield self._kind(self._geometry, block, blocks, tuple(taps))

    def cycles(self, pixels: int, height: int, width: int) -> float:
        """For so many pixels, in tiles of `height` pixels by `width` channels."""
        parts = ((n, self._cycles(size, width)) for n, size in full_and_rest(pixels, height))
        return sum(count * each + call for count, (each, call) in parts)

    def _tile_cycles(self, pixels: int, width: int) -> tuple[float, float]:
        parts = list(self.parts(width, [range(self._geometry.taps_x)] * pixels))
        if any(part.operands is None for part in parts):
            return np.inf, np.inf
        return sum(part.cycles() for part in parts), sum(part.call_cycles() for part in parts)

    def _best(self, pixels: int) -> tuple[int, int]:
        """The pixels and the channels of the best tile for so many pixels."""
        channels, geometry = self._whole.channels, self._geometry
        unit = geometry.multiplier or self._whole.form.unit
        widths = [
            n for n in range(1, min(channels, _MOST_CHANNELS) + 1) if n % unit == 0 or n == channels
        ]

        def cost(tile: tuple[int, int]) -> float:
            routines = (1 + (pixels % tile[0] > 0)) * (1 + (channels % tile[1] > 0))
            return self.cycles(pixels, *tile) * _COST_OF_A_ROUTINE**routines

        heights = range(1, min(pixels, _MOST_PIXELS) + 1)
        return min(((height, width) for height in heights for width in widths), key=cost)


class FpuFilter(FilterMicroKernel):
    """The assembly loops over register tiles itself, so the driver's tiles are whole runs."""

    name, unrolls_edges, takes_shared_inputs = "fpu", False, True

    def __init__(
        self, problem: FilterProblem, kind: type[Tiles], form: FpuWeights, multiplier: int = 0
    ) -> None:
        super().__init__(problem)
        numbers, window = problem.filter, problem.columns
        self._groups = 1 if multiplier else problem.groups
        self._geometry = Geometry(
            problem.depth,
            problem.channels,
            problem.taps_y,
            window.size,
            problem.pitch,
            window.dilation * problem.input_channels,
            window.before * problem.input_channels,
            multiplier,
            is_direct=problem.taps_y == 1 and not window.is_padded,
        )
        has_scales, channels = numbers.weight_scales is not None, problem.channels // self._groups
        whole = ChannelBlock(form, channels, problem.patch, numbers.clamp, has_scales)
        self._chooser = TileChooser(kind, self._geometry, whole)

        interior = window.interior(problem.input_width)
        self._interior = range(
            min(interior.start, problem.width), min(interior.stop, problem.width)
        )
        self._clips = problem.width - len(self._interior) > _MOST_UNROLLED_EDGES

    @property
    def tile_pixels(self) -> int:
        return self.call.pixels

    @property
    def _tile(self) -> tuple[int, int]:
        return self._chooser.best(max(len(self._interior), 1) if self._clips else self.call.pixels)

    def row_tiles(self) -> Iterable[TileRun]:
        window, width, interior = self.problem.columns, self.problem.width, self._interior
        if self._clips:
            runs = [
                (0, 1, interior.start),
                (interior.start, len(interior), 1),
                (interior.stop, 1, width - interior.stop),
            ]
        else:
            sizes = full_tiles_first(width, self._tile[0])
            alike = runs_by_padding(window, self.problem.input_width, sizes)
            runs = [(run.first, run.pixels * run.repeats, 1) for run in alike]
        return [
            TileRun(x, size, times, x * window.stride) for x, size, times in runs if size * times
        ]

    def cycles(self, tile: TileRun) -> float:
        return self._groups * self._chooser.cycles(tile.pixels, *self._tile)

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        numbers, scales = self.problem.filter, self.problem.filter.weight_scales
        weights = numbers.unscaled_weights.reshape(self.problem.channels, -1)
        parts = list(self._chooser.parts(self._tile[1], ()))

        packed, first = [], 0
        for block in [part.block for part in parts for _ in range(part.blocks)] * self._groups:
            own = slice(first, first := first + block.channels)
            own_scales = None if scales is None else scales[own]
            packed.append(block.pack(weights[own], numbers.float_bias[own], own_scales))
        table = np.concatenate(packed).reshape(self._groups, -1)
        self._constants = b.constant("constants", table, parts[0].block.form.alignment)

    def write_tile(self, tile: TileRun, site: TileSite) -> None:
        height, width = self._tile
        is_clipped = self._clips and tile.first not in self._interior
        padding = self._taps_of_padding(site) if is_clipped else []

        with site.builder.serial("group", self._groups) as group:
            pixel = 0
            for count, pixels in full_and_rest(tile.pixels, height):
                taps = [self._taps_inside(tile.first + pixel + n) for n in range(pixels)]
                # Calls of different sizes share the routine for full tiles.
                is_repeated = count > 1 or (self.is_flat and pixels == height < self.call.pixels)
                parts = [
                    replace(part, is_repeated=is_repeated, is_clipped=is_clipped)
                    for part in self._chooser.parts(width, taps)
                ]
                self._call(parts, site, group, pixel, [count] if is_repeated else padding)
                pixel += count * pixels

    def _call(
        self, parts: list[Tiles], site: TileSite, group: Expr, pixel: int, counts: Sequence[Operand]
    ) -> None:
        """Compute one group's channels, from a pixel of the site on."""
        problem, word = self.problem, 0
        channel = pixel * problem.channels + group * problem.group_channels
        offset = site.offset + pixel * problem.pitch
        if not problem.shares_inputs:
            offset += group * problem.depth
        for part in parts:
            inputs = [site.rows.data, offset]
            if self._geometry.is_direct:
                inputs = [site.rows[0].advanced(offset)]
            output, constants = (
                site.output.advanced(channel),
                self._constants.address((group, word)),
            )
            site.builder.call(routine_for(part), output, *inputs, constants, *counts)

            channel += part.blocks * part.block.channels
            offset += part.blocks * part.block_pitch
            word += part.blocks * part.block.words

    def _taps_inside(self, pixel: int) -> range:
        window = self.problem.columns
        if self._clips:
            return range(window.size)
        return window.inside(0 if self.is_flat else pixel, self.problem.input_width)

    def _taps_of_padding(self, site: TileSite) -> list[Operand]:
        """How many of a pixel's taps lie before the row, and how many after it."""
        b, window = site.builder, self.problem.columns
        first, rounding = site.origin - window.before, window.dilation - 1
        columns = (-first, first + window.span - self.problem.input_width)
        before, after = (maximum(count + rounding, 0) / window.dilation for count in columns)
        before = b.bind("before", minimum(before, window.size))
        return [before, b.bind("after", minimum(after, window.size - before))]
