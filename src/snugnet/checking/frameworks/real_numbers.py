"""What a .tflite operator means: its result in real numbers, rounded once to the output's scale."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.frameworks.one_operator import Kernel, OperatorCall, kernel_of
from snugnet.checking.frameworks.operands import Operand, constant
from snugnet.checking.frameworks.request import Arrays
from snugnet.support.tflite_schema import schema

Formula = Callable[[OperatorCall], NDArray[Any]]

# NumPy has each of these, under the same name in lower case.
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_REDUCTIONS = ("MEAN", "SUM")


def real_kernel(framework: str, call: OperatorCall) -> Kernel:
    """`framework` has the float kernel, for an operator with no formula here."""
    if formula := _formula(call):
        return lambda later: _encoded(later, [formula(later)])
    kernel = kernel_of(framework, _in_floats(call))
    return lambda later: _encoded(later, kernel(_in_floats(later)))


def _encoded(call: OperatorCall, reals: Arrays) -> Arrays:
    return [result.encoded(real) for result, real in zip(call.results, reals, strict=True)]


def _in_floats(call: OperatorCall) -> OperatorCall:
    return replace(
        call,
        inputs=[operand and _as_float(operand) for operand in call.inputs],
        outputs=list(map(_as_float, call.outputs)),
        intermediates=(),
    )


def _as_float(operand: Operand) -> Operand:
    if not operand.is_quantized:
        return operand
    tensor = copy.copy(operand.tensor)
    tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    if operand.values is None and not operand.is_constant:
        return Operand(tensor)
    reals = operand.real().astype(np.float32)
    return constant(tensor, reals) if operand.is_constant else Operand(tensor, reals)


def _formula(call: OperatorCall) -> Formula | None:
    """A formula in doubles, where float32 kernels fall short: near a tie, and in a long sum."""
    if call.name in _COMPARISONS:
        return _compared
    if call.name in _REDUCTIONS:
        return _reduced
    if call.name in ("QUANTIZE", "DEQUANTIZE"):
        return lambda later: later.present[0].real()
    return _global_average if _is_global_average(call) else None


def _compared(call: OperatorCall) -> NDArray[Any]:
    compare = getattr(np, call.name.lower())
    return np.asarray(compare(*(operand.real() for operand in call.present)))


def _reduced(call: OperatorCall) -> NDArray[Any]:
    reduce = getattr(np, call.name.lower())
    source, axes = (operand.real() for operand in call.present)
    distinct = tuple({int(axis) % source.ndim for axis in axes.flat})
    keeps_axes = bool(call.operator.builtinOptions and call.operator.builtinOptions.keepDims)
    return np.asarray(reduce(source.astype(float), distinct, keepdims=keeps_axes))


def _is_global_average(call: OperatorCall) -> bool:
    if call.name != "AVERAGE_POOL_2D":
        return False
    options, positions = call.operator.builtinOptions, math.prod(call.outputs[0].shape[1:3])
    is_whole = (options.filterHeight, options.filterWidth) == call.present[0].shape[1:3]
    return is_whole and positions == 1 and not options.fusedActivationFunction


def _global_average(call: OperatorCall) -> NDArray[Any]:
    return np.asarray(call.present[0].real().astype(float).mean((1, 2), keepdims=True))
