"""How two cores share a call of a filter, even one of a single row. No micro-kernel notices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import as_expr, select
from snugnet.ir.stmt import AllocateConst
from snugnet.ir.visit import statements
from snugnet.kernels.filters.driver import (
    FilterFactory,
    pose_filter,
    tile_call,
    tiled,
    write_flat_tile,
)
from snugnet.kernels.filters.finer import finer_filters
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileCall
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import TWO_CORES, Declined, RowFrame, RowKernel
from snugnet.kernels.slices import RowPart, bands
from snugnet.kernels.tiling import full_and_rest, write_even_tiles

_CHANNEL_MULTIPLE = 16
"""The second core's channels start at a multiple of this, so they are as aligned as the first's."""

_Driver = Callable[[FilterFactory, Node], RowKernel | None]


def with_divisions(driver: _Driver, factory: FilterFactory, node: Node) -> RowKernel | None:
    kernel, problem = driver(factory, node), pose_filter(node)
    if kernel is None or problem is None:
        return None
    return replace(
        kernel,
        divisions=partial(_divisions, factory, problem),
        finer=partial(finer_filters, factory, problem),
    )


def _divisions(factory: FilterFactory, problem: FilterProblem) -> Iterator[RowKernel]:
    micro = factory(problem)

    if micro.is_flat and problem.rows * problem.width > 1:
        yield _by_pixels(micro, keeps_tiles=True)
        yield _by_pixels(micro, keeps_tiles=False)
    with suppress(Declined):
        if problem.width == 1 and problem.groups == 1:
            yield from _by_channels(factory, problem)
        elif problem.width > 1 and not micro.is_flat:
            yield from _by_columns(factory, problem)


def _by_pixels(micro: FilterMicroKernel, *, keeps_tiles: bool) -> RowKernel:
    """Cuts pixels that span rows in the middle, or with `keeps_tiles` at the nearest tile's end."""
    whole, width = tiled(micro), micro.problem.width

    def unit_of(bound: FilterMicroKernel) -> int:
        return bound.tile_pixels if keeps_tiles else 1

    def shares(rows: int, unit: int) -> tuple[int, int]:
        first = (rows * width + unit) // (2 * unit) * unit
        return first, rows * width - first

    @cache
    def cycles(rows: int) -> float:
        bound = micro.for_call(TileCall(rows * width))

        def of_share(pixels: int) -> float:
            tiles = full_and_rest(pixels, bound.tile_pixels)
            return sum(count * bound.cycles(bound.flat_tile(size, count)) for count, size in tiles)

        return max(map(of_share, shares(rows, unit_of(bound))))

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, max(frame.counts)
        bound = micro.for_call(tile_call(frame, rows * width))
        bound.prepare(b, whole.scratch_bytes(rows))

        unit, total, is_first = unit_of(bound), frame.count * width, frame.thread.equals(0)
        cut = b.bind("cut", (total + unit) / (2 * unit) * unit)
        start = b.bind("first_pixel", select(is_first, as_expr(0), cut))
        write_tile = partial(write_flat_tile, frame, bound, frame.tap_table(0))
        write_even_tiles(
            b,
            select(is_first, cut, total - cut),
            {share for count in frame.counts for share in shares(count, unit)},
            bound.tile_pixels,
            lambda first, pixels: write_tile(start + first, pixels),
        )

    return RowKernel(
        micro.name,
        write,
        cycles,
        scratch_bytes=lambda rows: TWO_CORES.scratch_bytes(whole.scratch_bytes(rows)),
        sharing=lambda rows: TWO_CORES,
    )


@dataclass(frozen=True)
class _Side:
    """One core's side of every row, posed as a filter of its own."""

    micro: FilterMicroKernel
    input_start: int = 0
    output_start: int = 0
    """Both are elements from the start of a row."""


def _by_channels(factory: FilterFactory, problem: FilterProblem) -> Iterator[RowKernel]:
    """For rows of one pixel, where a run of channels is a run of the row."""
    cut = (problem.channels // _CHANNEL_MULTIPLE + 1) // 2 * _CHANNEL_MULTIPLE
    if 0 < cut < problem.channels:
        first, second = (
            factory(replace(problem, filter=problem.filter.of_channels(channels)))
            for channels in (slice(cut), slice(cut, None))
        )
        yield _by_sides([_Side(first), _Side(second, output_start=cut)])


def _by_columns(factory: FilterFactory, problem: FilterProblem) -> Iterator[RowKernel]:
    def side(first: int, stop: int) -> _Side:
        taps = problem.columns.taps
        left, right = taps(first)[0], taps(stop - 1)[-1] + 1
        start, end = max(left, 0), min(right, problem.input_width)
        if start >= end:
            raise Declined("one side of its rows is all padding")

        window = replace(problem.columns, before=start - left, after=right - end)
        micro = factory(replace(problem, columns=window, input_width=end - start))
        return _Side(micro, start * problem.input_channels, first * problem.channels)

    middle = (problem.width + 1) // 2
    left, right = side(0, middle), side(middle, problem.width)
    # Weights that the two sides packed differently would be stored twice.
    if _packed_weights(left.micro) == _packed_weights(right.micro):
        yield _by_sides([left, right])


def _packed_weights(micro: FilterMicroKernel) -> bytes:
    b = Builder()
    with b.function("packing"):
        micro.for_call(micro.call).prepare(b, tiled(micro).scratch_bytes(1))
    constants = (
        x.data.tobytes() for x in statements(b.result.body) if isinstance(x, AllocateConst)
    )
    return max(constants, key=len, default=b"")


def _by_sides(sides: Sequence[_Side]) -> RowKernel:
    """A side's rows do not lie end to end, so no tile may span them: it goes row by row."""
    kernels = [tiled(side.micro) for side in sides]

    def write(frame: RowFrame) -> None:
        b = frame.builder
        with b.if_(frame.thread.equals(0)):
            for branch, side, kernel in zip((b.then, b.otherwise), sides, kernels, strict=True):
                calls = bands(frame, 1) if side.micro.is_flat else nullcontext(frame)
                with branch(), calls as rows:
                    kernel.write(RowPart(rows, side.input_start, side.output_start))

    return RowKernel(
        kernels[0].name,
        write,
        cycles=lambda rows: rows * max(kernel.cycles(1) for kernel in kernels),
        scratch_bytes=lambda rows: sum(kernel.scratch_bytes(1) for kernel in kernels),
        sharing=lambda rows: replace(TWO_CORES, has_separate_scratch=True),
    )
