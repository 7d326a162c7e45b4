"""PIE's maps. Those here are short: sums of bytes, tables that are lines, and extremes."""

from collections.abc import Callable, Sequence

import numpy as np

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.types import INT8, INT32, UINT8
from snugnet.kernels.kernel import require
from snugnet.kernels.maps.addition import ByteAddition, formula_in_32_bits
from snugnet.kernels.maps.integers import Int16Addition, Int16Product, Int16Rescaling, StoredExtreme
from snugnet.kernels.maps.problem import ByteTable, LaneMap
from snugnet.kernels.maps.product import ByteProduct
from snugnet.numerics.activation import saturate_between
from snugnet.targets.xtensa.pie.assembler import PieRegister
from snugnet.targets.xtensa.pie.digit_sums import DigitSum
from snugnet.targets.xtensa.pie.map_loops import PieMap
from snugnet.targets.xtensa.pie.map_routine import PieMapRoutine, Vectors, lift
from snugnet.targets.xtensa.pie.rescaling_maps import PieInt16Add, PieMultiply, PieRescale
from snugnet.targets.xtensa.pie.table_lines import TableLine, lines_of_table


def pie_map(problem: LaneMap) -> PieMap:
    """Each kind of function has one micro-kernel, so that one's reason is why PIE declines it."""
    kinds: dict[type, Callable[[LaneMap], PieMap]] = {
        ByteAddition: PieAdd,
        ByteProduct: PieMultiply,
        ByteTable: PieLinearTable,
        Int16Addition: PieInt16Add,
        Int16Product: PieMultiply,
        Int16Rescaling: PieRescale,
        StoredExtreme: PieExtreme,
    }
    require(type(problem.function) in kinds, "no micro-kernel computes its function")
    return kinds[type(problem.function)](problem)


class PieAdd(PieMap):
    routine_name = "add_vectors"
    summary = "Add bytes by a linear formula that gives the reference's result for every pair."

    def __init__(self, problem: LaneMap) -> None:
        super().__init__(problem)
        addition = self.require_function(ByteAddition)
        formula, lifted = formula_in_32_bits(addition), lift(problem.result)
        offset = formula.offset + lifted * (sum(formula.factors) - 2**formula.shift)
        self._sum = DigitSum.of(INT8, formula.factors, offset, formula.shift)
        self._bounds = addition.low - lifted, addition.high - lifted
        self.cycles_per_vector = self._sum.cycles

    def combine(self, asm: PieMapRoutine, values: Vectors, free: Vectors) -> PieRegister:
        (results,) = free
        asm.sum_digits(results, self._sum, values)
        return asm.clamp(results, results, *self._bounds)


class PieLinearTable(PieMap):
    """PIE has no gather, but a requantization or a ReLU is a line, and a leaky ReLU is two."""

    routine_name = "rescale_vectors"
    summary = "Map bytes by a linear formula that gives the reference's result for every one."

    def __init__(self, problem: LaneMap) -> None:
        super().__init__(problem)
        table, (source,) = self.require_function(ByteTable).results, problem.operands
        stored = np.arange(256) + source.dtype.limits[0]
        results = table[stored].astype(np.int64) - lift(problem.result)
        zero_point = source.tensor.zero_point if source.tensor.quantization else 0
        self._knee = zero_point - lift(source.dtype)
        self._bounds = int(results.min()), int(results.max())
        self._below, self._above = below, above = lines_of_table(results, self._knee)

        self._sum = None
        if below != above:
            # From the knee on, the lesser of an input and the knee is constant.
            bend = below.slope - above.slope
            offset = above.offset - bend * self._knee
            self._sum = DigitSum.of(
                INT8, [above.slope, bend, offset - below.offset], offset, above.shift
            )
            self.temporaries = ("results", "which inputs are below the knee")
        elif above != TableLine(slope=1, offset=0, shift=0):
            self._sum = DigitSum.of(INT8, [above.slope], above.offset, above.shift)
        self.cycles_per_vector = self._sum.cycles if self._sum else 0

    def combine(self, asm: PieMapRoutine, values: Vectors, free: Vectors) -> PieRegister:
        (inputs,), results = values, free[0]
        if self._sum is None:
            return asm.clamp(results, inputs, *self._bounds)

        terms = [inputs]
        if self._below != self._above:
            is_below = free[1]
            asm.lanewise("vmin", 8, results, inputs, asm.vector_of(self._knee))
            asm.mark_below(is_below, inputs, self._knee)
            terms += [results, is_below]
        asm.sum_digits(results, self._sum, terms)
        return asm.clamp(results, results, *self._bounds)

    def define(self, b: Builder, values: Sequence[Expr]) -> Expr:
        """Not the table, which would take flash."""
        result, lifted = self.problem.result, lift(self.problem.result)
        x = b.bind("x", values[0].cast(INT32) - lift(values[0].dtype))
        y = self._above.at(x)
        if self._below != self._above:
            y = select(x < self._knee, self._below.at(x), y)
        low, high = (bound + lifted for bound in self._bounds)
        return saturate_between(y + lifted, low, high, result)


class PieExtreme(PieMap):
    routine_name = "pick_vectors"
    summary = "Pick the lesser or the greater of two integers."
    cycles_per_vector = 1

    def __init__(self, problem: LaneMap) -> None:
        super().__init__(problem)
        self._is_greater = self.require_function(StoredExtreme).is_greater
        dtype = problem.result
        is_taken = dtype == UINT8 or (dtype.kind == "int" and dtype.bits <= 32)
        require(is_taken, f"PIE has no lanes of {dtype}")

    def combine(self, asm: PieMapRoutine, values: Vectors, free: Vectors) -> PieRegister:
        (first, second), (results,), bits = values, free, self.problem.result.bits
        asm.lanewise("vmax" if self._is_greater else "vmin", bits, results, first, second)
        return results
