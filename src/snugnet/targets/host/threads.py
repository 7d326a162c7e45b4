"""Sharing a kernel's call among OpenMP threads, by rows or by output channels.

Each thread computes its outputs exactly as one thread would, with scratch of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.building.loops import Loop
from snugnet.ir.expr import Operand, as_expr
from snugnet.targets.host.slices import RowSlice
from snugnet.targets.kernel import Kernel, RowFrame

_LEAST_SHARED_CYCLES = 12_000
"""Waking threads and waiting for them takes a few thousand."""
_ROWS_THAT_BALANCE = 8
"""With this many for each thread, an odd row and the padded ones leave little idle time."""


@dataclass(frozen=True)
class Part:
    """One of several nearly equal parts of a range. The last is never the shorter."""

    number: Operand = 0
    total: int = 1

    def bounds(self, extent: Operand) -> tuple[Expr, Expr]:
        if self.total == 1:
            return as_expr(0), as_expr(extent)
        number = as_expr(self.number)
        return number * extent / self.total, (number + 1) * extent / self.total

    def loop(self, b: Builder, name: str, extent: int) -> Loop:
        start, stop = self.bounds(extent)
        return b.serial(name, stop, start=start)


WHOLE = Part()


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockedKernel(Kernel):
    """It loops over blocks of output channels, and can do just a part of them."""

    write_part: Callable[[RowFrame, Part], None]
    blocks: Callable[[int], int]
    """How many there are, in calls of at most some rows."""


def threaded(kernel: Kernel, node: Node, threads: int) -> Kernel:
    def division(rows: int) -> tuple[int, int]:
        """The parts of the rows and of the channels. One of the two is 1."""
        most = min(threads, int(2 * kernel.cycles(rows) / _LEAST_SHARED_CYCLES))
        if most < 2 or node.operator.accumulates:
            return 1, 1
        if isinstance(kernel, BlockedKernel) and rows < _ROWS_THAT_BALANCE * most:
            # The last block may overlap the one before it, so the same thread must have both.
            parts = min(most, kernel.blocks(rows) // 2)
            if parts > 1 and parts >= min(most, rows):
                return 1, parts
        return min(most, rows), 1

    def write(frame: RowFrame) -> None:
        by_rows, by_channels = division(max(frame.counts))
        parts = by_rows * by_channels
        if parts == 1:
            kernel.write(frame)
            return

        with frame.builder.parallel("thread", parts, annotations={"threads": parts}) as thread:
            if isinstance(kernel, BlockedKernel) and by_channels > 1:
                kernel.write_part(frame, Part(thread, parts))
                return
            share = _own_rows(frame, Part(thread, parts))
            with frame.builder.when(share.count > 0):
                kernel.write(share)

    def cycles(rows: int) -> float:
        by_rows, by_channels = division(rows)
        return kernel.cycles(-(-rows // by_rows)) / by_channels

    def scratch_bytes(rows: int) -> int:
        by_rows, by_channels = division(rows)
        return kernel.scratch_bytes(-(-rows // by_rows)) * by_rows * by_channels

    return Kernel(kernel.name, write, cycles, scratch_bytes)


def _own_rows(frame: RowFrame, part: Part) -> RowFrame:
    start, stop = part.bounds(frame.count)
    counts = {(count + up) // part.total for count in frame.counts for up in (0, part.total - 1)}
    return RowSlice(frame, start, stop - start, counts)
