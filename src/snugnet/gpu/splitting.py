"""How a product is shared among blocks and threads, chosen by a model of a large GPU.

At batch 1 few products have enough outputs to fill a GPU, and a thread that walks the whole depth
mostly waits for memory. So threads split the depth too.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from snugnet.gpu.grid import power_of_two

VECTOR = 4
"""The 32-bit values that one instruction loads."""

_MOST_THREADS = 512
_MOST_SUMS = 8192
"""A block's, which fill the 32 KB of local memory that OpenCL 1.2 guarantees."""
_LOADS_IN_FLIGHT = 96
"""The registers that a thread spends on operands, so that it waits for several steps' at once."""

_MULTIPROCESSORS, _SCHEDULERS, _WARP = 132, 4, 32
_REGISTERS = 65536


class ProductSizes(NamedTuple):
    """Batches of [rows, depth] times [depth, columns]. The depth is `taps` runs of neighbours."""

    batch: int
    rows: int
    taps: int
    run: int
    columns: int
    left_lanes: int
    """How many neighbours along the depth one load takes."""
    right_lanes: int
    """How many neighbouring columns one load can take."""

    @property
    def depth(self) -> int:
        return self.taps * self.run


class Split(NamedTuple):
    """A thread sums `rows` by `columns`. A block has `parts` by `down` by `across` threads."""

    rows: int
    columns: int
    parts: int
    down: int
    across: int

    @property
    def height(self) -> int:
        return self.rows * self.down

    @property
    def width(self) -> int:
        return self.columns * self.across

    @property
    def threads(self) -> int:
        return self.parts * self.down * self.across

    def counts(self, sizes: ProductSizes) -> tuple[int, int, int]:
        """The blocks along the batch, the rows and the columns."""
        return sizes.batch, -(-sizes.rows // self.height), -(-sizes.columns // self.width)

    def blocks(self, sizes: ProductSizes) -> int:
        items, down, across = self.counts(sizes)
        return items * down * across

    def lanes(self, sizes: ProductSizes) -> int:
        """The columns that one load takes."""
        return min(self.columns, sizes.right_lanes, VECTOR)

    def stride(self, sizes: ProductSizes) -> int:
        """How much of the depth a block takes in one step."""
        return self.parts * sizes.left_lanes

    def steps(self, sizes: ProductSizes) -> int:
        return -(-sizes.depth // self.stride(sizes))

    def steps_at_once(self, sizes: ProductSizes) -> int:
        return max(_LOADS_IN_FLIGHT // ((self.rows + self.columns) * sizes.left_lanes), 1)


@cache
def choose_split(sizes: ProductSizes) -> Split:
    return min(splits(sizes), key=lambda tile: cycles(sizes, tile))


def splits(sizes: ProductSizes) -> Iterator[Split]:
    def powers(count: int, most: int) -> list[int]:
        return [1 << n for n in range(power_of_two(count, most).bit_length())]

    heights = [rows for rows in (1, 2, 4, 7, 8) if rows <= sizes.rows]
    for rows, columns in product(heights, powers(sizes.columns, 2 * VECTOR)):
        for threads in product(
            powers(sizes.depth // sizes.left_lanes, _MOST_THREADS // 4),
            powers(-(-sizes.rows // rows), _MOST_THREADS // 4),
            powers(-(-sizes.columns // columns), _WARP),
        ):
            tile = Split(rows, columns, *threads)
            if tile.threads <= min(_MOST_THREADS, _MOST_SUMS // (rows * columns)):
                yield tile


def cycles(sizes: ProductSizes, tile: Split) -> float:
    """On the busiest multiprocessor."""
    lanes, steps, sums = sizes.left_lanes, tile.steps(sizes), tile.rows * tile.columns
    blocks = -(-tile.blocks(sizes) // _MULTIPROCESSORS)
    warps = blocks * -(-tile.threads // _WARP)
    at_once = min(tile.steps_at_once(sizes), steps)
    registers = sums + at_once * (tile.rows + tile.columns) * lanes + 24
    waves = -(-warps * _WARP * registers // _REGISTERS)

    right_loads = lanes * tile.columns // tile.lanes(sizes)
    indexing = (10 if sizes.taps > 1 else 2) * tile.rows
    turns = -(-tile.height * tile.width // tile.threads)
    instructions = steps * (sums * lanes + right_loads + indexing) + turns * (2 * tile.parts + 30)
    issuing = -(-warps // _SCHEDULERS) * (instructions + 50)

    rows_in_warp = min(tile.down, _WARP // tile.across)
    caching = warps * steps * (tile.rows * max(rows_in_warp, lanes) + lanes * tile.columns)
    fetching = blocks * (tile.height * sizes.run + tile.width * sizes.depth) / 10
    waiting = waves * (300 * -(-steps // at_once) + turns * (250 + 4 * tile.parts))
    return (
        max(issuing, caching, fetching) + (issuing + caching + fetching) / 4 + waiting + 20 * blocks
    )
