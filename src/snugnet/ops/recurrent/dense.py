"""Products of a matrix and a vector inside a kernel, with a convolution's arithmetic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ops.activation import Clamp
from snugnet.ops.filter_arithmetic import Arithmetic, in_floats, in_integers, in_wide_integers
from snugnet.ops.integer_filter import analyze_filter
from snugnet.ops.stored_weights import halved


@dataclass(frozen=True)
class Scope:
    """Where a product is written."""

    builder: Builder
    whole: Callable[[Tensor], Buffer]
    """The buffer of a tensor that was listed among the operands."""


@dataclass(frozen=True)
class Dense:
    """The weights are [unit, element]. Of `source` and `result`, only type and scale count."""

    source: Tensor
    weights: Tensor
    bias: Tensor | None
    result: Tensor

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """What the node must take as inputs: nothing, unless some float is not constant."""
        tensors = (self.weights,) if self.bias is None else (self.weights, self.bias)
        return tensors if any(tensor.data is None for tensor in tensors) else ()

    def arithmetic(self, scope: Scope) -> Arithmetic:
        b, source, weights, bias = scope.builder, self.source, self.weights, self.bias
        if self.operands:
            return Arithmetic(
                scope.whole(weights),
                lambda unit: const(0.0) if bias is None else scope.whole(bias)[unit],
                lambda x, weight: x * weight,
                lambda total, unit: total,
            )
        if source.is_float:
            zeros = np.zeros(weights.shape[0], np.float32)
            offsets = zeros if bias is None or bias.data is None else bias.data
            stored = halved(weights) if weights.is_float else weights
            return in_floats(b, stored, offsets, Clamp(), self.result)
        if source.dtype == np.int16:
            return in_wide_integers(b, source, weights, bias, Clamp(), self.result)
        constants = analyze_filter(source, weights, bias, self.result, Clamp())
        return in_integers(b, weights, constants, Clamp(), self.result)


def products(scope: Scope, layers: Sequence[Dense], vector: Buffer, unit: Expr) -> list[Expr]:
    """One unit of each layer. They share a loop, so that the vector is read once."""
    b, arithmetics = scope.builder, [layer.arithmetic(scope) for layer in layers]
    sums = [(each, b.variable("total", each.initial(unit))) for each in arithmetics]
    with b.serial("i", vector.shape[0]) as i:
        x = b.bind("x", vector[i])
        for each, total in sums:
            b.assign(total, total.value + each.product(x, each.weights[unit, i]))
    return [b.bind("product", each.finish(total.value, unit)) for each, total in sums]
