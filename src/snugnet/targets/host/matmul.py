"""The register tile of convolution and dense layers: a few pixels by a few vectors of channels."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.host.channels import ChannelVectors
from snugnet.targets.host.cpu import Cpu, Dot
from snugnet.targets.host.intrinsics import (
    OPERAND_TYPES,
    dot_product,
    multiply_add,
    pair_widening,
)
from snugnet.targets.host.threads import Part
from snugnet.targets.tiling import tile_sizes

_SUMS_IN_FLIGHT = 8
"""Two multiply-add units of four cycles each are busy only with this many independent sums."""
_MOST_SUMS = 24
"""With more, GCC spills some even where there are 32 registers."""
_MOST_VECTORS = 8
_MOST_PIXELS = 16


@dataclass(frozen=True)
class Tile:
    pixels: int
    vectors: int


def tile_cycles(tile: Tile, line: int, vectors: int) -> float:
    """Modelled half cycles to add one lane of inputs into a line of pixels and some vectors."""

    def per_tile(pixels: int) -> float:
        sums, loads = pixels * tile.vectors, pixels + tile.vectors
        return max(sums, loads, _SUMS_IN_FLIGHT) + loads / 4 + 1

    sizes = Counter(tile_sizes(line, tile.pixels))
    return -(-vectors // tile.vectors) * sum(
        per_tile(size) * tiles for size, tiles in sizes.items()
    )


@lru_cache(maxsize=1024)
def choose_tile(cpu: Cpu, line: int, vectors: int) -> Tile:
    def fits(tile: Tile) -> bool:
        held_weights = tile.vectors if tile.pixels > 1 else 1
        return tile.pixels * tile.vectors <= min(cpu.registers - held_weights - 2, _MOST_SUMS)

    tiles = (
        Tile(pixels, width)
        for pixels in range(1, min(line, _MOST_PIXELS) + 1)
        for width in range(1, min(vectors, _MOST_VECTORS) + 1)
    )
    return min(filter(fits, tiles), key=lambda tile: tile_cycles(tile, line, vectors))


class TileMultiplier:
    """Packs a layer's constants, and then writes the code for any number of tiles.

    A pixel's inputs in one row are runs of neighbouring elements: one run, or with dilation
    one for each tap. A run is read in whole lanes, so up to three elements past its end are read
    too, and meet zero weights.
    """

    def __init__(
        self,
        b: Builder,
        cpu: Cpu,
        node: Node,
        constants: IntegerFilter | None,
        line: int,
        part: Part,
    ) -> None:
        assert isinstance(node.operator, Convolution)
        self._b, self._node, self._operator = b, node, node.operator
        self._part = part
        self._lanes = lanes = cpu.lanes_for(node.output.shape[3])
        count = -(-node.output.shape[3] // lanes)
        self.tile = choose_tile(cpu, line, count)
        self._blocks = -(-count // self.tile.vectors)
        self._vectors = ChannelVectors(b, node, lanes, self._blocks * self.tile.vectors)

        if constants is None:
            self.input_type, self.input_offset = FLOAT32, 0
            self._add, self._widens_weights = multiply_add(lanes), False
            weights, bias = self._operator.float_filter()
        else:
            self.input_type = OPERAND_TYPES[cpu.dot][0]
            self.input_offset = 128 if cpu.dot is Dot.UNSIGNED_QUADS else 0
            self._add = dot_product(cpu.dot, lanes)

            # Weights that few pixels share are limited by their loading, so they stay bytes.
            self._widens_weights = cpu.dot is Dot.PAIRS and self.tile.pixels < 3
            is_int16 = cpu.dot is Dot.PAIRS and not self._widens_weights
            weights = constants.weights.astype(np.int16 if is_int16 else np.int8)
            bias = constants.folded_bias(self.input_offset).astype(np.int32)

        self.group = 4 // self.input_type.bytes
        """How many inputs share a lane."""
        self._weights = b.constant("weights", self._packed(weights), 4 * lanes)
        self._biases = self._vectors.constant("offsets", bias)
        self._finisher = self._vectors.finisher(constants)

    def _packed(self, weights: np.ndarray) -> np.ndarray:
        """[block, row, run, step, vector, lane], with a lane's weights as one number."""
        channels, rows, columns, _ = weights.shape
        runs = columns if self._operator.columns.dilation > 1 else 1
        weights = weights.reshape(channels, rows, runs, -1)
        weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, -weights.shape[3] % self.group)))
        if self.group > 1:
            weights = np.ascontiguousarray(weights).view(f"<i{self.group * weights.itemsize}")

        spread = self._vectors.spread(weights)
        blocked = spread.reshape(self._blocks, self.tile.vectors, *spread.shape[1:])
        return np.ascontiguousarray(blocked.transpose(0, 3, 4, 5, 1, 2))

    def write(self, output: Expr, source: Callable[[Expr], Expr], pixels: int, pitch: int) -> None:
        """`source(tap_y)` points at the first pixel's inputs, and the others follow by `pitch`."""
        b, width = self._b, self.tile.vectors
        destination = b.view("destination", output, (pixels, self._node.output.shape[3]))
        _, taps_y, runs, steps, _, _ = self._weights.shape
        run_pitch = self._operator.columns.dilation * self._node.inputs[0].shape[3]

        with self._part.loop(b, "block", self._blocks) as block:
            totals = []
            for vector in range(width):
                bias = self._biases(block * width + vector)
                totals.append([b.variable(f"total_{p}_{vector}", bias) for p in range(pixels)])

            with b.serial("tap_y", taps_y) as tap_y:
                row = b.bind("line", source(tap_y))
                with b.grid(run=runs, step=steps) as (run, step):
                    start = row.advanced(run * run_pitch + step * self.group)
                    inputs = b.view("inputs", start, ((pixels - 1) * pitch + self.group,))
                    first = self._weights.address((block, tap_y, run, step, 0, 0))
                    self._add_step(
                        inputs, b.view("taps", first, (width, self._lanes)), totals, pitch
                    )

            for vector, column in enumerate(totals):
                number = block * width + vector
                start, finish = self._vectors.start(number), self._finisher(number)
                for pixel, total in enumerate(column):
                    self._vectors.store(destination, pixel, start, finish(total.value))

    def _add_step(
        self, inputs: Buffer, taps: Buffer, totals: list[list[Buffer]], pitch: int
    ) -> None:
        b, lanes = self._b, self._lanes
        weights = []
        for vector in range(len(totals)):
            loaded = taps.vload((vector, 0), lanes)
            widened = pair_widening(lanes)(loaded) if self._widens_weights else loaded
            weights.append(b.bind(f"weight_{vector}", widened) if len(totals[0]) > 1 else widened)

        for pixel, sums in enumerate(zip(*totals, strict=True)):
            value = inputs[pixel * pitch]
            if self.group > 1:
                address = inputs.address(pixel * pitch)
                value = b.view(f"word_{pixel}", address, (1,), INT32, aligned=False)[0]
            spread = b.bind(f"input_{pixel}", as_expr(value, value.dtype.with_lanes(lanes)))
            for total, weight in zip(sums, weights, strict=True):
                b.assign(total, self._add(total.value, spread, weight))
