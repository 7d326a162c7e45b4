"""Copies, and the intrinsics for which C compilers miss Xtensa's instructions."""

from snugnet.ir.function import Native
from snugnet.numerics.rounding import REACH
from snugnet.support.text import counted
from snugnet.targets.xtensa.assembler import XtensaRoutine
from snugnet.targets.xtensa.control import IS_ESP32, AddressRegister

_WORD, _UNROLL_BITS = 4, 3


class _CopyAssembly(XtensaRoutine):
    """The routine `(count, to, from)`."""

    def __init__(self) -> None:
        super().__init__()
        self._count, self._to, self._source = self.take_each("count", "destination", "source")
        self._trips, self._bytes_left = self.take_each("trips", "bytes after the words")
        self._holders = self.take("values", 4)

    def words(self) -> Native:
        self._copy(self._count, _WORD)
        return self.finish()

    def bytes(self) -> Native:
        bits = self._trips
        self.compute("or", bits, self._to, self._source)
        self.extract(bits, bits, 0, 2)
        self.move(self._bytes_left, self._count)
        with self.skip_if("ne", bits):
            self.extract(self._bytes_left, self._count, 0, 2)
            self.shift_right(self._count, self._count, 2, signed=False)
            self._copy(self._count, _WORD)
        self._copy(self._bytes_left, 1)
        return self.finish()

    def _copy(self, count: AddressRegister, size: int) -> None:
        self.shift_right(self._trips, count, _UNROLL_BITS, signed=False)
        self._repeat_copying(2**_UNROLL_BITS, size)
        self.extract(self._trips, count, 0, _UNROLL_BITS)
        self._repeat_copying(1, size)

    def _repeat_copying(self, count: int, size: int) -> None:
        with self.repeat(counted(count * size, "byte"), self._trips, may_skip=True):
            for first in range(0, count, len(self._holders)):
                batch = list(zip(self._holders, range(first, count), strict=False))
                for holder, at in batch:
                    self.load(holder, self._source, at * size, size)
                if first + len(batch) == count:
                    self.advance(self._source, count * size)
                for holder, at in batch:
                    self.store(holder, self._to, at * size, size)
            self.advance(self._to, count * size)


def _instruction(text: str, result: str, *inputs: str) -> str:
    operands = ", ".join(f'"r"({name})' for name in inputs)
    return f'__asm__("{text}" : "=r"({result}) : {operands});'


def _one_instruction(text: str, operand: str, returned: str = "result") -> tuple[Native, ...]:
    lines = ("int32_t result;", _instruction(text, "result", operand), f"return {returned};")
    return (Native(IS_ESP32, lines),)


_HIGH_PRODUCT = (
    "int32_t upper, lower;",
    _instruction("mull %0, %1, %2", "lower", "a", "b"),
    _instruction("mulsh %0, %1, %2", "upper", "a", "b"),
    "return upper - (lower >> 31);",
)

_RESCALE = (
    "const int32_t right = shift > 0 ? shift : 0;",
    "const int32_t shifted = (int32_t)((uint32_t)value << (right - shift));",
    "const int32_t mask = INT32_MAX >> (31 - right);",
    "uint32_t upper, lower;",
    _instruction("mull %0, %1, %2", "lower", "shifted", "multiplier"),
    _instruction("mulsh %0, %1, %2", "upper", "shifted", "multiplier"),
    "const int32_t product = (int32_t)(2 * upper + (((lower >> 30) + 1) >> 1));",
    "return (product >> right) - (((mask >> 1) - (product >> 31) - (product & mask)) >> 31);",
)


def _hidden(name: str) -> str:
    """GCC 8 to 14 can fail, or misuse the bus, where they reload a literal into the FPU."""
    return f'__asm__("" : "+r"({name})); /* GCC may crash if it knows this constant. */'


_ROUNDER = 3 * 2**22
"""A float near this has no bits of fraction, so adding it rounds to even."""


# A division is a call of over 30 instructions, so first comes `x * (1 / scale) + 0.5`, with 14 bits
# of fraction. Within `REACH`, its roundings and the quotient's own add up to under 1/32. So its
# floor is the result, unless it is that near a whole number, as a saturated conversion also is.
_STEPS_UNLESS_NEAR_A_TIE = (
    "if (__builtin_constant_p(scale) && scale > 1e-30f && scale < 1e30f) {",
    "    float reciprocal, sum;",
    "    uint32_t fixed;",
    '    __asm__("wfr %1, %4; const.s %2, 3; madd.s %2, %3, %1; trunc.s %0, %2, 14"',
    '        : "=r"(fixed), "=&f"(reciprocal), "=&f"(sum) : "f"(x), "r"(1 / scale));',
    "    if (__builtin_expect(((fixed + 512) >> 10 & 15) != 0, 1)) return (int32_t)fixed >> 14;",
    "}",
)


def _nearest_steps(operand: str, doublings: int, *finishing: str) -> tuple[Native, ...]:
    """A conversion saturates, so only a NaN needs a comparison."""
    lines = (
        *_STEPS_UNLESS_NEAR_A_TIE,
        f"float steps = x / scale, least = -{REACH}.0f;",
        "int32_t whole;",
        _hidden("least"),
        "if (!(steps > least)) steps = least;",
        f'__asm__("trunc.s %0, %1, {doublings}" : "=r"(whole) : "f"({operand}));',
        *finishing,
    )
    return (Native(IS_ESP32, lines),)


_STEPS_TIES_EVEN = _nearest_steps(
    f"steps + {_ROUNDER}.0f",
    0,
    _instruction("clamps %0, %1, 17", "whole", f"whole - {_ROUNDER}"),
    "return whole;",
)
_STEPS_TIES_AWAY = _nearest_steps(
    "steps",
    1,
    _instruction("clamps %0, %1, 18", "whole", "whole"),
    "return (whole + (whole >> 31) + 1) >> 1;",
)

NATIVES = {
    "copy_words": (_CopyAssembly().words(),),
    "copy_forward": (_CopyAssembly().bytes(),),
    "float_constant": (Native(IS_ESP32, (_hidden("a"), "return a;")),),
    "keep_order": (Native(IS_ESP32, ('__asm__ __volatile__("" ::: "memory");',)),),
    "headroom": _one_instruction("nsau %0, %1", "x", "result - 1"),
    "leading_zeros": _one_instruction("nsau %0, %1", "x"),
    "high_product_int32": (Native(IS_ESP32, _HIGH_PRODUCT),),
    "rescale": (Native(IS_ESP32, _RESCALE),),
    "steps_ties_even_float32": _STEPS_TIES_EVEN,
    "steps_ties_away_float32": _STEPS_TIES_AWAY,
    "saturate_to_int8_int32": _one_instruction("clamps %0, %1, 7", "a", "(int8_t)result"),
    "saturate_to_int16_int32": _one_instruction("clamps %0, %1, 15", "a", "(int16_t)result"),
    "limit_to_int16_int32": _one_instruction("clamps %0, %1, 15", "a"),
}
