"""The function that gives every output channel of some tiles, and what it means in the IR."""

from functools import lru_cache

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, select
from snugnet.ir.function import Function
from snugnet.ir.types import INT8, INT32, UINT32
from snugnet.numerics.stored_weights import nibble_of
from snugnet.support.text import counted
from snugnet.targets.arm.helium.assembler import (
    VECTOR_BYTES,
)
from snugnet.targets.arm.helium.matmul_assembly import DotTileAssembly
from snugnet.targets.arm.helium.matmul_layout import SLACK_WORDS, DotTile
from snugnet.targets.arm.helium.requantize import QUAD


@lru_cache(maxsize=256)
def multiplication(shape: DotTile) -> Function:
    """The function `(tiles, inputs, constants, output)`, and then any weights that lie apart."""
    b, requantizer = Builder(), shape.requantizer
    summary = (
        f"GEMM: {'requantized outputs' if requantizer else 'accumulators'} for {shape.channels} "
        f"channels from {shape.depth} inputs, in tiles of {counted(shape.pixels, 'pixel')}."
    )

    with b.function("matmul_tiles", summary=summary, natives=[DotTileAssembly(shape).native()]):
        pixels = b.parameter("tiles", INT32) * shape.pixels
        inputs = b.input("inputs", INT8, ((pixels - 1) * shape.pitch + shape.depth,))
        size = shape.layer_words + shape.words + SLACK_WORDS * (not shape.has_biases)
        constants = b.input("constants", INT32, (size,))
        output = b.output("output", INT8 if requantizer else INT32, (pixels, shape.output_pitch))
        apart = None
        if shape.has_weights_apart:
            apart = b.input("all_weights", INT32, (shape.all_weight_words + SLACK_WORDS,))

        with b.serial("pixel", pixels) as pixel:
            values = b.view("values", inputs.address(pixel * shape.pitch), (shape.depth,))
            results = b.view("results", output.address((pixel, 0)), (shape.channels,))
            first = 0
            for count, lanes in shape.groups:
                with b.grid(group=count, lane=lanes) as (group, lane):
                    start = constants.address(
                        (group + first) * shape.group_words(QUAD) + shape.layer_words
                    )
                    words = b.view("words", start, (shape.group_words(lanes),))
                    channel = (group + first) * QUAD + lane
                    at = shape.has_zero_points + (shape.weight_words(lanes) if apart is None else 0)
                    if apart is not None:
                        start = apart.address((group + first) * shape.weight_words(QUAD))
                    weights = b.view("weights", start, (4 * shape.weight_words(lanes),), INT8)
                    zero_point: Operand = 0
                    if shape.has_zero_points:
                        zero_points = b.view("zero_points", words.address(at - 1), (QUAD,), INT8)
                        zero_point = zero_points[lane].cast(INT32)

                    initial = words[at + lane] if shape.has_biases else results[channel]
                    total = _define_sum(b, shape, values, weights, zero_point, lanes, lane)
                    total += initial.cast(UINT32)
                    if requantizer:
                        scaling = (
                            constants.data if shape.has_one_scale else words.address(at + QUAD)
                        )
                        total = requantizer.define(b, total, scaling, lane)
                    b.store(results, channel, total)
                first += count
    return b.result


def _define_sum(
    b: Builder,
    shape: DotTile,
    values: Buffer,
    weights: Buffer,
    zero_point: Operand,
    lanes: int,
    lane: Expr,
) -> Expr:
    rows, row = shape.weight_rows(lanes), lane >> 1 if shape.has_nibbles else lane
    total, first = b.variable("total", 0, UINT32), shape.first_chunk

    def add(value: Expr, stored: Expr) -> None:
        weight = stored.cast(INT32)
        if shape.has_nibbles:
            weight = select((lane & 1) > 0, nibble_of(stored, True), nibble_of(stored, False))
        weight -= zero_point
        b.assign(total, total.value + (value.cast(INT32) * weight).cast(UINT32))

    with b.serial("i", first) as i:
        add(values[i], weights[row * first + i])
    if shape.chunks > 1:
        with b.grid(chunk=shape.chunks - 1, i=VECTOR_BYTES) as (chunk, i):
            at = (chunk * rows + row) * VECTOR_BYTES + i + rows * first
            add(values[chunk * VECTOR_BYTES + i + first], weights[at])
    return total.value
