"""How a function's time is spread over its statements, judged by counting their operations."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from snugnet.codegen.names import NamedNumber
from snugnet.ir.expr import Binary, Call, Cast, Const, Expr, Load, Select, Var
from snugnet.ir.function import Function
from snugnet.ir.scalars import UndefinedError, apply
from snugnet.ir.stmt import Bind, Body, For, If, Invoke, Stmt, Store, Switch, While
from snugnet.ir.types import DType
from snugnet.ir.visit import bodies, operands, walk
from snugnet.targets.platform import FloatCycles

_LIBRARY_SHARES = {
    "powf": 3.6,
    "sqrtf": 0.15,
    **dict.fromkeys(("floorf", "ceilf", "truncf", "roundf", "rintf", "nearbyintf"), 0.08),
}
"""Of a sine's cycles."""

Arguments = tuple[int | None, ...]
"""The integers among a call's arguments, where they are known."""


class Price(NamedTuple):
    """The modelled cycles of a function's longest call, and that call's arguments."""

    cycles: float
    arguments: Arguments


Prices = Callable[[Function, Arguments], Price | None]


@dataclass(frozen=True, eq=False)
class OperationCounter:
    floats: FloatCycles = FloatCycles()
    is_worst: bool = False
    """Whether every branch counts as taken, even one that the arguments rule out."""
    unknown_trips: float = 8
    """What a loop is taken to make if the data decides it."""
    prices: Prices = lambda function, arguments: None
    """For the calls that are not counted."""
    _counted: dict[tuple[Function, Arguments], "Work"] = field(default_factory=dict)

    def work(self, function: Function, arguments: Arguments) -> "Work":
        if (function, arguments) not in self._counted:
            self._counted[function, arguments] = Work(self, function, arguments)
        return self._counted[function, arguments]

    @cached_property
    def for_assembly(self) -> "OperationCounter":
        """Assembly orders its work to hide latencies, and its body in the IR is not what runs."""
        return replace(self, floats=FloatCycles(fused=self.floats.fused), _counted={})


class Work:
    """The operations of one call. A loop's middle trip stands for all."""

    def __init__(self, counter: OperationCounter, function: Function, arguments: Arguments) -> None:
        self.counter = counter
        self.of: dict[Stmt, float] = {}
        self._known = dict(zip(function.parameters, arguments, strict=True))
        self.total = self._body(function.body)

    def arguments(self, values: Sequence[Expr]) -> Arguments:
        return tuple(map(self._value, values))

    def _body(self, body: Body) -> float:
        for statement in body:
            own = sum(map(self._operations, walk(*operands(statement))))
            self.of[statement] = own + self._inside(statement)
        return sum(self.of[statement] for statement in body)

    def _inside(self, statement: Stmt) -> float:
        match statement:
            case Bind(var=var, value=value):
                self._known[var] = self._value(value)
            case Store():
                return 1
            case Invoke():
                return self._call(statement)
            case For(var=var, start=start, stop=stop, annotations=notes):
                first, end = self.arguments([start, stop])
                trips = self.counter.unknown_trips
                if first is not None and end is not None:
                    trips = max(end - first, self.counter.is_worst)
                    self._known[var] = (first + end) // 2
                # The threads of a team work side by side.
                return (1 if "threads" in notes else trips) * (1 + self._body(statement.body))
            case While(body=body):
                return self.counter.unknown_trips * (1 + self._body(body))
            case If(condition=condition):
                sides = [self._body(statement.otherwise), self._body(statement.body)]
                holds = None if self.counter.is_worst else self._value(condition)
                return max(sides) if holds is None else sides[holds]
            case Switch(body=cases):
                self._body(cases)
                return max((self.of[case] for case in cases), default=0)
        return sum(map(self._body, bodies(statement)))

    def _operations(self, node: object) -> float:
        if isinstance(node, Call):
            is_libm = node.function.linkage == "external" and _is_float(node)
            return self._call(node) + is_libm * _float_cycles(node, self.counter.floats)
        if isinstance(node, Binary | Cast) and any(map(_is_float, (node, *node.children()))):
            return 1 + _float_cycles(node, self.counter.floats)
        return isinstance(node, Binary | Load)

    def _call(self, call: Call | Invoke) -> float:
        counter, arguments = self.counter, self.arguments(call.arguments)
        if price := counter.prices(call.function, arguments):
            return price.cycles
        # An intrinsic's arguments seldom matter, and are seldom the same twice.
        if isinstance(call, Call):
            arguments = (None,) * len(arguments)
        if any(native.registers for native in call.function.natives):
            counter = counter.for_assembly
        return 1 + counter.work(call.function, arguments).total

    def _value(self, value: Expr) -> int | None:
        type = value.type
        if not isinstance(type, DType) or type.kind == "float" or type.lanes > 1:
            return None
        match value:
            case Const() | NamedNumber():
                return int(value.value)
            case Var():
                return self._known.get(value)
            case Cast():
                return self._value(value.value)
            case Select() if (holds := self._value(value.condition)) is not None:
                return self._value(value.if_true if holds else value.if_false)
            case Binary():
                left, right = self.arguments([value.left, value.right])
                if left is not None and right is not None:
                    with suppress(UndefinedError):
                        return int(apply(value.symbol, value.left.dtype, left, right))
        return None


def _float_cycles(node: Binary | Cast | Call, floats: FloatCycles) -> float:
    match node:
        case Binary(symbol="+" | "-"):
            is_fused = any(isinstance(x, Binary) and x.symbol == "*" for x in node.children())
            return floats.add + is_fused * floats.fused
        case Binary(symbol="*"):
            return floats.multiply
        case Binary(symbol="/"):
            return floats.divide
        case Call():
            return floats.library * _LIBRARY_SHARES.get(node.function.name, 1)
    return floats.other


def _is_float(node: object) -> bool:
    return isinstance(node, Expr) and isinstance(node.type, DType) and node.type.kind == "float"
