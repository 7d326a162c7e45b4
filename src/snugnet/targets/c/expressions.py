"""Print expressions as C, with the parentheses that precedence or `-Wall` asks for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from snugnet.errors import InternalError
from snugnet.ir import intrinsics
from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import (
    COMPARISONS,
    Address,
    Advance,
    Binary,
    Broadcast,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Var,
    known_value,
)
from snugnet.ir.function import Function
from snugnet.ir.types import BOOL, DType, Pointer
from snugnet.targets.c.spelling import TypeNames, literal

_HELPERS = {
    "min": intrinsics.minimum_of,
    "max": intrinsics.maximum_of,
    "//": intrinsics.floor_quotient_of,
    "%": intrinsics.floor_remainder_of,
}
_ARITHMETIC = {"+": 1, "-": 1, "*": 2, "/": 2}
_LOGICAL = {"&": "&&", "|": "||"}

_Printed = tuple[str, str | None]
"""An expression's text, and its outermost operator if that binds less tightly than a cast."""


class Unit(Protocol):
    """The file being printed."""

    types: TypeNames

    def function_name(self, function: Function) -> str: ...

    def include(self, header: str) -> None: ...


class ExpressionPrinter:
    def __init__(self, unit: Unit, names: dict[Var, str]) -> None:
        self._unit = unit
        self.names = names
        self.scalars: set[Var] = set()
        """The buffers that are plain C variables."""

    def __call__(self, value: Expr) -> str:
        return self._print(value)[0]

    def call(self, function: Function, arguments: Sequence[Expr]) -> str:
        return f"{self._unit.function_name(function)}({', '.join(map(self, arguments))})"

    def element(self, buffer: Buffer, indices: Sequence[Expr]) -> str:
        """The lvalue of an element, or of a vector of them."""
        if buffer.data in self.scalars:
            return self.names[buffer.data]

        scalar = f"{self.names[buffer.data]}[{self(buffer.offset_of(indices))}]"
        accessed = buffer.type_at(indices)
        if accessed == buffer.element:
            return scalar
        return f"*({self._unit.types.value(replace(buffer.pointer, element=accessed))})&{scalar}"

    def _print(self, value: Expr) -> _Printed:
        match value:
            case Var():
                return self.names[value], None
            case Const():
                if not math.isfinite(value.value):
                    self._unit.include("math.h")
                return literal(value), None
            case Load():
                return self.element(value.buffer, value.indices), None
            case Address():
                if known_value(value.buffer.offset_of(value.indices)) == 0 and value.indices:
                    return self.names[value.buffer.data], None
                return f"&{self.element(value.buffer, value.indices)}", None
            case Advance(pointer=pointer, elements=elements):
                distance = self._inside(elements, "+", is_right=True)
                return f"{self._inside(pointer, '+')} + {distance}", "+"
            case Call():
                return self.call(value.function, value.arguments), None
            case Broadcast():
                return self.call(intrinsics.broadcast_to(value.dtype), [value.value]), None
            case Cast():
                return self._cast(value), None
            case Select():
                parts = (
                    self._inside(part) for part in (value.condition, value.if_true, value.if_false)
                )
                return "{} ? {} : {}".format(*parts), "?"
            case Binary():
                return self._binary(value)
        raise InternalError(f"the C printer met {type(value).__name__} outside an index")

    def _cast(self, cast: Cast) -> str:
        if isinstance(cast.type, Pointer) or cast.type.lanes == 1:
            return f"({self._unit.types.value(cast.type)}){self._inside(cast.value)}"
        return self.call(intrinsics.conversion(cast.value.dtype, cast.dtype), [cast.value])

    def _binary(self, value: Binary) -> _Printed:
        symbol, dtype = value.symbol, value.left.dtype
        if symbol in _HELPERS:
            return self.call(_HELPERS[symbol](dtype), [value.left, value.right]), None
        if dtype == BOOL:
            symbol = _LOGICAL.get(symbol, symbol)

        # GCC and Clang spread a scalar on the right by themselves, and shift faster by one.
        right = value.right.value if isinstance(value.right, Broadcast) else value.right
        right_text = self._inside(right, symbol, is_right=True)
        name = self._unit.types.value(dtype)

        if symbol == "<<" and dtype.kind == "int":
            # Shifting a negative number left is undefined in C.
            unsigned = self._unit.types.value(DType("uint", dtype.bits, dtype.lanes))
            if right.dtype.lanes > 1:
                right_text = f"({unsigned}){self._inside(right)}"
            return f"({name})(({unsigned}){self._inside(value.left)} << {right_text})", None

        text = f"{self._inside(value.left, symbol)} {symbol} {right_text}"
        is_promoted = dtype.is_integer and dtype.bits < 32 and dtype.lanes == 1
        if is_promoted and symbol not in COMPARISONS:
            return f"({name})({text})", None
        return text, symbol

    def _inside(self, value: Expr, outer: str | None = None, *, is_right: bool = False) -> str:
        text, inner = self._print(value)
        return text if inner is None or _binds_plainly(inner, outer, is_right) else f"({text})"


def _binds_plainly(inner: str, outer: str | None, is_right: bool) -> bool:
    if inner in _ARITHMETIC and outer in _ARITHMETIC:
        return _ARITHMETIC[inner] >= _ARITHMETIC[outer] + is_right
    if inner in _ARITHMETIC:
        return outer in COMPARISONS
    return inner in COMPARISONS and outer in _LOGICAL.values()
