"""The bounds check: prove, for every input, that each access stays inside its buffer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from snugnet.ir.analysis.accesses import pointer_step
from snugnet.ir.analysis.flow import entry_facts, inside, visit_operands, visit_statements
from snugnet.ir.analysis.verify import verify
from snugnet.ir.arithmetic.polynomial import Polynomial
from snugnet.ir.arithmetic.simplifier import simplify_expr
from snugnet.ir.buffer import Buffer, Region
from snugnet.ir.call_graph import entries_of, functions_of
from snugnet.ir.expr import (
    AccessPointer,
    Address,
    Call,
    Expr,
    Load,
    Select,
    Var,
    known_value,
)
from snugnet.ir.function import Function, Module
from snugnet.ir.node import IRNode
from snugnet.ir.span import SourceSpan
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Bind,
    Block,
    Invoke,
    Realize,
    Scope,
    Stmt,
    Store,
)
from snugnet.ir.types import DType, IRError, Pointer, size_of
from snugnet.ir.visit import operands, reads_memory, substitute
from snugnet.support.text import quoted

_MOST_SHOWN = 10


def check_bounds(code: Function | Module) -> None:
    """Prove that no access of a function, or of those it calls, can leave its buffer.

    An index that comes from memory needs a name from `bind`, and a clamp or an assertion on it.

    Raises:
        IRError: Naming each access that cannot be proven safe, with its line.
    """
    verify(code)
    entries = entries_of(code)
    alone = (f for f in functions_of(code) if f in entries or not _takes_plain_pointers(f))
    doubts = [doubt for function in alone for doubt in _Checker(function).doubts]
    if doubts:
        others = [str(doubt) for doubt in doubts[1:_MOST_SHOWN]]
        if len(doubts) > _MOST_SHOWN:
            others.append(f"and {len(doubts) - _MOST_SHOWN} more")
        raise IRError("\n".join([doubts[0].cause, *others]), doubts[0].span)


def doubtful_accesses(function: Function, given: Iterable[Expr] = ()) -> list[IRError]:
    """The unproven accesses of one function, whose callers guarantee the conditions `given`.

    The callers also guarantee the memory behind any pointer whose storage is not known here.
    """
    return _Checker(function, given, trusts_pointers=True).doubts


def _takes_plain_pointers(function: Function) -> bool:
    """A plain pointer says nothing of its storage, so such a callee is checked at each call."""
    return any(
        isinstance(var.type, Pointer) and var not in function.buffers for var in function.parameters
    )


@dataclass(frozen=True)
class _Place:
    """Where a pointer points: some bytes into storage of a known size."""

    name: str
    size: Polynomial
    offset: Polynomial
    condition: Expr | None = None
    """The storage exists only if this holds."""


_Places = list[_Place | None]
"""Where a pointer may point. None is storage that is not known."""


class _Checker:
    def __init__(
        self, function: Function, given: Iterable[Expr] = (), *, trusts_pointers: bool = False
    ) -> None:
        self.doubts: list[IRError] = []
        self._trusts_pointers = trusts_pointers
        self._function, self._facts = function, entry_facts(function)
        self._span: SourceSpan | None = function.span
        self._places: dict[Var, _Places] = {}
        self._owners: set[Buffer] = set()
        """The buffers that lie inside their storage, so that only their axes need checking."""
        self._windows: dict[Buffer, Region] = {}

        for condition in given:
            self._facts.assume(condition)
        for buffer in function.buffers.values():
            self._own(buffer)
        visit_statements(function.body, self._facts, self._statement)

    def _own(self, buffer: Buffer, condition: Expr | None = None) -> None:
        size = self._facts.polynomial(buffer.elem_offset + buffer.end) * size_of(buffer.element)
        self._places[buffer.data] = [_Place(buffer.name, size, Polynomial.of(0), condition)]
        self._owners.add(buffer)

    def _allocate(self, allocation: Allocate) -> None:
        buffer = allocation.buffer
        self._own(buffer, allocation.condition)
        steps = map(self._facts.polynomial, (buffer.elem_offset, *buffer.strides))
        if not all(map(self._facts.is_nonnegative, steps)):
            self._owners.remove(buffer)

    def _statement(self, statement: Stmt) -> bool:
        self._span = statement.span or self._span
        if isinstance(statement, Block):
            self._block(statement)
            return True

        for operand in operands(statement):
            visit_operands(operand, self._facts, self._operand)
        match statement:
            case Allocate():
                self._allocate(statement)
            case AllocateConst():
                self._own(statement.buffer)
            case Realize():
                self._own(statement.region.buffer, statement.condition)
                self._windows[statement.region.buffer] = statement.region
            case Bind(var=Var(type=Pointer())):
                self._places[statement.var] = self._place(statement.value)
            case Store():
                self._access(
                    "write", Load(statement.value.type, statement.buffer, statement.indices)
                )
            case Invoke():
                self._call(statement.function, statement.arguments)
        return True

    def _block(self, block: Block) -> None:
        if block.predicate is not None:
            visit_operands(block.predicate, self._facts, self._operand)
        with inside(block, "body", self._facts):
            for axis in block.axes:
                if axis.binding is not None:
                    visit_operands(axis.binding, self._facts, self._operand)
                    if not self._facts.decide((axis.var >= axis.start) & (axis.var < axis.stop)):
                        name = quoted(axis.var.name)
                        self._doubt(f"the axis {name} may leave {axis.start}:{axis.stop}")
            for view in block.views:
                if (
                    self._box(f"the view {view.source}", view.source)
                    and view.source.buffer in self._owners
                ):
                    self._owners.add(view.buffer)

    def _operand(self, node: IRNode) -> None:
        match node:
            case Load():
                self._access("read", node)
            case Call():
                self._call(node.function, node.arguments)
            case AccessPointer(type=Pointer(element=element)):
                length = self._facts.polynomial(node.extent) * size_of(element)
                self._check_bytes(f"the range {node}", self._place(node), length)

    def _access(self, verb: str, element: Load) -> None:
        buffer, what = element.buffer, _Described(verb, element)
        if not self._box(what, Region.of(element)):
            return
        if buffer in self._owners:
            for storage in filter(None, self._place(buffer.data)):
                self._exists(what, storage)
        else:
            place = self._place(Address(buffer.pointer, buffer, element.indices))
            length = Polynomial.of(size_of(element.type))
            if not buffer.has_adjacent_lanes:
                one, stride = size_of(buffer.element), self._facts.polynomial(buffer.strides[-1])
                length = stride * (size_of(element.type) - one) + one
                self._check_bytes(what, _moved(place, length - one), Polynomial.of(one))
            self._check_bytes(what, place, length)

    def _box(self, what: object, region: Region) -> bool:
        buffer, polynomial = region.buffer, self._facts.polynomial
        allowed = self._windows.get(buffer) or Region.of(buffer)
        for axis, start in enumerate(region.starts):
            first, low = polynomial(start), polynomial(allowed.starts[axis])
            last = first + polynomial(region.extents[axis]) - 1
            high = low + polynomial(allowed.extents[axis]) - 1

            if not self._facts.is_nonnegative(first - low):
                reach = self._reach(first, start.dtype, upper=False)
                fault = f"{reach}, and must be at least {allowed.starts[axis]}"
            elif not self._facts.is_nonnegative(high - last):
                end = allowed.starts[axis] + allowed.extents[axis]
                fault = f"{self._reach(last, start.dtype, upper=True)}, and must be below {end}"
            else:
                continue
            self._doubt(f"{what} may leave {quoted(buffer.name)}: on axis {axis} it {fault}")
            return False
        return True

    def _check_bytes(self, what: object, places: _Places, length: Polynomial) -> None:
        """Check some bytes against the storage behind a pointer."""
        for place in places:
            if place is None:
                if not self._trusts_pointers:
                    self._doubt(f"{what} is behind a pointer to storage of no known size")
            elif not self._facts.is_nonnegative(place.offset):
                self._doubt(f"{what} may start before {quoted(place.name)}, which holds it")
            elif not self._facts.is_nonnegative(place.size - place.offset - length):
                self._doubt(f"{what} may pass the end of {quoted(place.name)}, which holds it")
            else:
                self._exists(what, place)

    def _exists(self, what: object, place: _Place) -> None:
        condition = place.condition
        if condition is not None and (reads_memory(condition) or not self._facts.decide(condition)):
            self._doubt(f"{what} needs {quoted(place.name)}, which has storage only if {condition}")

    def _call(self, function: Function, arguments: Sequence[Expr]) -> None:
        values = dict(zip(function.parameters, arguments, strict=True))
        for parameter, formal in function.buffers.items():
            elements = substitute(formal.elem_offset + formal.end, values)
            length = self._facts.polynomial(elements) * size_of(formal.element)
            what = f"the buffer {quoted(formal.name)} of {quoted(function.name)}"
            place = self._place(values[parameter])
            self._check_bytes(what, place, length)
            if not formal.is_plain:
                first = self._facts.polynomial(substitute(_lowest(formal, values), values))
                self._check_bytes(
                    what, _moved(place, first * size_of(formal.element)), Polynomial.of(0)
                )

        if _takes_plain_pointers(function) and not self._trusts_pointers:
            self._enter(function, values)

    def _enter(self, function: Function, values: Mapping[Var, Expr]) -> None:
        """Check a callee's body against what this call passes."""
        # The two functions may share a variable, with another value in each.
        span, own = self._span, {parameter: replace(parameter) for parameter in values}
        with self._facts.scope():
            for parameter, value in values.items():
                self._facts.define(own[parameter], value)
                self._places[own[parameter]] = self._place(value)
            visit_statements(
                substitute(Scope(function.body), own).body, self._facts, self._statement
            )
        self._span = span

    def _place(self, pointer: Expr) -> _Places:
        if not isinstance(pointer.type, Pointer):
            return [None]
        match pointer:
            case Var():
                return self._places.get(pointer, [None])
            case Select():
                return [p for side, _ in self._facts.live_sides(pointer) for p in self._place(side)]

        if (step := pointer_step(pointer)) is None:
            return [None]
        base, elements, size = step
        if elements is None:
            return self._place(base)
        distance = self._facts.polynomial(elements) * size
        return _moved(self._place(base), distance)

    def _reach(self, position: Polynomial, dtype: DType, *, upper: bool) -> str:
        parameters = set(self._function.parameters)
        bound = self._facts.bound(position, dtype, parameters.__contains__, upper=upper)
        if bound is None:
            return f"has no known {'upper' if upper else 'lower'} bound"
        return f"can reach {bound}"

    def _doubt(self, cause: str) -> None:
        self.doubts.append(IRError(cause, self._span))


def _moved(places: _Places, distance: Polynomial) -> _Places:
    return [place and replace(place, offset=place.offset + distance) for place in places]


def _lowest(buffer: Buffer, values: Mapping[Var, Expr]) -> Expr:
    """The offset of a buffer's lowest element, in a call that makes some strides negative."""
    backward = (
        (extent - 1) * stride
        for extent, stride in zip(buffer.shape, buffer.strides, strict=False)
        if (known_value(simplify_expr(substitute(stride, values))) or 0) < 0
    )
    return sum(backward, buffer.elem_offset)


@dataclass(frozen=True)
class _Described:
    """An access in words, which are only put together if it is at fault."""

    verb: str
    element: Load

    def __str__(self) -> str:
        return f"the {self.verb} of {self.element}"
