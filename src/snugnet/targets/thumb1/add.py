"""Int8 addition and subtraction, with both inputs' scalings looked up.

The constants are the output's multiplier and shift, then both terms for each value of a byte.
"""

from functools import lru_cache

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32
from snugnet.ops.add import output_factor, term_on_common_scale
from snugnet.ops.fixed_point import Scaling
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.linear_add import int8_addition
from snugnet.targets.thumb1.assembler import LOW, Routine
from snugnet.targets.thumb1.requantize import Requantizer, Scale

_FEWEST_ELEMENTS = 512
"""Fewer do not repay two kilobytes of tables."""
_INSTRUCTIONS_PER_ROW, _INSTRUCTIONS_PER_ELEMENT = 35, 38


def offer_add(node: Node) -> Kernel | None:
    operator, output = int8_addition(node), node.output
    if operator is None or output.count < _FEWEST_ELEMENTS:
        return None
    scaling = Scaling.nearest(output_factor(node))
    if scaling.shift < 1:
        return None

    def write(frame: RowFrame) -> None:
        b, sign = frame.builder, -1 if operator.subtracts else 1
        terms = [
            (term_on_common_scale(node, 0, stored), sign * term_on_common_scale(node, 1, stored))
            for stored in (*range(128), *range(-128, 0))
        ]
        table = b.constant("terms", np.array([(scaling.multiplier, scaling.shift), *terms], "i4"))
        requantizer = Requantizer(output.zero_point, *operator.clamp.stored_bounds(output))
        with b.serial("row", frame.count) as row:
            b.call(
                _adding(output.row_elements, requantizer),
                frame.output.address((row, 0)),
                frame.row_pointer(0, 0, row),
                frame.row_pointer(1, 0, row),
                table.data,
            )

    per_row = _INSTRUCTIONS_PER_ROW + output.row_elements * _INSTRUCTIONS_PER_ELEMENT
    return Kernel("thumb", write, lambda rows: rows * per_row)


@lru_cache(maxsize=64)
def _adding(length: int, requantizer: Requantizer) -> Function:
    """The function `(output, first, second, table)`."""
    b, native = Builder(), _assemble(length, requantizer)
    with b.function("sum_terms", summary=f"Add {length} pairs of bytes.", natives=[native]):
        output = b.output("output", INT8, (length,))
        inputs = [b.input(name, INT8, (length,)) for name in ("first", "second")]
        table = b.input("table", INT32, (257, 2))
        with b.serial("i", length) as i:
            first, second = (
                table[(row[i].cast(INT32) & 0xFF) + 1, side] for side, row in enumerate(inputs)
            )
            b.store(output, i, requantizer.define(first + second, table[0, 0], table[0, 1]))
    return b.result


def _assemble(length: int, requantizer: Requantizer) -> Native:
    asm = Routine()
    value, index, spare, table, lower, upper, shift, half = LOW
    scale = Scale(lower, upper, shift, half, spare)
    ends = output_end, *input_ends = asm.take_high(3)

    asm.set(half, length)
    for end, start in zip(ends, LOW, strict=False):
        asm.move(end, start)
        asm.add(end, half)
    scale.load(asm, table, 0)
    asm.set(index, -length)

    with asm.repeat_until_equal():
        for side, (term, end) in enumerate(zip((value, spare), input_ends, strict=True)):
            asm.move(term, end)
            asm.load_unsigned_byte(term, term, index)
            asm.shift_left(term, term, 3)
            asm.add(term, table)
            asm.load(term, term, 8 + 4 * side)
        asm.add(value, spare)
        requantizer.assemble(asm, value, scale)
        asm.move(spare, output_end)
        asm.store_byte(value, spare, index)
        asm.add(index, 1)
    return asm.finish()
