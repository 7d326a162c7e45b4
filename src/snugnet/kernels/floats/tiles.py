"""The routines for float convolution and depthwise layers: their shapes, and their plain C.

A routine computes a few equal blocks of channels for a tile of pixels, which it reads in place.
Padding adds nothing to a float sum, so it is skipped.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from snugnet.ir import Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import FLOAT32, INT32, Pointer
from snugnet.kernels.floats.blocks import ChannelBlock
from snugnet.kernels.tiling import tap_runs

InputUses = dict[int, list[tuple[int, int]]]
"""For each place of inputs, the pixels that read it, each with the number of its tap."""


@dataclass(frozen=True)
class Geometry:
    """Where a tile's inputs and outputs lie. Distances count floats. The defaults are a vector."""

    depth: int
    output_pitch: int
    taps_y: int = 1
    taps_x: int = 1
    pitch: int = 0
    """From one pixel's inputs to the next one's."""
    tap_pitch: int = 0
    lead: int = 0
    """From the first pixel's first tap to the origin, which lies after the padding."""
    multiplier: int = 0
    """In a depthwise layer, the channels that share an input. Otherwise all do."""
    is_direct: bool = True
    """The routine gets a pointer to its inputs, and not a table of rows and an offset."""

    @property
    def terms(self) -> int:
        return self.taps_y * self.taps_x * self.depth


@dataclass(frozen=True)
class Tiles(ABC):
    """What decides a routine's code."""

    geometry: Geometry
    block: ChannelBlock
    blocks: int
    taps: tuple[range, ...]
    """For each pixel, the taps of a filter row that are not padding."""
    is_repeated: bool = False
    """The last parameter counts the tiles."""
    is_clipped: bool = False
    """The last two parameters count the taps of padding before and after the one pixel's."""

    @property
    def pixels(self) -> int:
        return len(self.taps)

    @property
    def block_pitch(self) -> int:
        """From one block's inputs to the next one's."""
        multiplier = self.geometry.multiplier
        return self.block.channels // multiplier if multiplier else 0

    @property
    def has_one_run(self) -> bool:
        """Whether the inputs of a row's taps lie end to end."""
        return self.geometry.taps_x == 1 or self.geometry.tap_pitch == self.geometry.depth

    @property
    def run_length(self) -> int:
        is_whole = self.has_one_run and not self.is_clipped
        return self.geometry.depth * (self.geometry.taps_x if is_whole else 1)

    def tap_runs(self) -> Iterator[tuple[range, list[int]]]:
        return tap_runs(self.taps, self.geometry.taps_x)

    def uses(self, taps: range) -> InputUses:
        """In a depthwise layer. Places count from the first pixel's first tap of these."""
        uses: InputUses = {}
        for pixel, inside in enumerate(self.taps):
            for number, tap in enumerate(taps):
                if tap in inside:
                    place = pixel * self.geometry.pitch + number * self.geometry.tap_pitch
                    uses.setdefault(place, []).append((pixel, number))
        return dict(sorted(uses.items()))

    def place(self, pixel: int, tap: int) -> int:
        """The floats from the origin to the first input of a pixel's tap."""
        return pixel * self.geometry.pitch + tap * self.geometry.tap_pitch - self.geometry.lead

    @property
    @abstractmethod
    def operands(self) -> int | None:
        """The float registers for inputs and weights, or None if too few are left."""

    @abstractmethod
    def cycles(self) -> float:
        """For one tile of all the blocks."""

    @abstractmethod
    def call_cycles(self) -> int: ...

    @abstractmethod
    def assemble(self) -> Native: ...


@lru_cache(maxsize=512)
def routine_for(tiles: Tiles) -> Function:
    """It takes the output, the inputs or else rows and an offset, the constants, and counts."""
    b, geometry, block = Builder(), tiles.geometry, tiles.block
    kind = "depthwise" if geometry.multiplier else "matmul"
    summary = (
        f"Float {kind}: {tiles.blocks * block.channels} channels of {block.terms} terms, "
        f"in tiles of {tiles.pixels}x{block.channels} pixels by channels."
    )
    row_type = Pointer(FLOAT32, readonly=True)

    with b.function(f"{kind}_floats", summary=summary, natives=[tiles.assemble()]):
        output = b.parameter("output", Pointer(FLOAT32))
        if geometry.is_direct:
            inputs = b.parameter("inputs", row_type)
        else:
            rows, offset = (
                b.input("rows", row_type, (geometry.taps_y,)),
                b.parameter("offset", INT32),
            )
        constants = b.input("constants", block.word_type, (tiles.blocks, block.words))
        count = b.parameter("tiles", INT32) if tiles.is_repeated else 1
        before, after = (
            (b.parameter(name, INT32) if tiles.is_clipped else 0) for name in ("before", "after")
        )

        def write_outputs(pixel: Expr, taps: range, number: Expr, lane: Expr) -> None:
            channel = number * block.channels + lane
            own = channel / geometry.multiplier if geometry.multiplier else 0

            def each_term(add: Callable[[Expr, Expr], None]) -> None:
                with (
                    b.serial("tap_y", geometry.taps_y) as y,
                    b.serial("tap_x", taps.stop - after, start=taps.start + before) as x,
                ):
                    at = pixel * geometry.pitch + x * geometry.tap_pitch - geometry.lead + own
                    start = (
                        inputs.advanced(at) if geometry.is_direct else rows[y].advanced(offset + at)
                    )
                    values = b.view("values", start, (geometry.depth,))
                    with b.serial("i", geometry.depth) as i:
                        add((y * geometry.taps_x + x) * geometry.depth + i, values[i])

            result = b.view(
                "result", output.advanced(pixel * geometry.output_pitch + channel), (1,)
            )
            first = constants.address((number, 0))
            b.store(result, 0, block.compute(b, first, lane, result[0], each_term))

        with b.grid(tile=count, block=tiles.blocks, lane=block.channels) as (tile, number, lane):
            for taps, alike in groupby(range(tiles.pixels), tiles.taps.__getitem__):
                pixels = list(alike)
                with b.serial("pixel", pixels[-1] + 1, start=pixels[0]) as pixel:
                    write_outputs(tile * tiles.pixels + pixel, taps, number, lane)
    return b.result
