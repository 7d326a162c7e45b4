"""Functions: kernels, the driver, and the intrinsics that they call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Call, Expr, Operand, Var, as_expr
from snugnet.ir.node import python_text
from snugnet.ir.span import SourceSpan
from snugnet.ir.stmt import Annotations, Assert, Body, Invoke
from snugnet.ir.types import IRError, Pointer, Type
from snugnet.ir.visit import statements
from snugnet.support.text import quoted

Linkage = Literal["public", "private", "inline", "external"]


@dataclass(frozen=True)
class Native:
    """A faster body for a function, used where the preprocessor condition `guard` holds.

    The lines are C that names the function's parameters, or with `registers` they are assembly.
    The assembly gets the parameters in the first `registers`, restores any other register that it
    changes, and takes `stack_bytes` of stack. In its lines, `//` starts a comment.
    """

    guard: str
    lines: tuple[str, ...]
    header: str | None = None
    registers: tuple[str, ...] = ()
    stack_bytes: int = 0
    code_bytes: int = 0
    """A bound on the assembly's size, where its builder knows which branches are short."""


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """What a Builder makes. `str` gives the Python that would build it again.

    The body defines what a function does and touches, whichever of its natives is built. The C
    of an `external` one is in the C library's `header`, or is the text `source`.
    """

    name: str
    parameters: tuple[Var, ...]
    body: Body
    result: Type | None = None
    linkage: Linkage = "private"
    summary: str = ""
    natives: tuple[Native, ...] = ()
    header: str | None = None
    source: str | None = None
    buffers: Mapping[Var, Buffer] = field(default_factory=dict)
    """The buffer behind each pointer parameter that has one."""
    implicit: frozenset[Var] = frozenset()
    """The last parameters: sizes, strides and offsets, which the buffers passed determine."""
    attributes: Annotations = field(default_factory=dict)
    span: SourceSpan | None = None

    def __repr__(self) -> str:
        return f"<Function {self.name}({', '.join(var.name for var in self.explicit)})>"

    def __str__(self) -> str:
        return python_text(self)

    def __call__(self, *arguments: Operand) -> Expr:
        """The result, as an expression. Any other kind of call is the Builder's."""
        if self.result is None:
            raise IRError(f"{quoted(self.name)} returns nothing; use Builder.call")
        if not self.is_pure:
            raise IRError(
                f"{quoted(self.name)} may write memory or fail, so the order of its calls "
                "matters; use Builder.bind_call"
            )
        return Call(self.result, self, self.check(arguments))

    @property
    def explicit(self) -> list[Var]:
        """The parameters that a caller gives arguments for."""
        return [var for var in self.parameters if var not in self.implicit]

    @cached_property
    def can_fail(self) -> bool:
        return self.linkage != "external" and may_fail(self.body)

    @cached_property
    def has_own_c(self) -> bool:
        """Whether a call may reach the user's C, which may keep state."""
        calls = (step for step in statements(self.body) if isinstance(step, Invoke))
        return self.source is not None or any(call.function.has_own_c for call in calls)

    @cached_property
    def is_pure(self) -> bool:
        """Whether a call does nothing but give a result."""
        writes = any(_is_writable(var.type) for var in self.parameters)
        return not (writes or self.has_own_c or self.can_fail)

    def check(self, arguments: Sequence[Operand]) -> tuple[Expr, ...]:
        """The arguments as expressions of the parameters' types."""
        if len(arguments) != len(self.parameters):
            raise IRError(
                f"{quoted(self.name)} takes {len(self.parameters)} arguments, not {len(arguments)}"
            )
        return tuple(map(self.check_one, self.parameters, arguments))

    def check_one(self, parameter: Var, argument: Operand) -> Expr:
        value = as_expr(argument, parameter.type)
        if not accepts(parameter.type, value.type):
            raise IRError(
                f"{quoted(parameter.name)} of {quoted(self.name)} is {parameter.type}, "
                f"not {value.type}"
            )
        return value


class Module(Mapping[str, Function]):
    """Functions by name. Each may call those before it, so none recurses."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions

    def __getitem__(self, name: str) -> Function:
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __str__(self) -> str:
        return python_text(self)


def may_fail(body: Body) -> bool:
    return any(
        isinstance(step, Assert) or (isinstance(step, Invoke) and step.function.can_fail)
        for step in statements(body)
    )


def _is_writable(type: Type) -> bool:
    return isinstance(type, Pointer) and (not type.readonly or _is_writable(type.element))


def accepts(wanted: Type, given: Type) -> bool:
    """Whether a value can be passed or stored as it is. A pointer may become read-only."""
    if isinstance(wanted, Pointer) and isinstance(given, Pointer):
        return (
            wanted.element == given.element
            and (wanted.readonly or not given.readonly)
            and (given.aligned or not wanted.aligned)
        )
    return wanted == given
