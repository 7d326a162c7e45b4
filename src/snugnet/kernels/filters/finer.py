"""A filter's kernel with shorter calls of its micro-kernel, between which a run can pause."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from snugnet.kernels.filters.driver import FilterFactory, tile_call, tiled, write_flat_tile
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileCall
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, RowFrame, RowKernel
from snugnet.kernels.tiling import full_and_rest, write_flat_tiles

_LEAST_PIXELS = 12
"""Most register tiles divide a multiple of this, so cutting there costs no speed."""
_CHANNEL_MULTIPLES = (1, 4, 16, 48)
"""Groups that hold whole blocks of channels are packed as the whole layer is."""


def finer_filters(
    factory: FilterFactory, problem: FilterProblem, rows: int, cycles: float
) -> Iterator[RowKernel]:
    """Tiles of fewer pixels, or groups of their channels, which take about so many cycles."""
    micro = factory(problem)
    per_pixel = max(tiled(micro).cycles(rows), 1) / (rows * problem.width)
    pixels, wanted = problem.width, cycles / per_pixel
    if micro.is_flat:
        most = micro.for_call(TileCall(rows * problem.width)).tile_pixels
        pixels = min(max(int(wanted / _LEAST_PIXELS), 1) * _LEAST_PIXELS, most)

    def cut(micro: FilterMicroKernel) -> RowKernel:
        return _in_tiles(micro, pixels) if micro.is_flat else tiled(micro)

    if micro.is_flat and pixels <= wanted:
        yield cut(micro)
    elif problem.groups == 1 and micro.takes_shared_inputs:
        for groups in group_counts(problem.channels, problem.channels * wanted / pixels):
            with suppress(Declined):
                yield cut(factory(replace(problem, groups=groups, shares_inputs=True)))
    if micro.is_flat and max(wanted, 1) < pixels:
        yield _in_tiles(micro, max(int(wanted), 1))


def group_counts(channels: int, ideal_size: float) -> list[int]:
    """Of equal groups that have about so many channels."""

    def nearest(multiple: int) -> int:
        sizes = (size for size in range(multiple, channels, multiple) if not channels % size)
        return min(sizes, key=lambda n: max(n / ideal_size, ideal_size / n), default=channels)

    sizes = dict.fromkeys(map(nearest, _CHANNEL_MULTIPLES))
    return [channels // size for size in sizes if size < channels]


def _in_tiles(micro: FilterMicroKernel, pixels: int) -> RowKernel:
    """The micro-kernel is still bound to the whole call, so it packs its weights for that."""
    whole, width = tiled(micro), micro.problem.width

    def write(frame: RowFrame) -> None:
        rows = max(frame.counts)
        bound = micro.for_call(tile_call(frame, rows * width))
        bound.prepare(frame.builder, whole.scratch_bytes(rows))
        write_tile = partial(write_flat_tile, frame, bound, frame.tap_table(0))
        write_flat_tiles(frame, width, min(pixels, bound.tile_pixels), write_tile)

    def cycles(rows: int) -> float:
        bound = micro.for_call(TileCall(rows * width))
        tiles = full_and_rest(rows * width, min(pixels, bound.tile_pixels))
        return sum(count * bound.cycles(bound.flat_tile(size, count)) for count, size in tiles)

    return replace(whole, write=write, cycles=cycles)
