"""A split-K GEMM. A thread keeps a few rows by a few columns of sums in registers, for its part of
the depth. The parts meet in shared memory, where the block adds them up and writes the epilogue.

The operands are read where they lie, since the cache shares them among a block's threads without
barriers. Beyond an edge a thread reads the last row again, so that its loads need no branches.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from math import isqrt

from snugnet.gpu.grid import UNROLL, Grid, within
from snugnet.gpu.products import Product
from snugnet.gpu.sites import unflatten
from snugnet.gpu.splitting import Split, choose_split
from snugnet.gpu.values import KernelValues
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, minimum, ramp, select
from snugnet.numerics.summation import BLOCK


def write_split(b: Builder, product: Product, values: KernelValues) -> Grid:
    return _SplitProduct(b, product, choose_split(product.sizes)).write(values)


class _SplitProduct:
    def __init__(self, b: Builder, product: Product, tile: Split) -> None:
        self._b, self._product, self._sizes, self._tile = b, product, product.sizes, tile
        self._lanes = tile.lanes(product.sizes)
        self._right = product.right(tile.width)

    def write(self, values: KernelValues) -> Grid:
        b, product, sizes, tile = self._b, self._product, self._sizes, self._tile
        grid = Grid("split", tile.blocks(sizes), tile.threads)
        shape = [tile.parts, tile.height, tile.width]
        parts = b.scratch("parts", product.dtype, shape, 16, scope="shared")

        def prefetch(block: Expr) -> None:
            self._right.prefetch(grid, unflatten(b, block, tile.counts(sizes))[-1])

        with grid.each_block(b, prefetch) as block:
            item, y, panel = unflatten(b, block, tile.counts(sizes))
            top = b.bind("top", y * tile.height)
            with grid.each_thread(b) as thread:
                part, down, across = unflatten(b, thread, (tile.parts, tile.down, tile.across))
                sums = self._sums(item, top + down, panel, across, part)
                with b.unrolled("y", tile.rows) as y, self._each_vector(across) as (own, x):
                    place = part, down + y * tile.down, ramp(x, self._lanes)
                    b.store(parts, place, sums[y, ramp(own, self._lanes)])

            b.barrier()
            with grid.share(b, "output", tile.height * tile.width) as output:
                y, x = unflatten(b, output, (tile.height, tile.width))
                row, column = b.bind("row", top + y), b.bind("column", panel * tile.width + x)
                with within(b, (row, sizes.rows, tile.height), (column, sizes.columns, tile.width)):
                    total = b.variable("total", parts[0, y, x])
                    with b.serial("part", tile.parts, start=1) as part:
                        b.assign(total, total.value + parts[part, y, x])
                    product.store(b, values, (item, row, column), total.value)
        return grid

    def _sums(self, item: Expr, top: Expr, panel: Expr, across: Expr, part: Expr) -> Buffer:
        """A thread's rows and vectors are interleaved with its neighbours'."""
        b, product, sizes, tile = self._b, self._product, self._sizes, self._tile
        totals, depth = self._zeros("sums"), sizes.left_lanes

        with self._steps(totals, part) as (sums, tap, channel, is_real):

            def or_zero(value: Expr) -> Expr:
                return value if is_real is None else select(is_real, value, const(0, value.dtype))

            left = self._registers("left", tile.rows, depth)
            with b.unrolled("y", tile.rows) as y:
                row = top + y * tile.down
                row = b.bind(
                    "row", minimum(row, sizes.rows - 1) if sizes.rows % tile.height else row
                )
                loaded = b.bind("loaded", product.left(item, row, tap, channel))
                b.store(left, (y, ramp(0, depth)), or_zero(loaded))

            right = self._registers("right", depth, tile.columns)
            with b.unrolled("i", depth) as i, self._each_vector(across) as (own, x):
                at = tap * sizes.run + channel + i
                loaded = b.bind("loaded", self._right.load(item, panel, at, x, self._lanes))
                b.store(right, (i, ramp(own, self._lanes)), or_zero(loaded))

            with b.unrolled("i", depth) as i, self._each_sum() as (y, x):
                b.store(sums, (y, x), product.multiply_add(sums[y, x], left[y, i], right[i, x]))
        return totals

    @contextmanager
    def _steps(
        self, totals: Buffer, part: Expr
    ) -> Iterator[tuple[Buffer, Expr, Expr, Expr | None]]:
        """Along a thread's part of the depth: the sums to add to, a tap and a place in its run.

        If the last step may pass the end, it repeats the one before, and a condition tells.
        """
        b, sizes, tile = self._b, self._sizes, self._tile
        lanes, stride, steps = sizes.left_lanes, tile.stride(sizes), tile.steps(sizes)
        is_long = self._product.is_long and steps * lanes > BLOCK
        is_by_taps = sizes.run % stride == 0 and not is_long
        inner = sizes.run // stride if is_by_taps else isqrt(steps) if is_long else steps
        outer, at_once = -(-steps // inner), tile.steps_at_once(sizes)

        def loop(name: str, count: int, joined: int) -> AbstractContextManager[Expr]:
            return b.serial(name, count, annotations={UNROLL: joined} if count > 1 else None)

        with loop("lap", outer, max(at_once // inner, 1)) as lap:
            sums = self._zeros("partial") if is_long else totals
            with loop("step", inner, at_once) as step:
                if is_by_taps:
                    yield sums, lap, b.bind("channel", step * stride + part * lanes), None
                else:
                    at, is_real = b.bind("at", (lap * inner + step) * stride + part * lanes), None
                    if outer * inner * stride > sizes.depth:
                        is_real = b.bind("is_real", at < sizes.depth)
                        at = b.bind("at", minimum(at, sizes.depth - lanes))
                    tap, channel = unflatten(b, at, (sizes.taps, sizes.run))
                    yield sums, tap, channel, is_real
            if is_long:
                with self._each_sum() as place:
                    b.store(totals, place, totals[place] + sums[place])

    def _registers(self, name: str, *shape: int) -> Buffer:
        """Every loop over such an array is unrolled, so it takes no memory."""
        return self._b.scratch(name, self._product.dtype, shape, 16, scope="local")

    def _zeros(self, name: str) -> Buffer:
        sums = self._registers(name, self._tile.rows, self._tile.columns)
        with self._each_sum() as place:
            self._b.store(sums, place, const(0, sums.dtype))
        return sums

    @contextmanager
    def _each_sum(self) -> Iterator[tuple[Expr, Expr]]:
        b, tile = self._b, self._tile
        with b.unrolled("y", tile.rows) as y, b.unrolled("x", tile.columns) as x:
            yield y, x

    @contextmanager
    def _each_vector(self, across: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Its first column among the thread's, and among the block's."""
        with self._b.unrolled("vector", self._tile.columns // self._lanes) as vector:
            yield vector * self._lanes, (vector * self._tile.across + across) * self._lanes
