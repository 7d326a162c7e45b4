"""What a function must keep to, so that a launch gives what its loops would give in order."""

from collections.abc import Sequence

from snugnet.gpu.dialects import Dialect
from snugnet.gpu.one_thread import pooled_storage
from snugnet.gpu.traits import beyond_gpus
from snugnet.ir.analysis.accesses import MemoryAccess, memory_accesses
from snugnet.ir.analysis.barriers import escaping_pointers
from snugnet.ir.call_graph import call_order
from snugnet.ir.expr import Call, Expr, Var
from snugnet.ir.function import Function, may_fail
from snugnet.ir.passes.hoist import is_pooled
from snugnet.ir.stmt import Allocate, Bind, Body, For, Invoke, Stmt, Store, While
from snugnet.ir.threads import BLOCK_AXES, is_bound, is_over_blocks, is_over_threads
from snugnet.ir.types import DType, IRError, Pointer, Type
from snugnet.ir.visit import operands, statements, walk, with_ancestors
from snugnet.support.text import quoted


def is_shared(step: Stmt) -> bool:
    return isinstance(step, Allocate) and step.buffer.scope == "shared"


def check_function(entry: Function, dialect: Dialect) -> None:
    name = quoted(entry.name)
    if entry.result is not None:
        raise IRError(f"{name} gives a result, which a kernel cannot; store it", entry.span)
    for var in entry.parameters:
        if var.type.scope != "global" if isinstance(var.type, Pointer) else var.type.lanes > 1:
            cause = f"{quoted(var.name)} of {name} must be a number, or lie in global memory"
            raise IRError(cause, entry.span)
    if lack := beyond_gpus(entry):
        raise IRError(f"{name} cannot run on {dialect.name}: {lack}", entry.span)

    for function in call_order(entry):
        for step in statements(function.body):
            if function is not entry and is_shared(step):
                cause = f"{quoted(function.name)} runs in one thread, so it has no shared memory"
                raise IRError(cause, step.span)
            if any(isinstance(x, Var) and _is_unaligned(x.type) for x in walk(*operands(step))):
                raise IRError("a GPU cannot use a view that is not aligned", step.span)


def _is_unaligned(type: Type) -> bool:
    return isinstance(type, Pointer) and not type.aligned


def check_address_spaces(entry: Function) -> None:
    """An OpenCL pointer names its kind of memory, where a plain one of the IR need not."""
    for step in (step for function in call_order(entry) for step in statements(function.body)):
        pairs: list[tuple[Var, Expr]] = [(step.var, step.value)] if isinstance(step, Bind) else []
        for call in _calls(step):
            pairs += zip(call.function.parameters, call.arguments, strict=True)
        for var, value in pairs:
            wanted, given = var.type, value.type
            if (
                isinstance(wanted, Pointer)
                and isinstance(given, Pointer)
                and wanted.scope != given.scope
            ):
                raise IRError(
                    f"{quoted(var.name)} points to {wanted.scope} memory, but gets {given.scope} "
                    f'memory. Declare it as a buffer with scope="{given.scope}"',
                    step.span,
                )


def check_needs_no_scratch(step: Stmt) -> None:
    """For a statement that several threads run alike, which would all use the same bytes."""
    for call in _calls(step):
        if pooled_storage(call.function):
            raise IRError(
                f"{quoted(call.function.name)} has scratch memory, so only a single thread can "
                "call it. Move the call inside all the bound loops",
                step.span,
            )


def _calls(step: Stmt) -> list[Call | Invoke]:
    return [node for node in (step, *walk(*operands(step))) if isinstance(node, Call | Invoke)]


class LaunchRules:
    """Checks one outermost bound loop. Every thread runs all that is not in an inner bound loop."""

    def __init__(self, launch: For, names: Sequence[Bind]) -> None:
        """The `names` come before the launch, and read no memory."""
        self._steps = dict(with_ancestors((launch,)))
        self._axes = {step.thread for step in self._steps if is_bound(step)}
        self._private = {
            step.buffer.data: step
            for step in self._steps
            if isinstance(step, Allocate) and not is_pooled(step) and not is_shared(step)
        }
        self._accesses = memory_accesses((*names, launch))
        self._written = {access.storage for access in self._accesses if access.writes}

    def check(self) -> None:
        for step, around in self._steps.items():
            if not hasattr(step, "body") and may_fail((step,)):
                raise IRError(
                    "a kernel cannot assert, nor make a call whose sizes need checking as it runs. "
                    "Assert before the bound loops",
                    step.span,
                )
            if is_over_blocks(step):
                self._check_block_loop(step, around)
            elif isinstance(step, Allocate) and is_shared(step):
                self._check_shared(step, around)
            self._check_private(step)
            if self._unbound(step):
                check_needs_no_scratch(step)
        for access in self._accesses:
            self._check_place(access)
        self._check_types()

    @property
    def reads_early(self) -> bool:
        return any(map(self._is_early_read, self._accesses))

    def _is_early_read(self, access: MemoryAccess) -> bool:
        """Whether several threads make it alike, of memory that the launch may write."""
        may_change = access.storage is None or not self._written.isdisjoint((access.storage, None))
        is_common = access.storage not in self._private
        return is_common and may_change and bool(self._unbound(access.statement))

    def _unbound(self, step: Stmt) -> list[str]:
        """The launch's axes that no loop around a statement is bound to."""
        bound = {outer.thread for outer in self._steps[step] if is_bound(outer)}
        return sorted(str(axis) for axis in self._axes - bound)

    def _check_block_loop(self, loop: For, around: Body) -> None:
        twins = [x for x in self._steps if is_over_blocks(x) and x.thread == loop.thread]
        repeats = any(isinstance(x, For | While) and not is_bound(x) for x in around)
        if repeats or len(twins) > 1:
            raise IRError(
                f"blocks cannot wait for each other, so a launch goes over {loop.thread} once. "
                "Move this loop outward, or into a nest of its own",
                loop.span,
            )

    def _check_shared(self, allocation: Allocate, around: Body) -> None:
        if any(map(is_over_threads, around)) or set(self._unbound(allocation)) & set(BLOCK_AXES):
            raise misplaced_shared(allocation)

    def _check_private(self, step: Stmt) -> None:
        """Storage in registers has a copy in each thread, wherever it was declared."""
        written = [step.buffer.data] if isinstance(step, Store) else []
        for var in (*written, *(escaping := escaping_pointers(step))):
            if (allocation := self._private.get(var)) and (axes := self._unbound(allocation)):
                is_alike = allocation.initial is not None and axes == self._unbound(step)
                if var in escaping or not is_alike:
                    raise IRError(
                        f"{quoted(var.name)} is local, so each thread has its own, but it is "
                        f"declared outside the loop over {axes[0]}. Declare it inside, or with "
                        'scope="shared"',
                        step.span,
                    )

    def _check_place(self, access: MemoryAccess) -> None:
        axes, span = self._unbound(access.statement), access.statement.span
        if axes and access.writes and access.storage not in self._private:
            raise IRError(
                f"{access} lies outside the loop over {axes[0]}, so it would run once for each of "
                "its indices. Move it inside, under `b.when(index == 0)`",
                span,
            )
        if axes and axes[0] in BLOCK_AXES and self._is_early_read(access):
            raise IRError(
                f"{access} lies outside the loop over {axes[0]}, whose blocks may write there "
                "before others have read. Move it inside",
                span,
            )

    def _check_types(self) -> None:
        """Unlike the C for a CPU, a kernel is built with strict aliasing."""
        for write in (x for x in self._accesses if x.writes and x.storage is not None):
            for other in (x for x in self._accesses if x.storage is write.storage):
                if len({_alias_class(write.type), _alias_class(other.type)} - {None}) > 1:
                    raise IRError(
                        f"{write} is of {write.type} and {other} of {other.type}, but a kernel may "
                        "use memory that it writes as only one type",
                        other.statement.span,
                    )


def _alias_class(type: Type) -> tuple[bool, int] | None:
    """None for bytes, which may stand for anything."""
    assert isinstance(type, DType)
    return None if type.bits == 8 else (type.kind == "float" and type.bits > 16, type.bits)


def misplaced_shared(allocation: Allocate) -> IRError:
    return IRError(
        f"{quoted(allocation.buffer.name)} is shared, so each block has one. Declare it inside the "
        "loops over blocks, and outside those over threads",
        allocation.span,
    )
