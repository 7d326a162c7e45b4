"""The types of IR values: numbers, vectors of numbers, and pointers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from snugnet.ir.span import SourceSpan, caller
from snugnet.support.arguments import Expect
from snugnet.support.errors import InputError
from snugnet.support.text import quoted

Kind = Literal["int", "uint", "float", "bool"]
_NUMPY_KINDS: dict[str, Kind] = {"i": "int", "u": "uint", "f": "float", "b": "bool"}
_SPELLING = re.compile(
    r"(?P<const>const )?(?P<scalar>bool|u?int(?:8|16|32|64)|float(?:16|32|64))"
    r"(?:x(?P<lanes>[1-9][0-9]?))?(?P<star> ?\*)?"
)


class IRError(InputError):
    """A function is ill-formed, or failed as it ran. The message starts with the line at fault."""

    def __init__(self, cause: str, span: SourceSpan | None = None) -> None:
        self.cause, self.span = cause, span or caller()
        super().__init__(cause, self.span)

    def __str__(self) -> str:
        return f"{self.span}: {self.cause}"


expect = Expect(IRError)


@dataclass(frozen=True)
class DType:
    """A number, or a vector of `lanes` numbers."""

    kind: Kind
    bits: int
    lanes: int = 1

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType:
        """For a tensor's elements. Kernels take a float16 as its bits."""
        if dtype == np.float16:
            return UINT16
        return DType(_NUMPY_KINDS[dtype.kind], dtype.itemsize * 8)

    def __str__(self) -> str:
        scalar = "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"
        return scalar if self.lanes == 1 else f"{scalar}x{self.lanes}"

    def with_lanes(self, lanes: int) -> DType:
        return self if lanes == self.lanes else DType(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> DType:
        return self.with_lanes(1)

    @property
    def bytes(self) -> int:
        return self.bits // 8 * self.lanes

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def wraps(self) -> bool:
        """Whether an integer result that does not fit loses its upper bits, or is an error."""
        return self.kind == "uint" or self.bits < 32

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        if self.kind == "int":
            return -(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1
        return 0, 1 if self.kind == "bool" else (1 << self.bits) - 1


@dataclass(frozen=True)
class Pointer:
    """The address of an `element`. One that is not `aligned` may point at any byte."""

    element: Type
    readonly: bool = False
    aligned: bool = True
    scope: str = "global"
    """The kind of memory. On a CPU it decides only where an allocation is placed."""

    def __str__(self) -> str:
        return f"pointer to {'read-only ' if self.readonly else ''}{self.element}"


Type = DType | Pointer
TypeLike = Type | str | np.dtype[Any] | type[np.generic]

BOOL = DType("bool", 8)
INT8 = DType("int", 8)
INT16 = DType("int", 16)
INT32 = DType("int", 32)
INT64 = DType("int", 64)
UINT8 = DType("uint", 8)
UINT16 = DType("uint", 16)
UINT32 = DType("uint", 32)
UINT64 = DType("uint", 64)
FLOAT16 = DType("float", 16)
FLOAT32 = DType("float", 32)
FLOAT64 = DType("float", 64)


def as_type(given: TypeLike) -> Type:
    """A type from a NumPy type, or from a name such as "int8", "float32x4" or "const int8*"."""
    if isinstance(given, DType | Pointer):
        return given

    is_numpy = isinstance(given, type) and issubclass(given, np.generic)
    text = str(np.dtype(given) if is_numpy else given)
    parts = _SPELLING.fullmatch(text)
    if parts is None or (parts["const"] and not parts["star"]):
        raise IRError(
            f"{quoted(text)} is not a type. Use bool, int8 to int64, uint8 to uint64, float16 to "
            "float64, a vector such as float32x4, or a pointer such as const int8*"
        )

    scalar = FLOAT16 if parts["scalar"] == "float16" else DType.of(np.dtype(parts["scalar"]))
    dtype = scalar.with_lanes(check_lanes(int(parts["lanes"] or 1)))
    return Pointer(dtype, readonly=bool(parts["const"])) if parts["star"] else dtype


def as_dtype(given: TypeLike) -> DType:
    dtype = given if isinstance(given, DType) else as_type(given)
    if isinstance(dtype, Pointer):
        raise IRError(f"expected the type of a number, not a {dtype}")
    return dtype


def check_lanes(lanes: int) -> int:
    lanes = expect.whole("a vector's lanes", lanes)
    if lanes < 1 or lanes & (lanes - 1):
        raise IRError(f"a vector's lanes must be a power of two, not {lanes}")
    return lanes


def size_of(type: Type) -> int:
    """The bytes that a value takes; for a pointer, the most on any target."""
    return type.bytes if isinstance(type, DType) else 8
