"""Depthwise convolution: a vector of channels for a few neighbouring pixels, which share loads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import const
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.host.channels import ChannelVectors, has_vector_scaling
from snugnet.targets.host.cpu import Cpu, Dot
from snugnet.targets.host.intrinsics import dot_product, multiply_add
from snugnet.targets.host.threads import WHOLE, BlockedKernel, Part
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import TileRun, tile_runs

_LARGEST_TILE = 6
_MOST_UNROLLED_TAPS = 2000


def offer_depthwise(cpu: Cpu, node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or not operator.is_depthwise(node):
        return None
    if not (node.reads("float32") or operator.multiplies_bytes(node)):
        return None
    _, _, width, channels = node.inputs[0].shape
    lanes = cpu.lanes_for(channels)
    constants = None if node.output.is_float else operator.integer_filter(node)
    if channels < lanes or (constants and not has_vector_scaling(constants)):
        return None

    runs = tile_runs(operator.columns, width, _LARGEST_TILE)
    if sum(run.pixels for run in runs) * operator.columns.size > _MOST_UNROLLED_TAPS:
        return None
    per_row = operator.multiplies(node) / node.output.rows / lanes
    write = _Depthwise(node, operator, constants, lanes, runs).write
    return BlockedKernel(
        "vector",
        write,
        lambda rows: rows * per_row,
        write_part=write,
        blocks=lambda rows: -(-channels // lanes),
    )


@dataclass(frozen=True)
class _Depthwise:
    node: Node
    operator: Convolution
    constants: IntegerFilter | None
    lanes: int
    runs: list[TileRun]

    def write(self, frame: RowFrame, part: Part = WHOLE) -> None:
        b, (_, _, width, channels) = frame.builder, self.node.output.shape
        count = -(-channels // self.lanes)
        vectors = ChannelVectors(b, self.node, self.lanes, count)

        values: np.ndarray
        bias: np.ndarray
        if self.constants is None:
            values, bias = self.operator.float_filter()
        else:
            # An input extended to 32 bits is an int16 pair whose upper half meets a zero weight.
            values = self.constants.weights.astype(np.int32) & 0xFFFF
            bias = self.constants.folded_bias().astype(np.int32)
        by_tap = np.ascontiguousarray(np.moveaxis(vectors.spread(values[..., 0]), 1, -1))
        weights = b.constant("weights", by_tap, 4 * self.lanes)
        biases, finisher = vectors.constant("offsets", bias), vectors.finisher(self.constants)

        with b.serial("row", frame.count) as row:
            output = b.view("destination", frame.output.address((row, 0)), (width, channels))
            for run in self.runs:
                with b.serial("tile", run.repeats) as tile, part.loop(b, "vector", count) as vector:
                    start, initial = vectors.start(vector), biases(vector)
                    totals = [b.variable(f"total_{pixel}", initial) for pixel in range(run.pixels)]
                    origin = tile * (run.pixels * self.operator.columns.stride) + run.origin

                    with b.serial("tap_y", self.operator.rows.size) as tap_y:
                        pointer = frame.row_pointer(0, tap_y, row)
                        source = b.view("source", pointer, self.node.inputs[0].row_shape)
                        taps = b.view(
                            "taps", weights.address((vector, tap_y, 0, 0)), by_tap.shape[2:]
                        )
                        corner = b.view("corner", source.address((origin, start)), source.shape)
                        self._add_row(frame, run, corner, taps, totals)

                    finish = finisher(vector)
                    for pixel, total in enumerate(totals):
                        x = tile * run.pixels + (run.first + pixel)
                        vectors.store(output, x, start, finish(total.value))

    def _add_row(
        self, frame: RowFrame, run: TileRun, source: Buffer, taps: Buffer, totals: list[Buffer]
    ) -> None:
        b, lanes = frame.builder, self.lanes
        dtype = (FLOAT32 if self.constants is None else INT32).with_lanes(lanes)
        add: Callable[..., Expr] = (
            multiply_add(lanes) if self.constants is None else dot_product(Dot.PAIRS, lanes)
        )
        weights = [
            b.bind(f"weight_{tap}", taps.vload((tap, 0), lanes))
            for tap in range(self.operator.columns.size)
        ]

        # Column by column, so that each input is loaded once and soon dead.
        for column in dict.fromkeys(column for pixel in run.columns for column in pixel):
            padding = const(self.node.inputs[0].zero_point, dtype)
            value = padding if column is None else source.vload((column, 0), lanes).cast(dtype)
            value = b.bind("padding" if column is None else f"input_{column}", value)
            for total, columns in zip(totals, run.columns, strict=True):
                for weight, read in zip(weights, columns, strict=True):
                    if read == column:
                        b.assign(total, add(total.value, value, weight))
