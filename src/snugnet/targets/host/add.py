"""Int8 addition as one linear formula, where trying all pairs of inputs shows it to be exact."""

import math

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import const, ramp
from snugnet.ir.types import INT32
from snugnet.ops.add import Add
from snugnet.targets.host.cpu import Cpu, Dot
from snugnet.targets.host.intrinsics import dot_product
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.linear_add import Formula, exact_formulas, int8_addition, ratios

_LOW_BITS = 15
"""A factor is two int16, which are multiplied apart. The lower one has this many bits."""
_MOST_SHIFT = 20
_NUDGES = (0, 4, -4)
_CYCLES_PER_VECTOR = 4
_LEAST_ELEMENTS = 256
"""For fewer, the search is not worth its time."""


def offer_add(cpu: Cpu, node: Node) -> Kernel | None:
    operator, output = int8_addition(node), node.output
    if operator is None or output.count < _LEAST_ELEMENTS:
        return None
    formula = _find_formula(node, operator)
    if formula is None:
        return None

    def write(frame: RowFrame) -> None:
        b, longest = frame.builder, (max(frame.counts) * output.row_elements,)
        first, second = (b.view("source", frame.row_pointer(n, 0, 0), longest) for n in (0, 1))
        results = b.view("destination", frame.output.data, longest)
        length = b.bind("length", frame.count * output.row_elements)

        def write_element(at: Expr) -> None:
            total = _evaluate(b, formula, first[at], second[at])
            b.store(results, at, operator.clamp.apply(total, output))

        with b.serial("vector", length // cpu.lanes) as vector:
            write_element(ramp(vector * cpu.lanes, cpu.lanes))
        if output.row_elements % cpu.lanes:
            with b.serial("i", length, start=length - length % cpu.lanes) as i:
                write_element(i)

    per_row = _CYCLES_PER_VECTOR * output.row_elements / cpu.lanes
    return Kernel("vector", write, lambda rows: rows * per_row)


def _find_formula(node: Node, operator: Add) -> Formula | None:
    largest = max(map(abs, ratios(node, operator)))
    if not 0 < largest < 2**13:
        return None
    shift = _LOW_BITS + min(math.floor(math.log2(32_000 / largest)), _MOST_SHIFT)
    return next(exact_formulas(node, operator, [shift], _NUDGES), None)


def _evaluate(b: Builder, formula: Formula, first: Expr, second: Expr) -> Expr:
    dtype, mask = INT32.with_lanes(first.dtype.lanes), (1 << _LOW_BITS) - 1
    dot = dot_product(Dot.PAIRS, dtype.lanes)
    pair = b.bind("pair", (first.cast(dtype) & 0xFFFF) | (second.cast(dtype) << 16))

    def packed(low: int, high: int) -> Expr:
        return const((high << 16) | (low & 0xFFFF), dtype)

    lower = packed(*(factor & mask for factor in formula.factors))
    upper = packed(*(factor >> _LOW_BITS for factor in formula.factors))
    carry = dot(const(formula.offset & mask, dtype), pair, lower) >> _LOW_BITS
    return dot(carry + (formula.offset >> _LOW_BITS), pair, upper) >> (formula.shift - _LOW_BITS)
