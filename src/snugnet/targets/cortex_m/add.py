"""Int8 addition as `(a * first + b * second + offset) >> shift`.

TensorFlow Lite Micro rounds up to six times on the way. But there are only 65,536 pairs of inputs,
so the compiler searches for constants that give its result for every one, and declines if none do.
"""

from dataclasses import dataclass
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Expr
from snugnet.ir.types import INT32
from snugnet.ops.add import FRACTION_BITS, Add, common_scale, output_factor
from snugnet.ops.fixed_point import Scaling
from snugnet.targets.kernel import Kernel, RowFrame

_UNROLL = 8
_NUDGES = (0, 1, -1, 2, -2)
_CYCLES_PER_ELEMENT = 9
_VALUES = np.arange(-128, 128)


@dataclass(frozen=True)
class _Formula:
    factors: tuple[int, ...]
    offset: int
    shift: int


_FORMULAS: WeakKeyDictionary[Node, _Formula | None] = WeakKeyDictionary()


def offer_add(node: Node) -> Kernel | None:
    operator, output = node.operator, node.output
    if not isinstance(operator, Add) or not node.reads("int8") or not output.quantization:
        return None
    if any(source.shape != output.shape for source in node.inputs):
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


def _find_formula(node: Node, operator: Add) -> _Formula | None:
    output, signs = node.output, (1, -1 if operator.subtracts else 1)
    ratios = [sign * t.scale / output.scale for sign, t in zip(signs, node.inputs, strict=True)]
    reach = sum(255 * abs(ratio) for ratio in ratios) + 260
    wanted, (low, high) = _results(node, operator), operator.clamp.stored_bounds(output)

    # The finest steps are tried first. Whether they fit 32 bits is checked on the actual sums.
    finest = 32 - int(reach).bit_length()
    for shift in range(finest, max(finest - 2, 0), -1):
        floors = np.where(wanted > low, wanted << shift, -(2**40))
        ceilings = np.where(wanted < high, ((wanted + 1) << shift) - 1, 2**40)
        for nudges in product(_NUDGES, repeat=2):
            a, b = (round(r * 2**shift) + nudge for r, nudge in zip(ratios, nudges, strict=True))
            sums = np.add.outer(a * _VALUES, b * _VALUES)
            offset = int((floors - sums).max())
            if offset <= (ceilings - sums).min() and _fits(sums, offset):
                return _Formula((a, b), offset, shift)
    return None


def _results(node: Node, operator: Add) -> NDArray[np.int64]:
    """Micro's output for every pair of inputs."""
    terms = []
    for source in node.inputs:
        share = Scaling.nearest(source.scale / common_scale(node))
        steps = (_VALUES - source.zero_point) << FRACTION_BITS["int8"]
        terms.append(np.array([share(step) for step in steps.tolist()]))
    totals = np.add.outer(terms[0], -terms[1] if operator.subtracts else terms[1])

    scaling = Scaling.nearest(output_factor(node))
    products = ((totals << max(-scaling.shift, 0)) * scaling.multiplier + 2**30) >> 31
    if scaling.shift > 0:
        products = (products + (1 << (scaling.shift - 1)) - (products < 0)) >> scaling.shift
    low, high = operator.clamp.stored_bounds(node.output)
    return np.array(np.clip(products + node.output.zero_point, low, high))


def _fits(sums: NDArray[np.int64], offset: int) -> bool:
    """Each part of the sum is no larger than the whole is at one of its ends."""
    return int(np.abs(sums).max()) + abs(offset) < 2**31
