"""The functions of the C library's `math.h`."""

from functools import cache

from snugnet.ir.expr import Expr, Operand, Var, as_expr
from snugnet.ir.function import Function
from snugnet.ir.types import FLOAT16, FLOAT32, FLOAT64, DType, IRError, expect
from snugnet.support.text import quoted

_OF_ONE = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor log log10
    log1p log2 nearbyint rint round sin sinh sqrt tan tanh trunc
"""
_OF_TWO = "atan2 copysign fmax fmin fmod hypot pow"
ARITIES = dict.fromkeys(_OF_ONE.split(), 1) | dict.fromkeys(_OF_TWO.split(), 2)


def libm(name: str, *arguments: Operand) -> Expr:
    """Call a function such as "exp" or "pow", in the arguments' type. Float16 goes via float32."""
    if expect.text("a function's name", name) not in ARITIES:
        raise IRError(f"{quoted(name)} is not one of {', '.join(sorted(ARITIES))}")
    dtype = next((value.dtype for value in arguments if isinstance(value, Expr)), FLOAT32)
    if dtype not in (FLOAT16, FLOAT32, FLOAT64):
        raise IRError(f"{name} takes float16, float32 or float64, not {dtype}")
    if dtype == FLOAT16:
        halves = (as_expr(value, dtype) for value in arguments)
        return libm(name, *(x.cast(FLOAT32) if x.type == dtype else x for x in halves)).cast(dtype)
    return _declaration(name, dtype)(*(as_expr(value, dtype) for value in arguments))


@cache
def _declaration(name: str, dtype: DType) -> Function:
    parameters = tuple(Var(dtype, letter) for letter in "xy"[: ARITIES[name]])
    symbol = f"{name}f" if dtype == FLOAT32 else name
    return Function(symbol, parameters, (), dtype, "external", header="math.h")
