"""Turn a file's tensor into the graph's."""

import math

import numpy as np

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.importers.tflite.file import FileTensor
from snugnet.importers.tflite.operation import MalformedError, NotSupportedError
from snugnet.text import quoted

_TYPES = ("float32", "float16", "int8", "uint8", "int16", "int32", "int64")
_LARGEST_BYTES = 2**28
_LARGEST_RANK = 8


def import_tensor(source: FileTensor, name: str) -> Tensor:
    shown = quoted(name)
    if source.type not in _TYPES:
        raise NotSupportedError(f"{shown} has the type {source.type}, which is not supported")
    if source.is_variable:
        raise NotSupportedError(f"{shown} keeps state in a variable tensor, which is not supported")
    if source.is_sparse:
        raise NotSupportedError(f"{shown} is sparse, which is not supported")
    if min(source.shape, default=1) < 1:
        raise NotSupportedError(f"{shown} has the shape {[*source.shape]}; each axis needs a size")

    dtype = np.dtype(source.type)
    size = math.prod(source.shape) * dtype.itemsize
    if size > _LARGEST_BYTES or len(source.shape) > _LARGEST_RANK:
        limit = f"{_LARGEST_BYTES >> 20} MiB or {_LARGEST_RANK} axes"
        raise NotSupportedError(f"{shown} has more than {limit}, which is not supported")

    if source.type == "float16" and source.data is None:
        raise NotSupportedError(f"{shown} is float16, which only constants may be")

    data = None
    if source.data is not None:
        if len(source.data) < size:
            raise MalformedError(f"{shown} needs {size:,} bytes, but has {len(source.data):,}")
        data = np.frombuffer(source.data[:size], dtype).reshape(source.shape)

    quantization = None
    if len(source.scales) and dtype.kind != "f":
        zero_points = source.zero_points if len(source.zero_points) else np.zeros(1, np.int64)
        quantization = Quantization(source.scales, zero_points)
    return Tensor(name, source.shape, dtype, quantization, data)
