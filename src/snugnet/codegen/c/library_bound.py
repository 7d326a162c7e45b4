"""An upper estimate of the flash that code pulls in from the C library and the compiler's own."""

from collections.abc import Iterable

from snugnet.codegen.stack import ANGLE_FUNCTIONS
from snugnet.ir.expr import Binary, Cast, Expr
from snugnet.ir.function import Function
from snugnet.ir.types import FLOAT32, FLOAT64, DType
from snugnet.ir.visit import walk
from snugnet.targets.platform import CodeCosts

_SOFT_FLOAT_SHARES = {"add": 0.44, "multiply": 0.17, "divide": 0.17, "compare and convert": 0.22}
_FLOAT_ROUTINES = {"+": "add", "-": "add", "*": "multiply", "/": "divide"}
_DIVISIONS = ("/", "//", "%")
_DOUBLES, _LONG_DIVISION = 8192, 2048

_SMALL_FUNCTIONS = frozenset(f"{x}f" for x in ("sqrt", "floor", "ceil", "rint", "round", "trunc"))
_SMALL_FUNCTION, _MATH_FUNCTION, _ANGLE_REDUCTION = 400, 3072, 4096
"""Bytes in single precision. Double takes twice as many."""


def library_parts(functions: Iterable[Function], costs: CodeCosts) -> dict[str, int]:
    """The bytes of each group of routines that the functions' own bodies may call."""
    soft = {name: round(share * costs.soft_floats) for name, share in _SOFT_FLOAT_SHARES.items()}
    parts: dict[str, int] = {}
    for function in functions:
        if function.header == "math.h" and function.name != "fabsf":
            parts |= {function.name: _math_function(function), **soft}
            if function.name in ANGLE_FUNCTIONS:
                parts["angles"] = _ANGLE_REDUCTION * (2 if function.result == FLOAT64 else 1)

        for node in walk(*function.body):
            if not isinstance(node, Binary | Cast):
                continue
            types, symbol = _scalar_types(node), getattr(node, "symbol", "")
            is_long = any(each.bits == 64 for each in types)
            if FLOAT64 in types or (FLOAT32 in types and is_long):
                parts["doubles"] = _DOUBLES
            if FLOAT32 in types:
                routine = _FLOAT_ROUTINES.get(symbol, "compare and convert")
                parts[routine] = soft[routine]
            elif symbol in _DIVISIONS:
                size = _LONG_DIVISION if is_long else costs.soft_division
                parts["long division" if is_long else "division"] = size
    return parts


def _math_function(function: Function) -> int:
    if function.name in _SMALL_FUNCTIONS:
        return _SMALL_FUNCTION
    return _MATH_FUNCTION * (2 if function.result == FLOAT64 else 1)


def _scalar_types(node: Expr) -> set[DType]:
    values = (each for each in (node, *node.children()) if isinstance(each, Expr))
    return {each.type.scalar for each in values if isinstance(each.type, DType)}
