"""Where a tile's pixels find their inputs, for kernels that unroll a row of the filter."""

from collections.abc import Iterator
from dataclasses import dataclass

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.tiling import TileRun


@dataclass(frozen=True)
class Tap:
    start: int
    """The first pixel's offset in elements, which is negative if only later pixels are inside."""
    is_inside: tuple[bool, ...]
    """For each pixel, whether the tap meets the input and not padding."""


@dataclass(frozen=True)
class TapRun:
    """Neighbouring taps that lie end to end, and meet padding alike."""

    first: Tap
    length: int


@dataclass(frozen=True)
class TileInputs:
    rows: int
    taps: tuple[Tap, ...]
    """The taps of one filter row."""
    depth: int
    """The channels that are read of each column."""
    pitch: int
    """The elements from each pixel's inputs to the next one's."""
    padding: int
    element: DType

    @property
    def pixels(self) -> int:
        return len(self.taps[0].is_inside)

    @property
    def reach(self) -> int:
        """The elements of a row, up to the last that is read."""
        starts = (
            tap.start + pixel * self.pitch
            for tap in self.taps
            for pixel in range(self.pixels)
            if tap.is_inside[pixel]
        )
        return max(starts, default=0) + self.depth

    @property
    def runs(self) -> list[TapRun]:
        found = [TapRun(self.taps[0], self.depth)]
        for tap in self.taps[1:]:
            last = found[-1]
            follows = tap.start == last.first.start + last.length or not any(tap.is_inside)
            if follows and tap.is_inside == last.first.is_inside:
                found[-1] = TapRun(last.first, last.length + self.depth)
            else:
                found.append(TapRun(tap, self.depth))
        return found

    def each_input(self, b: Builder) -> Iterator[tuple[Expr, list[Expr]]]:
        """The loops of an im2col's portable body, which declare its last parameters.

        In each run of taps, it gives an input's place in the patch and every pixel's value there.
        """
        rows = b.input("rows", Pointer(self.element, readonly=True), (self.rows,))
        offset, length = b.parameter("offset", INT32), len(self.taps) * self.depth

        with b.serial("tap_y", self.rows) as tap_y:
            row, done = b.view("row", rows[tap_y].advanced(offset), (self.reach,)), 0
            for run in self.runs:
                with b.serial("i", run.length) as i:
                    values = [
                        row[i + (run.first.start + pixel * self.pitch)].cast(INT32)
                        if is_inside
                        else as_expr(self.padding)
                        for pixel, is_inside in enumerate(run.first.is_inside)
                    ]
                    yield b.bind("at", tap_y * length + i + done), values
                done += run.length


def inputs_of(problem: FilterProblem, tile: TileRun, depth: int) -> TileInputs:
    taps = []
    for by_pixel in zip(*tile.columns, strict=True):
        firsts = (x - pixel * problem.step for pixel, x in enumerate(by_pixel) if x is not None)
        start = next(firsts, 0) * problem.input_channels
        taps.append(Tap(start, tuple(x is not None for x in by_pixel)))
    row = (depth, problem.pitch, problem.padding, problem.input_type)
    return TileInputs(problem.taps_y, tuple(taps), *row)
