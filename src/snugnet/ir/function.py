"""Functions: kernels, the driver, and the intrinsics that they call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from snugnet.ir.expr import Call, Expr, Operand, Var, as_expr
from snugnet.ir.stmt import Body
from snugnet.ir.types import IRError, Pointer, Type

Linkage = Literal["public", "private", "inline", "external"]


@dataclass(frozen=True)
class Native:
    """A faster body for a function, used where the preprocessor condition `guard` holds.

    The lines are C that names the function's parameters, or with `assembly` a whole routine
    that follows the calling convention itself and takes `stack_bytes` of stack.
    """

    guard: str
    lines: tuple[str, ...]
    header: str | None = None
    assembly: bool = False
    stack_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Function:
    """The body defines what a function does and touches, whichever of its natives is built.

    An `external` function has no body: the C library's `header` declares it.
    """

    name: str
    parameters: tuple[Var, ...]
    body: Body
    result: Type | None = None
    linkage: Linkage = "private"
    summary: str = ""
    natives: tuple[Native, ...] = ()
    header: str | None = None

    def __call__(self, *arguments: Operand) -> Expr:
        if self.result is None:
            raise IRError(f"'{self.name}' returns nothing; use Builder.call")
        return Call(self.result, self, self.check(arguments))

    def check(self, arguments: Sequence[Operand]) -> tuple[Expr, ...]:
        """The arguments as expressions of the parameters' types."""
        if len(arguments) != len(self.parameters):
            raise IRError(
                f"'{self.name}' takes {len(self.parameters)} arguments, not {len(arguments)}"
            )

        checked = []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            value = as_expr(argument, parameter.type)
            if not accepts(parameter.type, value.type):
                raise IRError(
                    f"'{parameter.name}' of '{self.name}' is {parameter.type}, not {value.type}"
                )
            checked.append(value)
        return tuple(checked)


def accepts(wanted: Type, given: Type) -> bool:
    """Whether a value can be passed or stored as it is. A pointer may become read-only."""
    if isinstance(wanted, Pointer) and isinstance(given, Pointer):
        return (
            wanted.element == given.element
            and (wanted.readonly or not given.readonly)
            and (given.aligned or not wanted.aligned)
        )
    return wanted == given
