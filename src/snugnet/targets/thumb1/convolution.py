"""Int8 convolution: gather a tile's inputs once, then multiply every channel."""

from snugnet.graph.graph import Node
from snugnet.ir import Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import UINT32
from snugnet.ops.convolution import Convolution
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.thumb1.assembler import LONGEST_LOOP
from snugnet.targets.thumb1.dense import offer_dense
from snugnet.targets.thumb1.gather import (
    INSTRUCTIONS_PER_WORD,
    gathering,
    gathering_size,
    words_for,
)
from snugnet.targets.thumb1.matmul import (
    Matmul,
    multiplication,
    pack_records,
    pack_weights,
    suits_matmul,
)
from snugnet.targets.thumb1.requantize import Requantizer, filter_requantizer
from snugnet.targets.thumb1.tile import LARGEST_TILE, Tap, Tile, taps_of
from snugnet.targets.tiling import Spacing, TileRun, tile_runs, tile_sizes, write_flat_tiles

_LEAN_TILE = 2
_INSTRUCTIONS_PER_TILE, _INSTRUCTIONS_PER_ROW = 70, 10
_MOST_GATHERING_CODE = 8000
"""In instructions, over all of a row's edge cases."""


def offer_convolution(node: Node, *, is_lean: bool = False) -> Kernel | None:
    """The lean kernel takes two pixels at a time, for half the scratch."""
    operator = node.operator
    if not isinstance(operator, Convolution) or operator.groups(node) > 1:
        return None
    if not operator.multiplies_bytes(node) or operator.has_packed_weights:
        return None

    is_one_pixel = node.output.count == node.output.shape[3]
    if is_one_pixel and offer_dense(node):
        return None

    constants = operator.integer_filter(node)
    requantizer = filter_requantizer(constants)
    if requantizer is None or not suits_matmul(constants):
        return None

    layer = _Convolution(node, operator, requantizer, _LEAN_TILE if is_lean else LARGEST_TILE)
    if not layer.has_room_for_code():
        return None
    name = "thumb-lean" if is_lean else "thumb"
    return Kernel(name, layer.write, layer.cycles, layer.scratch_bytes)


class _Convolution:
    def __init__(
        self, node: Node, operator: Convolution, requantizer: Requantizer, largest: int
    ) -> None:
        self._constants, self._requantizer = operator.integer_filter(node), requantizer
        self._taps_y, self._columns, self._largest = operator.rows.size, operator.columns, largest
        _, _, self._input_width, self._depth = node.inputs[0].shape
        self._spacing, self._channels = Spacing.of(node, operator), node.output.shape[3]
        self._pairs = (self._taps_y * self._columns.size * self._depth + 1) // 2

    def has_room_for_code(self) -> bool:
        if self._spacing.is_flat:
            tiles = [self._flat_tile(pixels) for pixels in range(1, self._largest + 1)]
        else:
            tiles = [self._tile(run) for run in self._runs()]
        sizes = [gathering_size(tile) for tile in tiles]
        return max(sizes) <= LONGEST_LOOP and sum(sizes) <= _MOST_GATHERING_CODE

    def scratch_bytes(self, rows: int) -> int:
        return 8 * self._pairs * words_for(self._largest_tile(rows))

    def cycles(self, rows: int) -> float:
        def per_tile(pixels: int) -> float:
            gather = 2 * self._pairs * words_for(pixels) * INSTRUCTIONS_PER_WORD
            calls = _INSTRUCTIONS_PER_TILE + _INSTRUCTIONS_PER_ROW * self._taps_y
            return calls + gather + self._shape(pixels).instructions

        return self._spacing.cycles(rows, self._largest, per_tile)

    def write(self, frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        records = b.constant("records", pack_records(self._constants, self._pairs))
        weights = b.constant("weights", pack_weights(self._constants))
        words = b.scratch("words", UINT32, (self.scratch_bytes(max(frame.counts)) // 4,))

        def write_tile(tile: Tile, offset: Expr, row: Operand, first: Expr) -> None:
            b.call(gathering(tile), words.data, rows.data, offset)
            output = frame.output.address((row, first * self._channels))
            multiply = multiplication(self._shape(tile.pixels))
            b.call(multiply, output, words.data, records.data, weights.data)

        def write_flat_tile(first: Expr, pixels: int) -> None:
            write_tile(self._flat_tile(pixels), first * self._spacing.pitch, 0, first)

        if self._spacing.is_flat:
            write_flat_tiles(frame, self._spacing.width, self._largest, write_flat_tile)
            return

        with b.serial("row", frame.count) as row:
            for run in self._runs():
                with b.serial("tile", run.repeats) as repeat:
                    start = repeat * (run.pixels * self._spacing.pitch) + run.origin * self._depth
                    offset = row * frame.row_pitch(0) + start
                    write_tile(self._tile(run), offset, row, repeat * run.pixels + run.first)

    def _largest_tile(self, rows: int) -> int:
        if self._spacing.is_flat:
            return min(self._largest, self._spacing.line(rows))
        return max(tile_sizes(self._spacing.width, self._largest))

    def _runs(self) -> list[TileRun]:
        return tile_runs(self._columns, self._input_width, self._largest)

    def _tile(self, run: TileRun) -> Tile:
        return self._with_taps(taps_of(run.columns, self._depth, self._columns.stride))

    def _flat_tile(self, pixels: int) -> Tile:
        taps = (
            Tap(x * self._depth, (0 <= x < self._input_width,) * pixels)
            for x in self._columns.taps(0)
        )
        return self._with_taps(tuple(taps))

    def _with_taps(self, taps: tuple[Tap, ...]) -> Tile:
        return Tile(
            self._taps_y, taps, self._depth, self._spacing.pitch, self._constants.input_zero_point
        )

    def _shape(self, pixels: int) -> Matmul:
        return Matmul(pixels, self._pairs, self._channels, self._requantizer)
