"""NumPy's results for the spectra, pools and curves that no interpreter runs without TensorFlow."""

import math
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from snugnet.checking.frameworks.one_operator import OperatorCall
from snugnet.checking.frameworks.request import Arrays
from snugnet.importers.tflite.tensorflow_attributes import integer_attributes, read_attributes

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "AddV2": np.add,
    "Angle": np.angle,
    "Complex": lambda real, imaginary: real + 1j * imaginary,
    "ConcatV2": lambda *operands: np.concatenate(operands[:-1], operands[-1].item()),
    "Conj": np.conj,
    "FFT": np.fft.fft,
    "IFFT": np.fft.ifft,
    "IRFFT": lambda x, lengths: np.fft.irfft(x, lengths.item()),
    "IRFFT2D": lambda x, lengths: np.fft.irfft2(x, lengths.tolist()),
    "RFFT": lambda x, lengths: np.fft.rfft(x, lengths.item()),
    "RFFT2D": lambda x, lengths: np.fft.rfft2(x, lengths.tolist()),
    "Sub": np.subtract,
    "Transpose": np.transpose,
}
"""LiteRT has RFFT2D, but only for powers of two."""
_CURVES: dict[str, Callable[..., Any]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Erf": np.vectorize(math.erf),
    "Sinh": np.sinh,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tan": np.tan,
}
_POOLS: dict[str, Callable[..., Any]] = {"AvgPool3D": np.nanmean, "MaxPool3D": np.nanmax}


def has_numpy_kernel(call: OperatorCall) -> bool:
    if _name(call) in _POOLS | _CURVES:
        return True
    is_known = _name(call) in (*_FUNCTIONS, "StridedSlice")
    return is_known and any(each.dtype.kind == "c" for each in (*call.present, *call.outputs))


def numpy_results(call: OperatorCall) -> Arrays:
    name, operands = _name(call), [_in_doubles(operand.stored()) for operand in call.present]
    if function := _FUNCTIONS.get(name, _CURVES.get(name)):
        result = function(*operands)
    else:
        result = (_pooled if name in _POOLS else _sliced)(call, *operands)
    return [np.asarray(result, call.outputs[0].dtype, order="C")]


def _name(call: OperatorCall) -> str:
    return call.name.removeprefix("CUSTOM:").removeprefix("Flex")


def _in_doubles(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.dtype.kind == "i" else values.astype(np.result_type(values, np.float64))


def _pooled(call: OperatorCall, source: NDArray[Any], *_: NDArray[Any]) -> Any:
    """The padding is NaN, which neither fold counts."""
    attributes: Any = read_attributes(bytes(call.operator.customOptions))
    sizes, strides = attributes["ksize"], attributes["strides"]
    if attributes["padding"] == "SAME":
        missing = np.maximum(np.subtract(sizes, np.subtract(source.shape, 1) % strides + 1), 0)
        source = np.pad(source, [(n // 2, n - n // 2) for n in missing], constant_values=np.nan)

    windows = sliding_window_view(source, sizes)[tuple(slice(None, None, n) for n in strides)]
    return _POOLS[_name(call)](windows, axis=tuple(range(source.ndim, windows.ndim)))


def _sliced(call: OperatorCall, source: NDArray[Any], *bounds: NDArray[Any]) -> Any:
    masks = integer_attributes(bytes(call.operator.customOptions))

    def index(entry: int, start: int, stop: int, step: int) -> slice | int | EllipsisType | None:
        chosen = {name for name, mask in masks.items() if mask >> entry & 1}
        if "ellipsis_mask" in chosen:
            return ...
        if "new_axis_mask" in chosen:
            return None
        if "shrink_axis_mask" in chosen:
            return start
        return slice(
            None if "begin_mask" in chosen else start, None if "end_mask" in chosen else stop, step
        )

    return source[tuple(index(n, *entry) for n, entry in enumerate(zip(*bounds, strict=True)))]
