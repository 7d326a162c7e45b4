"""Int8 addition of tensors of one shape, four elements at a time."""

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32
from snugnet.ops.add import FRACTION_BITS, Add, common_scale, output_factor
from snugnet.ops.fixed_point import Scaling
from snugnet.targets.cortex_m.assembler import Register
from snugnet.targets.helium.assembler import Vector, VectorRoutine
from snugnet.targets.helium.requantize import QUAD, Narrowing
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.linear_add import int8_addition

_HALF = Scaling(2**30, 0)
_INSTRUCTIONS_PER_ELEMENT, _INSTRUCTIONS_PER_CALL = 4.5, 35


def offer_add(node: Node) -> Kernel | None:
    operator, output = int8_addition(node), node.output
    if operator is None or operator.subtracts:
        return None
    if Scaling.nearest(output_factor(node)).shift < 0:
        return None

    def write(frame: RowFrame) -> None:
        inputs = (frame.row_pointer(operand, 0, 0) for operand in range(2))
        count = frame.count * output.row_elements
        frame.builder.call(_adding(node, operator), count, frame.output.data, *inputs)

    per_row = _INSTRUCTIONS_PER_ELEMENT * output.row_elements
    return Kernel("helium", write, lambda rows: _INSTRUCTIONS_PER_CALL + rows * per_row)


def _adding(node: Node, operator: Add) -> Function:
    b, natives = Builder(), [_assemble(node, operator)]
    with b.function("add_elements", summary="Add at least one pair of values.", natives=natives):
        count = b.parameter("count", INT32)
        output = b.output("output", INT8, (count,))
        inputs = [b.input(name, INT8, output.shape) for name in ("first", "second")]
        with b.serial("i", count) as i:
            b.store(output, i, operator.apply(b, node, [values[i] for values in inputs]))
    return b.result


def _assemble(node: Node, operator: Add) -> Native:
    asm = VectorRoutine(registers=10, vectors=5)
    count, output, first, second, *free = asm.registers
    total, term, spare, *factors = asm.vectors
    narrowing = Narrowing(node.output.zero_point, *operator.clamp.stored_bounds(node.output))

    def holding(value: int) -> Register:
        asm.set(free[-1], value)
        return free.pop()

    def scale(value: Vector, by: Register, shift: int, rounds_negatives: bool = True) -> None:
        asm.apply("qrdmulh", value, value, by)
        if shift and rounds_negatives:
            asm.signs(spare, value)
            asm.apply("add", value, value, spare)
        if shift:
            asm.shift_right_rounding(value, shift)

    # The input with the larger scale is halved, which its left shift does for nothing.
    scalings = [Scaling.nearest(tensor.scale / common_scale(node)) for tensor in node.inputs]
    offsets = []
    for tensor, scaling, factor in zip(node.inputs, scalings, factors, strict=True):
        unit = 1 << (FRACTION_BITS["int8"] - (scaling == _HALF))
        asm.set(free[0], unit)
        asm.broadcast(factor, free[0])
        offsets.append(holding(-tensor.zero_point * unit))

    scalings.append(Scaling.nearest(output_factor(node)))
    multipliers = [holding(scaling.multiplier) for scaling in scalings]
    zero_point = holding(narrowing.zero_point & 0xFFFF)

    with asm.loop_over_lanes(count, 32):
        for operand, (value, source) in enumerate(((total, first), (term, second))):
            asm.load_vector(value, source, step=QUAD, lanes=32)
            asm.multiply_and_offset(value, factors[operand], offsets[operand])
            if scalings[operand] != _HALF:
                scale(value, multipliers[operand], scalings[operand].shift)
        asm.apply("add", total, total, term)
        scale(total, multipliers[2], scalings[2].shift, narrowing.low < narrowing.zero_point)
        narrowing.assemble(asm, [total], zero_point, spare)
        asm.store_vector(total, output, step=QUAD, lanes=32)
    return asm.finish()
