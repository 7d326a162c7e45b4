"""A Buffer is a typed, shaped view of memory. It owns nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field, replace
from itertools import pairwise
from numbers import Integral
from typing import NoReturn, TypedDict, overload

from snugnet.ir.arithmetic.simplifier import is_same, simplify_expr
from snugnet.ir.expr import (
    AccessPointer,
    Address,
    Const,
    Expr,
    Load,
    Operand,
    Ramp,
    Var,
    as_expr,
    as_integer,
    const,
    converted,
    known_value,
    maximum,
    ramp,
)
from snugnet.ir.node import IRNode
from snugnet.ir.producer import DataProducer
from snugnet.ir.span import SourceSpan, caller, is_called_by_user
from snugnet.ir.types import (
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
    expect,
)
from snugnet.support.defaults import none_is_default
from snugnet.support.text import quoted

Index = Operand | Sequence[Operand]
Slices = slice | Sequence[Operand | slice]

DEFAULT_ALIGNMENT = 64
_MASKS = {"r": 1, "w": 2, "rw": 3, "wr": 3, 1: 1, 2: 2, 3: 3}


class LayoutKeywords(TypedDict, total=False):
    """The keywords of `Buffer` that the Builder's declarations pass on."""

    strides: Sequence[Operand]
    elem_offset: Operand | None
    axis_separators: Sequence[int]
    data_alignment: int
    offset_factor: int
    auto_broadcast: bool
    scope: str


@none_is_default
class Buffer(IRNode):
    """Elements behind the pointer `data`. Extents, strides and the offset may be expressions.

    Args:
        dtype: By default what `data` points to, or else float32.
        data: A pointer variable to share. By default a new one, of `scope`.
        strides: In elements. With none, the buffer is compact and row-major.
        elem_offset: Where the buffer starts, in elements. By default zero, or a new variable if
            an `offset_factor` is given.
        axis_separators: The axes at which a new physical axis begins.
        data_alignment: The bytes that `data` is promised to be a multiple of.
        offset_factor: What `elem_offset` must be a multiple of.
        auto_broadcast: Whether an axis may be bound to one element, which then repeats.
    """

    shape: tuple[Expr, ...]
    data: Var
    name: str
    strides: tuple[Expr, ...]
    elem_offset: Expr
    axis_separators: tuple[int, ...]
    data_alignment: int
    offset_factor: int
    auto_broadcast: bool
    span: SourceSpan = field(repr=False)

    def __init__(
        self,
        shape: Sequence[Operand],
        dtype: TypeLike | None = None,
        *,
        name: str = "buffer",
        data: Expr | None = None,
        scope: str = "",
        readonly: bool = False,
        strides: Sequence[Operand] = (),
        elem_offset: Operand | None = None,
        axis_separators: Sequence[int] = (),
        data_alignment: int = DEFAULT_ALIGNMENT,
        offset_factor: int = 0,
        auto_broadcast: bool = False,
        span: SourceSpan | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise IRError(f"a buffer's name must be text, not {name!r}")
        if not isinstance(shape, Sequence):
            raise IRError(f"the shape of {quoted(name)} must be a sequence of extents")
        strides = expect.items("strides", strides)
        data_alignment = expect.whole("an alignment", data_alignment)
        index_type = _index_type([as_integer(first, "an extent") for first in shape[:1]])

        def integers(values: Sequence[Operand], what: str) -> tuple[Expr, ...]:
            return tuple([converted(as_integer(x, what, index_type), index_type) for x in values])

        if auto_broadcast and not strides:
            strides = [Var(index_type, f"{name}_stride_{axis}") for axis in range(len(shape))]
        offset_factor = expect.whole("an offset factor", offset_factor)
        if elem_offset is None:
            elem_offset = Var(index_type, f"{name}_offset") if offset_factor else 0

        vars(self).update(
            shape=integers(shape, "an extent"),
            data=_pointer_variable(name, dtype, data, expect.text("a scope", scope), readonly),
            name=name,
            strides=integers(strides, "a stride"),
            elem_offset=integers([elem_offset], "an offset")[0],
            axis_separators=expect.each("the axis separators", axis_separators, int, "an axis"),
            data_alignment=data_alignment if data_alignment > 0 else DEFAULT_ALIGNMENT,
            offset_factor=offset_factor or 1,
            auto_broadcast=auto_broadcast,
            span=span or caller(),
        )
        if fault := self._fault():
            raise IRError(f"{quoted(name)} {fault}")

    @staticmethod
    def declare(name: str, pointer: Pointer, shape: Sequence[Operand]) -> Buffer:
        """A compact buffer behind a new variable of a pointer type."""
        return Buffer(shape, name=name, data=Var(pointer, name))

    @staticmethod
    def like(
        producer: DataProducer,
        *,
        data_alignment: int = DEFAULT_ALIGNMENT,
        offset_factor: int = 0,
        compact: bool = True,
    ) -> Buffer:
        """A buffer for a producer's values. Unless `compact`, a variable extent broadcasts."""
        if not isinstance(producer, DataProducer):
            expect.refuse("a producer", producer, "a DataProducer")
        has_variable = any(isinstance(extent, Var) for extent in producer.shape)
        return Buffer(
            producer.shape,
            producer.dtype,
            name=producer.name_hint,
            data_alignment=data_alignment,
            offset_factor=offset_factor,
            auto_broadcast=has_variable and not compact,
        )

    # Properties

    @property
    def pointer(self) -> Pointer:
        assert isinstance(self.data.type, Pointer)
        return self.data.type

    @property
    def element(self) -> Type:
        """The type of an element, which in a table of rows is a pointer."""
        return self.pointer.element

    @property
    def dtype(self) -> DType:
        return as_dtype(self.element)

    @property
    def scope(self) -> str:
        return self.pointer.scope

    @property
    def index_type(self) -> DType:
        return self.elem_offset.dtype

    @property
    def count(self) -> int:
        """The number of elements, which must be known at build time."""
        extents = [extent.value for extent in self.shape if isinstance(extent, Const)]
        if len(extents) != len(self.shape):
            raise IRError(f"the size of {quoted(self.name)} is not known until it runs")
        return int(math.prod(extents))

    @property
    def footprint(self) -> Expr:
        """The elements that the buffer's storage takes, with any padding after its last row."""
        return self._reach(range(len(self.shape)))

    @property
    def end(self) -> Expr:
        """The distance from the first element to just past the last, if no stride is negative."""
        return self._end(range(len(self.shape)))

    @property
    def is_plain(self) -> bool:
        """Whether the buffer is compact and starts at its pointer."""
        return not self.strides and known_value(self.elem_offset) == 0

    @property
    def has_adjacent_lanes(self) -> bool:
        return not self.strides or known_value(self.strides[-1]) == 1

    def children(self) -> list[IRNode]:
        """What an address depends on. The first extent bounds an index, but moves nothing."""
        return [self.data, *(self.strides or self.shape[1:]), self.elem_offset]

    # Elements

    @property
    def value(self) -> Expr:
        """The one element of a scalar buffer."""
        return self[()]

    @overload
    def __getitem__(self, index: Index) -> Expr: ...  # type: ignore[overload-overlap]

    @overload
    def __getitem__(self, index: Slices) -> Region: ...

    def __getitem__(self, index: Index | Slices) -> Expr | Region:
        """An element; or with any slice among the indices, a region."""
        positions = index if isinstance(index, Sequence) else (index,)
        points = [position for position in positions if not isinstance(position, slice)]
        if len(points) < len(positions):
            return Region.between(self, positions)
        indices = self.check(points)
        return Load(self.type_at(indices), self, indices)

    def __setitem__(self, index: Index, value: Operand) -> None:
        raise IRError(
            f"a store to {quoted(self.name)} needs its builder: b.store(buffer, index, value)"
        )

    def _as_number(self, *_: object) -> NoReturn:
        remedy = "index it" if self.shape else "read its `.value`"
        raise IRError(f"{quoted(self.name)} is a buffer and no number; {remedy}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _as_number
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = _as_number

    def __eq__(self, other: object) -> bool:
        """Refuses a number, since Python's plain False would pass for a condition."""
        if isinstance(other, Expr | int | float) and is_called_by_user():
            self._as_number()
        return self is other

    __hash__ = object.__hash__

    def __iter__(self) -> None:
        # Without this, Python would iterate through `__getitem__` for ever.
        raise IRError(
            f"{quoted(self.name)} cannot be iterated over; use one of the Builder's loops"
        )

    def vload(self, index: Index, lanes: int | TypeLike) -> Expr:
        """Load neighbours along the last axis: that many elements, or enough for a vector type."""
        return self[self.vector_index(index, lanes)]

    def vector_index(self, index: Index, lanes: int | TypeLike) -> tuple[Expr, ...]:
        indices = self.check(index)
        if not isinstance(lanes, int | Integral):
            wanted = as_dtype(lanes)
            if wanted.scalar != self.dtype.scalar or wanted.lanes % self.dtype.lanes:
                raise IRError(f"{quoted(self.name)} holds {self.dtype}, so it has no {wanted}")
            lanes = wanted.lanes // self.dtype.lanes

        if lanes == 1:
            return indices
        if not indices:
            raise IRError(f"{quoted(self.name)} is a scalar, so it has no neighbours")
        return (*indices[:-1], ramp(indices[-1], lanes))

    def address(self, index: Index) -> Expr:
        return Address(self.pointer, self, self.check(index))

    def access_ptr(
        self,
        mask: int | str,
        ptr_type: TypeLike | None = None,
        content_lanes: int = 1,
        offset: Operand = 0,
        extent: Operand | None = None,
    ) -> Expr:
        """A pointer that says what it is for: "r", "w" or "rw" on `extent` elements from `offset`.

        With several `content_lanes` the elements are vectors. `offset` still counts the buffer's.
        """
        if not isinstance(mask, int | str) or mask not in _MASKS:
            raise IRError(f'an access is "r", "w" or "rw", or 1, 2 or 3, not {mask!r}')
        bits, lanes = _MASKS[mask], check_lanes(content_lanes)
        if bits & 2 and self.pointer.readonly:
            raise IRError(f"{quoted(self.name)} is read-only")

        offset = self.as_index(offset)
        length = (self.footprint - offset) // lanes if extent is None else self.as_index(extent)
        start = (self.elem_offset + offset) // lanes
        element = self.dtype.with_lanes(self.dtype.lanes * lanes)
        type = replace(self.pointer, element=element, readonly=bits == 1)
        pointer = AccessPointer(type, self.data, simplify_expr(start), simplify_expr(length), bits)
        return pointer if ptr_type is None else pointer.cast(ptr_type)

    # Offsets

    def offset_of(self, index: Index) -> tuple[Expr, ...]:
        """An element's position on each physical axis, simplified. Bounds are not checked."""
        indices = self.check(index)
        if self.axis_separators and known_value(self.elem_offset) != 0:
            raise IRError(f"{quoted(self.name)} has axis separators, so its elem_offset must be 0")
        offsets = (self._offset(indices, axes) for axes in self._physical_axes())
        return tuple(map(simplify_expr, offsets))

    def flat_offset(self, indices: Sequence[Expr]) -> Expr:
        """The elements from `data` to this one, or to a vector's first, in a CPU's flat memory."""
        return self._offset(indices, range(len(indices)))

    def type_at(self, indices: Sequence[Expr]) -> Type:
        element = self.element
        if indices and isinstance(indices[-1], Ramp) and isinstance(element, DType):
            return element.with_lanes(element.lanes * indices[-1].dtype.lanes)
        return element

    def check(self, index: Index) -> tuple[Expr, ...]:
        """The index as one integer expression for each axis."""
        positions = index if isinstance(index, Sequence) else (index,)
        indices = tuple(as_expr(position) for position in positions)
        self.check_rank(len(indices))

        for axis, position in enumerate(indices):
            if not position.dtype.is_integer:
                raise IRError(f"an index of {quoted(self.name)} is {position.type}, not an integer")
            is_vector_access = isinstance(position, Ramp) and axis == len(indices) - 1
            if position.dtype.lanes > 1 and not is_vector_access:
                raise IRError(
                    f"only the last index of {quoted(self.name)} may be a vector, as a ramp"
                )
        return indices

    def check_rank(self, rank: int) -> None:
        if rank != len(self.shape):
            raise IRError(f"{quoted(self.name)} has {len(self.shape)} axes, not {rank}")

    def as_index(self, value: Operand) -> Expr:
        return converted(as_integer(value, "an index", self.index_type), self.index_type)

    # Other views of the same memory

    def stride_view(self) -> Buffer:
        """The same buffer with its strides written out."""
        if self.strides or not self.shape:
            return self
        strides = [const(1, self.index_type)]
        for extent in self.shape[:0:-1]:
            strides.append(strides[-1] * extent)
        return replace(self, strides=tuple(reversed(strides)))

    def slice(self, begins: Sequence[Operand], extents: Sequence[Operand]) -> Buffer:
        """The part that starts at `begins`, indexed from zero."""
        if self.axis_separators:
            raise IRError(f"{quoted(self.name)} has axis separators, so it cannot be sliced")
        self.check_rank(len(expect.items("the extents", extents)))
        shape = tuple(map(self.as_index, extents))

        # The slice is compact if every axis after the first that is longer than one is whole.
        first = next((n for n, x in enumerate(shape) if known_value(x) != 1), len(shape))
        is_compact = all(map(is_same, shape[first + 1 :], self.shape[first + 1 :]))
        return replace(
            self,
            shape=shape,
            name=f"{self.name}_slice",
            strides=self.strides if is_compact else self.stride_view().strides,
            elem_offset=self.offset_of(begins)[0],
            offset_factor=1,
        )

    def flatten(self) -> Buffer:
        """One axis for each physical axis, and no strides."""
        groups = self._physical_axes()
        if len(groups) == len(self.shape) and not self.strides:
            return self
        return replace(
            self,
            shape=tuple(map(self._reach, groups)),
            strides=(),
            axis_separators=tuple(range(1, len(groups))),
            auto_broadcast=False,
        )

    def _physical_axes(self) -> list[range]:
        return [range(*ends) for ends in pairwise((0, *self.axis_separators, len(self.shape)))]

    def _offset(self, indices: Sequence[Expr], axes: range) -> Expr:
        index_type = self.index_type
        offset: Expr = Const(index_type, 0)
        for axis in axes:
            index = indices[axis]
            position = converted(index.start if isinstance(index, Ramp) else index, index_type)
            if self.strides:
                offset += position * self.strides[axis]
            else:
                offset = offset * self.shape[axis] + position if axis > axes.start else position
        return offset if known_value(self.elem_offset) == 0 else offset + self.elem_offset

    def _end(self, axes: range) -> Expr:
        one = const(1, self.index_type)
        if not self.strides:
            return math.prod((self.shape[axis] for axis in axes), start=one)
        return sum(((self.shape[axis] - 1) * self.strides[axis] for axis in axes), start=one)

    def _reach(self, axes: range) -> Expr:
        if not self.strides:
            return self._end(axes)
        # The first axis need not have the longest stride, as in a column-major buffer.
        return simplify_expr(maximum(self.shape[axes[0]] * self.strides[axes[0]], self._end(axes)))

    def _fault(self) -> str | None:
        rank, offset = len(self.shape), known_value(self.elem_offset)
        extents = [extent.value for extent in self.shape if isinstance(extent, Const)]
        if min(extents, default=0) < 0:
            return "has a negative extent"
        if self.strides and len(self.strides) != rank:
            return f"has {rank} axes, but {len(self.strides)} strides"
        if self.axis_separators and not all(map(len, self._physical_axes())):
            return f"needs axis separators that rise strictly and lie between 0 and {rank}"
        if self.data_alignment & (self.data_alignment - 1):
            return f"needs an alignment that is a power of two, not {self.data_alignment}"
        if self.offset_factor < 0:
            return "has a negative offset factor"
        if offset is not None and offset % self.offset_factor:
            return f"starts at {offset}, which is not a multiple of {self.offset_factor}"
        if not self.strides and math.prod(extents) > self.index_type.limits[1]:
            return f"has too many elements for {self.index_type}; make its first extent int64"
        return None


def _index_type(first: Sequence[Expr]) -> DType:
    dtype = first[0].dtype if first else INT32
    return INT32 if dtype.bits < 32 else dtype


def _pointer_variable(
    name: str, dtype: TypeLike | None, data: Expr | None, scope: str, readonly: bool
) -> Var:
    if data is None:
        element = FLOAT32 if dtype is None else as_type(dtype)
        return Var(Pointer(element, readonly, scope=scope or "global"), name)

    if not isinstance(data, Var) or not isinstance(data.type, Pointer):
        raise IRError(f"the data of {quoted(name)} must be a pointer variable")
    if dtype is not None and as_type(dtype) != data.type.element:
        raise IRError(
            f"{quoted(name)} cannot hold {as_type(dtype)} behind a {data.type}; use Builder.view"
        )
    if scope not in ("", data.type.scope):
        raise IRError(f"{quoted(name)} cannot be {scope} behind a {data.type.scope} pointer")
    if readonly and not data.type.readonly:
        raise IRError(f"{quoted(name)} cannot be read-only behind a {data.type}")
    return data


class Region(IRNode):
    """A box in a buffer: `extents[k]` positions from `starts[k]` on each axis."""

    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]

    @staticmethod
    def between(buffer: Buffer, positions: Sequence[Operand | slice]) -> Region:
        buffer.check_rank(len(positions))
        starts, extents = [], []
        for position, whole in zip(positions, buffer.shape, strict=True):
            if isinstance(position, slice):
                if position.step is not None:
                    raise IRError(f"a region of {quoted(buffer.name)} cannot have a step")
                start = buffer.as_index(0 if position.start is None else position.start)
                stop = whole if position.stop is None else buffer.as_index(position.stop)
                extent = simplify_expr(stop - start)
            elif isinstance(position, Ramp):
                start = buffer.as_index(position.start)
                extent = buffer.as_index(position.dtype.lanes)
            else:
                start, extent = buffer.as_index(position), buffer.as_index(1)

            if (known_value(extent) or 0) < 0:
                raise IRError(f"a region of {quoted(buffer.name)} ends before it starts")
            starts.append(start)
            extents.append(extent)
        return Region(buffer, tuple(starts), tuple(extents))

    @staticmethod
    def of(part: Region | Buffer | Expr) -> Region:
        """A region from itself, from a whole buffer, or from one element."""
        if isinstance(part, Buffer):
            return Region.between(part, [slice(None)] * len(part.shape))
        if isinstance(part, Load):
            return Region.between(part.buffer, part.indices)
        if not isinstance(part, Region):
            raise IRError("expected a buffer, an element or a region such as x[i, 0:4]")
        return part
