"""The inner loops of convolution and dense layers, which keep a tile of sums in registers."""

from collections.abc import Callable, Sequence

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.host.channels import ChannelVectors
from snugnet.targets.host.cpu import Cpu, Dot
from snugnet.targets.host.intrinsics import (
    OPERAND_TYPES,
    dot_product,
    forget_loads,
    multiply_add,
    pair_widening,
)
from snugnet.targets.host.threads import Part
from snugnet.targets.host.tiles import Tile


class PackedFilter:
    """Weights of [channel, row, run, element], in the order that a tile reads them.

    A run is neighbouring inputs. It is read in whole lanes, so up to three elements past its end
    are read too, and meet zero weights. The vectors of one block lie together.
    """

    def __init__(
        self, b: Builder, vectors: ChannelVectors, weights: np.ndarray, dot: Dot | None, block: int
    ) -> None:
        self._b, self._lanes, self._block = b, vectors.lanes, block
        self._add = multiply_add(self._lanes) if dot is None else dot_product(dot, self._lanes)
        self._widens = dot is Dot.PAIRS and weights.dtype == np.int8
        self.input_type = FLOAT32 if dot is None else OPERAND_TYPES[dot][0]
        self.group = 4 // self.input_type.bytes
        """How many inputs share a lane."""

        self._run_length = weights.shape[3]
        weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, -weights.shape[3] % self.group)))
        if self.group > 1:
            weights = np.ascontiguousarray(weights).view(f"<i{self.group * weights.itemsize}")
        spread = vectors.spread(weights)
        blocked = spread.reshape(-1, block, *spread.shape[1:]).transpose(0, 3, 4, 5, 1, 2)
        self._weights = b.constant("weights", np.ascontiguousarray(blocked), 4 * self._lanes)

    def add(
        self,
        totals: list[list[Buffer]],
        block: Expr,
        row: Operand,
        line: Expr,
        pitch: int,
        run_pitch: int = 0,
    ) -> None:
        """Add one row's products to `totals[vector][pixel]`, whose vectors start at a block.

        `line` points at the first pixel's inputs, and the others follow by `pitch`.
        """
        b, pixels = self._b, len(totals[0])
        _, _, runs, steps, _, _ = self._weights.shape
        line = b.bind("line", line)
        overlaps = pixels > 1 and pitch < self._run_length

        with b.grid(run=runs, step=steps) as (run, step):
            if overlaps:
                # GCC would carry the inputs that pixels share from step to step, and spill them.
                b.call(forget_loads())
            start = line.advanced(run * run_pitch + step * self.group)
            self.add_step(totals, (block, row, run, step), start, pitch)

    def add_step(
        self, totals: list[list[Buffer]], position: Sequence[Operand], start: Expr, pitch: int
    ) -> None:
        """Add one lane of each pixel's inputs. `position` is the block, row, run and step."""
        b, lanes, pixels = self._b, self._lanes, len(totals[0])
        inputs = b.view("inputs", start, ((pixels - 1) * pitch + self.group,))
        taps = b.view("taps", self._weights.address((*position, 0, 0)), self._weights.shape)

        weights = []
        for vector in range(len(totals)):
            loaded = taps.vload((vector // self._block, 0, 0, 0, vector % self._block, 0), lanes)
            widened = pair_widening(lanes)(loaded) if self._widens else loaded
            weights.append(b.bind(f"weight_{vector}", widened) if pixels > 1 else widened)

        for pixel, sums in enumerate(zip(*totals, strict=True)):
            value = inputs[pixel * pitch]
            if self.group > 1:
                address = inputs.address(pixel * pitch)
                value = b.view(f"word_{pixel}", address, (1,), INT32, aligned=False)[0]
            spread = b.bind(f"input_{pixel}", as_expr(value, value.dtype.with_lanes(lanes)))
            for total, weight in zip(sums, weights, strict=True):
                b.assign(total, self._add(total.value, spread, weight))


class TileMultiplier:
    """Packs a layer's constants, and then writes the code for any number of tiles."""

    def __init__(
        self,
        b: Builder,
        cpu: Cpu,
        node: Node,
        constants: IntegerFilter | None,
        tile: Tile,
        part: Part,
    ) -> None:
        assert isinstance(node.operator, Convolution)
        self._b, self._node, self._operator, self._part = b, node, node.operator, part
        self.tile, lanes = tile, cpu.lanes_for(node.output.shape[3])
        self._blocks = -(-node.output.shape[3] // (lanes * tile.vectors))
        self._vectors = ChannelVectors(b, node, lanes, self._blocks * tile.vectors)

        dot = None if constants is None else cpu.dot
        self.input_offset = 128 if dot is Dot.UNSIGNED_QUADS else 0
        weights: np.ndarray
        bias: np.ndarray
        if constants is None:
            weights, bias = self._operator.float_filter()
        else:
            # Weights that few pixels share are limited by their loading, so they stay bytes.
            is_int16 = dot is Dot.PAIRS and tile.pixels >= 3
            weights = constants.weights.astype(np.int16 if is_int16 else np.int8)
            bias = constants.folded_bias(self.input_offset).astype(np.int32)

        channels, rows, columns, _ = weights.shape
        runs = columns if self._operator.columns.dilation > 1 else 1
        by_run = weights.reshape(channels, rows, runs, -1)
        self.filter = PackedFilter(b, self._vectors, by_run, dot, tile.vectors)
        self._biases = self._vectors.constant("offsets", bias)
        self._finisher = self._vectors.finisher(constants)

    def write(self, output: Expr, source: Callable[[Expr], Expr], pixels: int, pitch: int) -> None:
        """`source(tap_y)` points at the first pixel's inputs, and the others follow by `pitch`."""
        b, width = self._b, self.tile.vectors
        destination = b.view("destination", output, (pixels, self._node.output.shape[3]))
        run_pitch = self._operator.columns.dilation * self._node.inputs[0].shape[3]

        with self._part.loop(b, "block", self._blocks) as block:
            totals = []
            for vector in range(width):
                bias = self._biases(block * width + vector)
                totals.append([b.variable(f"total_{p}_{vector}", bias) for p in range(pixels)])

            with b.serial("tap_y", self._operator.rows.size) as tap_y:
                self.filter.add(totals, block, tap_y, source(tap_y), pitch, run_pitch)

            for vector, column in enumerate(totals):
                number = block * width + vector
                start, finish = self._vectors.start(number), self._finisher(number)
                for pixel, total in enumerate(column):
                    self._vectors.store(destination, pixel, start, finish(total.value))
