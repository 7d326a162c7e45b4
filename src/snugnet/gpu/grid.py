"""A kernel's blocks and threads, and what its threads do together."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from operator import and_
from typing import NamedTuple

from snugnet.gpu.intrinsics import await_earlier_kernels
from snugnet.ir import Builder, Expr
from snugnet.ir.threads import LAUNCHED

MOST_THREADS = 1024
"""In a block."""

DIVIDES_EVENLY = "divides_evenly"
"""Annotates a loop over threads whose length is a multiple of their number."""
EXACT = "exact"
"""Annotates a loop over threads that gets one for each iteration, or is not launched at all."""
BLOCK_SHAPE = "block_shape"
"""The attribute of a kernel that is always launched with these threads on x, y and z."""
BLOCK_THREADS = "block_threads"
"""The attribute of a kernel's function that holds `Grid.threads`."""
UNROLL = "unroll"
"""Annotates a serial loop with the number of its iterations to join into one."""


class Grid(NamedTuple):
    """`threads` is a power of two. If a device allows fewer, each does several threads' work."""

    kind: str
    blocks: int
    threads: int

    @classmethod
    def covering(cls, kind: str, count: int, most_threads: int) -> "Grid":
        threads = power_of_two(count, most_threads)
        return cls(kind, -(-count // threads), threads)

    @contextmanager
    def each_block(
        self, b: Builder, early: Callable[[Expr], None] = lambda block: None
    ) -> Iterator[Expr]:
        """`early` writes what a block can do with constants alone."""
        notes = {LAUNCHED: True}
        with b.thread_binding("block", self.blocks, "blockIdx.x", annotations=notes) as block:
            early(block)
            b.call(await_earlier_kernels())
            yield block

    def each_thread(self, b: Builder) -> AbstractContextManager[Expr]:
        return self.share(b, "thread", self.threads)

    def share(self, b: Builder, name: str, count: int) -> AbstractContextManager[Expr]:
        """A loop that the threads of a block share."""
        notes = {LAUNCHED: True} | ({} if count % self.threads else {DIVIDES_EVENLY: True})
        return b.thread_binding(name, count, "threadIdx.x", annotations=notes)

    @contextmanager
    def each_position(self, b: Builder, count: int) -> Iterator[Expr]:
        with self.each_block(b) as block, self.each_thread(b) as thread:
            position = b.bind("position", block * self.threads + thread)
            with within(b, (position, count, self.threads)):
                yield position


def within(b: Builder, *axes: tuple[Expr, int, int]) -> AbstractContextManager[object]:
    """Skip what lies beyond the end. An axis is a position, its end, and the size of its tiles."""
    tests = [position < end for position, end, tile in axes if end % tile]
    return b.when(reduce(and_, tests)) if tests else b.scope()


def power_of_two(count: int, most: int) -> int:
    """The least power of two that reaches the count, up to a limit."""
    return min(1 << (count - 1).bit_length(), most)
