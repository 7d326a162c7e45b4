"""The fallback kernel: a thread or a team for each element, or for each line that shares work."""

from functools import partial

from snugnet.gpu.grid import Grid, power_of_two
from snugnet.gpu.sites import ElementSite, Fetch, indexed_shape, unflatten
from snugnet.gpu.teams import WarpTeam
from snugnet.gpu.traits import Traits
from snugnet.gpu.values import AtPosition, KernelValues
from snugnet.ir import Buffer, Builder, Expr

_THREADS, _THREADS_FOR_LINES = 128, 32
_ENOUGH_THREADS = 1 << 15
"""To keep a large GPU busy. Short of that, each element gets a team."""


def write_plain(b: Builder, values: KernelValues, traits: Traits, warp: int) -> Grid:
    node = values.group.first
    *outer, channels = shape = indexed_shape(node.output)
    count = node.output.count // (channels if traits.shares_work else 1)
    kind, threads = ("lines", _THREADS_FOR_LINES) if traits.shares_work else ("elements", _THREADS)

    lanes = power_of_two(traits.longest_fold, warp)
    if not traits.shares_work:
        lanes = power_of_two(-(-_ENOUGH_THREADS // count), lanes)
    grid = Grid.covering(kind, count * lanes, threads)

    site = partial(_site, b, values, traits)

    with grid.each_position(b, count * lanes) as thread:
        position, lane = unflatten(b, thread, (count, lanes))
        team = WarpTeam(lane, lanes)
        with team.together(b):
            if traits.is_simple:
                values.store_results(AtPosition(b, position, {}, {}))
            elif not traits.shares_work:
                index = unflatten(b, position, shape)
                element = node.operator.define(node, site(index[:-1]))
                assert element is not None
                value = element(index[-1])
                with team.share(b, "writer", 1):
                    values.finish(b, position, index, value)
            else:
                index, first, line = unflatten(b, position, tuple(outer)), position * channels, None
                if traits.writes_line:
                    result = values.buffer(node.output, is_written=True)
                    line = b.view("line", result.address(first), [channels])
                if element := node.operator.define(node, site(index, line)):
                    with team.share(b, "channel", channels) as channel:
                        values.finish(b, first + channel, (*index, channel), element(channel))
    return grid


def write_only_line(b: Builder, values: KernelValues, traits: Traits) -> Grid:
    """As for one thread. `in_one_block` shares it among more."""
    node, grid = values.group.first, Grid("block", 1, 1)
    with grid.each_block(b):
        line = values.buffer(node.output, is_written=True)
        node.operator.define(node, _site(b, values, traits, (), line))
    return grid


def _site(
    b: Builder,
    values: KernelValues,
    traits: Traits,
    index: tuple[Expr, ...],
    line: Buffer | None = None,
) -> ElementSite:
    node = values.group.first
    inputs: list[Fetch | Buffer] = [
        values.buffer(t) if traits.takes_addresses else values.fetch(t) for t in node.inputs
    ]
    return ElementSite(b, node, index, inputs, values.stand_ins, line)
