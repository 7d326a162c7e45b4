"""Where a tile's pixels find their inputs. Both kinds of convolution read bytes this way.

A signed byte can only be loaded from the sum of two registers. So each pixel keeps its offset in
one, and a single pointer walks along the window for them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.targets.thumb1.assembler import Register, Routine
from snugnet.targets.tiling import Columns

LARGEST_TILE = 4


@dataclass(frozen=True)
class Tap:
    start: int
    """In bytes, for the first pixel. It is negative where only later pixels are inside."""
    is_inside: tuple[bool, ...]
    """For each pixel."""


@dataclass(frozen=True)
class Tile:
    rows: int
    taps: tuple[Tap, ...]
    """Of each row."""
    depth: int
    pitch: int
    """The bytes from each pixel's inputs to the next one's."""
    padding: int

    @property
    def pixels(self) -> int:
        return len(self.taps[0].is_inside)

    @property
    def reach(self) -> int:
        """The bytes of a row, up to the last that is read."""
        starts = (
            tap.start + pixel * self.pitch
            for tap in self.taps
            for pixel in range(self.pixels)
            if tap.is_inside[pixel]
        )
        return max(starts, default=0) + self.depth

    def spread(self, asm: Routine, offsets: Sequence[Register], spare: Register) -> None:
        """From the first pixel's offset, find the others'."""
        if self.pixels > 1:
            asm.set(spare, self.pitch)
        for pixel in range(1, self.pixels):
            asm.sum(offsets[pixel], offsets[pixel - 1], spare)


def taps_of(columns: Columns, depth: int, stride: int) -> tuple[Tap, ...]:
    taps = []
    for by_pixel in zip(*columns, strict=True):
        firsts = (x - pixel * stride for pixel, x in enumerate(by_pixel) if x is not None)
        taps.append(Tap(next(firsts, 0) * depth, tuple(x is not None for x in by_pixel)))
    return tuple(taps)
