"""Every access to memory in plain statements, with its storage and the way to it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.ir.expr import AccessPointer, Address, Advance, Call, Cast, Expr, Load, Ramp, Var
from snugnet.ir.function import Function
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import Bind, Body, Invoke, Stmt, Store
from snugnet.ir.types import Pointer, Type, size_of
from snugnet.ir.visit import named_bodies, operands, substitute, walk


class Waypoint(NamedTuple):
    """A statement that runs before an access. If it holds the access, `part` names that body."""

    statement: Stmt
    part: str | None = None


@dataclass(frozen=True, eq=False)
class MemoryAccess:
    """A load, a store, or all that a call may do with one of its pointers."""

    statement: Stmt
    path: tuple[Waypoint, ...]
    writes: bool
    storage: Var | None
    """The parameter or the allocation. None if the pointer was chosen, loaded or returned."""
    pointer: Expr
    elements: Expr | int | None
    """How many lie behind the pointer, if that is known."""
    element: Load | None = None

    @property
    def type(self) -> Type:
        assert isinstance(self.pointer.type, Pointer)
        return self.pointer.type.element

    def __str__(self) -> str:
        if self.element is None:
            return f"the call that takes {self.pointer}"
        return f"the {'write' if self.writes else 'read'} of {self.element}"


def memory_accesses(body: Body) -> list[MemoryAccess]:
    found: list[MemoryAccess] = []
    storages: dict[Var, Var | None] = {}

    def visit(body: Body, path: tuple[Waypoint, ...]) -> None:
        for step in body:
            for node in (*walk(*operands(step)), step):
                for writes, pointer, elements, element in _touched(node):
                    # Through a table of pointers, a callee may reach anything.
                    is_open = element is None and _is_table(pointer)
                    storage = None if is_open else _storage(pointer, storages)
                    found.append(
                        MemoryAccess(step, path, writes, storage, pointer, elements, element)
                    )
            for part, inner in named_bodies(step):
                visit(inner, (*path, Waypoint(step, part)))

            if isinstance(step, Bind):
                storages[step.var] = _storage(step.value, storages)
            elif isinstance(step, Invoke) and step.result is not None:
                storages[step.result] = None
            if isinstance(step, Bind | Invoke):
                path = (*path, Waypoint(step))

    visit(body, ())
    return found


def pointer_step(pointer: Expr) -> tuple[Expr, Expr | None, int] | None:
    """The pointer that this one is made from, how far it moves, and the bytes of each move."""
    if not isinstance(pointer.type, Pointer):
        return None
    size = size_of(pointer.type.element)
    match pointer:
        case Cast():
            return pointer.value, None, size
        case Advance():
            return pointer.pointer, pointer.elements, size
        case Address():
            return pointer.buffer.data, pointer.buffer.flat_offset(pointer.indices), size
        case AccessPointer():
            return pointer.data, pointer.offset, size
    return None


def _storage(pointer: Expr, storages: Mapping[Var, Var | None]) -> Var | None:
    while (step := pointer_step(pointer)) is not None:
        pointer = step[0]
    return storages.get(pointer, pointer) if isinstance(pointer, Var) else None


def _touched(node: IRNode) -> Iterator[tuple[bool, Expr, Expr | int | None, Load | None]]:
    if isinstance(node, Load | Store):
        buffer, indices = node.buffer, node.indices
        lanes = indices[-1].dtype.lanes if indices and isinstance(indices[-1], Ramp) else 1
        count = lanes if lanes == 1 or buffer.has_adjacent_lanes else None
        element = Load(buffer.type_at(indices), buffer, indices)
        yield isinstance(node, Store), Address(buffer.pointer, buffer, indices), count, element
    elif isinstance(node, Call | Invoke):
        given = dict(zip(node.function.parameters, node.arguments, strict=True))
        for parameter, argument in given.items():
            if isinstance(type := parameter.type, Pointer):
                reach = _reach(node.function, parameter, given)
                yield _is_table(argument) or not type.readonly, argument, reach, None


def _is_table(pointer: Expr) -> bool:
    return isinstance(pointer.type, Pointer) and isinstance(pointer.type.element, Pointer)


def _reach(function: Function, parameter: Var, given: Mapping[Var, Expr]) -> Expr | None:
    formal = function.buffers.get(parameter)
    return substitute(formal.end, given) if formal is not None and formal.is_plain else None
