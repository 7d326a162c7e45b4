"""Expressions: frozen, typed trees that Python's operators build.

Both operands of an operator have the same type. A Python number takes the type of the other
operand and a scalar is broadcast over the lanes of a vector; nothing else converts without `cast`.
`scalars.py` says exactly what each operator gives.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from snugnet.ir.node import IRNode
from snugnet.ir.scalars import OPERATIONS
from snugnet.ir.span import is_called_by_user
from snugnet.ir.types import (
    BOOL,
    FLOAT32,
    INT32,
    DType,
    IRError,
    Pointer,
    Type,
    TypeLike,
    as_dtype,
    as_type,
    check_lanes,
)
from snugnet.support.defaults import none_is_default

if TYPE_CHECKING:
    from snugnet.ir.buffer import Buffer
    from snugnet.ir.function import Function

COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_REFUSED = {
    "float": frozenset({"//", "%", "<<", ">>", "&", "|", "^"}),
    "bool": frozenset({"+", "-", "*", "/", "//", "%", "<<", ">>", "min", "max"}),
}
_LARGEST_POWER = 64
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def _method(symbol: str, *, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    def apply(self: Expr, other: Operand) -> Expr:
        return binary(symbol, other, self) if reflected else binary(symbol, self, other)

    return apply


class Expr(IRNode):
    """A value that is known when the function runs."""

    type: Type

    __array_ufunc__ = None  # A NumPy number on the left then defers to the operators below.

    @property
    def dtype(self) -> DType:
        """The type of a value that must be a number."""
        if isinstance(self.type, Pointer):
            raise IRError(f"expected a number, but this is a {self.type}")
        return self.type

    def cast(self, dtype: TypeLike) -> Expr:
        """Convert each lane as C does, or view a pointer as another pointer type."""
        if isinstance(self.type, Pointer) and isinstance(wanted := as_type(dtype), Pointer):
            readonly = wanted.readonly or self.type.readonly
            wanted = Pointer(wanted.element, readonly, wanted.aligned, self.type.scope)
            return self if wanted == self.type else Cast(wanted, self)

        dtype = as_dtype(dtype).with_lanes(self.dtype.lanes)
        if dtype == self.type:
            return self
        return binary("!=", self, 0) if dtype.kind == "bool" else Cast(dtype, self)

    def broadcast(self, lanes: int) -> Expr:
        """The vector with this scalar in every lane."""
        if self.dtype.lanes > 1:
            raise IRError(f"only a scalar can be broadcast, not {self.type}")
        return as_expr(self, self.dtype.with_lanes(check_lanes(lanes)))

    def advanced(self, elements: Operand) -> Expr:
        """A pointer moved on by some elements."""
        if not isinstance(self.type, Pointer):
            raise IRError(f"only a pointer can be advanced, not {self.type}")
        distance = as_integer(elements, "a pointer's step")
        return self if known_value(distance) == 0 else Advance(self.type, self, distance)

    def equals(self, other: Operand) -> Expr:
        return binary("==", self, other)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        is_value = _is_comparable(self, other, is_called_by_user())
        return binary("==", self, other) if is_value else NotImplemented  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        is_value = _is_comparable(self, other, is_called_by_user())
        return binary("!=", self, other) if is_value else NotImplemented  # type: ignore[arg-type]

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        match self:
            case Binary(symbol="==" | "!=", left=Var(), right=Var()):
                # The passes find a variable in a list this way, but `if i == j:` asks for values.
                if self.left is self.right or not is_called_by_user():
                    return (self.left is self.right) == (self.symbol == "==")
        raise IRError("an expression has no truth value until it runs; use Builder.when or select")

    def __float__(self) -> NoReturn:
        raise IRError(
            "an expression is no Python number. Use `cast`, `libm` and the Builder's loops"
        )

    __int__ = __index__ = __round__ = __float__

    def __pow__(self, exponent: Operand) -> Expr:
        """A product, so the exponent is a small Python integer."""
        if not (isinstance(exponent, int) and 0 <= exponent <= _LARGEST_POWER):
            raise IRError(
                f'`**` takes an integer from 0 to {_LARGEST_POWER}; use libm("pow", x, y)'
            )
        return math.prod([self] * exponent, start=const(1, self.dtype))

    def __pos__(self) -> Expr:
        return self

    def __neg__(self) -> Expr:
        # 0 - x would lose the sign of a float zero.
        return binary("*", self, -1) if self.dtype.kind == "float" else binary("-", 0, self)

    def __invert__(self) -> Expr:
        return binary("^", self, -1 if self.dtype.kind == "int" else self.dtype.limits[1])

    def __abs__(self) -> Expr:
        if self.dtype.kind == "float":
            return select(self <= 0, 0 - self, self)
        return self if self.dtype.kind == "uint" else maximum(self, -self)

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


class Var(Expr):
    """A named value. Two variables are the same only if they are one object."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise IRError(f"a variable's name must be text, not a {type(self.name).__name__}")

    def children(self) -> list[IRNode]:
        return []


class Const(Expr):
    value: int | float

    def children(self) -> list[IRNode]:
        return []


class Binary(Expr):
    """`symbol` is a Python operator, "min" or "max". On integers, "/" rounds toward zero."""

    symbol: str
    left: Expr
    right: Expr

    def children(self) -> list[IRNode]:
        return [self.left, self.right]

    @property
    def short_circuits(self) -> bool:
        """Whether `right` is evaluated only if `left` does not decide the result."""
        return self.symbol in ("&", "|") and self.type == BOOL


class Select(Expr):
    """Evaluates only the side that the condition picks, or both if the condition is a vector."""

    condition: Expr
    if_true: Expr
    if_false: Expr


class Cast(Expr):
    """Converts a number, or views a pointer as another pointer type."""

    value: Expr


class Broadcast(Expr):
    value: Expr


class Ramp(Expr):
    """Consecutive positions from `start`. As the last index, it loads or stores a vector."""

    start: Expr


class Load(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]

    def children(self) -> list[IRNode]:
        return [self.buffer, *self.indices]


class Address(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]


class Advance(Expr):
    pointer: Expr
    elements: Expr


class AccessPointer(Expr):
    """A pointer, with what its receiver may touch: `extent` elements from `offset` in `data`.

    `offset` and `extent` count the type pointed to. In `mask`, 1 is reading and 2 is writing.
    """

    data: Var
    offset: Expr
    extent: Expr
    mask: int


class Call(Expr):
    function: Function
    arguments: tuple[Expr, ...]


@none_is_default
def var(name: str, dtype: TypeLike = INT32) -> Var:
    """A new variable, such as a size that a buffer's shape leaves to the caller."""
    return Var(as_dtype(dtype), name)


def const(value: int | float, dtype: TypeLike | None = None) -> Expr:
    """A number of some type: by default bool, int32 or float32."""
    if type(value) is int and dtype in (None, INT32) and abs(value) < 2**31:
        return Const(INT32, value)  # Nearly every index and extent, so it is worth a short cut.
    if not isinstance(value, _NUMBERS):
        raise IRError(f"expected a number or an expression, not a {type(value).__name__}")
    dtype = _natural_type(value) if dtype is None else as_dtype(dtype)
    if dtype.lanes > 1:
        return Broadcast(dtype, const(value, dtype.scalar))
    if dtype.kind == "float":
        return Const(dtype, float(np.dtype(str(dtype)).type(value)))

    low, high = dtype.limits
    if not low <= value <= high or value != int(value):
        raise IRError(f"{value} is not a value of {dtype}")
    return Const(dtype, int(value))


def _natural_type(value: object) -> DType:
    if isinstance(value, bool | np.bool_):
        return BOOL
    return FLOAT32 if isinstance(value, float | np.floating) else INT32


def as_expr(value: Operand, like: Type | None = None) -> Expr:
    """Give a Python number the type `like`, and broadcast a scalar over its lanes."""
    if not isinstance(value, Expr):
        return const(value, like if isinstance(like, DType) else None)
    if isinstance(like, DType) and like.lanes > 1 and value.type == like.scalar:
        return Broadcast(like, value)
    return value


def as_integer(value: Operand, what: str, like: Type | None = None) -> Expr:
    value = as_expr(value, None if isinstance(value, float) else like)
    if not isinstance(value.type, DType) or not value.type.is_integer or value.type.lanes > 1:
        raise IRError(f"{what} must be a scalar integer, not {value.type}")
    return value


def as_condition(value: Expr | bool, what: str = "a condition") -> Expr:
    condition = as_expr(value)
    if condition.type != BOOL:
        raise IRError(f"{what} must be bool, not {condition.type}")
    return condition


def converted(value: Expr, dtype: DType) -> Expr:
    """An integer as another integer type. Unlike with `cast`, a constant stays a constant."""
    if value.type is dtype or value.type == dtype:
        return value
    return const(value.value, dtype) if isinstance(value, Const) else value.cast(dtype)


def ramp(start: Operand, lanes: int) -> Expr:
    """The vector start, start + 1, ..."""
    start = as_integer(start, "a ramp's start")
    return start if check_lanes(lanes) == 1 else Ramp(start.dtype.with_lanes(lanes), start)


def binary(symbol: str, left: Operand, right: Operand) -> Expr:
    has_float = isinstance(left, float | np.floating) or isinstance(right, float | np.floating)
    left, right = _unify(left, right, f"'{symbol}'")
    dtype = left.dtype
    if dtype.is_integer:
        if has_float and symbol == "/":
            raise IRError(f"'/' on {dtype} drops the fraction; cast it, or divide by an integer")
        folded = _fold(symbol, left, right)
        if folded is not None:
            return folded
    elif symbol in _REFUSED[dtype.kind]:
        raise IRError(f"'{symbol}' is not defined on {dtype}; cast to another type")
    result = BOOL.with_lanes(dtype.lanes) if symbol in COMPARISONS else dtype
    return Binary(result, symbol, left, right)


def minimum(left: Operand, right: Operand) -> Expr:
    """The lesser, or `left` if either is NaN."""
    return binary("min", left, right)


def maximum(left: Operand, right: Operand) -> Expr:
    """The greater, or `left` if either is NaN."""
    return binary("max", left, right)


def select(condition: Expr | bool, if_true: Operand, if_false: Operand) -> Expr:
    """One of two values. A scalar condition evaluates only the one that it picks."""
    condition = as_expr(condition)
    if_true, if_false = _unify(if_true, if_false, "select")
    if condition.dtype.kind != "bool":
        raise IRError(f"a condition must be bool, not {condition.type}")

    if condition.dtype.lanes > 1:
        vector = if_true.dtype.with_lanes(condition.dtype.lanes)
        if_true, if_false = as_expr(if_true, vector), as_expr(if_false, vector)
        if if_true.type != vector:
            raise IRError(f"{condition.type} cannot choose between two {if_true.type}")
    return Select(if_true.type, condition, if_true, if_false)


def _is_comparable(left: Expr, right: object, is_by_user: bool) -> bool:
    """Whether `==` builds an expression. Python's own plain False would pass for a condition."""
    if isinstance(left, Var) and isinstance(right, Var):
        are_numbers = isinstance(left.type, DType) and isinstance(right.type, DType)
        return are_numbers and (is_by_user or left.type == right.type)
    return isinstance(right, (Expr, *_NUMBERS))


def _unify(left: Operand, right: Operand, what: str) -> tuple[Expr, Expr]:
    if isinstance(left, Expr):
        right = as_expr(right, left.type)
    elif not isinstance(right, Expr) and _natural_type(left) == FLOAT32:
        right = const(right, FLOAT32)
    right = as_expr(right)
    left = as_expr(left, right.type)
    if left.type is not right.type and left.type != right.type:
        raise IRError(f"{what} got {left.type} and {right.type}; cast one of them")
    return left, right


_FOLDED = frozenset({"+", "-", "*", "//", "%", "<<", ">>", "min", "max"})
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "<<": 0, ">>": 0}


def known_value(value: Expr) -> int | float | None:
    """The number in a constant, or in every lane of one."""
    if isinstance(value, Broadcast):
        value = value.value
    return value.value if isinstance(value, Const) else None


def _fold(symbol: str, left: Expr, right: Expr) -> Expr | None:
    """Constant folding and the simplest identities, so that the C stays readable."""
    a, b = known_value(left), known_value(right)
    if b == 0 and symbol in ("/", "//", "%"):
        raise IRError("integer division by zero")
    if b is not None and symbol in ("<<", ">>") and not 0 <= b < left.dtype.bits:
        raise IRError(f"{left.dtype.scalar} cannot be shifted by {b}")
    if a is not None and b is not None and symbol in _FOLDED:
        low, high = left.dtype.limits
        value = OPERATIONS[symbol](a, b)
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
