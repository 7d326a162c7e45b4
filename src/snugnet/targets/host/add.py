"""Int8 addition as one linear formula, where trying all pairs of inputs shows it to be exact."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import const, ramp
from snugnet.ir.types import INT32
from snugnet.ops.add import Add, output_factor, term_on_common_scale
from snugnet.ops.fixed_point import Scaling
from snugnet.targets.host.cpu import Cpu, Dot
from snugnet.targets.host.intrinsics import dot_product
from snugnet.targets.host.steps import LARGEST_SHIFT, least_sums
from snugnet.targets.kernel import Kernel, RowFrame

_LOW_BITS = 15
"""A factor is two int16, which are multiplied apart. The lower one has this many bits."""
_MOST_SHIFT = 20
_NUDGES = (0, 4, -4)
_CYCLES_PER_VECTOR = 4
_LEAST_ELEMENTS = 256
"""For fewer, the search is not worth its time."""


@dataclass(frozen=True)
class _Line:
    """The output is `(first * factors[0] + second * factors[1] + offset) >> shift`."""

    factors: tuple[int, int]
    offset: int
    shift: int

    def evaluate(self, b: Builder, first: Expr, second: Expr) -> Expr:
        dtype, mask = INT32.with_lanes(first.dtype.lanes), (1 << _LOW_BITS) - 1
        dot = dot_product(Dot.PAIRS, dtype.lanes)
        pair = b.bind("pair", (first.cast(dtype) & 0xFFFF) | (second.cast(dtype) << 16))

        def packed(low: int, high: int) -> Expr:
            return const((high << 16) | (low & 0xFFFF), dtype)

        lower = packed(*(factor & mask for factor in self.factors))
        upper = packed(*(factor >> _LOW_BITS for factor in self.factors))
        carry = dot(const(self.offset & mask, dtype), pair, lower) >> _LOW_BITS
        return dot(carry + (self.offset >> _LOW_BITS), pair, upper) >> (self.shift - _LOW_BITS)


def offer_add(cpu: Cpu, node: Node) -> Kernel | None:
    operator, output = node.operator, node.output
    if not isinstance(operator, Add) or not node.reads("int8") or output.dtype != np.int8:
        return None
    if any(t.shape != output.shape or not node.row_access(n) for n, t in enumerate(node.inputs)):
        return None
    if output.count < _LEAST_ELEMENTS or (line := _fit(node, operator)) is None:
        return None

    def write(frame: RowFrame) -> None:
        b, longest = frame.builder, (max(frame.counts) * output.row_elements,)
        first, second = (b.view("source", frame.row_pointer(n, 0, 0), longest) for n in (0, 1))
        results = b.view("destination", frame.output.data, longest)
        length = b.bind("length", frame.count * output.row_elements)

        def write_element(at: Expr) -> None:
            total = line.evaluate(b, first[at], second[at])
            b.store(results, at, operator.clamp.apply(total, output))

        with b.serial("vector", length // cpu.lanes) as vector:
            write_element(ramp(vector * cpu.lanes, cpu.lanes))
        if output.row_elements % cpu.lanes:
            with b.serial("i", length, start=length - length % cpu.lanes) as i:
                write_element(i)

    per_row = _CYCLES_PER_VECTOR * output.row_elements / cpu.lanes
    return Kernel("vector", write, lambda rows: rows * per_row)


def _fit(node: Node, operator: Add) -> _Line | None:
    scaling, signs = Scaling.nearest(output_factor(node)), (1, -1 if operator.subtracts else 1)
    ratios = [
        sign * t.scale / node.output.scale for sign, t in zip(signs, node.inputs, strict=True)
    ]
    largest = max(map(abs, ratios))
    if scaling.shift > LARGEST_SHIFT or not scaling.multiplier or not 0 < largest < 2**13:
        return None
    shift = _LOW_BITS + min(int(np.floor(np.log2(32_000 / largest))), _MOST_SHIFT)

    values = np.arange(-128, 128)
    first, second = (
        sign * np.array([term_on_common_scale(node, operand, value) for value in values.tolist()])
        for operand, sign in enumerate(signs)
    )
    low, high = operator.clamp.stored_bounds(node.output)
    results = np.arange(low + 1, high + 1) - node.output.zero_point
    (steps,) = least_sums(np.array([scaling.multiplier]), np.array([scaling.shift]), results)
    outputs = low + np.searchsorted(steps, first[:, None] + second, side="right")

    for nudges in product(_NUDGES, repeat=2):
        a, b = (round(ratio * 2**shift) + n for ratio, n in zip(ratios, nudges, strict=True))
        offsets = (outputs << shift) - (values[:, None] * a + values * b)
        floors, ceilings = offsets[outputs > low], offsets[outputs < high] + (1 << shift)
        if floors.size and ceilings.size and floors.max() < ceilings.min():
            return _Line((a, b), int(floors.max()), shift)
    return None
