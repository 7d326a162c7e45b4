"""Cutting a kernel's rows into tiles of a few pixels, for any target's register blocking."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby

from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.kernels.kernel import RowFrame, require

Columns = tuple[tuple[int | None, ...], ...]
"""For each pixel of a tile, the input column of each tap, or None where it is padding."""


@dataclass(frozen=True)
class TileRun:
    """Neighbouring tiles that read alike, so that one loop serves them all."""

    first: int
    """The first tile's output column."""
    pixels: int
    repeats: int
    origin: int
    """The first tile's leftmost input column. `columns` count from there."""
    columns: Columns = ()
    """Empty for a micro-kernel that finds the padding at run time."""

    @property
    def meets_padding(self) -> bool:
        return any(None in taps for taps in self.columns)

    @cached_property
    def reach(self) -> int:
        """The input columns from the origin to the last one that is read."""
        return max((x + 1 for taps in self.columns for x in taps if x is not None), default=0)


def tile_sizes(width: int, largest: int) -> list[int]:
    """The fewest tiles that cover a width, as equal as they can be."""
    tiles = -(-width // largest)
    size, longer = divmod(width, tiles)
    return [size + 1] * longer + [size] * (tiles - longer)


def full_and_rest(total: int, size: int) -> list[tuple[int, int]]:
    """Cut a total into full parts and what is left. Each entry is a count and a size."""
    full, rest = divmod(total, size)
    return [(count, part) for count, part in ((full, size), (1, rest)) if count and part]


def each_block(
    b: Builder, total: int, size: int, name: str = "block"
) -> Iterator[tuple[Expr, int]]:
    """The start and the size of a block: in a loop over the full ones, and then of the rest."""
    start = 0
    for count, width in full_and_rest(total, size):
        with b.serial(name, count) as block:
            yield block * width + start, width
        start += count * width


def full_tiles_first(width: int, largest: int) -> list[int]:
    return [size for count, size in full_and_rest(width, largest) for _ in range(count)]


def pixel_runs(window: Window, input_width: int) -> Iterator[TileRun]:
    """Tiles of one pixel, in runs that meet the same padding."""
    return runs_by_padding(window, input_width, [1] * window.output_extent(input_width))


def runs_by_padding(window: Window, input_width: int, sizes: Sequence[int]) -> Iterator[TileRun]:
    """Tiles of these sizes, in runs whose padding is known at compile time."""

    def tiles() -> Iterator[TileRun]:
        interior = window.interior(input_width)
        for run in runs_by_size(window, sizes):
            end, first = run.first + run.repeats * run.pixels, run.first
            while first < end:
                inner = (min(end, interior.stop) - first) // run.pixels if first in interior else 0
                yield replace(_tile_at(window, input_width, first, run.pixels), repeats=inner or 1)
                first += (inner or 1) * run.pixels

    def pattern(tile: TileRun) -> tuple[Columns, int]:
        return tile.columns, tile.origin - tile.first * window.stride

    return (joined(list(alike)) for _, alike in groupby(tiles(), pattern))


def runs_by_size(window: Window, sizes: Sequence[int]) -> list[TileRun]:
    """Tiles of these sizes, in runs that take no notice of padding."""
    runs, first = [], 0
    for size, alike in groupby(sizes):
        runs.append(TileRun(first, size, len(list(alike)), first * window.stride))
        first += size * runs[-1].repeats
    return runs


def tap_runs(inside: Sequence[range], taps: int) -> Iterator[tuple[range, list[int]]]:
    """Cut a filter row into runs of taps that the same pixels read: the taps, and those pixels.

    `inside` has, for each pixel of a tile, the taps that are not padding.
    """

    def pixels_inside(tap: int) -> list[int]:
        return [pixel for pixel, own in enumerate(inside) if tap in own]

    for pixels, alike in groupby(range(taps), pixels_inside):
        run = list(alike)
        yield range(run[0], run[-1] + 1), pixels


def require_little_code(sizes: Iterable[int], most: int) -> None:
    """Decline a layer once the sizes of its runs' unrolled code add up to more than `most`.

    A long filter has a run for nearly every tap, so listing them all would take quadratic time.
    """
    is_small = all(total <= most for total in accumulate(sizes))
    require(is_small, "unrolling its taps and edges would take too much code")


def joined(runs: Sequence[TileRun]) -> TileRun:
    return replace(runs[0], repeats=sum(run.repeats for run in runs))


def _tile_at(window: Window, input_width: int, first: int, pixels: int) -> TileRun:
    taps = [window.taps(position) for position in range(first, first + pixels)]
    origin = min((x for pixel in taps for x in pixel if 0 <= x < input_width), default=0)
    columns = tuple(
        tuple(x - origin if 0 <= x < input_width else None for x in pixel) for pixel in taps
    )
    return TileRun(first, pixels, 1, origin, columns)


def write_flat_tiles(
    frame: RowFrame, pixels_per_row: int, largest: int, write_tile: Callable[[Expr, int], None]
) -> None:
    """Tile all of a call's rows as one. `write_tile` gets a first pixel and a tile size."""
    totals = {count * pixels_per_row for count in frame.counts}
    write_even_tiles(frame.builder, frame.count * pixels_per_row, totals, largest, write_tile)


def write_even_tiles(
    b: Builder, count: Expr, totals: Set[int], largest: int, write_tile: Callable[[Expr, int], None]
) -> None:
    """Full tiles, and then the rest. `totals` holds every value of the `count` of pixels."""
    total = b.bind("pixels", count if len(totals) > 1 else min(totals))
    tiles = b.bind("tiles", total / largest if len(totals) > 1 else min(totals) // largest)

    if max(totals) >= largest:
        with b.serial("tile", tiles) as tile:
            write_tile(tile * largest, largest)

    remainders = {pixels % largest for pixels in totals}
    for size in sorted(remainders - {0}):
        is_due = (total - tiles * largest).equals(size)
        with b.when(is_due) if len(remainders) > 1 else b.scope():
            write_tile(tiles * largest, size)
