"""What one routine computes, and the same in plain C."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.function import Function, Native
from snugnet.ir.types import FLOAT32, INT32, Pointer
from snugnet.kernels.tiling import full_and_rest, tap_runs
from snugnet.support.text import counted
from snugnet.targets.arm.helium.requantize import QUAD
from snugnet.targets.arm.helium.wide.endings import RawEnding
from snugnet.targets.arm.helium.wide.layout import SLACK_WORDS, ChannelBlocks, ConstantLayout


@dataclass(frozen=True)
class TileWindows:
    """Where a tile's inputs and outputs lie, in elements. The defaults make a matvec."""

    depth: int
    inside: tuple[range, ...] = (range(1),)
    """For each pixel, the taps of a filter's row that meet the input."""
    taps_y: int = 1
    taps_x: int = 1
    start: int = 0
    """From the routine's pointer to the first pixel's first tap, which may be padding."""
    tap_pitch: int = 0
    pixel_pitch: int = 0
    output_pitch: int = 0
    padding: int = 0
    """Taps outside are skipped, unless this is what they must multiply."""
    is_repeated: bool = False
    """Whether the routine takes a number of tiles, one after another."""

    @property
    def pixels(self) -> int:
        return len(self.inside)

    @property
    def meets_padding(self) -> bool:
        return any(len(taps) < self.taps_x for taps in self.inside)

    def position(self, pixel: int, tap: int) -> int:
        return self.start + pixel * self.pixel_pitch + tap * self.tap_pitch

    def on_their_side(self, tap_pitch: int) -> "TileWindows":
        """For a filter of one column whose rows lie end to end, and so need no table."""
        inside = (range(self.taps_y),) * self.pixels
        return replace(self, inside=inside, taps_y=1, taps_x=self.taps_y, tap_pitch=tap_pitch)

    def tap_runs(self) -> Iterator[tuple[range, list[int]]]:
        return tap_runs(self.inside, self.taps_x)


@dataclass(frozen=True)
class WideTile:
    windows: TileWindows
    layout: ConstantLayout
    multiplier: int = 0
    """In a depthwise filter, each channel has its own input, and outputs lie so far apart."""

    def function(self, native: Native) -> Function:
        """Its parameters are `output`, `rows`, `constants`, `offset` and `tiles`.

        It reads each row from `offset`. A filter of one row gets that address in place of both.
        """
        b, windows, layout, ending = Builder(), self.windows, self.layout, self.layout.ending
        kind = "depthwise" if self.multiplier else "matmul"
        name = f"{kind}_{'floats' if ending.is_float else 'int16'}"
        pixels = counted(windows.pixels, "pixel")
        summary = (
            f"{'Depthwise filter' if self.multiplier else 'GEMM'} of {ending.input_type}, read in "
            f"place: {counted(layout.channels, 'channel')} "
            f"{f'in tiles of {pixels}' if windows.is_repeated else f'of {pixels}'}."
        )

        with b.function(name, summary=summary, natives=[native]):
            output = b.parameter("output", Pointer(ending.output_type))
            row = Pointer(ending.input_type, readonly=True)
            is_tall = windows.taps_y > 1
            source = b.input("rows", row, (windows.taps_y,)) if is_tall else b.parameter("row", row)
            constants = b.input("constants", INT32, (layout.words + SLACK_WORDS,))
            offset = b.parameter("offset", INT32) if is_tall else 0
            tiles = b.parameter("tiles", INT32) if windows.is_repeated else 1

            for inside, pixels_alike in groupby(range(windows.pixels), windows.inside.__getitem__):
                first, *others = pixels_alike
                with b.grid(tile=tiles, pixel=1 + len(others)) as (tile, pixel):
                    x = b.bind("x", tile * windows.pixels + pixel + first)
                    body = _PixelBody(b, self, source, offset + x * windows.pixel_pitch, inside)
                    body.write(output.advanced(x * windows.output_pitch), constants)
        return b.result


@dataclass(frozen=True, eq=False)
class _PixelBody:
    b: Builder
    tile: WideTile
    source: Buffer | Expr
    offset: Expr
    inside: range

    def write(self, output: Expr, constants: Buffer) -> None:
        b, layout, ending = self.b, self.tile.layout, self.tile.layout.ending
        pitch = max(self.tile.multiplier, 1)
        results = b.view("results", output, ((layout.channels - 1) * pitch + 1,))

        for blocks, channels, word in layout.placed_blocks():
            with b.serial("channel", channels.stop, start=channels.start) as channel:
                block = b.bind("block", (channel - channels.start) / blocks.width)
                lane = b.bind("lane", channel - channels.start - block * blocks.width)
                size = layout.block_words(blocks)
                words = b.view("words", constants.address(block * size + word), (size,))

                is_raw = isinstance(ending, RawEnding)
                first = results[channel] if is_raw else ending.define_start(b, words, lane)
                total = b.variable("total", first, ending.sum_type)
                weights = words.address(len(blocks.lanes) * ending.head_words)
                self._add_products(total, blocks, weights, channel, lane)

                tail = layout.tails_at(blocks) + (lane >> 2) * ending.tail_words
                result = ending.define(b, total.value, words.data.advanced(tail), lane & (QUAD - 1))
                b.store(results, channel * pitch, result)

    def _add_products(
        self, total: Buffer, blocks: ChannelBlocks, weights: Expr, channel: Expr, lane: Expr
    ) -> None:
        b, windows, layout = self.b, self.tile.windows, self.tile.layout
        factor = FLOAT32 if layout.ending.is_float else INT32
        run, row = max(layout.run, windows.depth), windows.taps_x * windows.depth
        inside = self.inside if run == windows.depth else range(1)
        outside = [range(inside.start), range(inside.stop, windows.taps_x)] * bool(windows.padding)

        for runs in filter(None, [inside, *outside]):
            start = 0
            for chunks, size in full_and_rest(run, layout.chunk):
                with b.grid(y=windows.taps_y, x=len(runs), chunk=chunks, i=size) as (y, x, n, i):
                    first, value = n * size + start, const(windows.padding)
                    if runs == inside:
                        value = self._input(y, x, channel if self.tile.multiplier else first + i)

                    before = y * row + (x + runs.start) * run + first
                    index = before * blocks.width + lane * size + i
                    weight = blocks.form.define(b, weights, layout.patch * blocks.width, index)
                    product = value.cast(factor) * weight.cast(factor)
                    b.assign(total, total.value + product.cast(total.dtype))
                start += chunks * size

    def _input(self, y: Expr, x: Expr, channel: Expr) -> Expr:
        """`x` counts from the first tap inside."""
        tile, windows, taps = self.tile, self.tile.windows, len(self.inside)
        row = self.source[y] if isinstance(self.source, Buffer) else self.source
        first = row.advanced(self.offset + windows.position(0, self.inside.start))
        pitch = windows.tap_pitch if taps > 1 else 0
        size = (taps - 1) * pitch + (tile.layout.channels if tile.multiplier else windows.depth)
        return self.b.view("inputs", first, (size,))[x * pitch + channel]
