"""The kernel that any group has: a thread for each element, or for each line that shares work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from snugnet.gpu.sites import ElementSite, Fetch, indexed_shape, unflatten
from snugnet.gpu.traits import Traits
from snugnet.gpu.values import Point, Values
from snugnet.ir import Buffer, Builder, Expr

_THREADS, _THREADS_FOR_LINES = 128, 32


class Grid(NamedTuple):
    kind: str
    blocks: int
    threads: int


def write_plain(b: Builder, values: Values, traits: Traits) -> Grid:
    node = values.group.first
    *outer, channels = shape = indexed_shape(node.output)
    count = node.output.count // (channels if traits.shares_work else 1)
    threads = min(
        _THREADS_FOR_LINES if traits.shares_work else _THREADS, 1 << (count - 1).bit_length()
    )
    grid = Grid("lines" if traits.shares_work else "elements", -(-count // threads), threads)

    def site(index: tuple[Expr, ...], line: Buffer | None = None) -> ElementSite:
        inputs: list[Fetch | Buffer] = [
            values.buffer(t) if traits.takes_addresses else values.fetch(t) for t in node.inputs
        ]
        return ElementSite(b, node, index, inputs, values.stand_ins, line)

    with _each(b, grid, count) as position:
        if traits.is_simple:
            values.store_results(Point(b, position, {}, {}))
        elif not traits.shares_work:
            index = unflatten(b, position, shape)
            element = node.operator.define(node, site(index[:-1]))
            assert element is not None
            values.finish(b, position, index, element(index[-1]))
        else:
            index, first, line = unflatten(b, position, tuple(outer)), position * channels, None
            if traits.writes_line:
                result = values.buffer(node.output, is_written=True)
                line = b.view("line", result.address(first), [channels])
            if element := node.operator.define(node, site(index, line)):
                with b.serial("channel", channels) as channel:
                    values.finish(b, first + channel, (*index, channel), element(channel))
    return grid


@contextmanager
def _each(b: Builder, grid: Grid, count: int) -> Iterator[Expr]:
    with (
        b.thread_binding("block", grid.blocks, "blockIdx.x") as block,
        b.thread_binding("thread", grid.threads, "threadIdx.x") as thread,
    ):
        position = b.bind("position", block * grid.threads + thread)
        with b.when(position < count) if count % grid.threads else b.scope():
            yield position
