"""Turn a file's tensor into the graph's."""

import math

import numpy as np

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError, check_size
from snugnet.importers.tflite.file import FileTensor
from snugnet.text import quoted

_TYPES = ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")


def import_tensor(source: FileTensor, name: str) -> Tensor:
    shown = quoted(name)
    if source.type not in _TYPES:
        raise NotSupportedError(f"{shown} has the type {source.type}, which is not supported")
    if source.is_sparse:
        raise NotSupportedError(f"{shown} is sparse, which is not supported")
    if min(source.shape, default=1) < 1:
        raise NotSupportedError(f"{shown} has the shape {[*source.shape]}; each axis needs a size")

    dtype = np.dtype(source.type)
    size = math.prod(source.shape) * dtype.itemsize
    check_size(shown, source.shape, dtype)

    if source.type == "float16" and source.data is None:
        raise NotSupportedError(f"{shown} is float16, which only constants may be")

    data = None
    if source.data is not None:
        if len(source.data) < size:
            raise MalformedError(f"{shown} needs {size:,} bytes, but has {len(source.data):,}")
        data = np.frombuffer(source.data[:size], dtype).reshape(source.shape)

    quantization = None if dtype.kind == "f" else import_quantization(source)
    return Tensor(name, source.shape, dtype, quantization, data)


def import_quantization(source: FileTensor) -> Quantization | None:
    if not len(source.scales):
        return None
    zero_points = source.zero_points if len(source.zero_points) else np.zeros(1, np.int64)
    return Quantization(source.scales, zero_points)
