"""Rewrite a function into one that pauses when a step's time is spent, and goes on from there.

The statements and their order stay, so whatever holds for the plan of a run holds for its steps.
Each open loop and sequence has a word of `place`, which is zero again when it ends. A short part
adds its modelled cycles to `spent`, and pauses first if they would pass the budget.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import and_
from typing import NamedTuple

from snugnet.codegen.names import MODEL
from snugnet.codegen.other_core import free_variables
from snugnet.codegen.program import MORE
from snugnet.codegen.stepping.parts import BodyPart, Cutter, IndivisibleError, Kind
from snugnet.codegen.work import OperationCounter, Work
from snugnet.ir import Buffer
from snugnet.ir.expr import Cast, Expr, Operand, Var, as_expr, const, known_value, minimum
from snugnet.ir.function import Function
from snugnet.ir.stmt import (
    Allocate,
    Bind,
    Body,
    For,
    If,
    Invoke,
    Return,
    Scope,
    Stmt,
    Store,
    Switch,
    While,
)
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.ir.visit import named_bodies, statements

_MOST_KEPT_WORDS, _MOST_UNROLLED = 64, 4
_LEEWAY, _LEAST_GAIN = 2, 0.8
"""Only a part of more steps' time takes another form of its kernel, and only if so much shorter."""
_PARTS_OF_A_STEP = 16
"""Quicker trips of a loop are taken several at a time, so that counting them costs little."""


class Resumable(NamedTuple):
    """The function takes `place` and `spent` last, and gives MORE or what is spent by its end."""

    function: Function
    words: int
    longest: float
    """The modelled cycles of the longest part."""


class _Paced(NamedTuple):
    body: Body
    words: int = 0
    """How far into `place` it reaches."""
    longest: float = 0


@dataclass(frozen=True)
class Pacing:
    budget: int
    """The modelled cycles of a step."""
    natives: Collection[str]
    """The functions that the target replaces, whose bodies are only for other CPUs."""
    hooks: Mapping[Function, Function]
    """For a call that starts a clock, the one that must stop it at a pause."""
    static: Collection[Var]
    finer_calls: Callable[[Invoke, float], Iterable[Invoke]]
    typical: OperationCounter
    """A call's price is spread over this count of its operations."""
    worst: OperationCounter
    """Each part is charged by this one."""


class Pacer:
    """Rewrites one function. `scale` turns the operations of its `work` into cycles."""

    def __init__(
        self, pacing: Pacing, work: Work, scale: float, constants: Collection[Var]
    ) -> None:
        self._pacing, self._work, self._scale = pacing, work, scale
        hooks = {*pacing.hooks, *pacing.hooks.values()}
        self._cutter = Cutter(lambda body: self._cycles(body) <= pacing.budget, constants, hooks)
        self._place = Buffer.declare("place", Pointer(INT32), [_MOST_KEPT_WORDS])
        self._spent = Buffer([], INT32, name="spent", scope="local", data_alignment=INT32.bytes)

    def resumable(self, function: Function) -> Resumable:
        """A function that ends by giving a status goes on giving that, and not what is spent."""
        *body, end = (
            function.body if function.result else (*function.body, Return(self._spent.value))
        )
        paced, before = self._body(tuple(body), 0, (Return(MORE),)), Var(INT32, "spent_before")
        rewritten = Function(
            f"{function.name}_in_steps",
            (*function.parameters, self._place.data, before),
            (Allocate(self._spent, before), *paced.body, end),
            INT32,
            function.linkage,
            summary=f"{function.summary} It can pause, and go on from `place`.".lstrip(),
        )
        return Resumable(rewritten, paced.words, paced.longest)

    def _cycles(self, body: Body) -> float:
        return self._scale * sum(self._work.of.get(statement, 0) for statement in body)

    def _set(self, word: Operand, value: Operand) -> Store:
        return Store(self._place, (as_expr(word),), as_expr(value))

    def _body(self, body: Body, first: int, pause: Body) -> _Paced:
        """It may use the words from `first` on. `pause` leaves the function."""
        parts = self._cutter.parts(body)
        is_sequence = sum(part.kind is not Kind.REPEATED for part in parts) > 1
        free, stage, paced = first + is_sequence, 0, []
        for part in parts:
            before: Body = ()
            after: Body = ()
            if part.kind is Kind.REPEATED:
                paced.append(_Paced(part.comments + part.body))
                pause = self._with_hook(part.body[0], pause)
                continue
            if part.kind is Kind.KEPT:
                before, own, after, free = self._kept(part.body[0], free)
            else:
                own = self._part(part, free, pause)

            once = part.comments + own.body
            if is_sequence:
                is_due, stage = self._place[first].equals(stage), stage + 1
                once = (*part.comments, If(is_due, (*own.body, self._set(first, stage))))
            paced.append(own._replace(body=before + once + after))

        return _Paced(
            (*(x for each in paced for x in each.body), *self._cleared(first, free)),
            max([free, *(each.words for each in paced)]),
            max((each.longest for each in paced), default=0),
        )

    def _with_hook(self, statement: Stmt, pause: Body) -> Body:
        hooks = self._pacing.hooks
        if isinstance(statement, Invoke) and statement.function in hooks:
            return (replace(statement, function=hooks[statement.function]), *pause)
        is_end = isinstance(statement, Invoke) and statement.function in hooks.values()
        return pause[1:] if is_end else pause

    def _cleared(self, first: int, stop: int) -> Body:
        if stop - first <= _MOST_UNROLLED:
            return tuple(self._set(word, 0) for word in range(first, stop))
        word = Var(INT32, "word")
        return (For(word, const(first), const(stop), (self._set(word, 0),)),)

    def _kept(self, statement: Stmt, word: int) -> tuple[Body, _Paced, Body, int]:
        """What points into `place`, what fills it once, what reads it, and the next free word."""
        value: Expr | None
        if isinstance(statement, Bind):
            var, value = statement.var, statement.value
            buffer = Buffer.declare(f"kept_{var.name}", Pointer(var.type), [])
            reading: Body = (Bind(var, buffer.value),)
        else:
            assert isinstance(statement, Allocate)
            buffer, value, reading = statement.buffer, statement.initial, ()

        element = buffer.element
        size = known_value(buffer.elem_offset + buffer.footprint)
        if not isinstance(element, DType) or element.bytes > INT32.bytes or size is None:
            raise IndivisibleError
        words = -(-max(int(size), 1) * element.bytes // INT32.bytes)
        if words > _MOST_KEPT_WORDS or (not reading and buffer.data_alignment > INT32.bytes):
            raise IndivisibleError

        pointing = Bind(buffer.data, Cast(buffer.pointer, self._place.address(word)))
        filling = () if value is None else (Store(buffer, (), value),)
        return (pointing,), _Paced(filling), reading, word + words

    def _part(self, part: BodyPart, first: int, pause: Body) -> _Paced:
        cycles, budget = self._cycles(part.body), self._pacing.budget
        best = _Paced((*self._charge(cycles, pause), Scope(part.body)), first, cycles)
        if part.kind is Kind.SHORT:
            return best

        # Another form of a kernel takes flash, and may be slower, so it is the second choice.
        (form,), gain = part.body, 1.0
        others = self._pacing.finer_calls(form, budget) if isinstance(form, Invoke) else ()
        for each in chain([form], others):
            with suppress(IndivisibleError):
                if (paced := self._within(each, first, pause)).longest < gain * best.longest:
                    best = paced
            if best.longest <= _LEEWAY * budget:
                break
            gain = _LEAST_GAIN
        return best

    def _charge(self, cycles: float, pause: Body) -> Body:
        """A step's first part runs however long it is."""
        budget = MODEL.then("step_cycles").number(self._pacing.budget, "modelled")
        charged, spent = max(round(min(cycles, budget.value)), 1), self._spent
        return If(spent.value > budget - charged, pause), Store(spent, (), spent.value + charged)

    def _within(self, statement: Stmt, first: int, pause: Body) -> _Paced:
        if isinstance(statement, Invoke):
            return self._call(statement, first, pause)
        if isinstance(statement, While):
            trip, is_begun = self._body(statement.body, first + 1, pause), self._place[first] > 0
            body = (self._set(first, 1), *trip.body, self._set(first, 0))
            return trip._replace(body=(While(is_begun | statement.condition, body),))
        if decided := self._decided_once(statement):
            own = self._body(decided, first, pause)
            return own._replace(body=(Scope(own.body),))
        if isinstance(statement, For):
            is_team = "threads" in statement.annotations
            return (self._team if is_team else self._loop)(statement, first, pause)

        def each(body: Body) -> _Paced:
            if not isinstance(statement, Switch):
                return self._body(body, first, pause)
            return _together([self._within(case, first, pause) for case in body])

        paced = {name: each(body) for name, body in named_bodies(statement)}
        if not paced:
            raise IndivisibleError
        rewritten = replace(statement, **{name: own.body for name, own in paced.items()})  # type: ignore[arg-type]
        return _together(paced.values())._replace(body=(rewritten,))

    def _decided_once(self, statement: Stmt) -> Body:
        """The same, with a name for a condition or a bound that its own body might change."""
        names = {If: ["condition"], Switch: ["value"], For: ["start", "stop"]}
        for name in names.get(type(statement), ()):
            if not self._cutter.is_stable(value := getattr(statement, name)):
                var = Var(value.type, name)
                named = replace(statement, **{name: var})  # type: ignore[arg-type]
                self._work.of[named] = self._work.of[statement]
                return Bind(var, value), named
        return ()

    def _loop(self, loop: For, first: int, pause: Body) -> _Paced:
        cycles, done = self._cycles(loop.body) + self._scale, self._place[first]
        start = loop.start + done.cast(loop.var.dtype)
        together = int(self._pacing.budget / _PARTS_OF_A_STEP / cycles)
        if together <= 1:
            trip = self._body(loop.body, first + 1, pause)
            rest = For(loop.var, start, loop.stop, (*trip.body, self._set(first, done + 1)))
            return trip._replace(body=(rest, self._set(first, 0)))

        if loop.var.dtype != INT32:
            raise IndivisibleError
        some = replace(loop, start=start, stop=start + minimum(loop.stop - start, together))
        body = (*self._charge(together * cycles, pause), some, self._set(first, done + together))
        rewritten = While(start < loop.stop, body), self._set(first, 0)
        return _Paced(rewritten, first + 1, together * cycles)

    def _team(self, loop: For, first: int, pause: Body) -> _Paced:
        """Each thread has a step's time and words of its own. The first says that it is done."""
        given = (loop.var, *free_variables(loop.body, {loop.var, *self._pacing.static}))
        constants = [*self._pacing.static, *given]
        pacer = Pacer(self._pacing, self._work, self._scale, self._constant(constants, constants))
        share = pacer.resumable(Function("share", given, loop.body, linkage="inline"))

        size, threads = 1 + share.words, int(known_value(loop.stop) or 0)
        spent = Var(INT32, "spent")
        own, flags = first + loop.var * size, range(first, first + threads * size, size)
        call = Invoke(share.function, (*given, self._place.address(own + 1), const(0)), spent)
        attempt = call, self._set(own, (spent >= 0).cast(INT32))
        body = (
            *self._charge(self._pacing.budget, pause),
            replace(loop, body=(If(self._place[own].equals(0), attempt),)),
            If(reduce(and_, (self._place[flag] for flag in flags)).equals(0), pause),
            *(self._set(flag, 0) for flag in flags),
        )
        return _Paced(body, flags.stop, share.longest)

    def _call(self, call: Invoke, first: int, pause: Body) -> _Paced:
        function, pacing = call.function, self._pacing
        is_foreign = function.natives or function.name in pacing.natives
        gives = any(isinstance(each, Return) for each in statements(function.body))
        if is_foreign or gives or function.linkage == "external":
            raise IndivisibleError

        arguments, scale = self._work.arguments(call.arguments), self._scale
        if price := self._work.counter.prices(function, arguments):
            arguments = price.arguments
            scale = price.cycles / max(pacing.typical.work(function, arguments).total, 1)
        constants = self._constant(function.parameters, call.arguments)
        callee = Pacer(pacing, pacing.worst.work(function, arguments), scale, constants)
        own, result = callee.resumable(function), Var(INT32, "spent_after")

        given = (*call.arguments, self._place.address(first), self._spent.value)
        body = Invoke(own.function, given, result), If(result < 0, pause), self._spend(result)
        return _Paced(body, first + own.words, own.longest)

    def _spend(self, value: Expr) -> Store:
        return Store(self._spent, (), value)

    def _constant(self, parameters: Collection[Var], arguments: Collection[Expr]) -> list[Var]:
        pairs = zip(parameters, arguments, strict=True)
        return [parameter for parameter, given in pairs if self._cutter.is_constant(given)]


def _together(parts: Collection[_Paced]) -> _Paced:
    body = tuple(statement for each in parts for statement in each.body)
    return _Paced(body, max(each.words for each in parts), max(each.longest for each in parts))
