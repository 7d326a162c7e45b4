"""Several neighbouring threads of a warp compute one element or line together.

All of a team run the operator's definition, and so hold the same values. Only a loop that folds
its terms into variables is split among them, and they then exchange their partial results.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import TypeGuard

from snugnet.gpu.grid import within
from snugnet.gpu.intrinsics import from_lane
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.call_graph import rewrite_body
from snugnet.ir.expr import Binary, Call, Load, Var, const, known_value, select
from snugnet.ir.function import Function
from snugnet.ir.lane_folds import larger
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import (
    Allocate,
    Attr,
    Barrier,
    Bind,
    Body,
    Comment,
    For,
    If,
    Invoke,
    Return,
    Scope,
    Stmt,
    Store,
)
from snugnet.ir.types import INT32
from snugnet.ir.visit import map_bodies, operands, statements, walk

_APART = "apart"
_SHORTEST_FOLD = 16
"""Exchanging results takes about as long as this many terms."""


@dataclass(frozen=True)
class WarpTeam:
    lane: Expr
    lanes: int

    def together(self, b: Builder) -> AbstractContextManager[None]:
        """Marks a definition for `with_teams`. It must store to nothing but its own variables."""
        return b.attr(None, "team", self)

    @contextmanager
    def share(self, b: Builder, name: str, count: int) -> Iterator[Expr]:
        """A loop whose iterations the threads take in turn, each on its own."""
        with b.serial(name if self.lanes == 1 else "turn", -(-count // self.lanes)) as turn:
            position = b.bind(name, turn * self.lanes + self.lane)
            with within(b, (position, count, self.lanes)), b.attr(None, _APART, True):
                yield position


def is_fold(step: Stmt) -> TypeGuard[For]:
    return isinstance(step, For) and bool(_folds(step))


def longest_fold(body: Body) -> int:
    """The terms of the longest loop that a team could split."""
    return max(map(_terms, filter(is_fold, statements(body))), default=1)


def with_teams(function: Function) -> Function:
    def shared(node: IRNode) -> IRNode:
        if isinstance(node, Attr) and isinstance(node.value, WarpTeam):
            return Scope(with_shared_folds(node.body, node.value))
        return node

    return rewrite_body(function, shared)


def with_shared_folds(body: Body, team: WarpTeam) -> Body:
    shared: list[Stmt] = []
    for step in body:
        if team.lanes > 1 and isinstance(step, For) and (folds := _folds(step)):
            shared += _shared(step, folds, team)
        elif isinstance(step, Attr) and step.key == _APART:
            shared += step.body
        else:
            shared.append(map_bodies(step, lambda inner: with_shared_folds(inner, team)))
    return tuple(shared)


def _nest(loop: For) -> list[For]:
    """The loop, and those inside it that only names come between. They count as one."""
    *before, last = loop.body or (Comment(""),)
    if isinstance(last, For) and _extent(last) and all(isinstance(x, Bind) for x in before):
        return [loop, *_nest(last)]
    return [loop]


def _extent(loop: For) -> int:
    """Zero if it is not known, or if the loop does not count from zero in an int32."""
    is_plain = loop.var.type == INT32 and known_value(loop.start) == 0
    return max(int(known_value(loop.stop) or 0), 0) if is_plain else 0


def _terms(loop: For) -> int:
    return math.prod(map(_extent, _nest(loop)))


def _folds(loop: For) -> dict[Buffer, Expr] | None:
    """If all that a long loop does is to fold terms into variables: how it updates each."""
    steps = list(statements(loop.body))
    own = {step.buffer.data for step in steps if isinstance(step, Allocate)}
    stores = [step for step in steps if isinstance(step, Store) and step.buffer.data not in own]
    has_effects = any(isinstance(step, Barrier | Invoke | Return) for step in steps)
    if _terms(loop) < _SHORTEST_FOLD or has_effects:
        return None

    # Each is named once by its store and once by its load, so no term depends on a partial result.
    parts = (part for step in steps for part in walk(*operands(step)))
    mentions = Counter(part for part in parts if isinstance(part, Var))
    if not all(_adds_a_term(store) and mentions[store.buffer.data] == 2 for store in stores):
        return None
    return {store.buffer: store.value for store in stores}


def _adds_a_term(store: Store) -> bool:
    variable, value = store.buffer, store.value
    if variable.shape or variable.scope != "local" or value.dtype.lanes > 1:
        return False

    match value:
        case Binary(symbol="+" | "min" | "max", left=Load() as total):
            return total.buffer.data is variable.data
        case Call(arguments=(Load() as total, term)) if term.type == total.type:
            is_largest = getattr(larger(total, term), "function", None) is value.function
            return is_largest and total.buffer.data is variable.data
    return False


def _shared(loop: For, folds: dict[Buffer, Expr], team: WarpTeam) -> Iterator[Stmt]:
    for variable, update in folds.items():
        if isinstance(update, Binary) and update.symbol == "+":
            start = select(team.lane.equals(0), variable.value, const(0, variable.dtype))
            yield Store(variable, (), start)

    turn, term, terms = Var(INT32, "turn"), Var(INT32, "term"), _terms(loop)
    body: list[Stmt] = []
    stride = terms
    for each in (nest := _nest(loop)):
        outer, stride = stride, stride // _extent(each)
        body.append(
            Bind(
                each.var,
                term / stride if each is loop else term / stride - term / outer * each.stop,
            )
        )
        body += each.body if each is nest[-1] else each.body[:-1]

    guarded = (If(term < terms, tuple(body)),) if terms % team.lanes else body
    position = Bind(term, turn * team.lanes + team.lane)
    yield For(turn, const(0), const(-(-terms // team.lanes)), (position, *guarded))

    # Halving leaves the result in the first lane, which then gives it to the others.
    for distance in (team.lanes >> n for n in range(1, team.lanes.bit_length())):
        for variable, update in folds.items():
            other = from_lane(variable.dtype)(variable.value, team.lane ^ distance, team.lanes)
            yield Store(variable, (), _with_term(update, other))
    for variable in folds:
        yield Store(variable, (), from_lane(variable.dtype)(variable.value, 0, team.lanes))


def _with_term(update: Expr, term: Expr) -> Expr:
    if isinstance(update, Call):
        return replace(update, arguments=(update.arguments[0], term))
    assert isinstance(update, Binary)
    return replace(update, right=term)
