"""Divisions of a kernel's calls among threads. A division is a kernel that every thread calls.

No two threads write the same byte, and each has scratch of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from snugnet.graph.graph import Node
from snugnet.ir.expr import as_expr, select
from snugnet.kernels.kernel import Part, RowFrame, RowKernel, Sharing, Team
from snugnet.kernels.slices import RowSlice
from snugnet.ops.custom.operator import Custom


def shared(kernel: RowKernel, node: Node, division_for: Callable[[int], RowKernel]) -> RowKernel:
    """`division_for` chooses for a layer whose calls have at most some rows."""
    # A custom operator may call C that is not safe to run twice at once.
    if node.is_sequential or isinstance(node.operator, Custom):
        return kernel

    chosen = cache(division_for)
    return replace(
        kernel,
        write=lambda frame: chosen(max(frame.counts)).write(frame),
        cycles=lambda rows: chosen(rows).cycles(rows),
        scratch_bytes=lambda rows: chosen(rows).scratch_bytes(rows),
        sharing=lambda rows: chosen(rows).sharing(rows),
    )


def by_channels(kernel: RowKernel, sharing: Sharing) -> RowKernel:
    """For a kernel that has several `channel_blocks`."""

    def write(frame: RowFrame) -> None:
        frame.channel_part = Part(frame.thread, sharing.threads)
        kernel.write(frame)

    return replace(
        kernel,
        write=write,
        cycles=lambda rows: kernel.cycles(rows) / sharing.threads,
        scratch_bytes=lambda rows: sharing.scratch_bytes(kernel.scratch_bytes(rows)),
        sharing=lambda rows: sharing,
    )


def by_rows(kernel: RowKernel, sharing: Sharing) -> RowKernel:
    """For any kernel. In a call of fewer rows than threads, some are idle."""

    def write(frame: RowFrame) -> None:
        part = Part(frame.thread, sharing.threads)
        share = _own_rows(frame, part, keeps_neighbours=sharing.team is Team.OPENMP)
        may_be_idle = min(frame.counts) < sharing.threads
        with frame.builder.when(share.count > 0) if may_be_idle else frame.builder.scope():
            kernel.write(share)

    def most(rows: int) -> int:
        return -(-rows // sharing.threads)

    return replace(
        kernel,
        write=write,
        cycles=lambda rows: kernel.cycles(most(rows)),
        scratch_bytes=lambda rows: sharing.scratch_bytes(kernel.scratch_bytes(most(rows))),
        sharing=lambda rows: sharing,
    )


def _own_rows(frame: RowFrame, part: Part, *, keeps_neighbours: bool) -> RowFrame:
    """With `keeps_neighbours`, an odd row goes to the thread whose cache holds the rows near it."""
    lean = as_expr(0)
    if keeps_neighbours and any(count % part.total for count in frame.counts):
        is_upper = 2 * frame.first_row + frame.count < frame.node.output.rows
        lean = frame.builder.bind("lean", select(is_upper, part.total - 1, 0))
    start, stop = ((frame.count * (part.number + n) + lean) / part.total for n in (0, 1))
    counts = {(count + up) // part.total for count in frame.counts for up in (0, part.total - 1)}
    return RowSlice(frame, start, stop - start, counts)
