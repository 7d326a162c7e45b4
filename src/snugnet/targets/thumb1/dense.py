"""Int8 layers on one pixel at a time, which read it where it lies and skip its zeros.

A word holds four channels' weights for one input, each plus 128. It is multiplied as it is, and
shifted right by one, two and three bytes. Each of those sums is one channel's plus 256 times the
next sum, so no weight is ever masked out.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT8, UINT32
from snugnet.ops.accumulate import DotRows
from snugnet.ops.convolution import Convolution
from snugnet.ops.filter_arithmetic import requantizer
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.sums import start_sums
from snugnet.targets.thumb1.assembler import LOW, SP, Routine

_QUAD, _BLOCK = 4, 8
_UNROLL = 4
_INSTRUCTIONS_PER_MULTIPLY, _INSTRUCTIONS_PER_INPUT, _INSTRUCTIONS_PER_RESULT = 3.5, 6, 70


def offer_dense(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or operator.groups(node) > 1:
        return None
    if not operator.multiplies_bytes(node) or operator.has_packed_weights:
        return None
    columns = operator.columns
    if operator.rows.size > 1 or columns.is_padded or columns.span > columns.size:
        return None

    constants, (_, _, width, channels) = operator.integer_filter(node), node.output.shape
    filters, pitch = (
        constants.weights.reshape(channels, -1),
        columns.stride * node.inputs[0].shape[3],
    )
    if not constants.fits_shifted(0):
        return None

    def write(frame: RowFrame) -> None:
        b = frame.builder
        weights = b.constant("weights", _pack(filters), _QUAD)
        bias = b.constant("bias", constants.bias.astype(np.int32))
        finish = requantizer(b, constants, operator.clamp, node.output)

        with b.grid(row=frame.count, x=width) as (row, x):

            def store(channel: Expr, products: Expr) -> None:
                total = b.bind("total", products + bias[channel].cast(UINT32))
                b.store(frame.output, (row, x * channels + channel), finish(total, channel))

            inputs = frame.row_pointer(0, 0, row).advanced(x * pitch)
            _multiply(b, inputs, constants.input_zero_point, weights.data, filters.shape, store)

    per_pixel = _instructions(*filters.shape) + channels * _INSTRUCTIONS_PER_RESULT
    return Kernel("thumb-dense", write, lambda rows: rows * width * per_pixel)


def offer_dot_rows(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, DotRows) or not node.reads("int8"):
        return None
    (channels, _, length), zero_point = operator.weights.shape, node.inputs[0].zero_point

    def write(frame: RowFrame) -> None:
        b, packed = frame.builder, [_pack(row) for row in operator.weights.swapaxes(0, 1)]
        unfolded = operator.bias + zero_point * operator.weights.sum(axis=(1, 2), dtype=np.int64)
        weights = b.constant("weights", np.stack(packed), _QUAD)
        bias = b.constant("bias", unfolded.astype(np.int32))
        first = start_sums(frame, lambda channel: bias[channel])

        def add(channel: Expr, products: Expr) -> None:
            b.store(frame.output, (0, channel), frame.output[0, channel].cast(UINT32) + products)

        with b.serial("row", frame.count) as row:
            inputs, filters = frame.row_pointer(0, 0, row), weights.address((first + row, 0))
            _multiply(b, inputs, zero_point, filters, (channels, length), add)

    return Kernel("thumb-dense", write, lambda rows: rows * _instructions(channels, length))


def _instructions(channels: int, length: int) -> float:
    padded = channels + -channels % _QUAD
    return length * (padded * _INSTRUCTIONS_PER_MULTIPLY + _INSTRUCTIONS_PER_INPUT)


def _pack(weights: NDArray[np.int8]) -> NDArray[np.uint8]:
    """From [channel, input] to blocks of [input, channel]. The last block may be a word wide."""
    padded = np.pad(weights.astype(np.int32), ((0, -len(weights) % _QUAD), (0, 0))) + 128
    blocks = np.split(padded, range(_BLOCK, len(padded), _BLOCK))
    return np.concatenate([block.T.reshape(-1) for block in blocks]).astype(np.uint8)


def _multiply(
    b: Builder,
    inputs: Expr,
    zero_point: int,
    weights: Expr,
    shape: tuple[int, ...],
    use: Callable[[Expr, Expr], None],
) -> None:
    """Pass each channel to `use`, with its sum of `weight * (input - zero point)` as a uint32."""
    channels, length = shape
    values = b.view("values", inputs, (length,))
    excess = b.variable("excess", -zero_point * length % 2**32, UINT32)
    with b.serial("i", length) as i:
        b.assign(excess, excess.value + values[i].cast(INT32).cast(UINT32))

    sums = b.local("sums", UINT32, (_BLOCK,))
    full, rest = divmod(channels, _BLOCK)
    for start, blocks, size in ((0, full, _BLOCK), (channels - rest, 1, rest)):
        if blocks and size:
            summing = _summing(length, size + -size % _QUAD, zero_point)
            with b.serial("block", blocks) as block:
                first = b.bind("channels_done", block * _BLOCK + start)
                b.call(summing, sums.data, values.data, weights.advanced(first * length))
                with b.serial("lane", size) as lane:
                    use(first + lane, sums[lane] - (excess.value << 7))


@lru_cache(maxsize=64)
def _summing(length: int, channels: int, zero_point: int) -> Function:
    """The function `(sums, inputs, weights)`."""
    b, summary = Builder(), f"Sum {length} products for each of {channels} channels."
    native = _assemble(length, channels, zero_point)
    with b.function("sum_products", summary=summary, natives=[native]):
        sums = b.output("sums", UINT32, (channels,))
        inputs = b.input("inputs", INT8, (length,))
        weights = b.input("weights", UINT8, (length, channels))
        with b.serial("channel", channels) as channel:
            total = b.variable("total", 0, UINT32)
            with b.serial("i", length) as i:
                product = (inputs[i].cast(INT32) - zero_point) * weights[i, channel].cast(INT32)
                b.assign(total, total.value + product.cast(UINT32))
            b.store(sums, channel, total.value)
    return b.result


def _assemble(length: int, channels: int, zero_point: int) -> Native:
    asm = Routine()
    spare, inputs_end, weights, index, value, word, *low = LOW
    totals = [*low, *asm.take_high(channels - len(low))]
    sums_slot = asm.save(spare)

    def add_products(count: int) -> None:
        for step in range(count):
            asm.load_signed_byte(value, inputs_end, index)
            if zero_point:
                asm.add(value, -zero_point)
            else:
                asm.compare(value, 0)
            with asm.skip_if("eq"):
                for first in range(0, channels, _QUAD):
                    asm.load(word, weights, step * channels + first)
                    for lane in reversed(range(_QUAD)):
                        shifted = spare if lane else word
                        if lane:
                            asm.shift_right(shifted, word, 8 * lane, signed=False)
                        asm.multiply(shifted, value)
                        asm.add(totals[first + lane], shifted)
            asm.add(weights, count * channels if step == count - 1 else 0)
            asm.add(index, 1)

    asm.set(spare, 0)
    for total in totals:
        asm.move(total, spare)
    asm.advance(inputs_end, length, spare)
    asm.set(index, -length)
    add_products(length % _UNROLL)
    if length >= _UNROLL:
        with asm.repeat_until_equal():
            add_products(_UNROLL)

    asm.load(weights, SP, sums_slot)
    for channel, total in enumerate(totals):
        asm.move(value, total)
        if (channel + 1) % _QUAD:
            asm.move(spare, totals[channel + 1])
            asm.shift_left(spare, spare, 8)
            asm.subtract(value, spare)
        asm.store(value, weights, 4 * channel)
    return asm.finish()
