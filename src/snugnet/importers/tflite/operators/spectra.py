"""Import rules for Fourier transforms and complex arithmetic.

TensorFlow Lite has few of these. The converter leaves the others under TensorFlow's own names.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.complex_values import as_floats, is_complex
from snugnet.importers.tflite.operation import Imported, Rule, TfliteOp
from snugnet.importers.tflite.operators.shapes import concatenation, transpose
from snugnet.importers.tflite.operators.slices import strided_slice
from snugnet.importers.tflite.tensorflow_attributes import integer_attributes, under_both_names
from snugnet.importers.tflite.types import COMPLEX, FLOAT
from snugnet.numerics.activation import Clamp
from snugnet.ops.compose.spectra import as_complex, fourier, fourier_2d, on_parts
from snugnet.ops.signal.spectra import parts
from snugnet.ops.signal.spectra.parts import OnParts

_BY_PARTS = {1: "float32", 2: "complex64"}


def _operand(op: TfliteOp, position: int) -> Tensor:
    tensor = op.input(position)
    floats = as_floats(tensor)
    return floats if tensor.data is not None else op.net.view(tensor, floats)


def _result(op: TfliteOp, floats: Tensor, rank: int) -> Tensor:
    shape, dtype = floats.shape[-rank - 1 : -1], np.dtype(_BY_PARTS[floats.shape[-1]])
    return op.net.view(floats, Tensor(floats.name, shape, dtype))


def of_parts(operator: OnParts, op: TfliteOp) -> Tensor:
    inputs = [op.input(position) for position in range(len(operator.input_parts))]
    types = [_BY_PARTS[count] for count in (*operator.input_parts, operator.output_parts)]
    op.expect_stored_types(inputs, types)
    if op.clamp() != Clamp():
        raise NotSupportedError("complex values have no fused activation")
    result = on_parts(op.net, operator, *map(partial(_operand, op), range(len(inputs))))
    return _result(op, result, max(len(tensor.shape) for tensor in inputs))


def cast(op: TfliteOp) -> Tensor:
    if not is_complex(op.output):
        return of_parts(parts.REAL_PART, op)
    op.expect_stored_types([op.input(0)], (*FLOAT, *COMPLEX), COMPLEX * 2)
    return _result(op, as_complex(op.net, _operand(op, 0)), len(op.input(0).shape))


def real_transform(op: TfliteOp, *, axes: int, is_inverse: bool) -> Tensor:
    source, lengths = op.input(0), op.integers(1)
    op.expect_stored_types([source], (*COMPLEX, *FLOAT) if is_inverse else (*FLOAT, *COMPLEX))
    if len(lengths) != axes or min(lengths) < 1 or (rank := len(source.shape)) < axes:
        raise MalformedError(f"{lengths[:4]} is no fft_length for {list(source.shape)}")

    x = _operand(op, 0)
    if axes == 2:
        return _result(op, fourier_2d(op.net, x, *lengths, is_inverse=is_inverse), rank)
    result = fourier(op.net, x, rank - 1, lengths[0], is_inverse=is_inverse, is_one_sided=True)
    return _result(op, result, rank)


def complex_transform(op: TfliteOp, *, is_inverse: bool) -> Tensor:
    op.expect_stored_types([op.input(0)], COMPLEX * 2)
    if not (shape := op.input(0).shape):
        raise MalformedError("its input has no axis to transform")
    x, axis = _operand(op, 0), len(shape) - 1
    result = fourier(op.net, x, axis, shape[-1], is_inverse=is_inverse, is_one_sided=False)
    return _result(op, result, len(shape))


def _strided_slice(op: TfliteOp) -> Tensor:
    masks = integer_attributes(op.custom_options)
    options = {name.title().replace("_", ""): mask for name, mask in masks.items()}
    return strided_slice(replace(op, options=options))


def _concatenation(op: TfliteOp) -> Imported:
    """The axis is the last input."""
    axis = op.integer(max(len(op.inputs) - 1, 1))
    return concatenation(replace(op, inputs=op.inputs[:-1], options={"Axis": axis}))


def _only_complex(convert: Callable[[TfliteOp], Imported], op: TfliteOp) -> Imported:
    if not is_complex(op.output):
        raise NotSupportedError("as TensorFlow's own operator, it is supported only on complex64")
    return convert(op)


_OF_TENSORFLOW: dict[str, Callable[[TfliteOp], Imported]] = {
    "AddV2": partial(of_parts, parts.COMPLEX_SUM),
    "Angle": partial(of_parts, parts.PHASE),
    "Complex": partial(of_parts, parts.FROM_PARTS),
    "ConcatV2": partial(_only_complex, _concatenation),
    "Conj": partial(of_parts, parts.CONJUGATE),
    "FFT": partial(complex_transform, is_inverse=False),
    "IFFT": partial(complex_transform, is_inverse=True),
    "IRFFT": partial(real_transform, axes=1, is_inverse=True),
    "IRFFT2D": partial(real_transform, axes=2, is_inverse=True),
    "RFFT": partial(real_transform, axes=1, is_inverse=False),
    "StridedSlice": partial(_only_complex, _strided_slice),
    "Sub": partial(of_parts, parts.COMPLEX_DIFFERENCE),
    "Transpose": partial(_only_complex, transpose),
}

RULES = {
    "COMPLEX_ABS": Rule(partial(of_parts, parts.MAGNITUDE), COMPLEX),
    "IMAG": Rule(partial(of_parts, parts.IMAGINARY_PART), COMPLEX),
    "REAL": Rule(partial(of_parts, parts.REAL_PART), COMPLEX),
    "RFFT2D": Rule(partial(real_transform, axes=2, is_inverse=False), COMPLEX, "Any lengths."),
    **{
        name: Rule(convert, COMPLEX, "TensorFlow's own, which `tf.signal` needs.")
        for name, convert in under_both_names(_OF_TENSORFLOW).items()
    },
}

OF_COMPLEX = {
    "ADD": Rule(partial(of_parts, parts.COMPLEX_SUM)),
    "CAST": Rule(cast),
    "MUL": Rule(partial(of_parts, parts.COMPLEX_PRODUCT)),
    "SUB": Rule(partial(of_parts, parts.COMPLEX_DIFFERENCE)),
}
"""These replace the usual rules where a tensor is complex."""

TAKING_COMPLEX = {
    *RULES,
    *OF_COMPLEX,
    *("BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "MIRROR_PAD", "PACK", "PAD", "RESHAPE"),
    *("REVERSE_V2", "SHAPE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE"),
    *("TRANSPOSE", "UNPACK"),
}
