"""Turn a file's tensor into the graph's."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.importers.refusals import DamageError, MalformedError, NotSupportedError, check_size
from snugnet.importers.tflite.compressed import DECODE, decode, look_up
from snugnet.importers.tflite.records import FileTensor
from snugnet.importers.tflite.types import ANY, COMPLEX
from snugnet.numerics.weight_codes import BlockScales
from snugnet.support.text import quoted

_NARROW_TYPES = {"int4": ("int8", 4), "int2": ("int8", 2), "uint4": ("uint8", 4)}
"""The type that a tensor has for each, and the bits of a stored value."""
_ONLY_FOR_CONSTANTS = ("float16", *_NARROW_TYPES)
_TYPES = (*ANY, *COMPLEX, *_ONLY_FOR_CONSTANTS)


@dataclass(frozen=True)
class Storage:
    """How the file holds a tensor, which matters to the operators that take it as weights."""

    axis: int = 0
    """The one that has a scale for each position."""
    type: str = ""
    is_packed: bool = False
    """The values take fewer bits than the tensor's type."""
    block_scales: BlockScales | None = None
    """With these, the tensor holds the real numbers."""
    dequantized_from: Tensor | None = None
    """The constant that a DEQUANTIZE expands to this tensor."""


@dataclass(frozen=True, eq=False)
class _StoredTensor(Tensor):
    storage: Storage = Storage()


def storage_of(tensor: Tensor) -> Storage:
    return tensor.storage if isinstance(tensor, _StoredTensor) else Storage()


def real_values(constant: Tensor) -> NDArray[np.float64]:
    """Dequantize a constant, which may have a scale for each channel."""
    assert constant.data is not None
    assert constant.quantization is not None
    scales, zero_points = constant.quantization.scales, constant.quantization.zero_points
    if len(scales) == 1:
        return np.asarray((constant.data.astype(float) - constant.zero_point) * constant.scale)

    axis = storage_of(constant).axis
    is_fitting = axis >= 0 and constant.shape[axis : axis + 1] == scales.shape
    if not is_fitting or len(zero_points) not in (1, len(scales)):
        raise MalformedError(f"the scales of {quoted(constant.name)} do not fit its axis {axis}")
    steps = np.moveaxis(constant.data, axis, -1).astype(float) - zero_points
    return np.asarray(np.moveaxis(steps * scales, -1, axis))


def check_understood(source: FileTensor, name: str) -> None:
    if source.unknown:
        raise NotSupportedError(f"{quoted(name)} has {source.unknown}, which is not supported")


def import_tensor(source: FileTensor, name: str) -> Tensor:
    shown = quoted(name)
    check_understood(source, name)
    if source.type not in _TYPES:
        raise NotSupportedError(f"{shown} has the type {source.type}, which is not supported")
    if min(source.shape, default=1) < 1:
        raise NotSupportedError(f"{shown} has the shape {[*source.shape]}; each axis needs a size")

    is_packed = source.type in _NARROW_TYPES or source.expander == DECODE or bool(source.palette)
    storage, dtype = Storage(source.quantized_axis, source.type, is_packed), _dtype_of(source)
    check_size(shown, source.shape, dtype)

    try:
        data = _values(source, dtype, shown)
    except (ValueError, IndexError):
        raise DamageError(f"the compressed form of {shown} does not fit its shape") from None
    if data is None and source.type in _ONLY_FOR_CONSTANTS:
        raise NotSupportedError(f"{shown} is {source.type}, which only constants may be")

    if source.expander == "DEQUANTIZE":
        (stored,) = source.small_form
        small = import_tensor(stored, stored.name or name)
        storage = replace(storage_of(small), axis=storage.axis, dequantized_from=small)
    elif source.blocks is not None:
        data, scales = _in_blocks(source, data, shown)
        storage, dtype = replace(storage, is_packed=True, block_scales=scales), data.dtype
    quantization = import_quantization(source) if dtype.kind in "iu" else None
    return _StoredTensor(name, source.shape, dtype, quantization, data, storage, alias=source.alias)


def _dtype_of(source: FileTensor) -> np.dtype[Any]:
    return np.dtype(_NARROW_TYPES.get(source.type, [source.type])[0])


def _in_blocks(
    source: FileTensor, whole: NDArray[Any] | None, shown: str
) -> tuple[NDArray[np.float32], BlockScales]:
    """The real numbers of a tensor with a scale for each block of its last axis."""
    assert source.blocks is not None
    if whole is None or whole.dtype.itemsize > 1 or whole.ndim < 2:
        raise NotSupportedError(f"{shown} has scales by block, as only constant weights may")
    size, length = source.blocks.size, source.shape[-1]
    if size < 1 or length % size:
        raise MalformedError(f"{shown} has rows of {length}, which are no blocks of {size}")

    def for_each_block(part: FileTensor) -> NDArray[np.float32]:
        values, name = import_tensor(part, part.name).data, quoted(part.name)
        if values is None or values.size * size != whole.size or not np.isfinite(values).all():
            raise MalformedError(f"{name} must be a finite constant for each block of {shown}")
        if values.ndim == whole.ndim and values.shape[:-1] != whole.shape[:-1]:
            raise NotSupportedError(f"the blocks of {shown} must lie along its last axis")
        return values.astype(np.float32).reshape(-1, 1)

    scales, *zero_points = map(for_each_block, source.small_form)
    steps = whole.reshape(-1, size).astype(np.float32) - sum(zero_points)
    with np.errstate(over="ignore"):
        reals = (steps * scales).reshape(source.shape)
    return reals, BlockScales(size, scales.reshape(len(whole), -1))


def _values(source: FileTensor, dtype: np.dtype[Any], shown: str) -> NDArray[Any] | None:
    if source.expander == DECODE:
        packed, ancillary = (part.data or memoryview(b"") for part in source.small_form)
        return decode(packed, ancillary, source.shape, dtype)
    if source.expander == "DENSIFY":
        (sparse,) = source.small_form
        if (sparse.type, sparse.shape) != (source.type, source.shape):
            raise MalformedError(f"{shown} differs in type or shape from its sparse form")
        source = sparse

    if source.data is None:
        return None
    if source.palette is not None:
        if source.type in _NARROW_TYPES:
            raise NotSupportedError(f"{shown} has a look-up table of {source.type}")
        axis = source.quantized_axis if len(source.scales) > 1 else None
        return look_up(source.data, source.palette, axis, source.shape, dtype)

    content, count = source.data, math.prod(source.shape)
    values = np.frombuffer(content, dtype, len(content) // dtype.itemsize)
    _, bits = _NARROW_TYPES.get(source.type, (dtype, 8 * dtype.itemsize))
    if bits < 8:
        fields = [values << left >> (8 - bits) for left in range(8 - bits, -1, -bits)]
        values = np.stack(fields, axis=1).ravel()

    if source.sparsity is not None:
        return source.sparsity.expand(values, source.shape)
    if len(values) < count:
        size = -(-count * bits // 8)
        raise DamageError(f"{shown} needs {size:,} bytes, but has {len(content):,}")
    return values[:count].reshape(source.shape)


def import_quantization(source: FileTensor) -> Quantization | None:
    if not len(source.scales):
        return None
    zero_points = source.zero_points if len(source.zero_points) else np.zeros(1, np.int64)
    if source.type in _TYPES and "int" in source.type:
        _check_coding(source, zero_points)
    return Quantization(source.scales, zero_points)


def _check_coding(source: FileTensor, zero_points: NDArray[np.int64]) -> None:
    """Even where no operator uses them, they reach the header, or pad."""
    scales, stored = source.scales, np.iinfo(_dtype_of(source))
    if len(faulty := scales[~(np.isfinite(scales) & (scales >= 0))]):
        raise MalformedError(f"{quoted(source.name)} has the scale {faulty[0]}")
    if len(outside := zero_points[(zero_points < stored.min) | (zero_points > stored.max)]):
        raise MalformedError(f"{quoted(source.name)} has the zero point {outside[0]}")
