"""The loops that a filter row of a float tile takes, and what they cost."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from snugnet.ir.function import Native
from snugnet.kernels.floats.tiles import Tiles
from snugnet.targets.xtensa.control import IS_ESP32
from snugnet.targets.xtensa.floats.assembler import FLOAT_REGISTERS
from snugnet.targets.xtensa.floats.batches import Term, outer_product, schedule_loads
from snugnet.targets.xtensa.floats.cursors import cursor_for
from snugnet.targets.xtensa.floats.tile_assembly import RowLoop, assemble_tiles

_CYCLES_PER_CALL, _CYCLES_PER_BLOCK, _CYCLES_PER_ROW, _CYCLES_PER_LOOP = 30, 12, 7, 4
_MOST_TAPS_PER_TRIP = 8
_MOST_UNPACKED_CHANNELS = 12
"""A longer body may not fit a zero-overhead loop."""


class XtensaTiles(Tiles):
    guard = IS_ESP32

    @abstractmethod
    def row_loops(self) -> Iterator[RowLoop]: ...

    @abstractmethod
    def tap_loop(self) -> RowLoop:
        """For the first tap of a tile of one pixel."""

    @property
    def free_floats(self) -> int:
        sums = self.pixels * self.block.channels
        return FLOAT_REGISTERS - sums - cursor_for(self.block.form).floats

    @cached_property
    def operands(self) -> int | None:
        is_narrow = self.block.form.bits < 32
        if self.free_floats < 2 or (is_narrow and self.block.channels > _MOST_UNPACKED_CHANNELS):
            return None
        return self.free_floats if all(loop.body for loop in self.row_loops()) else None

    def cycles(self) -> float:
        loops = sum(
            loop.repeats * (loop.trips * loop.body.cycles() + _CYCLES_PER_LOOP * (loop.trips > 1))
            for loop in self.row_loops()
            if loop.body
        )
        block = self.block
        ends = self.pixels * block.channels * 2 * (1 + block.has_scales + block.bounds)
        rows = self.geometry.taps_y * (loops + _CYCLES_PER_ROW)
        return self.blocks * (rows + ends + _CYCLES_PER_BLOCK)

    def call_cycles(self) -> int:
        return _CYCLES_PER_CALL

    def assemble(self) -> Native:
        loops = [self.tap_loop()] if self.is_clipped else list(self.row_loops())
        return assemble_tiles(self, loops, self.free_floats, self.guard)

    def _loop(self, terms: tuple[Term, ...], trips: int, stride: int, weights: int) -> RowLoop:
        kind = cursor_for(self.block.form)
        body = schedule_loads(terms, self.free_floats, kind) if terms else None
        return RowLoop(body, trips, stride, weights * self.block.lanes)


class XtensaMatmulTiles(XtensaTiles):
    """A trip multiplies one input of each pixel by one weight of each channel."""

    def row_loops(self) -> Iterator[RowLoop]:
        geometry = self.geometry
        for taps, pixels in self.tap_runs():
            loop = self._inputs_of(pixels, taps[0])
            if self.has_one_run or not pixels:
                yield replace(loop, trips=len(taps) * geometry.depth)
            elif geometry.depth == 1:
                yield replace(loop, trips=len(taps), stride=geometry.tap_pitch)
            else:
                yield replace(loop, repeats=len(taps))

    def tap_loop(self) -> RowLoop:
        return self._inputs_of([0], 0)

    def _inputs_of(self, pixels: list[int], tap: int) -> RowLoop:
        values = {pixel: self.place(pixel, tap) for pixel in pixels}
        together = cursor_for(self.block.form).together
        terms = tuple(outer_product(values, range(self.block.channels), together))
        return self._loop(terms, self.geometry.depth, 1, 1)


class XtensaDepthwiseTiles(XtensaTiles):
    """A trip takes a few taps, channel by channel. The pixels share the columns that they load."""

    def row_loops(self) -> Iterator[RowLoop]:
        geometry, taps = self.geometry, range(self.geometry.taps_x)
        count = min(max((self.free_floats - 1) // geometry.multiplier, 1), _MOST_TAPS_PER_TRIP)
        steps = [taps[first : first + count] for first in taps[::count]]
        for _, alike in groupby(steps, lambda step: (len(step), self.uses(step))):
            first, *others = alike
            yield self._taps(first, 1 + len(others))

    def tap_loop(self) -> RowLoop:
        return self._taps(range(1), 1)

    def _taps(self, taps: range, trips: int) -> RowLoop:
        block, multiplier, start = self.block, self.geometry.multiplier, self.place(0, taps.start)
        columns = self.uses(taps)

        # From the last pixel back, each sum rests longest between two of its products.
        terms = tuple(
            Term(pixel * block.channels + lane, start + place + source, tap * block.lanes + lane)
            for source in range(self.block_pitch)
            for place, uses in columns.items()
            for pixel, tap in reversed(uses)
            for lane in range(source * multiplier, (source + 1) * multiplier)
        )
        return self._loop(terms, trips, len(taps) * self.geometry.tap_pitch, len(taps))
