"""The Helium instructions behind the IR's vectors of four 32-bit lanes.

`codegen/c/vector_forms.py` names the loads, the stores, the choices and the scalar operands.
"""

from collections.abc import Iterator

from snugnet.ir.function import Native
from snugnet.ir.intrinsics import COMPARISON_NAMES
from snugnet.numerics.rounding import REACH
from snugnet.targets.arm.helium.assembler import HAS_FLOAT_HELIUM, HAS_HELIUM

LANES = 4
GATHERED_BITS = (2, 4)

Entries = Iterator[tuple[str, tuple[Native, ...]]]

_SUFFIXES = {"int32": "s32", "uint32": "u32", "float32": "f32"}
_SIZE_LETTERS = {"8": "b", "16": "h", "32": "w"}
_CONDITIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_SWAPPED = {"lt": "gt", "le": "ge"}


def _native(name: str, *lines: str) -> Native:
    return Native(HAS_FLOAT_HELIUM if "float" in name else HAS_HELIUM, lines, header="arm_mve.h")


def native_entry(name: str, *lines: str) -> tuple[str, tuple[Native, ...]]:
    return name, (_native(name, *lines),)


def _giving(name: str, result: str, expression: str) -> tuple[str, tuple[Native, ...]]:
    return native_entry(name, f"return (${result}x4){expression};")


def _memory() -> Entries:
    for scalar, suffix in _SUFFIXES.items():
        yield _giving(f"load_{scalar}_as_{scalar}x4", scalar, f"vldrwq_{suffix}(first)")
        yield native_entry(f"store_value_{scalar}x4", f"vstrwq_{suffix}(first, ({scalar}x4_t)a);")

    offsets = "(table, (uint32x4_t)index)"
    yield _giving("look_up_float32_x4", "float32", f"vldrwq_gather_shifted_offset_f32{offsets}")
    yield _giving("look_up_int32_x4", "int32", f"vldrwq_gather_shifted_offset_s32{offsets}")

    for sign, wide in (("", "int32"), ("u", "uint32")):
        for bits in ("8", "16"):
            narrow, size, suffix = f"{sign}int{bits}", _SIZE_LETTERS[bits], _SUFFIXES[wide]
            load = f"vldr{size}q_{suffix}(first)"
            gather = f"vldr{size}q_gather{'_shifted' * (bits == '16')}_offset_{suffix}{offsets}"
            yield _giving(f"load_{narrow}_as_int32x4", "int32", load)
            yield _giving(f"load_{narrow}_as_uint32x4", "uint32", load)
            yield _giving(f"load_{narrow}_as_float32x4", "float32", f"vcvtq_f32_{suffix}({load})")
            yield _giving(f"look_up_{narrow}_x4", "int32", gather)

            store = f"vstr{size}q_{suffix}(first, ({wide}x4_t){{}});"
            for source in ("int32", "uint32"):
                yield native_entry(f"store_to_{narrow}_{source}x4", store.format("a"))

            # Each step saturates into the lower half of its lane, and the store takes only that.
            narrowing = "vqmovunbq" if sign else "vqmovnbq"
            steps = [f"{sign}int16x8_t low = {narrowing}_s32(({sign}int16x8_t)a, (int32x4_t)a);"]
            if bits == "8":
                again = f"vqmovnbq_{suffix[0]}16(({narrow}x16_t)low, low)"
                steps.append(f"low = ({sign}int16x8_t){again};")
            yield native_entry(f"store_saturate_to_{narrow}_int32x4", *steps, store.format("low"))


def _conversions() -> Entries:
    for scalar, suffix in _SUFFIXES.items():
        yield _giving(f"broadcast_{scalar}x4", scalar, f"vdupq_n_{suffix}(a)")
    yield _giving("ramp_int32x4", "int32", "vidupq_n_u32(0, 1) + start")
    yield _giving("to_uint32_int32x4", "uint32", "a")
    yield _giving("to_int32_uint32x4", "int32", "a")
    yield _giving("to_float32_int32x4", "float32", "vcvtq_f32_s32((int32x4_t)a)")
    yield _giving("to_int32_float32x4", "int32", "vcvtq_s32_f32((float32x4_t)a)")


def _arithmetic() -> Entries:
    for scalar in ("int32", "float32"):
        suffix, vector = _SUFFIXES[scalar], f"({scalar}x4_t)"
        for name, operation in (("add", "add"), ("subtract", "sub"), ("multiply", "mul")):
            call = f"v{operation}q_n_{suffix}({vector}"
            yield _giving(f"{name}_{scalar}x4_scalar_b", scalar, f"{call}a, b)")
            if name != "subtract":
                yield _giving(f"{name}_{scalar}x4_scalar_a", scalar, f"{call}b, a)")

        name, operation = f"multiply_add_{scalar}x4", "vmla" if scalar == "int32" else "vfma"
        for single, form, first, second in (
            ("weights", "q", "total", "inputs"),
            ("inputs", "q", "total", "weights"),
            ("total", "sq", "inputs", "weights"),
        ):
            call = f"{operation}{form}_n_{suffix}({vector}{first}, {vector}{second}, {single})"
            yield _giving(f"{name}_scalar_{single}", scalar, call)
    operands = "(float32x4_t)total, (float32x4_t)inputs, (float32x4_t)weights"
    yield _giving("multiply_add_float32x4", "float32", f"vfmaq_f32({operands})")

    pair = "_s32((int32x4_t)a, (int32x4_t)b)"
    yield _giving("minimum_int32x4", "int32", f"vminq{pair}")
    yield _giving("maximum_int32x4", "int32", f"vmaxq{pair}")
    halves = "vqmovnbq_s32((int16x8_t)a, (int32x4_t)a)"
    yield _giving("limit_to_int16_int32x4", "int32", f"vmovlbq_s16({halves})")
    yield _giving("small_product_int32x4", "int32", "vqrdmulhq_n_s32((int32x4_t)value, multiplier)")
    yield _giving("high_product_int32x4", "int32", f"vrmulhq{pair}")
    yield native_entry(
        "four_energies",
        "const int16x8_t bins = vldrhq_s16(spectrum);",
        "const uint32x4_t real = (uint32x4_t)vmullbq_int_s16(bins, bins);",
        "vstrwq_u32(energies, real + (uint32x4_t)vmulltq_int_s16(bins, bins));",
    )


def _floats() -> Entries:
    yield _giving("magnitude_float32x4", "float32", "vabsq_f32((float32x4_t)a)")

    # Helium cannot divide. The bits give a reciprocal within 5%, a cubic Newton step brings that
    # to 2^-13, and the remainder corrects the quotient.
    yield native_entry(
        "quotient_float32x4",
        "const float32x4_t above = (float32x4_t)a, below = (float32x4_t)b;",
        "const float32x4_t guess = (float32x4_t)(0x7EF311C7u - (uint32x4_t)b);",
        "const float32x4_t error = vfmsq_f32(vdupq_n_f32(1.0f), below, guess);",
        "const float32x4_t inverse = vfmaq_f32(guess, guess, vfmaq_f32(error, error, error));",
        "const float32x4_t rough = vmulq_f32(above, inverse);",
        "return ($float32x4)vfmaq_f32(rough, vfmsq_f32(above, below, rough), inverse);",
    )


def _folds() -> Entries:
    floats = "(float32x4_t)a"
    yield _giving("larger_float32x4", "float32", f"vmaxnmq_f32({floats}, (float32x4_t)b)")
    yield native_entry("larger_across_float32x4", f"return vmaxnmvq_f32(a[0], {floats});")
    yield native_entry("add_across_float32x4", "return (a[0] + a[1]) + (a[2] + a[3]);")
    for name in ("larger", "maximum"):
        yield native_entry(f"{name}_across_int32x4", "return vmaxvq_s32(INT32_MIN, (int32x4_t)a);")
    for scalar in ("int32", "uint32"):
        total = f"vaddvq_{_SUFFIXES[scalar]}(({scalar}x4_t)a)"
        yield native_entry(f"add_across_{scalar}x4", f"return {total};")


def _rescaling() -> Entries:
    """VRSHL rounds ties upward, so a negative product first loses one."""
    yield native_entry(
        "rescale_int32x4",
        "const uint32x4_t shifted = (uint32x4_t)value << (shift < 0 ? -shift : 0);",
        "const int32x4_t product = vqrdmulhq_n_s32((int32x4_t)shifted, multiplier);",
        "if (shift <= 0) return ($int32x4)product;",
        "return ($int32x4)vrshlq_n_s32(product + (product >> 31), -shift);",
    )
    yield native_entry(
        "rescale_each_int32x4",
        "const int32x4_t left = -(int32x4_t)shift, right = vminq_s32(left, vdupq_n_s32(0));",
        "const int32x4_t shifted = vshlq_s32((int32x4_t)value, left - right);",
        "const int32x4_t product = vqrdmulhq_s32(shifted, (int32x4_t)multiplier);",
        "return ($int32x4)vrshlq_s32(product + ((product & right) >> 31), right);",
    )


def _quantizing() -> Entries:
    """Helium cannot divide, but a product with the reciprocal, corrected once, is the quotient.

    See Brisebarre, Muller and Raina, IEEE Transactions on Computers 53(8), 2004.
    """
    for name, rounding in (("even", "n"), ("away", "a")):
        yield native_entry(
            f"steps_ties_{name}_float32x4",
            f"const float32x4_t bound = vdupq_n_f32(scale * {REACH}.0f), real = (float32x4_t)x;",
            "const float32x4_t raised = vpselq_f32(real, -bound, vcmpgtq_f32(real, -bound));",
            "const float32x4_t within = vminnmq_f32(raised, bound);",
            "const float32x4_t rough = vmulq_n_f32(within, 1 / scale);",
            "const float32x4_t rest = vfmaq_n_f32(within, rough, -scale);",
            f"return ($int32x4)vcvt{rounding}q_s32_f32(vfmaq_n_f32(rough, rest, 1 / scale));",
        )


def _choice(
    name: str, condition: str, compared: str, chosen: str, operands: tuple[str, str, str, str]
) -> tuple[str, tuple[Native, ...]]:
    """The operands are the two sides of the test, and the values if it holds and if not."""
    left, right, if_true, if_false = operands
    is_scalar, suffix = name.endswith("_scalar_b"), _SUFFIXES[compared]
    if compared == "float32" and condition in _SWAPPED:
        # LT and LE hold for a NaN.
        left, right = (f"vdupq_n_f32({right})" if is_scalar else right), left
        condition, is_scalar = _SWAPPED[condition], False

    second = right if is_scalar else f"({compared}x4_t){right}"
    test = f"vcmp{condition}q{'_n' * is_scalar}_{suffix}(({compared}x4_t){left}, {second})"
    sides = f"({chosen}x4_t){if_true}, ({chosen}x4_t){if_false}"
    intrinsics = _native(name, f"return (${chosen}x4)vpselq_{_SUFFIXES[chosen]}({sides}, {test});")

    # GCC 12 moves each predicate to a core register and back.
    constraint, operand = ("r", "%2") if is_scalar else ("w", "%q2")
    if compared == "int32" and condition in ("eq", "ne"):
        suffix = "i32"
    assembly = (
        f"${chosen}x4 result;",
        f'__asm__("vcmp.{suffix} {condition}, %q1, {operand}\\n\\tvpsel %q0, %q3, %q4"',
        '    : "=w"(result)',
        f'    : "w"({left}), "{constraint}"({right}), "w"({if_true}), "w"({if_false})',
        '    : "p0");',
        "return result;",
    )
    guard = f"{intrinsics.guard} && !defined(__clang__)"
    return name, (Native(guard, assembly, header="arm_mve.h"), intrinsics)


def _choices() -> Entries:
    # VMAXNM and VMINNM would turn a NaN into the other operand.
    yield _choice("minimum_float32x4", "gt", "float32", "float32", ("a", "b", "b", "a"))
    yield _choice("maximum_float32x4", "gt", "float32", "float32", ("b", "a", "b", "a"))

    operands = ("a", "b", "if_true", "if_false")
    for symbol, condition in _CONDITIONS.items():
        for compared in ("int32", "float32"):
            for chosen in _SUFFIXES:
                name = f"{chosen}_if_{COMPARISON_NAMES[symbol]}_{compared}x4"
                yield _choice(name, condition, compared, chosen, operands)
                yield _choice(f"{name}_scalar_b", condition, compared, chosen, operands)


def _palettes() -> Entries:
    """Each byte of indices gets a wider lane, over whose bytes VSLI spreads them."""
    spreading = {
        2: (
            "const uint32x4_t words = vldrbq_u32((const uint8_t *)indices);",
            "const uint16x8_t halves = (uint16x8_t)vsliq_n_u32(words, words, 12);",
        ),
        4: ("const uint16x8_t halves = vldrbq_u16((const uint8_t *)indices);",),
    }
    for bits in GATHERED_BITS:
        yield native_entry(
            f"look_up_16_by_{bits}_bits",
            *spreading[bits],
            f"const uint8x16_t bytes = (uint8x16_t)vsliq_n_u16(halves, halves, {8 - bits});",
            f"const uint8x16_t offsets = vandq_u8(bytes, vdupq_n_u8({2**bits - 1}));",
            "vstrbq_s8(to, vldrbq_gather_offset_s8(table, offsets));",
        )


NATIVES = dict(
    [
        *_memory(),
        *_conversions(),
        *_arithmetic(),
        *_floats(),
        *_folds(),
        *_rescaling(),
        *_quantizing(),
        *_choices(),
        *_palettes(),
        native_entry("keep_order", '__asm__ __volatile__("" ::: "memory");'),
    ]
)
