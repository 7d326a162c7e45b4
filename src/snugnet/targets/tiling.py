"""Cutting a kernel's rows into tiles of a few pixels, for any target's register blocking."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ops.convolution import Convolution
from snugnet.targets.kernel import RowFrame

Columns = tuple[tuple[int | None, ...], ...]
"""For each pixel of a tile, the input column of each tap, or None where it is padding."""


@dataclass(frozen=True)
class TileRun:
    """Neighbouring tiles that read alike, so that one loop serves them all."""

    first: int
    """The first tile's output column."""
    origin: int
    """The first tile's leftmost input column. `columns` count from there."""
    columns: Columns
    repeats: int

    @property
    def pixels(self) -> int:
        return len(self.columns)


@dataclass(frozen=True)
class Spacing:
    """How a convolution's output pixels lie over its input."""

    width: int
    pitch: int
    """The elements from one pixel's inputs to the next one's."""
    is_flat: bool
    """The pitch holds from row to row too, so that a tile may span rows."""

    @staticmethod
    def of(node: Node, operator: Convolution) -> "Spacing":
        (source,), width = node.inputs, node.output.shape[2]
        row_pitch = operator.rows.stride * source.row_elements
        if width == 1:
            return Spacing(1, row_pitch, True)
        pitch = operator.columns.stride * source.shape[3]
        return Spacing(width, pitch, not operator.columns.is_padded and width * pitch == row_pitch)

    def line(self, rows: int) -> int:
        """How many of a call's pixels are tiled together."""
        return self.width * (rows if self.is_flat else 1)

    def cycles(self, rows: int, largest: int, per_tile: Callable[[int], float]) -> float:
        """For one call, from the cycles for a tile of so many pixels."""
        if not self.is_flat:
            return rows * sum(map(per_tile, tile_sizes(self.width, largest)))
        tiles, rest = divmod(rows * self.width, largest)
        return tiles * per_tile(largest) + (per_tile(rest) if rest else 0)


def tile_sizes(width: int, largest: int) -> list[int]:
    """The fewest tiles that cover a width, as equal as they can be."""
    tiles = -(-width // largest)
    size, longer = divmod(width, tiles)
    return [size + 1] * longer + [size] * (tiles - longer)


def tile_runs(window: Window, input_width: int, largest: int) -> list[TileRun]:
    tiles, first = [], 0
    for size in tile_sizes(window.output_extent(input_width), largest):
        taps = [window.taps(position) for position in range(first, first + size)]
        origin = min((x for pixel in taps for x in pixel if 0 <= x < input_width), default=0)
        columns = tuple(
            tuple(x - origin if 0 <= x < input_width else None for x in pixel) for pixel in taps
        )
        tiles.append(TileRun(first, origin, columns, 1))
        first += size

    def pattern(tile: TileRun) -> tuple[Columns, int]:
        return tile.columns, tile.origin - tile.first * window.stride

    runs = [list(alike) for _, alike in groupby(tiles, pattern)]
    return [TileRun(run[0].first, run[0].origin, run[0].columns, len(run)) for run in runs]


def write_flat_tiles(
    frame: RowFrame, pixels_per_row: int, largest: int, write_tile: Callable[[Expr, int], None]
) -> None:
    """Tile all of a call's rows as one line. `write_tile` gets a first pixel and a tile size."""
    b = frame.builder
    totals = {count * pixels_per_row for count in frame.counts}
    total = b.bind("pixels", frame.count * pixels_per_row if len(totals) > 1 else min(totals))
    tiles = b.bind("tiles", total / largest if len(totals) > 1 else min(totals) // largest)

    if max(totals) >= largest:
        with b.serial("tile", tiles) as tile:
            write_tile(tile * largest, largest)

    remainders = {pixels % largest for pixels in totals}
    for size in sorted(remainders - {0}):
        is_due = (total - tiles * largest).equals(size)
        with b.when(is_due) if len(remainders) > 1 else b.scope():
            write_tile(tiles * largest, size)
