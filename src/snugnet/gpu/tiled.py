"""A product of matrices in tiles. A block stages both sides in shared memory, a slab of the depth
at a time, and each of its threads keeps a few rows by a few vectors of sums in registers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from snugnet.gpu.plain import Grid
from snugnet.gpu.products import LANES, Product, Side
from snugnet.gpu.sites import unflatten
from snugnet.gpu.values import Values
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, known_value, ramp
from snugnet.ir.function import Function

FEWEST_ROWS = 4
"""With fewer, too little is used twice to be worth staging."""

_MOST_THREADS = 64
_SHARED_BYTES = 16 * 1024
"""OpenCL 1.0 promises no more."""
_DEEPEST_SLAB = 32


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    """Both for one thread."""
    down: int
    across: int
    """The threads of a block."""
    slab: int

    @property
    def height(self) -> int:
        return self.rows * self.down

    @property
    def width(self) -> int:
        return self.vectors * LANES * self.across


def choose_tile(product: Product) -> Tile:
    def power_of_two(count: int, most: int) -> int:
        return min(1 << (count - 1).bit_length(), most)

    vectors = 2 if product.columns > LANES else 1
    across = power_of_two(-(-product.columns // (vectors * LANES)), 4)
    rows = 4
    down = power_of_two(-(-product.rows // rows), min(_MOST_THREADS // across, 32))

    slab = min(_DEEPEST_SLAB, product.depth + -product.depth % product.left.lanes)
    while (rows * down + vectors * LANES * across) * slab * 4 > _SHARED_BYTES:
        slab = slab // 2 + -(slab // 2) % product.left.lanes
    return Tile(rows, vectors, down, across, slab)


def write_tiled(b: Builder, product: Product, values: Values) -> Grid:
    tile = choose_tile(product)
    counts = product.batch, -(-product.rows // tile.height), -(-product.columns // tile.width)
    grid = Grid("tiled", counts[0] * counts[1] * counts[2], tile.down * tile.across)
    left = b.scratch("left", product.dtype, [tile.height, tile.slab], scope="shared")
    right = b.scratch("right", product.dtype, [tile.slab, tile.width], scope="shared")

    # With fewer threads than asked for, each takes several turns here, and all as many.
    with (
        b.thread_binding("block", grid.blocks, "blockIdx.x") as block,
        b.thread_binding("thread", grid.threads, "threadIdx.x") as thread,
    ):
        item, y, x = unflatten(b, block, counts)
        top, first = b.bind("top", y * tile.height), b.bind("first", x * tile.width)
        down, across = unflatten(b, thread, (tile.down, tile.across))
        own_row = b.bind("own_row", down * tile.rows)
        own_column = b.bind("own_column", across * (tile.vectors * LANES))

        zero = const(0, product.dtype.with_lanes(LANES))
        sums = [[b.variable("sum", zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
        with b.serial("slab", -(-product.depth // tile.slab)) as slab:
            start = b.bind("start", slab * tile.slab)
            _stage(b, left, product.left, item, (top, start), (product.rows, product.depth))
            _stage(
                b,
                right,
                product.right,
                item,
                (start, first),
                (product.depth, product.padded_columns),
            )
            b.call(_synchronize())
            _multiply(
                b, sums, tile.slab, lambda row, at: left[own_row + row, at], right, own_column
            )
            b.call(_synchronize())

        _finish(b, product, values, sums, item, top + own_row, first + own_column)
    return grid


def _stage(
    b: Builder,
    shared: Buffer,
    side: Side,
    item: Expr,
    corner: tuple[Expr, Expr],
    ends: tuple[int, int],
) -> None:
    """All threads copy a part of one side, with zeros for what lies beyond it."""
    height, width = (int(known_value(extent) or 0) for extent in shared.shape)
    with b.thread_binding("part", shared.count // side.lanes, "threadIdx.x") as part:
        y, vector = unflatten(b, part, (height, width // side.lanes))
        x = b.bind("x", vector * side.lanes)
        down, across = b.bind("down", corner[0] + y), b.bind("across", corner[1] + x)

        value = b.variable("value", const(0, shared.dtype.with_lanes(side.lanes)))
        with b.when((down < ends[0]) & (across < ends[1])):
            b.assign(value, side.load(item, down, across))
        b.store(shared, (y, ramp(x, side.lanes)), value.value)


def _multiply(
    b: Builder,
    sums: list[list[Buffer]],
    depth: int,
    left: Callable[[int, Expr], Expr],
    right: Buffer,
    column: Expr,
) -> None:
    with b.serial("at", depth) as at:
        vectors = [
            b.bind("vector", right[at, ramp(column + number * LANES, LANES)])
            for number in range(len(sums[0]))
        ]
        for row, totals in enumerate(sums):
            factor = b.bind("factor", left(row, at))
            for total, vector in zip(totals, vectors, strict=True):
                b.assign(total, total.value + vector * factor)


def _finish(
    b: Builder,
    product: Product,
    values: Values,
    sums: list[list[Buffer]],
    item: Expr,
    top: Expr,
    first: Expr,
) -> None:
    width = len(sums[0]) * LANES
    totals = b.scratch("totals", product.dtype, [len(sums), width], 16, scope="local")
    for line, vectors in enumerate(sums):
        for number, total in enumerate(vectors):
            b.store(totals, (line, ramp(number * LANES, LANES)), total.value)

    with b.serial("y", len(sums)) as y, b.serial("x", width) as x:
        row, column = b.bind("row", top + y), b.bind("column", first + x)
        with b.when((row < product.rows) & (column < product.columns)):
            position = (item * product.rows + row) * product.columns + column
            values.finish(b, position, (), product.finish(totals[y, x], column))


@cache
def _synchronize() -> Function:
    b = Builder()
    with b.function("synchronize", linkage="inline"):
        b.comment("A block of one thread has nothing to wait for.")
    return b.result
