"""Import rules for the operators that change a tensor's type."""

from functools import partial
from itertools import product

from snugnet.graph.graph import Node
from snugnet.graph.structure import View
from snugnet.importers.tflite.operation import (
    ANY,
    FLOAT,
    QUANTIZED,
    SIGNED,
    Imported,
    Operation,
    Rule,
)
from snugnet.ir.types import DType
from snugnet.ops.arithmetic import convert
from snugnet.ops.quantize import Dequantize, Quantize, Requantize

_WITH_INT32 = (*product(SIGNED, ["int32"]), *product(["int32"], SIGNED))


def cast(op: Operation) -> Imported:
    source, output = op.input(0), op.output
    op.expect_output_shape(source.shape)
    if source.dtype.name == "float16":
        return dequantize(op)
    if source.dtype == output.dtype:
        return [op.node(View(), source)]
    return [op.node(op.formula(partial(convert, dtype=DType.of(output.dtype))), source)]


def quantize(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_types([source], *product((*FLOAT, *QUANTIZED), QUANTIZED), *_WITH_INT32)
    op.expect_output_shape(source.shape)
    if source.is_float:
        return [op.node(Quantize(), source)]
    op.expect_modest_factor(
        lambda: source.scale / op.output.scale, min(8 * source.dtype.itemsize, 16)
    )
    return [op.node(Requantize(), source)]


def dequantize(op: Operation) -> Imported:
    source = op.input(0)
    if source.dtype.name == "float16" and source.data is not None and op.output.is_float:
        return source.data

    op.expect_types([source], *product(QUANTIZED, FLOAT))
    op.expect_output_shape(source.shape)
    return [op.node(Dequantize(), source)]


RULES = {
    "CAST": Rule(
        cast, ANY, "A float that no integer of the type holds saturates, and NaN gives 0."
    ),
    "DEQUANTIZE": Rule(dequantize, (*QUANTIZED, "float16"), "Float16 must be constant."),
    "QUANTIZE": Rule(
        quantize,
        (*FLOAT, *QUANTIZED, "int32"),
        "To any quantized type, and between int32 and int8 or int16.",
    ),
}
