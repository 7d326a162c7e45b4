"""Import rules for the operators that change a tensor's type, or expand a constant."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.compressed import DECODE
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.tensors import real_values, storage_of
from snugnet.importers.tflite.types import ANY, FLOAT, QUANTIZED, REALS, SIGNED
from snugnet.ir.types import DType
from snugnet.ops.elementwise.arithmetic import convert
from snugnet.ops.elementwise.quantize import Dequantize, Quantize, Requantize

_WITH_INT32 = (*product(SIGNED, ["int32"]), *product(["int32"], SIGNED))
_SAME_BITS = ({"int32", "uint32"}, {"int64", "uint64"})


def cast(op: TfliteOp) -> Tensor:
    source, output = op.input(0), op.output
    if source.dtype.name == "float16":
        op.expect_output_shape(source.shape)
        return dequantize(op)
    if source.dtype == output.dtype:
        return source
    if {source.dtype.name, output.dtype.name} in _SAME_BITS and source.data is None:
        return op.net.view(source, replace(output, shape=source.shape))
    return op.add(op.formula(partial(convert, dtype=DType.of(output.dtype))), source)


def quantize(op: TfliteOp) -> Tensor:
    source = op.input(0)
    op.expect_types([source], *product(REALS, QUANTIZED), *_WITH_INT32)
    if source.is_float:
        return op.add(Quantize(), source)
    op.expect_modest_ratio(source, min(8 * source.dtype.itemsize, 16))
    return op.add(Requantize(), source)


def dequantize(op: TfliteOp) -> Tensor:
    source = op.input(0)
    is_real = source.dtype.name == "float16" or storage_of(source).block_scales
    if is_real and source.data is not None and op.output.is_float:
        return op.constant(source.data)
    if source.data is not None and source.quantization and len(source.quantization.scales) > 1:
        op.expect_stored_types([source], *product(QUANTIZED, FLOAT))
        # Operators that take the result as weights still find the integers behind it.
        with np.errstate(over="ignore"):
            return Tensor.constant(source.name, real_values(source).astype(np.float32, order="C"))

    op.expect_types([source], *product(QUANTIZED, FLOAT))
    return op.add(Dequantize(), source)


def expansion(op: TfliteOp) -> list[Tensor]:
    """The outputs were imported with their values, so nothing is left to compute."""
    if any(output.data is None for output in op.outputs):
        raise NotSupportedError("what it expands must be constant")
    return []


RULES = {
    DECODE: Rule(expansion, ANY, "Constants compressed with look-up tables. Weights stay small."),
    "DENSIFY": Rule(expansion, ANY, "Sparse constants are expanded at compile time."),
    "CAST": Rule(
        cast,
        ANY,
        "Of stored values, whatever their scale. "
        "A float that no integer of the type holds saturates, and NaN gives 0.",
    ),
    "DEQUANTIZE": Rule(
        dequantize,
        (*QUANTIZED, "float16"),
        "Float16, and what has a scale for each channel, must be constant.",
    ),
    "QUANTIZE": Rule(
        quantize,
        (*FLOAT, *QUANTIZED, "int32"),
        "To any quantized type, and between int32 and int8 or int16.",
    ),
}
