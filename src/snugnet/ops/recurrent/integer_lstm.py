"""One step of an LSTM in TensorFlow Lite Micro's fixed point. Gates and cell state are int16."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import INT16, INT32, DType
from snugnet.ops.curves import Curve, Logistic, Tanh
from snugnet.ops.fixed_point import Scaling, rescale
from snugnet.ops.recurrent.cells import Gate, layers_of, terms
from snugnet.ops.recurrent.dense import Dense, Scope
from snugnet.ops.recurrent.recurrence import Cell


def _fixed_point(fraction_bits: int) -> Tensor:
    scale = Quantization(np.array([2.0**-fraction_bits], np.float32), np.zeros(1, np.int64))
    return Tensor("gate", (), np.dtype(np.int16), scale)


GATE_SUM, _OPENING = _fixed_point(12), _fixed_point(15)
"""How a gate is coded before and after its curve."""


@dataclass(frozen=True)
class IntegerLstm(Cell):
    name = "lstm"

    gates: Mapping[str, Gate]
    """By role: "input", "forget", "candidate", "output"."""
    hidden: Tensor
    cell: Tensor
    cell_limit: float

    def layers(self) -> list[Dense]:
        return layers_of(*self.gates.values())

    def step(self, scope: Scope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        b, (hidden, cell) = scope.builder, state
        with b.serial("unit", cell.shape[0]) as unit:
            pairs, gates = terms(scope, list(self.gates.values()), x, hidden, unit), {}
            for role, (new, old) in zip(self.gates, pairs, strict=True):
                curve = Tanh() if role == "candidate" else Logistic()
                gates[role] = _opening(b, curve, _sum(new, old), GATE_SUM)

            kept = _product(gates["forget"], cell[unit], self.cell, self.cell)
            taken = _product(gates["input"], gates["candidate"], _OPENING, self.cell)
            b.store(cell, unit, self._limited(_sum(kept, taken)))

            # The curve takes the cell's scale to be the nearest power of two.
            coding = _fixed_point(-round(math.log2(self.cell.scale)))
            shown = _opening(b, Tanh(), cell[unit], coding)
            b.store(result, unit, _product(gates["output"], shown, _OPENING, self.hidden))

    def _limited(self, value: Expr) -> Expr:
        steps = self.cell_limit / self.cell.scale
        if steps == math.inf:
            return value
        limit = int(min(steps, INT16.limits[1]))
        return minimum(maximum(value.cast(INT32), -limit), limit)


def _opening(b: Builder, curve: Curve, x: Expr, coding: Tensor) -> Expr:
    return b.bind("gate", curve.of_int16(b, x, coding, _OPENING).cast(INT16))


def _sum(first: Expr, second: Expr) -> Expr:
    return saturate(first.cast(INT32) + second.cast(INT32), INT16)


def _product(gate: Expr, value: Expr, coding: Tensor, result: Tensor) -> Expr:
    scaling = Scaling.nearest(_OPENING.scale * coding.scale / result.scale)
    scaled = rescale(gate.cast(INT32) * value.cast(INT32), scaling.multiplier, scaling.shift)
    return saturate(scaled + result.zero_point, DType.of(result.dtype))
