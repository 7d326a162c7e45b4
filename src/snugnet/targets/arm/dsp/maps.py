"""Short forms of addition and multiplication, which end with one saturating shift."""

from collections.abc import Callable
from functools import cache, partial

from snugnet.ir import Builder, Expr, Function
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.function import Native
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT32, DType
from snugnet.kernels.plain.maps import LinearAdd, ShiftingMap, ShortProduct, loaded_constants
from snugnet.numerics.activation import within_narrower
from snugnet.targets.arm.dsp.assembler import HAS_DSP


def one_instruction(
    instruction: str, inputs: str, result: str = "result", guard: str = HAS_DSP
) -> tuple[Native, ...]:
    lines = (
        "int32_t result;",
        f'__asm__("{instruction}" : "=r"(result) : {inputs});',
        f"return {result};",
    )
    return (Native(guard, lines),)


def saturating_natives(guard: str) -> dict[str, tuple[Native, ...]]:
    """The intrinsics that every core with Thumb-2 has an instruction for."""
    native = partial(one_instruction, guard=guard)
    return {
        "headroom": native("clz %0, %1", '"r"(x)', "result - 1"),
        "leading_zeros": native("clz %0, %1", '"r"(x)'),
        "saturate_to_int8_int32": native("ssat %0, #8, %1", '"r"(a)', "(int8_t)result"),
        "limit_to_int16_int32": native("ssat %0, #16, %1", '"r"(a)'),
        "saturate_to_int16_int32": native("ssat %0, #16, %1", '"r"(a)', "(int16_t)result"),
    }


class SaturatingMap(ShiftingMap):
    name, guard = "dsp", HAS_DSP
    most_lines = 12

    def narrowed(self, total: Expr, shift: int, low: int, high: int) -> Expr:
        dtype = self.problem.result
        value = _shift_and_saturate(shift, dtype, self.guard)(total)
        return within_narrower(value, low, high, dtype)


class DspAdd(SaturatingMap, LinearAdd):
    cycles_per_step = 8


class DspProduct(SaturatingMap, ShortProduct):
    cycles_per_step = 10

    def scaler(self, b: Builder, addend: int) -> Callable[[Expr, Expr], tuple[Expr, Expr]]:
        zero_points, (steady, other) = self.product.input_zero_points, self.problem.steadiest_first
        steady_offset, other_offset, multiplier, offset = loaded_constants(
            b,
            steady_offset=-2 * zero_points[steady],
            other_offset=-zero_points[other],
            multiplier=self.product.scaling.multiplier,
            offset=addend,
        )

        def scale(*values: Expr) -> tuple[Expr, Expr]:
            factor = b.bind("factor", values[steady] * 2 + steady_offset)
            start = other_offset * factor
            doubled = b.bind("doubled", _add_product()(values[other], factor, start))
            return _add_high_product()(doubled, multiplier, offset), doubled

        return scale


@cache
def _shift_and_saturate(shift: int, dtype: DType, guard: str) -> Function:
    name, (low, high) = "ssat" if dtype.kind == "int" else "usat", dtype.limits
    natives = one_instruction(f"{name} %0, #8, %1, asr #{shift}", '"r"(a)', guard=guard)
    b = Builder()
    with b.function(f"shift_by_{shift}_to_{dtype}", linkage="inline", natives=natives):
        b.give(minimum(maximum(b.parameter("a", INT32) >> shift, low), high))
    return b.result


@cache
def _add_product() -> Function:
    """As plain C, the compiler would factor out what the addend shares with the product."""
    b, natives = Builder(), one_instruction("mla %0, %1, %2, %3", '"r"(a), "r"(b), "r"(addend)')
    with b.function("add_product", linkage="inline", natives=natives):
        first, second, addend = (b.parameter(name, INT32) for name in ("a", "b", "addend"))
        b.give(first * second + addend)
    return b.result


@cache
def _add_high_product() -> Function:
    b, natives = Builder(), one_instruction("smmlar %0, %1, %2, %3", '"r"(a), "r"(b), "r"(addend)')
    with b.function("add_high_product", linkage="inline", natives=natives):
        first, second, addend = (b.parameter(name, INT32) for name in ("a", "b", "addend"))
        b.give(high_product(first, second) + addend)
    return b.result
