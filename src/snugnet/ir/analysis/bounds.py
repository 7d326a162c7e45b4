"""The bounds check: prove, for every input, that each access stays inside its buffer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from snugnet.ir.analysis.flow import entry_facts, inside, visit_operands, visit_statements
from snugnet.ir.analysis.verify import functions_of, verify
from snugnet.ir.arithmetic.polynomial import Polynomial
from snugnet.ir.buffer import Buffer, Region
from snugnet.ir.expr import AccessPointer, Address, Advance, Call, Cast, Expr, Load, Var
from snugnet.ir.function import Function, Module
from snugnet.ir.node import Node
from snugnet.ir.span import Span
from snugnet.ir.stmt import Allocate, AllocateConst, Bind, Block, Invoke, Realize, Stmt, Store
from snugnet.ir.types import DType, IRError, Pointer, size_of
from snugnet.ir.visit import operands, substitute
from snugnet.text import quoted

_MOST_SHOWN = 10


def check_bounds(code: Function | Module) -> None:
    """Prove that no access of a function, or of those it calls, can leave its buffer.

    An index that comes from memory needs a name from `bind`, and a clamp or an assertion on it.

    Raises:
        IRError: It names each access that cannot be proven safe, with its line.
    """
    verify(code)
    doubts = [doubt for function in functions_of(code) for doubt in doubtful_accesses(function)]
    if doubts:
        others = [str(doubt) for doubt in doubts[1:_MOST_SHOWN]]
        if len(doubts) > _MOST_SHOWN:
            others.append(f"and {len(doubts) - _MOST_SHOWN} more")
        raise IRError("\n".join([doubts[0].cause, *others]), doubts[0].span)


def doubtful_accesses(function: Function, given: Iterable[Expr] = ()) -> list[IRError]:
    """One function's findings, where its callers guarantee the conditions `given`."""
    return _Checker(function, given).doubts


@dataclass(frozen=True)
class _Place:
    """Where a pointer points: some bytes into storage of a known size."""

    name: str
    size: Polynomial
    offset: Polynomial

    def moved(self, distance: Polynomial) -> "_Place":
        return _Place(self.name, self.size, self.offset + distance)


class _Checker:
    def __init__(self, function: Function, given: Iterable[Expr]) -> None:
        self.doubts: list[IRError] = []
        self._function, self._facts = function, entry_facts(function)
        self._span: Span | None = function.span
        self._places: dict[Var, _Place] = {}
        self._owners: set[Buffer] = set()
        """The buffers that lie inside their storage, so that only their axes need checking."""
        self._windows: dict[Buffer, Region] = {}

        for condition in given:
            self._facts.assume(condition)
        for buffer in function.buffers.values():
            self._own(buffer)
        visit_statements(function.body, self._facts, self._statement)

    def _own(self, buffer: Buffer) -> None:
        size = self._facts.polynomial(buffer.elem_offset + buffer.end)
        self._places[buffer.data] = _Place(
            buffer.name, size * size_of(buffer.element), Polynomial.of(0)
        )
        self._owners.add(buffer)

    def _statement(self, statement: Stmt) -> bool:
        self._span = statement.span or self._span
        if isinstance(statement, Block):
            self._block(statement)
            return True

        for operand in operands(statement):
            visit_operands(operand, self._facts, self._operand)
        match statement:
            case Allocate() | AllocateConst():
                self._own(statement.buffer)
            case Realize():
                self._windows[statement.region.buffer] = statement.region
            case Bind() if (place := self._place(statement.value)) is not None:
                self._places[statement.var] = place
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
            for view in block.views:
                if self._box(f"the view {view.source}", view.source):
                    self._owners.add(view.buffer)

    def _operand(self, node: Node) -> None:
        match node:
            case Load():
                self._access("read", node)
            case Call():
                self._call(node.function, node.arguments)
            case AccessPointer(type=Pointer(element=element)):
                length = self._facts.polynomial(node.extent) * size_of(element)
                self._stretch(f"the range {node}", self._place(node), length)

    def _access(self, verb: str, element: Load) -> None:
        buffer, what = element.buffer, _Described(verb, element)
        if self._box(what, Region.of(element)) and buffer not in self._owners:
            place = self._place(Address(buffer.pointer, buffer, element.indices))
            length = Polynomial.of(size_of(element.type))
            if not buffer.has_adjacent_lanes:
                one, stride = size_of(buffer.element), self._facts.polynomial(buffer.strides[-1])
                length = stride * (size_of(element.type) - one) + one
            self._stretch(what, place, length)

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

    def _stretch(self, what: object, place: _Place | None, length: Polynomial) -> None:
        """Check some bytes against the storage behind a pointer, if that is known."""
        if place is None:
            return
        if not self._facts.is_nonnegative(place.offset):
            self._doubt(f"{what} may start before {quoted(place.name)}, which holds it")
        elif not self._facts.is_nonnegative(place.size - place.offset - length):
            self._doubt(f"{what} may pass the end of {quoted(place.name)}, which holds it")

    def _call(self, function: Function, arguments: Sequence[Expr]) -> None:
        values = dict(zip(function.parameters, arguments, strict=True))
        for parameter, formal in function.buffers.items():
            elements = substitute(formal.elem_offset + formal.end, values)
            length = self._facts.polynomial(elements) * size_of(formal.element)
            what = f"the buffer {quoted(formal.name)} of {quoted(function.name)}"
            self._stretch(what, self._place(values[parameter]), length)

    def _place(self, pointer: Expr) -> _Place | None:
        if not isinstance(pointer.type, Pointer):
            return None
        match pointer:
            case Var():
                return self._places.get(pointer)
            case Cast():
                return self._place(pointer.value)
            case Advance():
                base, elements = pointer.pointer, pointer.elements
            case Address():
                base, elements = pointer.buffer.data, pointer.buffer.flat_offset(pointer.indices)
            case AccessPointer():
                base, elements = pointer.data, pointer.offset
            case _:
                return None

        place = self._place(base)
        distance = self._facts.polynomial(elements) * size_of(pointer.type.element)
        return None if place is None else place.moved(distance)

    def _reach(self, position: Polynomial, dtype: DType, *, upper: bool) -> str:
        parameters = set(self._function.parameters)
        bound = self._facts.bound(position, dtype, parameters.__contains__, upper=upper)
        if bound is None:
            return f"has no known {'upper' if upper else 'lower'} bound"
        return f"can reach {bound}"

    def _doubt(self, cause: str) -> None:
        self.doubts.append(IRError(cause, self._span))


@dataclass(frozen=True)
class _Described:
    """An access in words, which are only put together if it is at fault."""

    verb: str
    element: Load

    def __str__(self) -> str:
        return f"the {self.verb} of {self.element}"
