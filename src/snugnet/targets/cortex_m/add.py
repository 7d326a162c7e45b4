"""Int8 addition as two multiplies and a shift, where such a formula is exact in 32 bits."""

from weakref import WeakKeyDictionary

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Expr
from snugnet.ir.types import INT32
from snugnet.ops.add import Add
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.linear_add import Formula, exact_formulas, int8_addition, ratios

_UNROLL = 8
_NUDGES = (0, 1, -1, 2, -2)
_CYCLES_PER_ELEMENT = 9

_FORMULAS: WeakKeyDictionary[Node, Formula | None] = WeakKeyDictionary()


def offer_add(node: Node) -> Kernel | None:
    operator, output = int8_addition(node), node.output
    if operator is None:
        return None
    if node not in _FORMULAS:
        _FORMULAS[node] = _find_formula(node, operator)
    formula = _FORMULAS[node]
    if formula is None:
        return None

    def write(frame: RowFrame) -> None:
        b, length = frame.builder, output.row_elements
        extent = max(frame.counts) * length
        results = b.view("results", frame.output.data, (extent,))

        def add(at: Expr) -> None:
            first, second = (
                source[at].cast(INT32) * factor
                for source, factor in zip(frame.inputs, factors, strict=True)
            )
            total = b.bind("total", first + offset + second)
            b.store(results, at, operator.clamp.apply(total >> formula.shift, output))

        # From a table, since compilers turn a constant factor into many shifts and additions.
        table = b.constant("formula", np.array([*formula.factors, formula.offset], np.int32))
        *factors, offset = (b.bind(name, table[at]) for at, name in enumerate(("a", "b", "offset")))
        count = b.bind("elements", frame.count * length)
        with b.serial("block", count / _UNROLL) as block:
            for at in range(_UNROLL):
                add(block * _UNROLL + at)
        if any(rows * length % _UNROLL for rows in frame.counts):
            with b.serial("i", count, start=count / _UNROLL * _UNROLL) as i:
                add(i)

    return Kernel("dsp", write, lambda rows: rows * output.row_elements * _CYCLES_PER_ELEMENT)


def _find_formula(node: Node, operator: Add) -> Formula | None:
    """The finest steps are tried first."""
    reach = sum(255 * abs(ratio) for ratio in ratios(node, operator)) + 260
    finest = 32 - int(reach).bit_length()
    shifts = range(finest, max(finest - 2, 0), -1)
    return next(filter(_fits, exact_formulas(node, operator, shifts, _NUDGES)), None)


def _fits(formula: Formula) -> bool:
    """Whether every partial sum is an int32."""
    return 128 * sum(map(abs, formula.factors)) + abs(formula.offset) < 2**31
