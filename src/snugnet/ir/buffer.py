"""A Buffer is a typed, shaped view of memory. It owns nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.ir.expr import Address, Const, Expr, Load, Operand, Ramp, Var, as_expr, const, ramp
from snugnet.ir.types import DType, IRError, Pointer, Type

Index = Operand | Sequence[Operand]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Elements in row-major order behind the pointer `data`. Extents may be expressions."""

    data: Var
    shape: tuple[Expr, ...]

    @staticmethod
    def declare(name: str, pointer: Pointer, shape: Sequence[Operand]) -> Buffer:
        return Buffer(Var(pointer, name), tuple(as_expr(extent) for extent in shape))

    @property
    def name(self) -> str:
        return self.data.name

    @property
    def pointer(self) -> Pointer:
        assert isinstance(self.data.type, Pointer)
        return self.data.type

    @property
    def element(self) -> Type:
        return self.pointer.element

    @property
    def count(self) -> int:
        """The number of elements, which must be known at build time."""
        extents = [extent.value for extent in self.shape if isinstance(extent, Const)]
        if len(extents) != len(self.shape):
            raise IRError(f"the size of '{self.name}' is not known until it runs")
        return int(math.prod(extents))

    @property
    def value(self) -> Expr:
        """The one element of a scalar buffer."""
        return self[()]

    def __getitem__(self, index: Index) -> Expr:
        indices = self.check(index)
        return Load(self.type_at(indices), self, indices)

    def vload(self, index: Index, lanes: int) -> Expr:
        """Load `lanes` neighbours along the last axis."""
        *outer, last = self.check(index)
        return self[(*outer, ramp(last, lanes))]

    def address(self, index: Index) -> Expr:
        return Address(self.pointer, self, self.check(index))

    def offset_of(self, index: Index) -> Expr:
        """How many elements lie before this one, or before the first lane of a vector."""
        offset = const(0)
        for extent, position in zip(self.shape, self.check(index), strict=True):
            offset = offset * extent + (position.start if isinstance(position, Ramp) else position)
        return offset

    def type_at(self, indices: Sequence[Expr]) -> Type:
        if indices and isinstance(indices[-1], Ramp) and isinstance(self.element, DType):
            return self.element.with_lanes(indices[-1].dtype.lanes)
        return self.element

    def check(self, index: Index) -> tuple[Expr, ...]:
        """The index as one integer expression for each axis."""
        positions = index if isinstance(index, Sequence) else (index,)
        indices = tuple(as_expr(position) for position in positions)
        if len(indices) != len(self.shape):
            raise IRError(f"'{self.name}' has {len(self.shape)} axes, not {len(indices)}")

        for axis, position in enumerate(indices):
            if not position.dtype.is_integer:
                raise IRError(f"an index of '{self.name}' is {position.type}, not an integer")
            is_vector_access = isinstance(position, Ramp) and axis == len(indices) - 1
            if position.dtype.lanes > 1 and not is_vector_access:
                raise IRError(f"only the last index of '{self.name}' may be a vector, as a ramp")
        return indices
