"""From one nest of bound loops to a kernel's body, and the blocks and threads that launch it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from snugnet.gpu.dialects import Dialect
from snugnet.gpu.functions.rules import LaunchRules, is_shared
from snugnet.gpu.functions.waits import with_waits
from snugnet.gpu.grid import EXACT, MOST_THREADS
from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Expr, Var, const, converted, known_value, maximum
from snugnet.ir.span import SourceSpan
from snugnet.ir.stmt import Allocate, Bind, Body, For, Stmt
from snugnet.ir.threads import (
    BLOCK_AXES,
    LAUNCHED,
    THREAD_AXES,
    is_bound,
    is_over_blocks,
    is_over_threads,
    thread_count,
)
from snugnet.ir.types import INT32, INT64, DType, IRError, size_of
from snugnet.ir.visit import map_bodies, reads_memory, statements, substitute, variables
from snugnet.support.text import quoted

SHARED_ALIGNMENT = 16
_MOST_ON_Z = 64


@dataclass(frozen=True)
class LaunchShape:
    blocks: tuple[Expr, ...]
    """On x, y and z, in terms of the function's parameters."""
    threads: tuple[int, ...]
    shared: tuple[Allocate, ...]
    span: SourceSpan | None


def shaped_launch(
    launch: For, names: Sequence[Bind], parameters: Sequence[Var], dialect: Dialect
) -> tuple[For, LaunchShape]:
    """The loops without their shared memory. The `names` come before them."""
    rules = LaunchRules(launch, names)
    rules.check()
    threads = _threads(launch)
    blocks = _blocks(launch, names, parameters)
    check_blocks([int(known_value(count) or 0) for count in blocks], dialect, launch.span)
    shape = LaunchShape(blocks, threads, _shared(launch, dialect), launch.span)

    (loop,) = _from_zero((with_waits(launch, reads_early=rules.reads_early),))
    assert isinstance(loop, For)
    return loop, shape


def check_blocks(counts: Sequence[int], dialect: Dialect, span: SourceSpan | None) -> None:
    for axis, count, most in zip(BLOCK_AXES, counts, dialect.most_blocks, strict=True):
        if count > most:
            cause = f"the launch has {count:,} blocks on {axis}, but {dialect.name} allows {most:,}"
            raise IRError(cause, span)


def _threads(launch: For) -> tuple[int, ...]:
    firsts: dict[str | None, For] = {}
    for loop in filter(is_over_threads, statements((launch,))):
        first = firsts.setdefault(loop.thread, loop)
        if thread_count(loop) != thread_count(first):
            raise IRError(
                f"{quoted(loop.var.name)} has {thread_count(loop)} iterations on {loop.thread}, "
                f"but {quoted(first.var.name)} has {thread_count(first)}, and a launch has one "
                "extent for each axis. Give both the larger, and guard the other with `b.when`",
                loop.span,
            )

    counts = tuple(thread_count(firsts[axis]) if axis in firsts else 1 for axis in THREAD_AXES)
    if math.prod(counts) > MOST_THREADS or counts[-1] > _MOST_ON_Z:
        raise IRError(
            f"a block has at most {MOST_THREADS:,} threads, and {_MOST_ON_Z} on threadIdx.z, "
            f"but this one has {' by '.join(map(str, counts))}",
            launch.span,
        )
    return counts


def spelled_out(value: Expr, names: Sequence[Bind]) -> Expr:
    """With what each named number stands for."""
    for name in reversed(names):
        if isinstance(name.var.type, DType):
            value = substitute(value, {name.var: name.value})
    return value


def _blocks(launch: For, before: Sequence[Bind], parameters: Sequence[Var]) -> tuple[Expr, ...]:
    counts, names = dict.fromkeys(BLOCK_AXES, const(1, INT64)), list(before)
    for step in statements((launch,)):
        if isinstance(step, Bind):
            names.append(step)
        elif is_over_blocks(step):
            start, stop = (spelled_out(bound, names) for bound in (step.start, step.stop))
            count = converted(stop, INT64) - converted(start, INT64)
            if reads_memory(count) or not set(variables(count)) <= set(parameters):
                raise IRError(
                    f"only the function's parameters can decide the blocks on {step.thread}, "
                    f"but {quoted(step.var.name)} runs from {start} to {stop}",
                    step.span,
                )
            counts[str(step.thread)] = maximum(count, 0)
    return tuple(counts.values())


def _shared(launch: For, dialect: Dialect) -> tuple[Allocate, ...]:
    """Each is declared at the top of its kernel, so no two share bytes."""
    arrays, total = [], 0
    for step in statements((launch,)):
        if isinstance(step, Allocate) and is_shared(step):
            buffer, name = step.buffer, quoted(step.buffer.name)
            count = known_value(buffer.elem_offset + buffer.footprint)
            if count is None:
                raise IRError(f"{name} is shared, so it needs a fixed size", step.span)
            size = int(count) * size_of(buffer.element)
            total += size + -size % SHARED_ALIGNMENT
            if total > dialect.shared_bytes:
                raise IRError(
                    f"with {name} a block has {total:,} bytes of shared memory, "
                    f"but {dialect.name} allows {dialect.shared_bytes:,}",
                    step.span,
                )
            arrays.append(
                Allocate(Buffer([max(int(count), 1)], name=buffer.name, data=buffer.data))
            )
    return tuple(arrays)


def _from_zero(body: Body) -> Body:
    """Each bound loop counts as the hardware does: in int32, from zero."""

    def changed(step: Stmt) -> Stmt:
        step = map_bodies(step, _from_zero)
        if not is_bound(step):
            return step
        step = replace(step, annotations={LAUNCHED: True, EXACT: True})
        if step.var.type == INT32 and known_value(step.start) == 0:
            return step
        index, count = Var(INT32, "index"), converted(step.stop - step.start, INT32)
        position = Bind(step.var, step.start + index.cast(step.var.dtype))
        return replace(step, var=index, start=const(0), stop=count, body=(position, *step.body))

    return tuple(changed(step) for step in body if not is_shared(step))
