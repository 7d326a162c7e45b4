"""Statements. A name that one declares is visible in the rest of the body that holds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Expr, Var

if TYPE_CHECKING:
    from snugnet.ir.function import Function


@dataclass(frozen=True, eq=False)
class Stmt:
    pass


Body = tuple[Stmt, ...]


@dataclass(frozen=True, eq=False)
class Bind(Stmt):
    """Evaluate once, and name the result."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate(Stmt):
    """Storage: a `local` one is a C variable, and a `global` one is planned into a pool."""

    buffer: Buffer
    scope: Literal["local", "global"]
    alignment: int
    initial: Expr | None = None


@dataclass(frozen=True, eq=False)
class AllocateConst(Stmt):
    """Read-only data, which is planned into a constant pool."""

    buffer: Buffer
    data: NDArray[Any]
    alignment: int


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False)
class For(Stmt):
    var: Var
    start: Expr
    stop: Expr
    body: Body


@dataclass(frozen=True, eq=False)
class If(Stmt):
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, eq=False)
class Case(Stmt):
    number: int
    body: Body


@dataclass(frozen=True, eq=False)
class Switch(Stmt):
    """Runs the case of the body whose number is the value, if there is one."""

    value: Expr
    body: Body


@dataclass(frozen=True, eq=False)
class Scope(Stmt):
    """Ends the names declared inside it."""

    body: Body


@dataclass(frozen=True, eq=False)
class Invoke(Stmt):
    """Call a function for its effects."""

    function: Function
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Return(Stmt):
    value: Expr


@dataclass(frozen=True, eq=False)
class Comment(Stmt):
    text: str
