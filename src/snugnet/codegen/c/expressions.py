"""Print expressions as C, with the parentheses that precedence or `-Wall` asks for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from snugnet.codegen.c.macros import Macros
from snugnet.codegen.c.other_core import HandOver
from snugnet.codegen.c.spelling import TypeNames, literal
from snugnet.codegen.c.threads import ThreadIndex
from snugnet.codegen.c.vector_forms import native_form
from snugnet.codegen.names import NamedNumber
from snugnet.ir import intrinsics
from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import (
    COMPARISONS,
    AccessPointer,
    Address,
    Advance,
    Binary,
    Broadcast,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Ramp,
    Select,
    Var,
    converted,
    known_value,
)
from snugnet.ir.float16 import through_float32
from snugnet.ir.float_intrinsics import float_constant
from snugnet.ir.function import Function
from snugnet.ir.types import BOOL, FLOAT32, INT64, DType, Pointer
from snugnet.ir.visit import reads_memory
from snugnet.support.errors import InternalError

INDENT = "    "
LONGEST_LINE = 84
"""The characters that a statement may have on one line, without its indentation."""

_HELPERS = {
    "min": intrinsics.minimum_of,
    "max": intrinsics.maximum_of,
    "//": intrinsics.floor_quotient_of,
    "%": intrinsics.floor_remainder_of,
}
_ARITHMETIC = {"+": 1, "-": 1, "*": 2, "/": 2, "%": 2}
_LOGICAL = {"&": "&&", "|": "||"}

_Printed = tuple[str, str | None]
"""An expression's text, and its outermost operator if that binds less tightly than a cast."""


class Unit(Protocol):
    """The file being printed."""

    types: TypeNames
    macros: Macros
    prefix: str
    threads: Mapping[str, ThreadIndex]

    def function_name(self, function: Function) -> str: ...

    def hand_over(self, share: Function) -> HandOver: ...

    def has_native(self, function: Function) -> bool: ...

    def include(self, header: str) -> None: ...


class CExpressionPrinter:
    def __init__(self, unit: Unit, names: dict[Var, str]) -> None:
        self._unit = unit
        self.names = names
        self.scalars: set[Var] = set()
        """The buffers that are plain C variables."""
        self.read: set[Var] = set()
        """The variables that have been read, directly or through a load."""

    def __call__(self, value: Expr) -> str:
        return self._print(value)[0]

    def in_lines(self, value: Expr) -> str:
        """The same text, but a long choice between two values takes three lines."""
        text = self(value)
        if len(text) > LONGEST_LINE and isinstance(value, Select) and value.condition.type == BOOL:
            return f"\n{INDENT}".join(self._choice(value))
        return text

    def call(self, function: Function, arguments: Sequence[Expr]) -> str:
        """A native gets its literals as they are, so that the C compiler can fold them into it."""
        spell = self._argument_of_native if self._unit.has_native(function) else self
        return f"{self._unit.function_name(function)}({', '.join(map(spell, arguments))})"

    def _argument_of_native(self, value: Expr) -> str:
        if isinstance(value, Const) and value.dtype == FLOAT32:
            return self._literal(value)
        return self(value)

    def spread(self, buffer: Buffer, indices: Sequence[Expr]) -> tuple[int, list[Expr]] | None:
        """For a vector of elements that are not adjacent: their count, address and stride."""
        if buffer.has_adjacent_lanes or not isinstance(indices[-1], Ramp):
            return None
        first = buffer.address([*indices[:-1], indices[-1].start])
        return indices[-1].dtype.lanes, [first, converted(buffer.strides[-1], INT64)]

    def element(self, buffer: Buffer, indices: Sequence[Expr]) -> str:
        """The lvalue of an element, or of a vector of them."""
        if buffer.data in self.scalars:
            return self.names[buffer.data]

        scalar = f"{self.names[buffer.data]}[{self(buffer.flat_offset(indices))}]"
        accessed = buffer.type_at(indices)
        if accessed == buffer.element:
            return scalar
        return f"*({self._unit.types.value(replace(buffer.pointer, element=accessed))})&{scalar}"

    def _print(self, value: Expr) -> _Printed:
        if form := native_form(value, self._unit.has_native):
            return self.call(*form), None
        if (wider := through_float32(value)) is not None:
            return self._print(wider)
        match value:
            case NamedNumber():
                return self._unit.macros.name(value), None
            case Var():
                self.read.add(value)
                return "&" * (value in self.scalars) + self.names[value], None
            case Const():
                return self._constant(value), None
            case Load():
                return self._load(value), None
            case Address(buffer=buffer):
                self.read.add(buffer.data)
                if known_value(offset := buffer.flat_offset(value.indices)) == 0:
                    return self._print(buffer.data)
                return f"&{self._inside(buffer.data)}[{self(offset)}]", None
            case AccessPointer():
                return self._print(Cast(value.type, value.data).advanced(value.offset))
            case Ramp():
                return self.call(intrinsics.ramp_of(value.dtype), [value.start]), None
            case Advance(pointer=pointer, elements=elements):
                distance = self._inside(elements, "+", is_right=True)
                return f"{self._inside(pointer, '+')} + {distance}", "+"
            case Call():
                return self.call(value.function, value.arguments), None
            case Broadcast():
                return self.call(intrinsics.broadcast_to(value.dtype), [value.value]), None
            case Cast():
                return self._cast(value), None
            case Select(condition=condition) if condition.dtype.lanes > 1:
                sides = [value.if_true, value.if_false, condition]
                return self.call(intrinsics.blend(value.dtype), sides), None
            case Select():
                return " ".join(self._choice(value)), "?"
            case Binary():
                return self._binary(value)
        raise InternalError(f"the C printer met an unknown {type(value).__name__}")

    def _constant(self, constant: Const) -> str:
        if constant.dtype == FLOAT32 and self._unit.has_native(float_constant()):
            return self.call(float_constant(), [constant])
        return self._literal(constant)

    def _literal(self, constant: Const) -> str:
        if not math.isfinite(constant.value):
            self._unit.include("math.h")
        return literal(constant)

    def _load(self, load: Load) -> str:
        self.read.add(load.buffer.data)
        spread = self.spread(load.buffer, load.indices)
        if spread is None:
            return self.element(load.buffer, load.indices)
        return self.call(intrinsics.gather(load.buffer.pointer, spread[0]), spread[1])

    def _choice(self, value: Select) -> list[str]:
        condition = self._inside(value.condition)
        return [condition, f"? {self._side(value.if_true)}", f": {self._side(value.if_false)}"]

    def _side(self, value: Expr) -> str:
        # GCC will not choose between a vector type and its twin that may alias.
        may_be_twin = isinstance(value, Load | Binary) and reads_memory(value)
        if may_be_twin and isinstance(value.type, DType) and value.type.lanes > 1:
            return self.call(intrinsics.identity_of(value.type), [value])
        return self._inside(value)

    def _cast(self, cast: Cast) -> str:
        if isinstance(cast.type, Pointer) or cast.type.lanes == 1:
            return f"({self._unit.types.value(cast.type)}){self._inside(cast.value)}"
        return self.call(intrinsics.conversion(cast.value.dtype, cast.dtype), [cast.value])

    def _binary(self, value: Binary) -> _Printed:
        symbol, dtype = value.symbol, value.left.dtype
        if dtype.kind == "uint" and symbol in ("//", "%"):
            symbol = symbol[0]
        elif symbol in COMPARISONS and dtype.lanes > 1:
            return self.call(intrinsics.comparison(symbol, dtype), [value.left, value.right]), None
        elif symbol in _HELPERS:
            return self.call(_HELPERS[symbol](dtype), [value.left, value.right]), None
        if dtype == BOOL:
            symbol = _LOGICAL.get(symbol, symbol)

        # GCC and Clang spread a scalar on the right by themselves, and shift faster by one.
        right = value.right.value if isinstance(value.right, Broadcast) else value.right
        right_text = self._inside(right, symbol, is_right=True)
        name = self._unit.types.value(dtype)
        if right is not value.right and _is_promoted(right):
            right_text = f"({self._unit.types.value(right.type)}){self._inside(right)}"

        if (wide := _wrapping_type(symbol, dtype)) is not None:
            unsigned = self._unit.types.value(wide)
            if right.dtype.lanes > 1:
                right_text = f"({unsigned}){self._inside(right)}"
            elif symbol != "<<":
                right_text = f"({self._unit.types.value(wide.scalar)}){self._inside(right)}"
            return f"({name})(({unsigned}){self._inside(value.left)} {symbol} {right_text})", None

        text = f"{self._inside(value.left, symbol)} {symbol} {right_text}"
        is_promoted = dtype.is_integer and dtype.bits < 32 and dtype.lanes == 1
        if is_promoted and symbol not in COMPARISONS:
            return f"({name})({text})", None
        return text, symbol

    def _inside(self, value: Expr, outer: str | None = None, *, is_right: bool = False) -> str:
        text, inner = self._print(value)
        return text if inner is None or _binds_plainly(inner, outer, is_right) else f"({text})"


def _is_promoted(value: Expr) -> bool:
    """Whether a narrow scalar is printed as an int, which C will not spread over narrow lanes."""
    is_logical = isinstance(value, Binary) and value.type == BOOL
    return is_logical or (isinstance(value, Select) and value.dtype.bits < 32)


def _wrapping_type(symbol: str, dtype: DType) -> DType | None:
    """The unsigned type to compute in, where C would leave a result that must wrap undefined."""
    if symbol == "*" and dtype == DType("uint", 16):
        return DType("uint", 32)  # It would be promoted to a signed int, which it can overflow.
    is_narrow_vector = dtype.bits < 32 and dtype.lanes > 1 and symbol in ("+", "-", "*")
    if dtype.kind == "int" and (symbol == "<<" or is_narrow_vector):
        return DType("uint", dtype.bits, dtype.lanes)
    return None


def _binds_plainly(inner: str, outer: str | None, is_right: bool) -> bool:
    if inner in _ARITHMETIC and outer in _ARITHMETIC:
        return _ARITHMETIC[inner] >= _ARITHMETIC[outer] + is_right
    if inner in _ARITHMETIC:
        return outer in COMPARISONS
    return inner in COMPARISONS and outer in _LOGICAL.values()
