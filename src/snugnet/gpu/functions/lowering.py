"""The passes from a user's function to its kernels, their device memory and the host's part."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from snugnet.gpu.dialects import Dialect
from snugnet.gpu.functions.inlining import with_launched_loops
from snugnet.gpu.functions.launches import LaunchShape, shaped_launch, spelled_out
from snugnet.gpu.functions.rules import (
    check_address_spaces,
    check_function,
    check_needs_no_scratch,
    is_shared,
    misplaced_shared,
)
from snugnet.gpu.grid import BLOCK_SHAPE, BLOCK_THREADS
from snugnet.gpu.one_thread import with_own_scratch, with_serial_loops
from snugnet.ir.analysis.accesses import memory_accesses
from snugnet.ir.analysis.verify import verify
from snugnet.ir.arithmetic.simplifier import simplify_expr
from snugnet.ir.buffer import Buffer
from snugnet.ir.call_graph import map_functions, rewrite_body
from snugnet.ir.expr import Load, Ramp, Var, const, converted, known_value
from snugnet.ir.function import Function
from snugnet.ir.node import IRNode
from snugnet.ir.passes.place import place_allocations
from snugnet.ir.passes.prune import prune_unused
from snugnet.ir.passes.simplify import simplify
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Assert,
    Attr,
    Bind,
    Body,
    Comment,
    For,
    Scope,
    Stmt,
    Store,
)
from snugnet.ir.threads import BLOCK_AXES, LAUNCHED, is_bound, is_over_blocks
from snugnet.ir.types import INT32, INT64, DType, IRError
from snugnet.ir.visit import reads_memory, statements
from snugnet.support.text import quoted


@dataclass(frozen=True)
class DeviceFunction:
    """Every kernel takes the function's parameters, and then each buffer of `memory`."""

    function: Function
    kernels: tuple[Function, ...]
    shapes: tuple[LaunchShape, ...]
    memory: dict[Buffer, bytes | None]
    """The function's own device memory, with the contents of what is constant."""
    measure: Function
    """Runs on the host, and holds the assertions. It takes the function's numbers, and fills its
    last parameter with three counts of blocks for each launch, and the bytes of each buffer."""


def lower_function(function: Function, dialect: Dialect) -> DeviceFunction:
    entry = with_launched_loops(function)
    verify(entry)
    entry = simplify(entry)
    check_function(entry, dialect)

    host = _Host(entry, dialect)
    entry = with_serial_loops(entry)
    entry = with_own_scratch(replace(entry, body=host.body(entry.body)))
    check_address_spaces(entry)
    placed = place_allocations(map_functions(entry, _with_true_alignments))
    memory = placed.pools | ({} if placed.workspace is None else {placed.workspace: None})

    parameters = (*entry.parameters, *(buffer.data for buffer in memory))
    kernels = [
        Function(
            "kernel",
            parameters,
            (*shape.shared, *body),
            summary=entry.summary,
            attributes={
                BLOCK_THREADS: max(math.prod(shape.threads), 1),
                BLOCK_SHAPE: tuple(max(count, 1) for count in shape.threads),
            },
        )
        for shape, body in zip(host.shapes, _launches(placed.function.body, ()), strict=True)
    ]
    pruned = (map_functions(x, lambda f: prune_unused(f, keep_parameters=True)) for x in kernels)
    return DeviceFunction(function, tuple(pruned), tuple(host.shapes), memory, host.measure(memory))


class _Host:
    """What stands outside the bound loops: names, storage and assertions."""

    def __init__(self, entry: Function, dialect: Dialect) -> None:
        self._numbers = tuple(var for var in entry.parameters if isinstance(var.type, DType))
        self._dialect = dialect
        self._names: list[Bind] = []
        self._assertions: list[Stmt] = []
        self.shapes: list[LaunchShape] = []

    def body(self, body: Body) -> Body:
        for number, step in enumerate(body):
            if isinstance(step, Allocate) and is_shared(step):
                if any(map(is_over_blocks, statements(body[number:]))):
                    raise misplaced_shared(step)
                return self.body((*body[:number], _in_one_block(body[number:])))
        return tuple(map(self._statement, body))

    def measure(self, memory: dict[Buffer, bytes | None]) -> Function:
        values = [count for shape in self.shapes for count in shape.blocks]
        values += [converted(buffer.shape[0], INT64) for buffer in memory]
        sizes = Buffer([len(values)], INT64, name="sizes", data_alignment=INT64.bytes)
        stores = (Store(sizes, (const(number),), value) for number, value in enumerate(values))
        parameters, body = (*self._numbers, sizes.data), (*self._assertions, *stores)
        return Function("measure", parameters, body, linkage="inline")

    def _statement(self, step: Stmt) -> Stmt:
        if is_bound(step):
            loop, shape = shaped_launch(step, self._names, self._numbers, self._dialect)
            self.shapes.append(shape)
            return loop

        match step:
            case Scope() | Attr():
                return replace(step, body=self.body(step.body))
            case Allocate(buffer=buffer) if buffer.scope == "local":
                raise IRError(
                    f"{quoted(buffer.name)} is local, but no thread is there to own it. "
                    "Declare it inside the bound loops, or with `b.scratch`",
                    step.span,
                )
            case Bind() | Assert() if memory_accesses((step,)):
                raise IRError(_outside("reads memory"), step.span)
            case Bind():
                check_needs_no_scratch(step)
                self._names.append(step)
            case Assert():
                condition = spelled_out(step.condition, self._names)
                if reads_memory(condition):
                    raise IRError("the host checks an assertion, and calls no function", step.span)
                self._assertions.append(replace(step, condition=condition))
            case Allocate() | AllocateConst() | Comment():
                pass
            case _ if any(map(is_bound, statements((step,)))):
                raise IRError(
                    "a launch cannot stand in a plain loop or a branch. Move that inside the bound "
                    "loops, or call the function once for each step",
                    step.span,
                )
            case _:
                raise IRError(_outside("does work"), step.span)
        return step


def _outside(deed: str) -> str:
    return (
        f"this {deed} outside every loop that is bound to blocks or threads, so no thread would "
        "run it. Bind a loop around it, with `b.thread_binding` or `ir.bind`"
    )


def _in_one_block(body: Body) -> For:
    index, notes = Var(INT32, "block"), {LAUNCHED: True}
    span = body[0].span
    return For(index, const(0), const(1), body, "thread_binding", BLOCK_AXES[0], notes, span=span)


def _launches(body: Body, names: Body) -> Iterator[Body]:
    """Each outermost bound loop, after the names that it can see."""
    for step in body:
        if isinstance(step, Bind):
            names = (*names, step)
        elif is_bound(step):
            yield (*names, step)
        elif isinstance(step, Scope | Attr):
            yield from _launches(step.body, names)


def _with_true_alignments(function: Function) -> Function:
    """The printer takes a vector for as aligned as its buffer, which a model's kernels see to."""

    def changed(node: IRNode) -> IRNode:
        if isinstance(node, Load | Store) and node.indices and isinstance(node.indices[-1], Ramp):
            rest = node.buffer.flat_offset(node.indices) % node.indices[-1].dtype.lanes
            if known_value(simplify_expr(rest)) != 0:
                return replace(node, buffer=replace(node.buffer, data_alignment=1))
        return node

    return rewrite_body(function, changed)
