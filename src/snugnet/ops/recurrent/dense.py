"""Products of a matrix and a vector inside a kernel, with a convolution's arithmetic."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.types import FLOAT32, INT32
from snugnet.numerics.filter import Filter
from snugnet.numerics.filter_arithmetic import Arithmetic, arithmetic_of
from snugnet.numerics.stored_weights import halved


class Dense(Filter):
    """The weights are [unit, element]. Float weights and biases need not be constant."""

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """What the node must take as inputs: nothing, unless some float is not constant."""
        tensors = (self.weights,) if self.bias is None else (self.weights, self.bias)
        return tensors if any(tensor.data is None for tensor in tensors) else ()

    @property
    def gives_accumulators(self) -> bool:
        return not self.result.is_float and self.result.quantization is None

    def arithmetic(self, b: Builder, whole: Callable[[Tensor], Buffer]) -> Arithmetic:
        source, weights, bias = self.source, self.weights, self.bias
        if self.operands:
            return Arithmetic(
                whole(weights),
                lambda unit: const(0.0) if bias is None else whole(bias)[unit],
                lambda x, weight: x * weight,
                lambda total, unit: total,
            )
        stored = halved(weights) if source.is_float else weights
        is_wide = source.dtype == np.int16 and not self.gives_accumulators
        return arithmetic_of(b, replace(self, weights=stored, has_wide_sums=is_wide))


def products(
    b: Builder,
    whole: Callable[[Tensor], Buffer],
    layers: Sequence[Dense],
    vector: Buffer,
    unit: Expr,
) -> dict[Dense, Expr]:
    """One unit of each layer, in one loop, so that the vector is read once."""
    if not layers:
        return {}
    arithmetics = [layer.arithmetic(b, whole) for layer in layers]
    sums = [(each, b.variable("total", each.initial(unit))) for each in arithmetics]
    with b.serial("i", vector.shape[0]) as i:
        x = b.bind("x", vector[i])
        for each, total in sums:
            b.assign(total, total.value + each.product(x, each.weights[unit, i]))

    dtype = FLOAT32 if layers[0].result.is_float else INT32
    return {
        layer: b.bind("product", each.finish(total.value, unit).cast(dtype))
        for layer, (each, total) in zip(layers, sums, strict=True)
    }
