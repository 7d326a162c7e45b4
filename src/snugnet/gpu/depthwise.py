"""Depthwise convolution: a thread takes a vector of channels at one pixel."""

from snugnet.gpu.grid import Grid
from snugnet.gpu.intrinsics import multiply_add
from snugnet.gpu.products import centred_pixels, constant_filter, has_plain_sums, read_window
from snugnet.gpu.sites import unflatten
from snugnet.gpu.splitting import VECTOR
from snugnet.gpu.values import KernelValues
from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import const, ramp
from snugnet.ops.linear.convolution import Convolution

_THREADS = 128
_FEWEST_FOR_VECTORS = 1 << 16
"""With fewer outputs a GPU has threads to spare, so each takes one."""


def suits_depthwise(node: Node) -> bool:
    operator = node.operator
    return (
        isinstance(operator, Convolution)
        and operator.is_depthwise(node)
        and node.inputs[0].shape[-1] == node.output.shape[-1]
        and has_plain_sums(operator.filter(node))
        and not operator.needs_partial_sums(node)
    )


def write_depthwise(b: Builder, node: Node, values: KernelValues) -> Grid:
    operator = node.operator
    assert isinstance(operator, Convolution)
    *places, channels = node.output.shape
    windows = operator.rows, operator.columns
    weights, dtype, finish = constant_filter(b, operator.filter(node))
    most = VECTOR if node.output.count >= _FEWEST_FOR_VECTORS else 1
    pixels = centred_pixels(values, node.inputs[0], dtype, most)
    lanes, by_tap = pixels.lanes, weights[..., 0].transpose(1, 2, 0).copy()
    packed = b.constant("weights", by_tap, alignment=lanes * by_tap.itemsize)

    count = node.output.count // lanes
    grid = Grid.covering("depthwise", count, _THREADS)
    with grid.each_position(b, count) as position:
        *pixel, vector = unflatten(b, position, (*places, channels // lanes))
        first = b.bind("first", vector * lanes)
        total = b.variable("sum", const(0, dtype.with_lanes(lanes)))
        with b.grid(tap_y=operator.rows.size, tap_x=operator.columns.size) as (y, x):
            taps = packed[y, x, ramp(first, lanes)].cast(dtype)
            covered = read_window(b, node, windows, pixels, pixel, (y, x), first)
            b.assign(total, multiply_add(total.value, covered, taps))

        totals = b.scratch("totals", dtype, [lanes], 16, scope="local")
        b.store(totals, ramp(0, lanes), total.value)
        with b.unrolled("lane", lanes) as lane:
            channel = b.bind("channel", first + lane)
            value = finish(totals[lane], channel)
            values.finish(b, position * lanes + lane, (*pixel, channel), value)
    return grid
