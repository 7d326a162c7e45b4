"""Import rules for the operators that change a tensor's type."""

from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.operation import (
    ANY,
    FLOAT,
    QUANTIZED,
    SIGNED,
    Imported,
    Operation,
    Rule,
)
from snugnet.importers.tflite.tensors import storage_of
from snugnet.ir.types import DType
from snugnet.ops.arithmetic import convert
from snugnet.ops.quantize import Dequantize, Quantize, Requantize
from snugnet.text import quoted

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
    if source.data is not None and source.quantization and len(source.quantization.scales) > 1:
        op.expect_stored_types([source], *product(QUANTIZED, FLOAT))
        op.expect_output_shape(source.shape)
        return _dequantized_by_channel(source)

    op.expect_types([source], *product(QUANTIZED, FLOAT))
    op.expect_output_shape(source.shape)
    return [op.node(Dequantize(), source)]


def _dequantized_by_channel(source: Tensor) -> NDArray[np.float32]:
    """Operators that take the result as weights still find the integers behind it."""
    assert source.data is not None
    assert source.quantization is not None
    axis, scales = storage_of(source).axis, source.quantization.scales
    zero_points = source.quantization.zero_points
    is_fitting = axis >= 0 and source.shape[axis : axis + 1] == scales.shape
    if not is_fitting or len(zero_points) not in (1, len(scales)):
        raise MalformedError(f"the scales of {quoted(source.name)} do not fit its axis {axis}")

    with np.errstate(all="ignore"):
        steps = np.moveaxis(source.data, axis, -1) - zero_points
        values: NDArray[np.float32] = steps.astype(np.float32) * scales
    return np.moveaxis(values, -1, axis).copy()


RULES = {
    "CAST": Rule(
        cast, ANY, "A float that no integer of the type holds saturates, and NaN gives 0."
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
