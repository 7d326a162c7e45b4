"""The micro-kernels. For each size of call, they take the routine of the fewest instructions."""

import sys
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function
from snugnet.ir.types import FLOAT32, INT16
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileCall, TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, full_and_rest, full_tiles_first
from snugnet.numerics.filter import Filter
from snugnet.targets.arm.helium.requantize import QUAD
from snugnet.targets.arm.helium.wide.depthwise import DepthwiseProducts, most_depthwise_pixels
from snugnet.targets.arm.helium.wide.dots import FloatDots, Int16Dots, LongDots
from snugnet.targets.arm.helium.wide.edges import PaddedCopy, edges_and_interior, has_long_edges
from snugnet.targets.arm.helium.wide.endings import Ending, FloatEnding, RawEnding
from snugnet.targets.arm.helium.wide.int16_endings import LongEnding, int16_ending
from snugnet.targets.arm.helium.wide.layout import SLACK_WORDS, ConstantLayout
from snugnet.targets.arm.helium.wide.outer import MOST_OUTER_PIXELS, OuterProducts
from snugnet.targets.arm.helium.wide.routine import AssembledTile, WideAssembly, WideTask
from snugnet.targets.arm.helium.wide.tile import TileWindows, WideTile
from snugnet.targets.arm.helium.wide.weights import (
    ByteWeights,
    FloatWeights,
    NibbleWeights,
    PairedHalfWeights,
    WeightCoding,
)


@dataclass(frozen=True)
class _Plan:
    assembly: type[WideAssembly]
    pixels: int
    """In a full tile."""
    layout: ConstantLayout
    multiplier: int = 0

    @staticmethod
    def of(assembly: type[WideAssembly], task: WideTask, pixels: int) -> "_Plan":
        return _Plan(assembly, pixels, assembly.layout_for(task, pixels))

    def instructions(self, windows: TileWindows, tiles: int = 1) -> int:
        return _assembled(self.assembly, self._tile(windows)).instructions(tiles)

    def function(self, windows: TileWindows) -> Function:
        return _function(self.assembly, self._tile(windows))

    def _tile(self, windows: TileWindows) -> WideTile:
        return WideTile(windows, self.layout, self.multiplier)


@lru_cache(maxsize=1024)
def _assembled(assembly: type[WideAssembly], tile: WideTile) -> AssembledTile:
    return assembly(tile).assembled()


@lru_cache(maxsize=256)
def _function(assembly: type[WideAssembly], tile: WideTile) -> Function:
    return tile.function(_assembled(assembly, tile).native)


def _gemm_plans(task: WideTask, pixels: int) -> Iterator[_Plan]:
    if isinstance(task.ending, LongEnding):
        yield _Plan.of(LongDots, task, 1)
        return

    # Four pixels make two equal tiles, and so one routine.
    yield _Plan.of(OuterProducts, task, 2 if pixels == 4 else min(pixels, MOST_OUTER_PIXELS))
    if task.run >= QUAD and not isinstance(task.form, NibbleWeights):
        yield _Plan.of(FloatDots if task.ending.is_float else Int16Dots, task, 1)


def _arithmetic_of(numbers: Filter) -> tuple[NDArray[Any], WeightCoding, Ending]:
    """The weights as they are stored, less their zero point, and what to do with them."""
    is_int16 = numbers.source.dtype == numbers.result.dtype == np.int16
    require(numbers.is_float or is_int16, "its inputs and outputs are not both float32 or int16")
    weights = numbers.integer.weights if is_int16 else numbers.unscaled_weights
    if numbers.weights.quantization is None:
        form = PairedHalfWeights() if weights.dtype == np.float16 else FloatWeights()
        return weights, form, FloatEnding(numbers.clamp, is_scaled=False)

    ending = int16_ending(numbers) if is_int16 else FloatEnding(numbers.clamp, is_scaled=True)
    least, greatest = int(weights.min()), int(weights.max())
    require(least >= -128 and greatest <= 127, "its weights do not fit int8")
    is_packed = numbers.has_nibbles
    require(not (is_packed and isinstance(ending, LongEnding)), "its int4 sums may pass 32 bits")
    return weights, (NibbleWeights if is_packed else ByteWeights)(ending.is_float), ending


class _WideFilter(FilterMicroKernel):
    """A routine loops over equal tiles itself, so the driver sees a run of them as one."""

    name, most_pixels = "helium", sys.maxsize

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._weights, form, ending = _arithmetic_of(problem.filter)
        self.unrolls_edges, self._copies_edges = not self.is_flat, has_long_edges(problem)

        columns, depth = problem.columns, problem.depth
        is_one_run = columns.dilation == problem.groups == 1
        skips_taps = columns.is_padded and not self._copies_edges
        run = depth * (columns.size if is_one_run and not skips_taps else 1)
        self._task = WideTask(problem.group_channels, problem.patch, run, form, ending)
        self._plan: _Plan

    @abstractmethod
    def plans(self, pixels: int) -> Iterator[_Plan]:
        """The candidates for a call of so many pixels."""

    def for_call(self, call: TileCall) -> Self:
        candidates = []
        for plan in self.plans(call.pixels):
            candidates.append(super().for_call(call))
            candidates[-1]._plan = plan
        return min(candidates, key=_WideFilter._cycles_of_call)

    def _cycles_of_call(self) -> float:
        tiles = [self.flat_tile(self.call.pixels)] if self.is_flat else self.row_tiles()
        return sum(map(self.cycles, tiles))

    def cut_row(self) -> list[int]:
        return full_tiles_first(self.problem.width, self._plan.pixels)

    def row_tiles(self) -> list[TileRun]:
        if self._copies_edges:
            return edges_and_interior(self.problem)
        runs = super().row_tiles()
        return [TileRun(run.first, run.repeats * run.pixels, 1, run.origin) for run in runs]

    def scratch_bytes(self, tile: TileRun) -> int:
        elements = PaddedCopy(self.problem, tile).elements if self._copies_edges else 0
        return elements * self.problem.input_type.bytes

    def cycles(self, tile: TileRun) -> float:
        copying = PaddedCopy(self.problem, tile).instructions if self._copies_edges else 0
        one_pass = sum(self._plan.instructions(each, tiles) for _, tiles, each in self._calls(tile))
        return copying + self._passes * one_pass

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        problem, layout, dtype = self.problem, self._plan.layout, self.problem.input_type
        by_group = np.arange(problem.channels).reshape(problem.groups, -1)
        by_pass = by_group.T if self._plan.multiplier else by_group

        quads = by_pass[:, layout.quads].reshape(-1, QUAD)
        ends = np.split(layout.ending.pack(problem.filter, quads), len(by_pass))
        weights = self._weights.reshape(problem.channels, -1)
        packed = np.concatenate(list(map(layout.pack, weights[by_pass], ends)))
        self._constants = b.constant("constants", np.pad(packed, (0, SLACK_WORDS)))
        if scratch_bytes:
            self._padded = b.scratch("padded", dtype, (scratch_bytes // dtype.bytes,))

    def write_tile(self, tile: TileRun, site: TileSite) -> None:
        b, problem, plan = site.builder, self.problem, self._plan
        outputs, inputs = (1, 0) if plan.multiplier else (problem.group_channels, problem.depth)
        if self.scratch_bytes(tile):
            site = PaddedCopy(problem, tile).write(site, self._padded)

        with b.serial("copy" if plan.multiplier else "group", self._passes) as group:
            constants = self._constants.address(group * plan.layout.words)
            for pixel, tiles, windows in self._calls(tile):
                output = site.output.advanced(group * outputs + pixel * problem.channels)
                offset = site.offset + group * inputs + (pixel and pixel * problem.pitch)
                arguments = [site.rows.data, constants, offset]
                if windows.taps_y == 1:
                    arguments = [site.rows[0].advanced(offset), constants]
                b.call(plan.function(windows), output, *arguments, *[tiles] * windows.is_repeated)

    @property
    def _passes(self) -> int:
        """A depthwise routine makes one output of each input channel, and a GEMM one group."""
        return self._plan.multiplier or self.problem.groups

    def _calls(self, tile: TileRun) -> Iterator[tuple[int, int, TileWindows]]:
        """Each call's first pixel within the run, its number of tiles, and their windows."""
        first, size = 0, self._plan.pixels
        longest = self.call.pixels if self.is_flat else tile.pixels
        for tiles, pixels in full_and_rest(tile.pixels, size):
            yield first, tiles, self._windows(tile, pixels, pixels == size <= longest // 2)
            first += tiles * pixels

    def _windows(self, tile: TileRun, pixels: int, is_repeated: bool) -> TileWindows:
        problem, columns = self.problem, self.problem.columns
        positions = [0] * pixels if self.is_flat else range(tile.first, tile.first + pixels)
        inside = tuple(map(self._taps_inside, positions))
        start = columns.taps(tile.first)[0] - tile.origin if any(inside) else 0

        windows = TileWindows(
            problem.depth,
            inside,
            problem.taps_y,
            columns.size,
            start * problem.input_channels,
            columns.dilation * problem.input_channels if columns.size > 1 else 0,
            is_repeated=is_repeated,
        )
        if pixels > 1 or is_repeated:
            windows = replace(windows, pixel_pitch=problem.pitch, output_pitch=problem.channels)
            # A flat call is one run of tiles, so the run's pixels are the call's rows.
            if problem.is_signal and problem.joins_rows(tile.pixels):
                windows = windows.on_their_side(problem.row_dilation * problem.input_channels)
        if windows.meets_padding and not self._task.ending.is_float:
            windows = replace(windows, padding=problem.padding)
        return windows

    def _taps_inside(self, pixel: int) -> range:
        columns = self.problem.columns
        if self._copies_edges:
            return range(columns.size)
        first = columns.taps(pixel)[0]
        start, stop = (-((first - x) // columns.dilation) for x in (0, self.problem.input_width))
        return range(max(start, 0), min(stop, columns.size)) or range(0)


class WideHeliumMatmul(_WideFilter):
    def plans(self, pixels: int) -> Iterator[_Plan]:
        return _gemm_plans(self._task, pixels)


class WideHeliumDepthwise(_WideFilter):
    def plans(self, pixels: int) -> Iterator[_Plan]:
        """A large depth multiplier fills a vector from one input, as a group of a GEMM does."""
        problem, task, multiplier = self.problem, self._task, self.problem.group_channels
        taps = problem.taps_y if problem.is_signal else problem.columns.size
        most = most_depthwise_pixels(task.ending, taps, multiplier)
        size = -(-pixels // -(-pixels // most))
        is_long = isinstance(task.ending, LongEnding)
        if not is_long:
            plan = _Plan.of(DepthwiseProducts, replace(task, channels=problem.groups), size)
            yield replace(plan, multiplier=multiplier)
        if is_long or multiplier > 1 or problem.groups == 1:
            yield from _gemm_plans(task, pixels)


class WideHeliumMatvec(MatvecMicroKernel):
    name, slack = "helium", SLACK_WORDS

    def __init__(self, problem: MatvecProblem) -> None:
        super().__init__(problem)
        require(problem.dtype in (FLOAT32, INT16), "its inputs are not float32 or int16")
        form: WeightCoding = ByteWeights(as_floats=problem.dtype == FLOAT32)
        if problem.dtype == FLOAT32 and problem.compressed != "int8":
            form = PairedHalfWeights() if problem.compressed else FloatWeights()
        length = problem.length
        task = WideTask(problem.channels, length, length, form, RawEnding(problem.dtype))
        self._windows = TileWindows(length)
        self._plan = min(_gemm_plans(task, 1), key=lambda plan: plan.instructions(self._windows))

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return self._plan.layout.pack(matrix)

    def cycles(self) -> float:
        return self._plan.instructions(self._windows)

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        b.call(self._plan.function(self._windows), sums.data, vector, packed)
