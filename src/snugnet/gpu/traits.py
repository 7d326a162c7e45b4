"""What an operator's definition does, read off its IR. So fusion needs no list of operators."""

from dataclasses import dataclass
from functools import partial

from snugnet.gpu.sites import ElementSite, StandIns, indexed_shape
from snugnet.graph.graph import Node
from snugnet.graph.structure import WithoutKernel
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Call, Var
from snugnet.ir.passes.hoist import is_pooled
from snugnet.ir.stmt import Allocate, Body, Comment, For, While
from snugnet.ir.types import INT32, DType
from snugnet.ir.visit import call_order, operands, statements, walk

_LIBRARY_CALL = 10
"""What a function such as `exp` costs, where a plain operator costs one."""
_MARK = "The element follows."


@dataclass(frozen=True)
class Traits:
    has_loops: bool = False
    shares_work: bool = False
    """The elements of a line share a loop, so one thread computes them all."""
    writes_line: bool = False
    takes_addresses: bool = False
    """It needs its inputs in memory."""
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
        inputs = [partial(_any_element, Buffer([1], DType.of(t.dtype))) for t in node.inputs]
        element = node.operator.define(
            node, ElementSite(b, node, tuple(index), inputs, stand_ins, line)
        )
        b.comment(_MARK)
        if element is not None:
            b.store(line, channel, element(channel))

    function = stand_ins.resolved(b.result)
    steps = list(statements(function.body))
    mark = next(
        n for n, step in enumerate(steps) if isinstance(step, Comment) and step.text == _MARK
    )
    parts = [part for step in steps for part in walk(*operands(step))]
    has_scratch = any(isinstance(step, Allocate) and is_pooled(step) for step in steps)
    calls = sum(isinstance(part, Call) and part.function.header is not None for part in parts)

    is_foreign = function.can_fail or any(f.source is not None for f in call_order(function))
    return Traits(
        has_loops=_has_loops(tuple(steps)),
        shares_work=_has_loops(tuple(steps[:mark])) or has_scratch or element is None,
        writes_line=element is None,
        takes_addresses=has_scratch
        or any(isinstance(part, Var) and part in stand_ins.fetches for part in parts),
        cost=1 + _LIBRARY_CALL * calls,
        refusal="it calls C of its own or asserts, which only a CPU can" if is_foreign else None,
    )


def _any_element(buffer: Buffer, position: Expr) -> Expr:
    return buffer[position]


def _has_loops(steps: Body) -> bool:
    return any(isinstance(step, For | While) for step in steps)
