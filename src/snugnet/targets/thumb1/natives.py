"""Fixed-point products from 16-bit halves, where C would call the library's 64-bit multiply."""

from snugnet.ir.function import Native

_LACKS_LONG_MULTIPLY = "defined(__thumb__) && !defined(__thumb2__)"


def _upper_half(a: str, b: str, rounding: str) -> tuple[str, ...]:
    """Declares `upper` and `middle`: bits 32 and 16 up of `a * b + (rounding << 16)`."""
    return (
        f"const int32_t a_high = {a} >> 16, a_low = {a} & 0xFFFF;",
        f"const int32_t b_high = {b} >> 16, b_low = {b} & 0xFFFF;",
        "const uint32_t lowest = (uint32_t)a_low * (uint32_t)b_low;",
        "const int32_t partial = a_high * b_low + (int32_t)(lowest >> 16);",
        f"const int32_t carry = (partial & 0xFFFF) + {rounding};",
        "const int32_t middle = a_low * b_high + (carry & 0xFFFF);",
        "const int32_t upper = a_high * b_high + (partial >> 16) + (carry >> 16) + (middle >> 16);",
    )


_HIGH_PRODUCT = (*_upper_half("a", "b", "0x8000"), "return upper;")

_RESCALE = (
    "const int32_t right = shift > 0 ? shift : 0;",
    "const int32_t shifted = (int32_t)((uint32_t)value << (right - shift));",
    *_upper_half("shifted", "multiplier", "0x4000"),
    "const int32_t product = (int32_t)((uint32_t)upper << 1 | ((uint32_t)middle >> 15 & 1));",
    "const int32_t mask = INT32_MAX >> (31 - right);",
    "return (product >> right) + ((product & mask) > (mask >> 1) - (product >> 31));",
)

NATIVES = {
    "high_product_int32": (Native(_LACKS_LONG_MULTIPLY, _HIGH_PRODUCT),),
    "rescale": (Native(_LACKS_LONG_MULTIPLY, _RESCALE),),
}
