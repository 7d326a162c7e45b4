"""What an operator's definition does, read off its IR. So fusion needs no list of operators."""

from dataclasses import dataclass

from snugnet.gpu.one_block import suits_one_block
from snugnet.gpu.one_thread import pooled_storage
from snugnet.gpu.sites import ElementSite, StandIns, indexed_shape
from snugnet.gpu.teams import longest_fold
from snugnet.graph.graph import Node
from snugnet.graph.structure import WithoutKernel
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.call_graph import call_order, map_functions
from snugnet.ir.expr import Call, Var
from snugnet.ir.function import Function
from snugnet.ir.passes.lower_frames import lower_frames
from snugnet.ir.stmt import Allocate, Body, Comment, For, While
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.ir.visit import operands, statements, walk
from snugnet.numerics.float_curves import with_library_curves

_LIBRARY_CALL = 10
"""What a function such as `exp` costs, where a plain operator costs one."""
_MOST_LANES = 16
"""OpenCL has no wider vector."""
_MARK = "The element follows."


@dataclass(frozen=True)
class Traits:
    has_loops: bool = False
    shares_work: bool = False
    """The elements along the last axis share a loop, so one thread computes them all."""
    writes_line: bool = False
    suits_one_block: bool = False
    takes_addresses: bool = False
    """The definition needs its inputs in memory."""
    longest_fold: int = 1
    """The terms that a team of threads could share. One if the definition has storage."""
    cost: int = 1
    refusal: str | None = None

    @property
    def is_simple(self) -> bool:
        """Whether any one element can be computed, anywhere, by itself."""
        return not (self.has_loops or self.writes_line or self.takes_addresses)


def traits_of(node: Node) -> Traits:
    if isinstance(node.operator, WithoutKernel):
        return Traits(refusal="branches and loops that depend on the data run only on a CPU")

    b, stand_ins, output = Builder(), StandIns(), node.output
    with b.function("trial"):
        *index, channel = (b.parameter("at", INT32) for _ in indexed_shape(output))
        line = b.output("line", DType.of(output.dtype), output.row_shape[-1:])
        inputs = [Buffer([1], DType.of(t.dtype)).__getitem__ for t in node.inputs]
        element = node.operator.define(
            node, ElementSite(b, node, tuple(index), inputs, stand_ins, line)
        )
        b.comment(_MARK)
        if element is not None:
            b.store(line, channel, element(channel))

    function = map_functions(with_library_curves(stand_ins.resolved(b.result)), lower_frames)
    steps = list(statements(function.body))
    mark = next(
        n for n, step in enumerate(steps) if isinstance(step, Comment) and step.text == _MARK
    )
    parts = [part for step in steps for part in walk(*operands(step))]
    has_scratch = bool(pooled_storage(function))
    calls = sum(isinstance(part, Call) and _uses_library(part.function) for part in parts)

    return Traits(
        has_loops=_has_loops(tuple(steps)),
        shares_work=_has_loops(tuple(steps[:mark])) or has_scratch or element is None,
        writes_line=element is None,
        suits_one_block=element is None
        and len(output.shape) == 1
        and suits_one_block(function.body),
        takes_addresses=has_scratch
        or any(isinstance(part, Var) and part in stand_ins.fetches for part in parts),
        longest_fold=1 if has_scratch or element is None else longest_fold(function.body),
        cost=1 + _LIBRARY_CALL * calls,
        refusal=_refusal(function),
    )


def _uses_library(function: Function) -> bool:
    return any(each.header is not None for each in call_order(function))


def _refusal(function: Function) -> str | None:
    return "it asserts, which only a CPU can" if function.can_fail else beyond_gpus(function)


def beyond_gpus(function: Function) -> str | None:
    """What a function has that no dialect can spell."""
    functions = call_order(function)
    if any(each.source is not None for each in functions):
        return "it calls C of its own, which only a CPU can"

    parts = [part for each in functions for part in walk(*each.body)]
    in_registers = {
        x.buffer.data for x in parts if isinstance(x, Allocate) and x.initial is not None
    }
    for type in {x.type for x in parts if isinstance(x, Expr) and x not in in_registers}:
        held = type.element if isinstance(type, Pointer) else type
        if isinstance(held, Pointer) or held.lanes > (_MOST_LANES if held is type else 1):
            return (
                f"it has a buffer of vectors or pointers, or a vector of over {_MOST_LANES} lanes, "
                "which only a CPU can"
            )
    return None


def _has_loops(steps: Body) -> bool:
    return any(isinstance(step, For | While) for step in steps)
