"""A tiled GEMM. A block stages both operands in shared memory, a slab of the depth at a time,
and each of its threads keeps a few rows by a few vectors of accumulators in registers.

A thread's rows and vectors are interleaved with its neighbours', which keeps their reads of shared
memory in different banks.
"""

from collections.abc import Callable

from snugnet.gpu.grid import Grid, power_of_two, within
from snugnet.gpu.products import LANES, Product
from snugnet.gpu.sites import unflatten
from snugnet.gpu.splitting import ProductSizes, Split
from snugnet.gpu.values import KernelValues
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, ramp
from snugnet.ir.threads import LAUNCHED
from snugnet.numerics.summation import BLOCK, in_blocks

FEWEST_ROWS = 4
"""With fewer rows, too little is reused to be worth staging."""

_MOST_THREADS = 64
_MOST_ACROSS = 4
_ENOUGH_BLOCKS = 16
"""A product with fewer blocks gives each thread less, so that more of a device has work."""
_SHARED_BYTES = 16 * 1024
"""The least local memory that OpenCL 1.0 guarantees."""
_DEEPEST_SLAB = 32


def write_tiled(b: Builder, product: Product, values: KernelValues) -> Grid:
    sizes = product.sizes
    tile = _choose_tile(sizes)
    panels = product.right(tile.width)
    grid, depth = Grid("tiled", tile.blocks(sizes), tile.threads), _slab_depth(sizes, tile)
    vector_count = tile.columns // LANES
    pitch = _pitch(depth, sizes.left_lanes)
    left = b.scratch("left", product.dtype, [tile.height, pitch], 16, scope="shared")
    right = b.scratch("right", product.dtype, [depth, tile.width], 16, scope="shared")

    def stage(
        shared: Buffer, lanes: int, corner: tuple[Expr, Expr], load: Callable[[Expr, Expr], Expr]
    ) -> None:
        """The threads copy a tile of an operand, with zeros beyond its edge."""
        if shared is left:
            height, width, rows, columns = tile.height, depth, sizes.rows, sizes.depth
        else:
            height, width, rows, columns = depth, tile.width, sizes.depth, sizes.columns
        with grid.share(b, "part", height * width // lanes) as part:
            y, vector = unflatten(b, part, (height, width // lanes))
            x = b.bind("x", vector * lanes)
            row, column = b.bind("row", corner[0] + y), b.bind("column", corner[1] + x)

            value = b.variable("value", const(0, shared.dtype.with_lanes(lanes)))
            with within(b, (row, rows, height), (column, columns, width)):
                b.assign(value, load(row, column))
            b.store(shared, (y, ramp(x, lanes)), value.value)

    def from_left(row: Expr, at: Expr) -> Expr:
        return product.left(item, row, *unflatten(b, at, (sizes.taps, sizes.run)))

    def from_right(at: Expr, column: Expr) -> Expr:
        return panels.load(item, panel, at, column - first, sizes.right_lanes)

    # This loop divides evenly, but is not marked so: PoCL would then go through the threads inside
    # the innermost loop, with the accumulators in memory, and take three times as long.
    threads = b.thread_binding("thread", grid.threads, "threadIdx.x", annotations={LAUNCHED: True})
    with grid.each_block(b) as block, threads as thread:
        item, y, panel = unflatten(b, block, tile.counts(sizes))
        top, first = b.bind("top", y * tile.height), b.bind("first", panel * tile.width)
        down, across = unflatten(b, thread, (tile.down, tile.across))

        zero = const(0, product.dtype.with_lanes(LANES))
        sums = [b.variable("sum", zero) for _ in range(tile.rows * vector_count)]
        slabs = -(-sizes.depth // depth)
        plain = BLOCK // depth if product.is_long else slabs
        with in_blocks(b, sums, "slab", slabs, plain) as (slab, into):
            start = b.bind("start", slab * depth)
            stage(left, sizes.left_lanes, (top, start), from_left)
            stage(right, sizes.right_lanes, (start, first), from_right)
            b.barrier()

            with b.serial("at", depth) as at:
                starts = ((across + n * tile.across) * LANES for n in range(vector_count))
                vectors = [b.bind("vector", right[at, ramp(x, LANES)]) for x in starts]
                for row in range(tile.rows):
                    factor = b.bind("factor", left[down + row * tile.down, at])
                    for total, vector in zip(into[row * vector_count :], vectors, strict=False):
                        b.assign(total, product.multiply_add(total.value, vector, factor))
            b.barrier()

        _finish(b, product, values, tile, sums, (item, top + down, first + across * LANES))
    return grid


def _choose_tile(sizes: ProductSizes) -> Split:
    for rows, vectors in ((4, 2), (4, 1), (2, 1), (1, 1)):
        across = power_of_two(-(-sizes.columns // (vectors * LANES)), _MOST_ACROSS)
        down = power_of_two(-(-sizes.rows // rows), min(_MOST_THREADS // across, 32))
        tile = Split(rows, vectors * LANES, parts=1, down=down, across=across)
        is_mostly_used = vectors == 1 or -sizes.columns % tile.width < tile.width // 4
        if is_mostly_used and tile.blocks(sizes) >= _ENOUGH_BLOCKS:
            break
    return tile


def _slab_depth(sizes: ProductSizes, tile: Split) -> int:
    """The fewest slabs that fit, made equal so that the last holds little padding."""
    lanes, deepest = sizes.left_lanes, _DEEPEST_SLAB
    while (tile.height * _pitch(deepest, lanes) + deepest * tile.width) * 4 > _SHARED_BYTES:
        deepest -= LANES
    slabs = -(-sizes.depth // deepest)
    return -(-sizes.depth // (slabs * lanes)) * lanes


def _pitch(depth: int, lanes: int) -> int:
    """An odd number of aligned units, so that successive rows start in different banks."""
    unit = min(lanes, 4)
    return (depth // unit | 1) * unit


def _finish(
    b: Builder,
    product: Product,
    values: KernelValues,
    tile: Split,
    sums: list[Buffer],
    corner: tuple[Expr, Expr, Expr],
) -> None:
    """The accumulators pass through an array, so that the epilogue is written once."""
    vector_count = tile.columns // LANES
    totals = b.scratch("totals", product.dtype, [tile.rows, vector_count, LANES], 16, scope="local")
    for number, total in enumerate(sums):
        b.store(totals, (*divmod(number, vector_count), ramp(0, LANES)), total.value)

    (item, top, first), sizes = corner, product.sizes
    with b.grid(y=tile.rows, x=vector_count, lane=LANES) as (y, x, lane):
        row = b.bind("row", top + y * tile.down)
        column = b.bind("column", first + x * (tile.across * LANES) + lane)
        with within(b, (row, sizes.rows, tile.height), (column, sizes.columns, tile.width)):
            product.store(b, values, (item, row, column), totals[y, x, lane])
