"""Integer cells for a file that quantizes a recurrent layer's ends, and nothing inside it.

Such a layer means its float recurrence. So the hidden state meets its weights as int16, and all
else has 32 bits, which keeps an int8 result within a step of that meaning, unless the recurrence
grows small errors.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import minimum
from snugnet.ir.intrinsics import high_product, look_up, saturate
from snugnet.ir.types import INT16, INT32
from snugnet.numerics.fixed_point import INT32_MAX
from snugnet.numerics.integer_filter import sum_range
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.recurrence import Cell
from snugnet.ops.recurrent.scope import CellScope, Gate, Sweep, bind_gate

SUM_BITS, HIDDEN_BITS = 16, 24
"""Fraction bits: of a gate's sum and an LSTM's cell state, and of a hidden value. Gates have 31."""
LARGEST_SUM = 2 ** (29 - SUM_BITS)
"""Leaves room to add two products and their biases."""

_SEGMENT_BITS, _SEGMENTS = 4, 256
"""The table of tanh(x / 2) has 16 segments for each unit of x. Past its end, it is 1 to 2e-7."""
_SLOPE_BITS = 5
"""Fraction bits that a slope has room for. A long memory hangs on the table's flattest part."""


def fixed_point(dtype: str, fraction_bits: int) -> Tensor:
    return Tensor("state", (), np.dtype(dtype), Quantization.of(2.0**-fraction_bits))


def _accumulator_scales(layer: Dense) -> NDArray[np.float64]:
    assert layer.weight_scales is not None
    return np.asarray(layer.weight_scales.astype(float) * layer.source.scale)


def fits_sums(layer: Dense, bias: NDArray[np.float32]) -> bool:
    """Whether the accumulators have 32 bits, also while they are brought to the sums' scale."""
    least, greatest = sum_range(layer.source, layer.unscaled_weights, np.zeros(len(bias)))
    largest = max(-least.min(), greatest.max(), 1)
    real = largest * _accumulator_scales(layer).max() + np.abs(bias).max()
    return bool(largest <= INT32_MAX and real < LARGEST_SUM)


@dataclass(frozen=True)
class FineCell(Cell):
    """The states are the int8 result, the int16 that the weights meet, and perhaps an int32."""

    gates: Sequence[Gate]
    """In ONNX's order. Their layers have no bias, and give their accumulators."""
    biases: Mapping[Dense, NDArray[np.float32]]
    shown: Tensor
    """The result's type."""

    memory_bits: ClassVar[int | None] = None
    """The fraction bits of the int32 state."""

    def sweeps(self) -> list[Sweep]:
        return [_apart(self.gates)]

    def takes_vectors(self) -> bool:
        return True

    @property
    def of_hidden(self) -> Dense:
        return self.gates[0].layers[-1]

    def states(self) -> list[Tensor]:
        (hidden,) = super().states()
        memory = [fixed_point("int32", self.memory_bits)] if self.memory_bits else []
        kinds = (self.shown, hidden, *memory)
        return [replace(kind, shape=hidden.shape, data=None) for kind in kinds]

    def step(self, scope: CellScope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        b, (_, hidden, *memory) = scope.builder, state
        following = b.scratch("following", hidden.element, hidden.shape)
        to_shown = round(2 ** (32 - HIDDEN_BITS) / self.shown.scale)

        for unit, value in self._advance(scope, x, hidden, memory):
            value = b.bind("hidden", value)
            b.store(following, unit, self._narrowed(value))
            steps = high_product(value, to_shown) + self.shown.zero_point
            b.store(result, unit, saturate(steps, result.dtype))
        scope.copy(hidden, following)

    @abstractmethod
    def _advance(
        self, scope: CellScope, x: Buffer, hidden: Buffer, memory: Sequence[Buffer]
    ) -> Iterator[tuple[Expr, Expr]]:
        """Loop over the units, with the next hidden value of each."""

    def _narrowed(self, value: Expr) -> Expr:
        shift = HIDDEN_BITS + round(math.log2(self.of_hidden.source.scale))
        return saturate((value + (1 << (shift - 1))) >> shift, INT16)

    def _sums(
        self, scope: CellScope, sweep: Sweep, terms: Sequence[Gate], x: Buffer, hidden: Buffer
    ) -> Iterator[tuple[Expr, list[Expr]]]:
        """Loop over the units, with each term's products and biases added up in fixed point."""
        b, layers = scope.builder, [gate.layers[0] for gate in sweep]
        factors, shifts = zip(*map(_factors, layers), strict=True)
        biases = [np.sum([self.biases[each] for each in term.layers], 0, float) for term in terms]

        # One table takes one register. With a pointer to each of its rows, those would spill.
        rows = [*factors, *np.rint(np.stack(biases) * 2**SUM_BITS)]
        table = b.constant("scaling", np.array(rows, np.int32))
        for unit, totals in scope.sums(sweep, x, hidden):
            sums = []
            for row, term in enumerate(terms, start=len(layers)):
                total = table[row, unit]
                for at in map(layers.index, term.layers):
                    total = high_product(totals[at] << shifts[at], table[at, unit]) + total
                sums.append(b.bind("sum", total))
            yield unit, sums


class FineRnn(FineCell):
    name = "rnn"

    def _advance(
        self, scope: CellScope, x: Buffer, hidden: Buffer, memory: Sequence[Buffer]
    ) -> Iterator[tuple[Expr, Expr]]:
        curves = _Curves(scope.builder)
        for unit, (total,) in self._sums(scope, self.sweeps()[0], self.gates, x, hidden):
            yield unit, curves.tanh(total, HIDDEN_BITS)


class FineLstm(FineCell):
    name = "lstm"
    memory_bits = SUM_BITS

    def _advance(
        self, scope: CellScope, x: Buffer, hidden: Buffer, memory: Sequence[Buffer]
    ) -> Iterator[tuple[Expr, Expr]]:
        b, (cell,), curves = scope.builder, memory, _Curves(scope.builder)
        for unit, sums in self._sums(scope, self.sweeps()[0], self.gates, x, hidden):
            taking, showing, keeping, candidate = sums
            kept = b.bind("kept", _gated(curves.logistic(keeping), cell[unit]))

            # A high product with a gate drops one fraction bit.
            offered = curves.tanh(candidate, SUM_BITS + 1)
            new = b.bind("new", kept + high_product(curves.logistic(taking), offered))
            b.store(cell, unit, new)

            squashed = curves.tanh(new, HIDDEN_BITS + 1)
            yield unit, high_product(curves.logistic(showing), squashed)


@dataclass(frozen=True)
class FineGru(FineCell):
    """Its int32 is the hidden state too. In int16, a slow change would round to none."""

    name = "gru"
    memory_bits = HIDDEN_BITS

    resets_product: bool
    """The reset gate scales the hidden state's product with its weights, not the state itself."""

    def sweeps(self) -> list[Sweep]:
        if self.resets_product:
            return super().sweeps()
        return [_apart(self.gates[:2]), _apart(self.gates[2:])]

    def _advance(
        self, scope: CellScope, x: Buffer, hidden: Buffer, memory: Sequence[Buffer]
    ) -> Iterator[tuple[Expr, Expr]]:
        b, (fine,), curves = scope.builder, memory, _Curves(scope.builder)
        sweeps, switches, candidate = self.sweeps(), self.gates[:2], self.gates[2:]

        def blended(unit: Expr, opening: Expr, total: Expr) -> Expr:
            offered = curves.tanh(total, HIDDEN_BITS)
            new = b.bind("new", offered + _gated(opening, fine[unit] - offered))
            b.store(fine, unit, new)
            return new

        if self.resets_product:
            terms = [*switches, *_apart(candidate)]
            for unit, (update, reset, new, old) in self._sums(scope, sweeps[0], terms, x, hidden):
                total = b.bind("sum", new + _gated(curves.logistic(reset), old))
                yield unit, blended(unit, curves.logistic(update), total)
            return

        openings = b.scratch("openings", INT32, hidden.shape)
        kept = b.scratch("kept", hidden.element, hidden.shape)
        for unit, (update, reset) in self._sums(scope, sweeps[0], switches, x, hidden):
            b.store(openings, unit, curves.logistic(update))
            b.store(kept, unit, self._narrowed(_gated(curves.logistic(reset), fine[unit])))
        for unit, (total,) in self._sums(scope, sweeps[1], candidate, x, kept):
            yield unit, blended(unit, openings[unit], total)


def _apart(gates: Sequence[Gate]) -> Sweep:
    """A gate's two accumulators differ in scale, so the sweep must not add them."""
    of_input = (Gate(of_input=gate.of_input) for gate in gates)
    return (*of_input, *(Gate(of_hidden=gate.of_hidden) for gate in gates))


def _factors(layer: Dense) -> tuple[NDArray[np.float64], int]:
    """An accumulator, shifted left so far, times its unit's factor has a sum as its high half."""
    factors = _accumulator_scales(layer) * 2 ** (SUM_BITS + 32)
    left = max(math.frexp(factors.max())[1] - 31, 0)
    return np.broadcast_to(factors / 2**left, layer.weights.shape[:1]), left


def _gated(gate: Expr, value: Expr) -> Expr:
    return high_product(gate, value << 1)


class _Curves:
    """Both functions of a sum, from one table."""

    def __init__(self, b: Builder) -> None:
        self._b, self._table = b, b.constant("knots", _knots())

    def logistic(self, x: Expr) -> Expr:
        return bind_gate(self._b, "gate", self._tanh_of_half(x, SUM_BITS) + 2**30)

    def tanh(self, x: Expr, fraction_bits: int) -> Expr:
        value = self._tanh_of_half(x, SUM_BITS - 1) >> (30 - fraction_bits)
        return bind_gate(self._b, "squashed", value)

    def _tanh_of_half(self, x: Expr, fraction_bits: int) -> Expr:
        """With 30 fraction bits. Negating by ones' complement is off by only the last bit."""
        b, within = self._b, fraction_bits - _SEGMENT_BITS
        sign = b.bind("sign", x >> 31)
        size = b.bind("size", minimum((x ^ sign) - sign, (_SEGMENTS << within) - 1))

        entry = b.bind("entry", size >> within)
        base = b.bind("base", look_up(self._table, entry))
        slope = (look_up(self._table, entry + 1) - base) >> (within - _SLOPE_BITS)
        return (base + (slope * (size & ((1 << within) - 1)) >> _SLOPE_BITS)) ^ sign


def _knots() -> NDArray[np.int32]:
    """Each is raised by half of a chord's error there, which leaves at most 5e-5."""
    width = 2.0**-_SEGMENT_BITS
    values = np.tanh(np.arange(_SEGMENTS + 1) * width / 2)
    curvature = values * (1 - values**2) / 2
    return np.asarray(np.rint((values + curvature * width**2 / 16) * 2**30), np.int32)
