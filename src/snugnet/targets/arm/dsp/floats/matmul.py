"""Float convolution, dense layers and matrix by vector: a few pixels by a block of channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from snugnet.ir.function import Native
from snugnet.kernels.filters.matvec import MatvecProblem
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.floats.filter import FpuFilter
from snugnet.kernels.floats.matvec import TiledMatvec
from snugnet.targets.arm.dsp.floats.assembler import SINGLES, FloatCursor
from snugnet.targets.arm.dsp.floats.tile_assembly import TileAssembly, cursors_for, is_looped
from snugnet.targets.arm.dsp.floats.tiles import VfpTiles
from snugnet.targets.arm.dsp.floats.weights import filter_weights, matvec_weights, unpacking

_INPUTS_PER_STEP = (8, 4, 2, 1)


class FpuMatmul(FpuFilter):
    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem, _MatmulTiles, filter_weights(problem))


class FpuMatvec(TiledMatvec):
    def __init__(self, problem: MatvecProblem) -> None:
        super().__init__(problem, _MatmulTiles, matvec_weights(problem))


@dataclass(frozen=True)
class _MatmulTiles(VfpTiles):
    @cached_property
    def step(self) -> tuple[int, int] | None:
        """How many inputs of each pixel are loaded together, and how many inputs' weights."""
        free = SINGLES - self.pixels * self.block.channels
        choices = [
            (inputs, together)
            for inputs in _INPUTS_PER_STEP
            if inputs < 2 * self.run_length and (inputs <= 2 or self.pixels <= 2)
            for together in range(1, inputs + 1)
            if self.pixels * inputs + together * self.block.lanes <= free
        ]
        return min(choices, key=self._loads, default=None)

    @property
    def operands(self) -> int | None:
        return self.step and self.pixels * self.step[0] + self.step[1] * self.block.lanes

    def row_cycles(self) -> float:
        assert self.step is not None
        geometry, block = self.geometry, self.block
        per_input = self.pixels * (block.channels + 1) + block.lanes * unpacking(block.form).cycles
        stalls = self.pixels * block.channels == 1
        runs = geometry.taps_x * geometry.depth // self.run_length
        return runs * (self.run_length * (per_input + stalls) + 2 * self._loads(self.step))

    def assemble(self) -> Native:
        return _MatmulAssembly(self).native()

    def _loads(self, step: tuple[int, int]) -> int:
        """The instructions that load one run."""
        (inputs, together), length = step, self.run_length
        steps, rest = divmod(length, inputs)
        weights = steps * -(-inputs // together) + -(-rest // together)
        return self.pixels * -(-length // inputs) + weights


class _MatmulAssembly(TileAssembly):
    def __init__(self, tiles: _MatmulTiles) -> None:
        assert tiles.step is not None
        self._has_one_run, (self._step, self._together) = tiles.has_one_run, tiles.step
        self._products = tiles.pixels * tiles.block.channels

        loops = ["taps"] * (tiles.is_clipped or not tiles.has_one_run)
        loops += ["steps"] * is_looped(tiles.run_length // self._step, self._step * self._products)
        inputs, weights = tiles.pixels * self._step, self._together * tiles.block.lanes
        super().__init__(tiles, inputs, weights, cursors_for(tiles), loops)

    def _add_row(self) -> None:
        geometry = self._tiles.geometry
        for taps, pixels in self._tiles.tap_runs():
            if not pixels:
                self._skip_weights(len(taps) * geometry.depth)
            elif self._has_one_run:
                self._add_run(pixels, taps[0], len(taps) * geometry.depth)
            else:
                self._add_runs(pixels, taps)

    def _add_tap(self, tap: int) -> None:
        self._add_run([0], tap, self._tiles.geometry.depth)

    def _add_runs(self, pixels: Sequence[int], taps: Sequence[int]) -> None:
        geometry = self._tiles.geometry
        self._repeat(
            "taps",
            len(taps),
            geometry.depth * self._products,
            lambda number: self._add_run(pixels, taps[number], geometry.depth),
            geometry.tap_pitch,
            self._starts(pixels, taps[0]),
        )

    def _add_run(self, pixels: Sequence[int], tap: int, length: int) -> None:
        """Add the products of neighbouring inputs, from the first of a tap."""
        size, (steps, rest) = self._step, divmod(length, self._step)
        self._repeat(
            "steps",
            steps,
            size * self._products,
            lambda number: self._add_step(pixels, tap, number * size, size),
            size,
            self._starts(pixels, tap),
        )
        if rest:
            self._add_step(pixels, tap, steps * size, rest)

    def _add_step(self, pixels: Sequence[int], tap: int, first: int, count: int) -> None:
        lanes = self._tiles.block.lanes
        values = {pixel: self._inputs[pixel * self._step :][:count] for pixel in pixels}
        for pixel, inputs in values.items():
            self._cursor_of(pixel).load(inputs, self._tiles.place(pixel, tap) + first)

        for number in range(count):
            held = number % self._together
            if held == 0:
                self._load_weights(self._weights[: min(count - number, self._together) * lanes])
            weights = self._weights[held * lanes :]
            for pixel, inputs in values.items():
                for total, weight in zip(self._sums[pixel], weights, strict=False):
                    self._asm.add_product(total, inputs[number], weight)

    def _starts(self, pixels: Sequence[int], tap: int) -> dict[FloatCursor, int]:
        return {self._cursor_of(pixel): self._tiles.place(pixel, tap) for pixel in reversed(pixels)}
