"""Memory: allocations, constants, views and stores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from snugnet.ir.buffer import Buffer, Index, LayoutKeywords, Region
from snugnet.ir.building.frames import FrameStack, OwnerFrame
from snugnet.ir.expr import Cast, Const, Expr, Operand, Var, as_condition, as_expr, known_value
from snugnet.ir.function import accepts
from snugnet.ir.span import caller
from snugnet.ir.stmt import Allocate, AllocateConst, Annotations, Bind, Realize, Store
from snugnet.ir.types import (
    DType,
    IRError,
    Pointer,
    Type,
    TypeLike,
    as_dtype,
    as_type,
    expect,
    size_of,
)
from snugnet.support.text import quoted


def declared(
    name: str,
    element: TypeLike | None,
    shape: Sequence[Operand],
    layout: LayoutKeywords,
    *,
    data: Expr | None = None,
    readonly: bool = False,
) -> Buffer:
    """A buffer that promises only its elements' own alignment, unless the layout asks for more."""
    held = None if element is None else as_type(element)
    if data is not None and isinstance(data.type, Pointer):
        held = held or data.type.element
    natural = 1 if held is None else size_of(held)

    wanted = expect.whole("an alignment", layout.get("data_alignment", 1))
    keywords: LayoutKeywords = {**layout, "data_alignment": max(wanted, natural)}
    return Buffer(shape, held, name=name, data=data, readonly=readonly, **keywords)


class StorageBuilder(FrameStack):
    # Storage that lasts for the rest of the open frame

    def variable(self, name: str, initial: Operand, dtype: TypeLike | None = None) -> Buffer:
        """A scalar buffer that becomes a C variable. Read `.value`, and write with `assign`."""
        wanted = None if dtype is None else as_dtype(dtype)
        is_untyped = wanted is None and type(initial) is int
        initial = as_expr(initial, wanted)
        buffer = declared(name, wanted or initial.dtype, (), {"scope": "local"})
        self._emit(Allocate(buffer, _converted(initial, buffer.element), span=buffer.span))
        if is_untyped:
            self._function.untyped.add(buffer)
        return buffer

    def local(self, name: str, element: TypeLike, shape: Sequence[Operand]) -> Buffer:
        """Uninitialised storage, which is on the stack if it is small."""
        return self.scratch(name, element, shape, scope="local")

    def scratch(
        self,
        name: str,
        dtype: TypeLike,
        shape: Sequence[Operand],
        alignment: int = 1,
        **layout: Unpack[LayoutKeywords],
    ) -> Buffer:
        """Uninitialised storage in a workspace pool."""
        allocation = self._allocation(name, dtype, shape, {"data_alignment": alignment, **layout})
        self._emit(allocation)
        return allocation.buffer

    def constant(self, name: str, data: ArrayLike, alignment: int = 1) -> Buffer:
        """Read-only storage in a constant pool."""
        allocation = self._constant(name, data, alignment, {})
        self._emit(allocation)
        return allocation.buffer

    def alloc_buffer(
        self, name: str, dtype: TypeLike, shape: Sequence[Operand], **layout: Unpack[LayoutKeywords]
    ) -> Buffer:
        """A buffer that belongs to the open block or function, and so to a block's `init` too."""
        rule = "alloc_buffer belongs directly in a block or function; elsewhere use scratch"
        owner = self._directly_in(OwnerFrame, rule)
        allocation = self._allocation(name, dtype, shape, layout)
        owner.allocations.append(allocation)
        return allocation.buffer

    # Storage that lasts for a frame of its own

    @contextmanager
    def allocate(
        self,
        name: str,
        dtype: TypeLike,
        extents: Sequence[Operand],
        *,
        scope: str = "global",
        alignment: int = 1,
        condition: Expr | bool = True,
        annotations: Annotations | None = None,
    ) -> Iterator[Var]:
        """Yields a pointer to uninitialised storage. The annotation "pools" names its choices."""
        buffer = declared(name, dtype, extents, {"scope": scope, "data_alignment": alignment})
        self._function.wholes[buffer.data] = buffer
        notes = expect.mapping("annotations", annotations)
        with self._scoped(Allocate(buffer, None, _unless_true(condition), notes, span=caller())):
            yield buffer.data

    @contextmanager
    def allocate_const(
        self,
        name: str,
        data: ArrayLike | None,
        dtype: TypeLike | None = None,
        extents: Sequence[int] | None = None,
        *,
        alignment: int = 1,
        annotations: Annotations | None = None,
    ) -> Iterator[Var]:
        """Yields a pointer to read-only data. A type and extents, if given, must be the data's."""
        if data is None:
            raise IRError(f"the constant {quoted(name)} has no data")
        array = _as_array(name, data, dtype)
        if extents is not None:
            wanted = Buffer(extents, name=name)
            if wanted.count != array.size:
                raise IRError(f"{quoted(name)} has {array.size} values, not {wanted.count}")
            array = array.reshape(extents)

        allocation = self._constant(
            name, array, alignment, expect.mapping("annotations", annotations)
        )
        with self._scoped(allocation):
            yield allocation.buffer.data

    @contextmanager
    def decl_buffer(
        self,
        name: str,
        dtype: TypeLike,
        shape: Sequence[Operand],
        *,
        data: Expr | None = None,
        **layout: Unpack[LayoutKeywords],
    ) -> Iterator[Buffer]:
        """Yields a buffer over a pointer, or with none over storage of its own."""
        if data is None:
            allocation = self._allocation(name, dtype, shape, layout)
            with self._scoped(allocation):
                yield allocation.buffer
        else:
            with self._scoped():
                pointer = self._pointer(name, data, as_type(dtype), aligned=True)
                yield declared(name, None, shape, layout, data=pointer)

    @contextmanager
    def realize(
        self, region: Region | Buffer, scope: str = "global", condition: Expr | bool = True
    ) -> Iterator[None]:
        """Give a region of a buffer storage. Indices stay those of the whole buffer."""
        box, guard = Region.of(region), _unless_true(condition)
        scope = expect.text("a scope", scope)
        with self._nested(
            lambda body, span: Realize(box, scope or "global", guard, body, span=span)
        ):
            yield

    # Names, views and stores

    def bind(self, name: str, value: Operand) -> Expr:
        """Evaluate now, and name the result for the rest of the frame."""
        value = as_expr(value)
        if isinstance(value, Var | Const):
            return value
        var = Var(value.type, name)
        self._emit(Bind(var, value, span=caller()))
        return var

    @contextmanager
    def let(self, name: str, value: Operand, dtype: TypeLike | None = None) -> Iterator[Expr]:
        """Evaluate once, and yield an immutable variable."""
        wanted = None if dtype is None else as_type(dtype)
        value = as_expr(value, wanted)
        if wanted is not None and not accepts(wanted, value.type):
            raise IRError(f"{quoted(name)} is {wanted}, but its value is {value.type}")
        var = Var(wanted or value.type, name)
        with self._scoped(Bind(var, value, span=caller())):
            yield var

    def view(
        self,
        name: str,
        pointer: Expr,
        shape: Sequence[Operand],
        element: TypeLike | None = None,
        *,
        aligned: bool = True,
    ) -> Buffer:
        """A buffer over the memory at `pointer`, perhaps as elements of another type."""
        data = self._pointer(name, pointer, None if element is None else as_type(element), aligned)
        return declared(data.name, None, shape, {}, data=data)

    def store(self, buffer: Buffer, index: Index, value: Operand) -> None:
        """Store a value, cast to the buffer's type."""
        if not isinstance(buffer, Buffer):
            raise IRError(f"a store needs a buffer, not a {type(buffer).__name__}")
        if buffer.pointer.readonly:
            raise IRError(f"{quoted(buffer.name)} is read-only")
        if (
            isinstance(value, Expr)
            and buffer in self._function.untyped
            and value.dtype.kind == "float"
        ):
            raise IRError(
                f"{quoted(buffer.name)} started as an integer, so it would drop the fraction; "
                "start it with a float, or cast the value"
            )
        indices = buffer.check(index)
        value = _converted(value, buffer.type_at(indices))
        self._emit(Store(buffer, indices, value, span=caller()))

    def vstore(self, buffer: Buffer, begin: Index, value: Expr) -> None:
        """Store a vector to neighbours along the last axis."""
        expect.instance("where a vector is stored", buffer, Buffer, "a buffer")
        expect.instance("a vector", value, Expr, "an expression")
        self.store(buffer, buffer.vector_index(begin, value.dtype), value)

    def assign(self, variable: Buffer, value: Operand) -> None:
        self.store(variable, (), value)

    def _pointer(self, name: str, pointer: Expr, element: Type | None, aligned: bool) -> Var:
        given = pointer.type if isinstance(pointer, Expr) else type(pointer).__name__
        if not isinstance(given, Pointer):
            raise IRError(f"a view needs a pointer, not {given}")
        wanted = Pointer(element or given.element, given.readonly, aligned, given.scope)
        data = self.bind(name, pointer if wanted == given else Cast(wanted, pointer))
        assert isinstance(data, Var)
        return data

    def _allocation(
        self, name: str, dtype: TypeLike, shape: Sequence[Operand], layout: LayoutKeywords
    ) -> Allocate:
        buffer = declared(name, dtype, shape, layout)
        self._function.wholes[buffer.data] = buffer
        return Allocate(buffer, span=buffer.span)

    def _constant(
        self, name: str, data: ArrayLike, alignment: int, notes: Annotations
    ) -> AllocateConst:
        array = _as_array(name, data, None)
        layout: LayoutKeywords = {"data_alignment": alignment}
        buffer = declared(name, array.dtype.name, array.shape, layout, readonly=True)
        self._function.wholes[buffer.data] = buffer
        return AllocateConst(buffer, array, notes, span=buffer.span)


def _as_array(name: str, data: ArrayLike, dtype: TypeLike | None) -> np.ndarray[Any, Any]:
    """A copy, so that the function keeps its meaning whatever becomes of the original."""
    try:
        array = np.array(data)
    except ValueError:
        raise IRError(f"the constant {quoted(name)} is ragged") from None
    if array.dtype.kind not in "biuf":
        raise IRError(f"the constant {quoted(name)} must be an array of numbers")
    held = as_dtype(array.dtype.name)
    if dtype is None or as_dtype(dtype) == held:
        return array

    wanted = as_dtype(dtype)
    if not isinstance(data, np.ndarray) and wanted.lanes == 1:
        # Python's numbers have no type of their own, so they may take any that holds them.
        with np.errstate(invalid="ignore"):
            typed = array.astype(str(wanted))
        if wanted.kind == "float" or np.array_equal(typed, array):
            return typed
    raise IRError(f"the data of {quoted(name)} is {held}, not {wanted}")


def _unless_true(condition: Expr | bool) -> Expr | None:
    condition = as_condition(condition)
    return None if known_value(condition) == 1 else condition


def _converted(value: Operand, wanted: Type) -> Expr:
    value = as_expr(value, wanted)
    if isinstance(wanted, DType):
        value = as_expr(value.cast(wanted), wanted)
    if not accepts(wanted, value.type):
        raise IRError(f"cannot store {value.type} as {wanted}")
    return value
