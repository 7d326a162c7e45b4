"""Expressions: frozen, typed trees that Python's operators build.

Both operands of an operator have the same type. A Python number takes the type of the other
operand and a scalar spreads over the lanes of a vector; nothing else converts without `cast`.
`//` and `%` floor, as in Python. Unsigned arithmetic and `<<` wrap, `>>` keeps the sign, and any
other signed overflow is the author's fault, as in C.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from snugnet.ir.types import BOOL, FLOAT32, INT32, DType, IRError, Pointer, Type

if TYPE_CHECKING:
    from snugnet.ir.buffer import Buffer
    from snugnet.ir.function import Function

COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})


def _method(symbol: str, *, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    def apply(self: Expr, other: Operand) -> Expr:
        return binary(symbol, other, self) if reflected else binary(symbol, self, other)

    return apply


@dataclass(frozen=True, eq=False)
class Expr:
    type: Type

    @property
    def dtype(self) -> DType:
        """The type of a value that must be a number."""
        if isinstance(self.type, Pointer):
            raise IRError(f"expected a number, but this is a {self.type}")
        return self.type

    def cast(self, dtype: DType) -> Expr:
        """Convert each lane as C does."""
        dtype = dtype.with_lanes(self.dtype.lanes)
        return self if dtype == self.type else Cast(dtype, self)

    def advanced(self, elements: Operand) -> Expr:
        """A pointer moved on by some elements."""
        if not isinstance(self.type, Pointer):
            raise IRError(f"only a pointer can be advanced, not {self.type}")
        distance = as_expr(elements)
        return self if known_value(distance) == 0 else Advance(self.type, self, distance)

    def equals(self, other: Operand) -> Expr:
        return binary("==", self, other)

    def __bool__(self) -> bool:
        raise IRError("an expression has no truth value until it runs; use Builder.when or select")

    def __neg__(self) -> Expr:
        return binary("-", 0, self)

    __add__, __radd__ = _method("+"), _method("+", reflected=True)
    __sub__, __rsub__ = _method("-"), _method("-", reflected=True)
    __mul__, __rmul__ = _method("*"), _method("*", reflected=True)
    __truediv__, __rtruediv__ = _method("/"), _method("/", reflected=True)
    __floordiv__, __rfloordiv__ = _method("//"), _method("//", reflected=True)
    __mod__, __rmod__ = _method("%"), _method("%", reflected=True)
    __lshift__, __rlshift__ = _method("<<"), _method("<<", reflected=True)
    __rshift__, __rrshift__ = _method(">>"), _method(">>", reflected=True)
    __and__, __rand__ = _method("&"), _method("&", reflected=True)
    __or__, __ror__ = _method("|"), _method("|", reflected=True)
    __xor__, __rxor__ = _method("^"), _method("^", reflected=True)
    __lt__, __le__ = _method("<"), _method("<=")
    __gt__, __ge__ = _method(">"), _method(">=")


Operand = Expr | int | float


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A named value. Two variables are the same only if they are one object."""

    name: str


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: int | float


@dataclass(frozen=True, eq=False)
class Binary(Expr):
    """`symbol` is a Python operator, "min" or "max". On integers, "/" rounds toward zero."""

    symbol: str
    left: Expr
    right: Expr


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """Evaluates only the side that the condition picks."""

    condition: Expr
    if_true: Expr
    if_false: Expr


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """Converts a number, or views a pointer as another pointer type."""

    value: Expr


@dataclass(frozen=True, eq=False)
class Broadcast(Expr):
    value: Expr


@dataclass(frozen=True, eq=False)
class Ramp(Expr):
    """Consecutive positions from `start`. As the last index, it loads or stores a vector."""

    start: Expr


@dataclass(frozen=True, eq=False)
class Load(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Address(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Advance(Expr):
    pointer: Expr
    elements: Expr


@dataclass(frozen=True, eq=False)
class Call(Expr):
    function: Function
    arguments: tuple[Expr, ...]


def const(value: int | float, dtype: DType | None = None) -> Expr:
    dtype = dtype or (FLOAT32 if isinstance(value, float) else INT32)
    if dtype.lanes > 1:
        return Broadcast(dtype, const(value, dtype.scalar))
    if dtype.kind == "float":
        return Const(dtype, float(np.dtype(str(dtype)).type(value)))

    low, high = dtype.limits
    if value != int(value) or not low <= value <= high:
        raise IRError(f"{value} is not a value of {dtype}")
    return Const(dtype, int(value))


def as_expr(value: Operand, like: Type | None = None) -> Expr:
    """Give a Python number the type `like`, and spread a scalar over its lanes."""
    if not isinstance(value, Expr):
        return const(value, like if isinstance(like, DType) else None)
    if isinstance(like, DType) and like.lanes > 1 and value.type == like.scalar:
        return Broadcast(like, value)
    return value


def ramp(start: Operand, lanes: int) -> Expr:
    start = as_expr(start)
    return start if lanes == 1 else Ramp(start.dtype.with_lanes(lanes), start)


def binary(symbol: str, left: Operand, right: Operand) -> Expr:
    left, right = _unify(left, right, f"'{symbol}'")
    folded = _fold(symbol, left, right) if left.dtype.is_integer else None
    if folded is not None:
        return folded
    dtype = BOOL.with_lanes(left.dtype.lanes) if symbol in COMPARISONS else left.dtype
    return Binary(dtype, symbol, left, right)


def minimum(left: Operand, right: Operand) -> Expr:
    return binary("min", left, right)


def maximum(left: Operand, right: Operand) -> Expr:
    return binary("max", left, right)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    if condition.type != BOOL:
        raise IRError(f"a condition must be bool, not {condition.type}")
    if_true, if_false = _unify(if_true, if_false, "select")
    return Select(if_true.type, condition, if_true, if_false)


def _unify(left: Operand, right: Operand, what: str) -> tuple[Expr, Expr]:
    if isinstance(left, Expr):
        right = as_expr(right, left.type)
    right = as_expr(right)
    left = as_expr(left, right.type)
    if left.type != right.type:
        raise IRError(f"{what} got {left.type} and {right.type}; cast one of them")
    return left, right


_FOLDS: dict[str, Callable[[Any, Any], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "min": min,
    "max": max,
}
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "<<": 0, ">>": 0}


def known_value(value: Expr) -> int | float | None:
    """The number in a constant, or in every lane of one."""
    if isinstance(value, Broadcast):
        value = value.value
    return value.value if isinstance(value, Const) else None


def _fold(symbol: str, left: Expr, right: Expr) -> Expr | None:
    """Do the integer arithmetic that is plain at build time, so that the C stays readable."""
    a, b = known_value(left), known_value(right)
    if b == 0 and symbol in ("/", "//", "%"):
        raise IRError("integer division by zero")
    if a is not None and b is not None and symbol in _FOLDS:
        low, high = left.dtype.limits
        value = _FOLDS[symbol](a, b)
        return const(value, left.dtype) if low <= value <= high else None

    if b is not None and _RIGHT_IDENTITIES.get(symbol) == b:
        return left
    if (symbol, a) in (("+", 0), ("*", 1)):
        return right
    if (symbol == "*" and 0 in (a, b)) or (symbol, b) == ("%", 1):
        return const(0, left.dtype)
    if symbol in ("+", "-") and b is not None and left.dtype.limits[0] < b < 0:
        return binary("-" if symbol == "+" else "+", left, -b)
    return None
