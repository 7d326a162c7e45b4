"""The typical bytes of machine code for a function that is written in C.

The figures are a least-squares fit to what GCC 12 makes of the kernels at `-O2`, over all
microcontroller targets. Each target's `CodeCosts` scales them up to a bound.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from snugnet.codegen.names import NamedNumber
from snugnet.ir.expr import Binary, Call, Cast, Const, Expr, Load, Select, Var, known_value
from snugnet.ir.function import Function, Native
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import Assert, Bind, Body, Case, For, If, Invoke, Stmt, Store, While
from snugnet.ir.types import DType
from snugnet.ir.visit import bodies, operands

_OPERATION, _WITH_IMMEDIATE, _WIDE_OPERATION, _LITERAL = 3, 1.3, 4, 1.5
_VARIABLE, _ACCESS, _ARGUMENT, _BRANCH, _NATIVE_STATEMENT = 1.2, 2, 2.3, 4.5, 4
_LOOP, _INNER_LOOP, _POINTER, _MOST_POINTERS = 14, 24, 1.2, 8
"""A loop replaces its indices by pointers, which it must set up."""
_IMMEDIATES = range(-256, 256)

_Known = dict[Hashable, object]
"""The expressions that have been computed on the way here, each with a token for its value."""


@dataclass
class BodySizer:
    natives: Mapping[str, tuple[Native, ...]]
    float_operation: float
    _sizes: dict[Function, float] = field(default_factory=dict)
    _bytes: float = 0
    _indices: int = 0

    def size(self, function: Function) -> float:
        """With all that it inlines, and without its entry and exit."""
        if function not in self._sizes:
            if natives := function.natives or self.natives.get(function.name, ()):
                self._sizes[function] = _NATIVE_STATEMENT * max(map(_statements, natives))
            else:
                own = BodySizer(self.natives, self.float_operation, self._sizes)
                own._body(function.body, {}, is_in_loop=False)
                self._sizes[function] = own._bytes
        return self._sizes[function]

    def _body(self, body: Body, known: _Known, is_in_loop: bool) -> None:
        for statement in body:
            for operand in operands(statement):
                self._value(operand, known)
            if isinstance(statement, For):
                self._loop(statement, known, is_in_loop)
                continue
            self._bytes += self._own(statement)
            for inner in bodies(statement):
                self._body(inner, dict(known), is_in_loop)

    def _loop(self, loop: For, known: _Known, is_in_loop: bool) -> None:
        before, indices = self._bytes, self._indices
        self._body(loop.body, dict(known), is_in_loop=True)
        trips = known_value(loop.stop - loop.start)
        if loop.kind == "unrolled":
            self._bytes += (self._bytes - before) * (max(trips or 4, 1) - 1)
        if loop.kind != "unrolled" or trips is None:
            pointers = min(self._indices - indices, _MOST_POINTERS)
            self._bytes += (_INNER_LOOP if is_in_loop else _LOOP) + _POINTER * pointers

    def _value(self, node: IRNode, known: _Known) -> object:
        """Adds what computing a value takes, unless an equal one is at hand. Gives its token."""
        if isinstance(node, Const | NamedNumber):
            key: Hashable = node.type, node.value
        elif isinstance(node, Var) or not isinstance(node, Expr):
            return node
        else:
            parts = [self._value(child, known) for child in node.children()]
            key = type(node), node.type, getattr(node, "symbol", None), *parts

        if key not in known or isinstance(node, Load | Call):
            known[key] = object()
            self._bytes += self._own(node)
        return known[key]

    def _own(self, node: Expr | Stmt) -> float:
        """Without the node's operands and bodies."""
        if isinstance(node, Call | Invoke):
            is_inlined = node.function.linkage == "inline"
            return self.size(node.function) if is_inlined else _ARGUMENT * (1 + len(node.arguments))
        if isinstance(node, Load | Store):
            if all(known_value(extent) == 1 for extent in node.buffer.shape):
                return _VARIABLE
            self._indices += sum(not _is_constant(index) for index in node.indices)
            return _ACCESS
        if isinstance(node, Stmt):
            branches = isinstance(node, If | Case | While | Assert)
            return _BRANCH if branches else _VARIABLE * isinstance(node, Bind)
        if isinstance(node, Const | NamedNumber):
            return _LITERAL * (isinstance(node.value, float) or node.value not in _IMMEDIATES)
        return self._operation(node)

    def _operation(self, node: Expr) -> float:
        values = [each for each in (node, *node.children()) if isinstance(each, Expr)]
        types = [each.type for each in values if isinstance(each.type, DType)]
        if any(each.lanes > 1 for each in types):
            return _WIDE_OPERATION

        is_extreme = isinstance(node, Binary) and node.symbol in ("min", "max")
        branch = _BRANCH * (is_extreme or isinstance(node, Select))
        if any(each.kind == "float" for each in types):
            return branch + self.float_operation
        if any(each.bits == 64 for each in types):
            return branch + _WIDE_OPERATION
        if branch or isinstance(node, Cast):
            return branch
        return _WITH_IMMEDIATE if any(map(_is_constant, values)) else _OPERATION


def _is_constant(value: Expr) -> bool:
    return isinstance(value, Const | NamedNumber)


def _statements(native: Native) -> int:
    """Of C, and of the assembly in its strings."""
    return sum(line.count(";") + line.count("\\n") for line in native.lines)
