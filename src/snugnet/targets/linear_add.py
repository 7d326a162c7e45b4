"""Int8 addition as one linear formula.

TensorFlow Lite Micro rounds up to six times on the way. But there are only 65,536 pairs of inputs,
so the compiler can search for constants that give its result for every one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ops.add import Add, output_factor, term_on_common_scale
from snugnet.ops.fixed_point import Scaling

_VALUES = np.arange(-128, 128)


@dataclass(frozen=True)
class Formula:
    """The output is `(first * factors[0] + second * factors[1] + offset) >> shift`, clamped."""

    factors: tuple[int, int]
    offset: int
    shift: int


def int8_addition(node: Node) -> Add | None:
    """The node's operator, if it adds or subtracts int8 tensors of one shape."""
    operator, output = node.operator, node.output
    if not isinstance(operator, Add) or not output.quantization:
        return None
    is_plain = all(t.shape == output.shape and t.dtype == np.int8 for t in (*node.inputs, output))
    return operator if is_plain else None


def ratios(node: Node, operator: Add) -> list[float]:
    """How far one step of each input moves the output."""
    first, second = (tensor.scale / node.output.scale for tensor in node.inputs)
    return [first, -second if operator.subtracts else second]


def exact_formulas(
    node: Node, operator: Add, shifts: Iterable[int], nudges: Sequence[int]
) -> Iterator[Formula]:
    """Each factor is the nearest to its ratio, plus one of the nudges."""
    wanted, (low, high) = _results(node, operator), operator.clamp.stored_bounds(node.output)
    has_floor, has_ceiling = wanted > low, wanted < high
    if not (has_floor.any() and has_ceiling.any()):
        return

    for shift in shifts:
        nearest = [round(ratio * 2**shift) for ratio in ratios(node, operator)]
        for a, b in product(*([factor + nudge for nudge in nudges] for factor in nearest)):
            least_offsets = (wanted << shift) - np.add.outer(a * _VALUES, b * _VALUES)
            offset = int(least_offsets[has_floor].max())
            if offset < least_offsets[has_ceiling].min() + (1 << shift):
                yield Formula((a, b), offset, shift)


def _results(node: Node, operator: Add) -> NDArray[np.int64]:
    """Micro's output for every pair of inputs."""
    first, second = (
        np.array([term_on_common_scale(node, operand, value) for value in _VALUES.tolist()])
        for operand in range(2)
    )
    totals = np.add.outer(first, -second if operator.subtracts else second)

    scaling = Scaling.nearest(output_factor(node))
    products = ((totals << max(-scaling.shift, 0)) * scaling.multiplier + 2**30) >> 31
    if scaling.shift > 0:
        products = (products + (1 << (scaling.shift - 1)) - (products < 0)) >> scaling.shift
    low, high = operator.clamp.stored_bounds(node.output)
    return np.array(np.clip(products + node.output.zero_point, low, high))
