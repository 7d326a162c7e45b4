"""The types of IR values: numbers, vectors of numbers, and pointers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from snugnet.errors import SnugnetError

Kind = Literal["int", "uint", "float", "bool"]
_NUMPY_KINDS: dict[str, Kind] = {"i": "int", "u": "uint", "f": "float", "b": "bool"}


class IRError(SnugnetError):
    """The IR was misused: types that do not match, a wrong rank, a frame out of place."""


@dataclass(frozen=True)
class DType:
    """A number, or a vector of `lanes` numbers."""

    kind: Kind
    bits: int
    lanes: int = 1

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType:
        return DType(_NUMPY_KINDS[dtype.kind], dtype.itemsize * 8)

    def __str__(self) -> str:
        scalar = "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"
        return scalar if self.lanes == 1 else f"{scalar}x{self.lanes}"

    def with_lanes(self, lanes: int) -> DType:
        return replace(self, lanes=lanes)

    @property
    def scalar(self) -> DType:
        return self.with_lanes(1)

    @property
    def bytes(self) -> int:
        return self.bits // 8 * self.lanes

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        if self.kind == "int":
            return -(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1
        return 0, (1 << self.bits) - 1


@dataclass(frozen=True)
class Pointer:
    """The address of an `element`. One that is not `aligned` may point at any byte."""

    element: Type
    readonly: bool = False
    aligned: bool = True

    def __str__(self) -> str:
        return f"pointer to {'read-only ' if self.readonly else ''}{self.element}"


Type = DType | Pointer

BOOL = DType("bool", 8)
INT8 = DType("int", 8)
INT16 = DType("int", 16)
INT32 = DType("int", 32)
INT64 = DType("int", 64)
UINT8 = DType("uint", 8)
UINT16 = DType("uint", 16)
UINT32 = DType("uint", 32)
FLOAT32 = DType("float", 32)
