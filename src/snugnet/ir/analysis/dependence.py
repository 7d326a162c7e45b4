"""Dependence analysis: may two iterations of a loop nest touch the same bytes, and one write them?

A direction says, for one loop, whether the second access comes in the same iteration (0), a later
one (1) or an earlier one (-1). Direction vectors are refined from the outermost loop inward, until
range analysis or a GCD test proves that the accesses lie apart. Parameters do not overlap.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product

from snugnet.ir.analysis.accesses import MemoryAccess, Waypoint, memory_accesses, pointer_step
from snugnet.ir.analysis.flow import declared_by, entry_facts
from snugnet.ir.arithmetic.facts import Facts
from snugnet.ir.arithmetic.polynomial import Polynomial
from snugnet.ir.buffer import Buffer, Region
from snugnet.ir.expr import Expr, Var, as_expr
from snugnet.ir.function import Function
from snugnet.ir.passes.lower_frames import without_frames
from snugnet.ir.stmt import Bind, For, If, Invoke
from snugnet.ir.types import Pointer, size_of
from snugnet.ir.visit import reads_memory, statements, variables

Directions = tuple[int, ...]
_Span = tuple[Polynomial, Polynomial]
"""A start and a length."""


def find_dependence(
    function: Function, outermost: Var, depth: int, matters: Callable[[Directions], bool]
) -> tuple[MemoryAccess, MemoryAccess] | None:
    """Two accesses that may meet, in the nest of `depth` loops from the one with a variable on.

    Only the directions of those loops that `matters` accepts are tried.
    """
    body = without_frames(function.body)
    loop = next(x for x in statements(body) if isinstance(x, For) and x.var is outermost)
    inner = {var for step in statements((loop,)) for var in declared_by(step)}
    accesses = [
        access
        for access in memory_accesses(body)
        if Waypoint(loop, "body") in access.path and access.storage not in inner
    ]
    for first, second in combinations_with_replacement(accesses, 2):
        may_share = len({first.storage, second.storage} - {None}) < 2
        if may_share and (first.writes or second.writes):
            pair = _Pair(function, loop, inner, first, second)
            if pair.may_meet((), depth, matters):
                return first, second
    return None


class _Pair:
    def __init__(
        self, function: Function, loop: For, inner: set[Var], *accesses: MemoryAccess
    ) -> None:
        self._function, self._accesses = function, accesses
        first, second = accesses
        self._start = first.path.index(Waypoint(loop, "body"))
        self._loops = [
            point.statement
            for point in first.path[self._start :]
            if isinstance(point.statement, For) and point in second.path
        ]
        """Those of the nest that are around both."""

        buffer, other = (None if x.element is None else x.element.buffer for x in accesses)
        self._by_axes = (
            buffer is not None and buffer is other and _is_fixed(buffer, inner, function)
        )

    def may_meet(
        self, directions: Directions, depth: int, matters: Callable[[Directions], bool]
    ) -> bool:
        endings = product((1, -1, 0), repeat=max(depth - len(directions), 0))
        if len(directions) <= depth and not any(matters(directions + end) for end in endings):
            return False
        if self._is_apart(directions):
            return False
        if len(directions) == len(self._loops):
            return True
        return any(self.may_meet((*directions, more), depth, matters) for more in (0, 1, -1))

    def _is_apart(self, directions: Directions) -> bool:
        first, second = self._accesses
        run = _Run(entry_facts(self._function))
        if not run.follow(first.path, {}):
            return True
        spans = list(run.spans(first, self._by_axes))
        chosen = dict(zip(self._loops, directions, strict=False))
        if not run.follow(second.path[self._start :], chosen):
            return True

        if first.storage is None or second.storage is None:
            spans[-1] = None
        others = list(run.spans(second, self._by_axes))
        return any(
            a and b and _are_apart(a, b, run.facts) for a, b in zip(spans, others, strict=True)
        )


class _Run:
    """What is known on the way to one access, and then on the way to another."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._offsets: dict[Var, Polynomial] = {}

    def follow(self, path: Sequence[Waypoint], directions: dict[For, int]) -> bool:
        """Give each name its next value. False if that way can never be taken."""
        facts = self.facts
        for step, part in path:
            facts.next_statement()
            match step:
                case For() if directions.get(step) != 0:
                    earlier = facts.polynomial(step.var) if step in directions else None
                    facts.confine(step.var, step.start, step.stop)
                    if earlier is not None:
                        distance = (facts.polynomial(step.var) - earlier) * directions[step]
                        if facts.is_nonnegative(-distance):
                            return False
                        facts.learn(distance - 1)
                case If():
                    if facts.decide(step.condition) == (part != "body"):
                        return False
                    facts.assume(step.condition, part == "body")
                case Bind(var=Var(type=Pointer())):
                    self._offsets[step.var] = self._offset(step.value)
                case Bind():
                    facts.define(step.var, step.value)
                case Invoke(result=Var() as result):
                    facts.define(result, replace(result))
        facts.next_statement()
        return True

    def spans(self, access: MemoryAccess, by_axes: bool) -> Iterator[_Span | None]:
        """The positions on each axis if those are wanted, and last the bytes of its storage."""
        polynomial = self.facts.polynomial
        if by_axes and access.element is not None:
            region = Region.of(access.element)
            yield from zip(
                map(polynomial, region.starts), map(polynomial, region.extents), strict=True
            )
        if access.elements is None:
            yield None
        else:
            length = polynomial(as_expr(access.elements)) * size_of(access.type)
            yield self._offset(access.pointer), length

    def _offset(self, pointer: Expr) -> Polynomial:
        if (step := pointer_step(pointer)) is None:
            zero = Polynomial.of(0)
            return self._offsets.get(pointer, zero) if isinstance(pointer, Var) else zero
        base, elements, size = step
        return self._offset(base) + (
            0 if elements is None else self.facts.polynomial(elements) * size
        )


def _is_fixed(buffer: Buffer, inner: set[Var], function: Function) -> bool:
    """Whether it is the same in every iteration, and two indices are two elements."""
    if inner.intersection(variables(buffer)) or any(map(reads_memory, buffer.children())):
        return False
    is_callers = function.buffers.get(buffer.data) is buffer and not buffer.auto_broadcast
    return not buffer.strides or (is_callers and all(isinstance(x, Var) for x in buffer.strides))


def _are_apart(first: _Span, second: _Span, facts: Facts) -> bool:
    distance = (second[0] - first[0]).without_aliases()
    if _is_nonnegative(distance - first[1], facts) or _is_nonnegative(-distance - second[1], facts):
        return True

    period = math.gcd(*(int(factor) for atoms, factor in distance.terms.items() if atoms))
    lengths = first[1].constant, second[1].constant
    if not period or lengths[0] is None or lengths[1] is None:
        return False
    return lengths[0] <= distance.terms.get((), 0) % period <= period - lengths[1]


def _is_nonnegative(value: Polynomial, facts: Facts) -> bool:
    """Also for a flat index with a variable pitch, `row * pitch + column`, in different rows."""
    if facts.is_nonnegative(value):
        return True
    for atom in {atom for atoms in value.terms if len(atoms) > 1 for atom in atoms}:
        pitch = Polynomial.of(atom)
        rows, column = value.divided(pitch)
        row = math.gcd(*map(int, rows.terms.values()))
        # A column within one row to either side also shows that the pitch is not negative.
        margins = rows - row, pitch * row + column, pitch * row - column
        if all(_is_nonnegative(margin, facts) for margin in margins):
            return True
    return False
