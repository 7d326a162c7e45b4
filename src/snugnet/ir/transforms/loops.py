"""Splitting, reordering and binding loops. What cannot be proven to keep the result is refused."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from snugnet.ir.analysis.dependence import Directions, find_dependence
from snugnet.ir.analysis.flow import declared_by, entry_facts
from snugnet.ir.analysis.verify import verify
from snugnet.ir.arithmetic.simplifier import simplify_expr
from snugnet.ir.call_graph import rewrite_body
from snugnet.ir.expr import Binary, Expr, Var, const, converted, known_value, select
from snugnet.ir.function import Function
from snugnet.ir.passes.lower_frames import without_frames
from snugnet.ir.stmt import Bind, Body, For, If, Invoke, LoopKind, Return, Scope, Stmt
from snugnet.ir.threads import checked_thread, has_barrier, is_over_threads
from snugnet.ir.transforms.sinking import is_guard, is_name, sunk_into
from snugnet.ir.types import INT32, INT64, UINT64, DType, IRError, expect
from snugnet.ir.visit import bodies, reads_memory, statements, variables, walk, with_ancestors
from snugnet.support.text import quoted

LoopName = str | Expr | For
"""A loop's name, its variable, or the loop itself."""

_SPLIT_KINDS: dict[LoopKind, tuple[LoopKind, LoopKind]] = {
    "serial": ("serial", "serial"),
    "parallel": ("parallel", "serial"),
    "unrolled": ("serial", "unrolled"),
    "vectorized": ("serial", "vectorized"),
}


def split(
    function: Function, loop: LoopName, factor: int, *, names: Sequence[str] | None = None
) -> Function:
    """Make a loop two, of which the inner has `factor` iterations. A guard skips any surplus.

    They are named `NAME_outer` and `NAME_inner`, unless `names` gives both.
    """
    old = _find(function, loop)
    name = old.var.name
    if not 0 < expect.whole("a factor", factor) < 2**31:
        raise IRError(f"a loop is split by a positive int32, not by {factor}")
    names = (f"{name}_outer", f"{name}_inner") if names is None else names
    if isinstance(names, str) or len(expect.each("the names", names, str, "text")) != 2:
        expect.refuse("the names", names, "a pair, for the outer loop and the inner")
    if old.thread is not None:
        raise IRError(f"{quoted(name)} is bound to {old.thread}. Split a loop before binding it")

    before: list[Stmt] = []

    def settled(role: str, bound: Expr) -> Expr:
        if reads_memory(bound):
            before.append(Bind(var := Var(bound.type, f"{name}_{role}"), bound, span=old.span))
            return var
        return bound

    start, stop = settled("start", old.start), settled("stop", old.stop)
    dtype, least = _counter_type(function, old)
    first, end = (x.cast(dtype) if dtype.wraps else converted(x, dtype) for x in (start, stop))
    is_empty = known_value(simplify_expr(start < stop)) == 0
    extent = const(0, dtype) if is_empty else simplify_expr(end - first)

    outer, inner = Var(dtype, names[0]), Var(dtype, names[1])
    position = converted(outer * factor + inner + first, old.var.dtype)
    body: Body = (Bind(old.var, position, span=old.span), *old.body)
    if known_value(simplify_expr(extent % factor)) == 0:
        tiles = extent // factor
    else:
        # The position itself may overflow beyond the end, and this form cannot.
        body = (If(inner < extent - outer * factor, body, span=old.span),)
        tiles, least = (extent - 1) // factor + 1, least - 1
    if least < dtype.limits[0]:
        tiles = select(start < stop, tiles, 0)

    (outer_kind, inner_kind), zero = _SPLIT_KINDS[old.kind], const(0, dtype)
    tile = For(inner, zero, const(factor, dtype), body, inner_kind, span=old.span)
    new = replace(old, var=outer, start=zero, stop=tiles, body=(tile,), kind=outer_kind)
    return _replaced(function, old, Scope((*before, new), span=old.span) if before else new)


def _counter_type(function: Function, loop: For) -> tuple[DType, int]:
    """A type that holds the most iterations, and the least that `stop - start` may be.

    Only uint64 holds every distance between bounds of 64 bits. Sums wrap there, and so stay exact.
    """
    facts = entry_facts(function)
    around = next(outer for step, outer in with_ancestors(function.body) if step is loop)
    for step in around:
        if isinstance(step, For):
            facts.confine(step.var, step.start, step.stop)
            facts.next_statement()

    starts, stops = facts.range_of(loop.start), facts.range_of(loop.stop)
    distance = facts.polynomial(loop.stop) - facts.polynomial(loop.start)
    least = max(facts.least(distance), stops[0] - starts[1])
    held = *starts, *stops, max(min(facts.greatest(distance), stops[1] - starts[0]), 0)
    fitting = (x for x in (INT32, INT64) if x.limits[0] <= min(held) and max(held) <= x.limits[1])
    return next(fitting, UINT64), least


def reorder(function: Function, *loops: LoopName) -> Function:
    """Put some loops of a nest in this order, the outermost first. The others keep their places."""
    named = [_find(function, loop) for loop in loops]
    if len(named) < 2 or len(set(named)) < len(named):
        raise IRError("reorder takes two or more loops, each once")
    refusal = f"{_listed(named)} cannot be put in that order"

    *_, (innermost, around) = (pair for pair in with_ancestors(function.body) if pair[0] in named)
    nest = [step for step in (*around, innermost) if isinstance(step, For)]
    if not set(named) <= set(nest):
        raise IRError(f"{refusal}: they do not lie inside each other")
    wanted = iter(named)
    return _in_order(function, [(next(wanted) if x in named else x).var for x in nest], refusal)


def _in_order(function: Function, order: Sequence[Var], refusal: str) -> Function:
    """Each round sorts the loops that are perfectly nested, or else makes those one more."""
    new = [_find(function, var) for var in order]
    old = [step for step in statements(function.body) if isinstance(step, For) and step in new]
    moved = [depth for depth, loop in enumerate(old) if loop is not new[depth]]
    if not moved:
        return function
    old, new = (loops[moved[0] : moved[-1] + 1] for loops in (old, new))
    if has_barrier(old[0].body):
        raise IRError(f"{refusal}: they hold a barrier")
    _check_bounds_move(old[0], new, refusal)

    steps = _perfect_nest(old)
    perfect = [step for step in steps if isinstance(step, For)]
    if (wanted := [loop for loop in new if loop in perfect]) == perfect:
        changed = sunk_into(old[len(perfect)], perfect, refusal)
    else:
        reverses = partial(_reverses, perfect, wanted)
        _check_independent(function, old[0], len(perfect), reverses, refusal)
        changed = _rebuilt(steps, wanted)
    return _in_order(_replaced(function, old[0], changed), order, refusal)


def _reverses(old: Sequence[For], new: Sequence[For], directions: Directions) -> bool:
    """Whether two iterations that lie so apart may change their order."""
    moving = {loop: way for loop, way in zip(old, directions, strict=True) if way}
    before, after = (next((x for x in order if x in moving), None) for order in (old, new))
    if before is None or after is None or before.is_concurrent:
        return False
    # A concurrent loop that moves outward may come to carry what another loop did.
    return moving[before] != moving[after] or after.is_concurrent


def bind(function: Function, loop: LoopName, thread: str) -> Function:
    """Spread a loop over a GPU index such as "threadIdx.x".

    Its iterations must be proven independent, unless its kind promises that.
    """
    old = _find(function, loop)
    refusal = f"{quoted(old.var.name)} cannot be bound to {checked_thread(thread)}"
    if not old.is_concurrent:
        plain = with_ancestors(without_frames(function.body))
        around = next(outer for x, outer in plain if isinstance(x, For) and x.var is old.var)
        if has_barrier(old.body) and any(map(is_over_threads, around)):
            raise IRError(f"{refusal}: threads meet at a barrier in each of its iterations")
        _check_independent(function, old, 1, any, refusal)
    return _replaced(function, old, replace(old, kind="thread_binding", thread=thread))


def _find(function: Function, loop: LoopName) -> For:
    expect.instance("the first argument", function, Function, "a function, such as `b.result`")
    verify(function)
    if not isinstance(loop, str | Var | For):
        expect.refuse("a loop", loop, "its name, its variable or its `For`")

    key = loop.var if isinstance(loop, For) else loop
    loops = [step for step in statements(function.body) if isinstance(step, For)]
    found = [x for x in loops if (x.var.name == key if isinstance(key, str) else x.var is key)]
    name = quoted(key if isinstance(key, str) else key.name)
    if not found:
        known = f"Its loops are {_listed(loops)}" if loops else "It has no loops"
        raise IRError(f"{quoted(function.name)} has no loop {name}. {known}")
    if len(found) > 1:
        raise IRError(
            f"{quoted(function.name)} has {len(found)} loops {name}. "
            "Give the variable that its `with` yielded, or name them apart"
        )
    return found[0]


def _listed(loops: Sequence[For]) -> str:
    return ", ".join(quoted(loop.var.name) for loop in loops)


def _replaced(function: Function, old: For, new: Stmt) -> Function:
    changed = rewrite_body(function, lambda node: new if node is old else node)
    verify(changed)
    return changed


def _check_independent(
    function: Function, loop: For, depth: int, matters: Callable[[Directions], bool], refusal: str
) -> None:
    for step in statements(loop.body):
        if isinstance(step, Return):
            raise IRError(f"{refusal}: the first iteration that reaches `give` ends the function")
        if isinstance(step, Invoke) and step.function.has_own_c:
            raise IRError(f"{refusal}: {quoted(step.function.name)} runs C that may keep state")

    if (pair := find_dependence(function, loop.var, depth, matters)) is not None:
        first, second = pair
        other = "itself" if first is second else str(second)
        raise IRError(
            f"{refusal}: {first} ({first.statement.span}) may touch the same memory as {other} "
            "in another iteration, so their order matters"
        )


def _perfect_nest(loops: Sequence[For]) -> list[Stmt]:
    """The first loops that have only names and guards between them, together with those."""
    steps: list[Stmt] = [loops[0]]
    between: list[Stmt] = []
    body = loops[0].body
    while steps[-1] is not loops[-1]:
        step, *rest = body
        if is_name(step):
            between.append(step)
            body = tuple(rest)
        elif rest or not (isinstance(step, For | Scope) or is_guard(step)):
            break
        else:
            body = bodies(step)[0]
            if isinstance(step, For):
                steps, between = [*steps, *between, step], []
            elif isinstance(step, If):
                between.append(step)
    return steps


def _check_bounds_move(outermost: For, order: Sequence[For], refusal: str) -> None:
    """A loop's bounds will be computed elsewhere, and perhaps more often or under fewer guards."""
    in_nest = {var for step in statements((outermost,)) for var in declared_by(step)}
    for depth, loop in enumerate(order):
        bounds, name = (loop.start, loop.stop), quoted(loop.var.name)
        unknown = in_nest - {outer.var for outer in order[:depth]}
        for var in (var for var in variables(*bounds) if var in unknown):
            raise IRError(f"{refusal}: the bounds of {name} depend on {quoted(var.name)}")
        if any(map(reads_memory, bounds)) or any(map(_may_be_undefined, walk(*bounds))):
            raise IRError(
                f"{refusal}: the bounds of {name} read memory or divide by a variable. "
                "Name them before the loops, with `b.bind`"
            )


def _may_be_undefined(node: object) -> bool:
    symbols = ("/", "//", "%", "<<", ">>")
    return isinstance(node, Binary) and node.symbol in symbols and known_value(node.right) is None


def _rebuilt(steps: Sequence[Stmt], order: Sequence[For]) -> Stmt:
    """Each name and guard comes as soon as all the loops that were around it are open."""
    arranged: list[Stmt] = []
    for loop in order:
        arranged.append(loop)
        for step in steps:
            if step not in arranged:
                if isinstance(step, For):
                    break
                arranged.append(step)

    innermost = steps[-1]
    assert isinstance(innermost, For)
    body = innermost.body
    for step in reversed(arranged):
        body = (replace(step, body=body),) if isinstance(step, For | If) else (step, *body)
    return body[0]
