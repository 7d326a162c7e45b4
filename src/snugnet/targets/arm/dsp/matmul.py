"""The function that gives every output channel of a tile, and what it means in the IR."""

from collections.abc import Sequence
from functools import lru_cache

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr
from snugnet.ir.function import Function
from snugnet.ir.types import INT8, INT16, INT32, INT64, UINT32, Pointer
from snugnet.support.text import counted
from snugnet.targets.arm.dsp.assembler import for_any_alignment
from snugnet.targets.arm.dsp.matmul_assembly import MatmulAssembly
from snugnet.targets.arm.dsp.matmul_layout import (
    MERGE_SHIFT,
    NIBBLE_BITS,
    SLIDING_TAPS,
    MatmulLayout,
    WeightForm,
)


@lru_cache(maxsize=256)
def multiplication(shape: MatmulLayout, is_aligned: bool) -> Function:
    """The function `(output, constants, inputs, weights)`, and then any sizes that it takes."""
    b, element = Builder(), shape.element
    tile = counted(shape.pixels, "pixel")
    if not shape.takes_sizes:
        tile = f"{shape.channels} channels of {tile}, from {2 * shape.pairs} inputs each"
    summary = f"GEMM: {'accumulators' if element == INT32 else 'requantized outputs'} for {tile}."
    natives = for_any_alignment(
        lambda is_piecewise: MatmulAssembly(shape, is_piecewise, is_aligned).native(),
        is_aligned=is_aligned,
    )

    with b.function("matmul_tile", summary=summary, natives=natives):
        types = {
            "constants": INT32,
            "inputs": INT8 if shape.reads_bytes else INT16,
            "weights": INT32,
        }
        first = b.parameter("output", Pointer(element))
        pointers = [b.parameter(name, Pointer(type, True)) for name, type in types.items()]
        channels, pairs = as_expr(shape.channels), as_expr(shape.pairs)
        if shape.takes_sizes:
            channels, passes = b.parameter("channels", INT32), b.parameter("passes", INT32)
            pairs = b.bind(
                "pairs", passes * shape.unrolled_pairs + shape.pairs % shape.unrolled_pairs
            )

        output = b.view(
            "results", first, ((shape.pixels - 1) * shape.groups * channels + channels,)
        )
        _define_tile(b, shape, output, pointers, channels, pairs)
    return b.result


def _define_tile(
    b: Builder,
    shape: MatmulLayout,
    output: Buffer,
    pointers: Sequence[Expr],
    channels: Expr,
    pairs: Expr,
) -> None:
    couples = shape.block_size // 2
    blocks = b.bind("blocks", (channels + (shape.block_size - 1)) / shape.block_size)
    words = (pairs + 1) >> 1 if shape.form is WeightForm.NIBBLES else pairs
    scalings = (1 if shape.has_one_scale else blocks) * shape.scaling_words
    if shape.reads_bytes:
        panel: tuple[Operand, ...] = (2 * pairs,)
    else:
        panel = (pairs / SLIDING_TAPS if shape.slides else pairs, shape.input_words[1], 2)

    size = blocks * shape.bias_words + scalings + shape.layer_words
    constants, inputs = b.view("words", pointers[0], (size,)), b.view("panel", pointers[1], panel)
    weights = b.view("all_halves", pointers[2], (blocks, words, couples, 2), INT16)

    with b.grid(block=blocks, couple=couples, pixel=shape.pixels) as (block, couple, pixel):
        biases, scaling = _block_constants(b, shape, constants, block)
        halves = b.view("halves", weights.address((block, 0, 0, 0)), (words, couples, 2))
        totals = _define_sums(b, shape, biases, halves, inputs, pairs, couple, pixel)
        for side, total in enumerate(totals):
            channel = block * shape.block_size + couple * 2 + side
            with b.when(channel < channels):
                first = scaling + couple * shape.couple_words
                value = _define_result(b, shape, constants, first, side, total)
                b.store(output, pixel * shape.groups * channels + channel, value)


def _block_constants(
    b: Builder, shape: MatmulLayout, constants: Buffer, block: Expr
) -> tuple[Buffer, Operand]:
    """A block's biases, and where its scaling starts."""
    if shape.has_one_scale:
        first = block * shape.bias_words + (shape.layer_words + shape.scaling_words)
    else:
        first = block * (shape.bias_words + shape.scaling_words) + shape.layer_words
    biases = b.view("biases", constants.address(first), (shape.bias_words,))
    return biases, shape.layer_words if shape.has_one_scale else first + shape.bias_words


def _define_sums(
    b: Builder,
    shape: MatmulLayout,
    words: Buffer,
    halves: Buffer,
    inputs: Buffer,
    pairs: Expr,
    couple: Expr,
    pixel: Expr,
) -> tuple[Expr, Expr]:
    first = b.variable("first", words[couple * 2], UINT32)
    bias, is_long = words[couple * 2 + 1].cast(UINT32), shape.form is WeightForm.LONG
    if is_long:
        bias = words[couple + shape.block_size].cast(INT64) * 2**32 + bias.cast(INT64)
    second = b.variable("second", bias)
    with b.grid(pair=pairs, half=2) as (pair, half):
        if shape.reads_bytes:
            value = inputs[(pair >> 1) * 4 + (pair & 1) + half * 2]
        elif shape.slides:
            step = b.bind("step", pair / SLIDING_TAPS)
            value = inputs[step, pixel + pair - step * SLIDING_TAPS, half]
        else:
            value = inputs[pair, pixel, half]
        if shape.form is WeightForm.NIBBLES:
            raised = halves[pair >> 1, couple, half].cast(INT32) << (pair & 1) * NIBBLE_BITS
            both = (raised & 0xF0F0).cast(INT16)
        else:
            both = halves[pair, couple, half]
        x, both = b.bind("x", value.cast(INT32)), b.bind("both", both.cast(INT32))
        b.assign(first, first.value + (x * both.cast(INT8).cast(INT32)).cast(UINT32))
        weight = both if shape.shares_halves else both >> 8
        b.assign(second, second.value + (x * weight).cast(bias.dtype))

    if is_long:
        lower = first.value.cast(INT32)
        return lower, ((second.value - lower.cast(INT64)) >> MERGE_SHIFT).cast(INT32)
    upper = second.value - first.value if shape.merged else second.value
    return first.value.cast(INT32), upper.cast(INT32)


def _define_result(
    b: Builder, shape: MatmulLayout, constants: Buffer, first: Expr, side: int, total: Expr
) -> Expr:
    """The couple's words start at `first`."""
    ending, earlier = shape.endings[side], shape.endings[0]
    own = [constants[first + (side * earlier.words + at)] for at in range(ending.words)]
    total = total << ending.shift if ending.shift >= 0 else total >> -ending.shift
    if ending.has_own_shift:
        total <<= own.pop(0)

    kept = [constants[first + at] for at in range(ending.loads, earlier.loads)]
    shared = [constants[at] for at in range(shape.layer_words)]
    return ending.requantizer.define(b, total, [*own, *kept, *shared])
