"""ONNX's element types, and which of them snugnet computes in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from snugnet.importers.refusals import DamageError, MalformedError, NotSupportedError
from snugnet.support.text import brief

FLOAT, INT8, UINT8, INT32, INT64 = map(np.dtype, ("float32", "int8", "uint8", "int32", "int64"))
BOOL, INT16 = np.dtype("bool"), np.dtype("int16")

OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_OTHER_FLOAT_NAMES = {helper.tensor_dtype_to_np_dtype(code).name for code in OTHER_FLOATS}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
STORED_TYPES = ("float32", "bool", *_INTEGERS)


def declared_type(code: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise MalformedError(f"the installed onnx package knows no element type {code}") from None


def array_of(tensor: TensorProto) -> NDArray[Any]:
    try:
        return numpy_helper.to_array(tensor)
    except (IndexError, KeyError, TypeError, ValueError):
        raise DamageError(
            f"the data of {brief(tensor.name)} does not fit its type and shape"
        ) from None


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Floats of every usual width are float32, inside a model and at its ends."""
    return FLOAT if dtype.name in _OTHER_FLOAT_NAMES else dtype


def in_working_type(array: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(working_type(array.dtype), copy=False)


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def type_code(dtype: np.dtype[Any]) -> int:
    return TensorProto.STRING if dtype.kind in "OSU" else helper.np_dtype_to_tensor_dtype(dtype)


def check_stored(what: str, dtype: np.dtype[Any]) -> None:
    if dtype.name not in STORED_TYPES:
        raise NotSupportedError(
            f"{what} has the type {type_name(dtype)}, which is not supported. "
            "Keep it out of the model"
        )
