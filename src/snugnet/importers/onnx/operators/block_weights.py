"""Import rules for onnxruntime's operators on small weights with a scale for each block."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.operation import OnnxOp, OnnxRule
from snugnet.importers.onnx.types import FLOAT, UINT8
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError, check_size


def _constant(op: OnnxOp, position: int) -> NDArray[Any]:
    if (data := op.input(position).data) is None:
        raise NotSupportedError("its weights, scales and zero points must be constant")
    return data


def _fields(packed: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """The last axis, with each byte's lowest field first."""
    if packed.dtype != UINT8 or bits not in (2, 4, 8):
        raise NotSupportedError(f"fields of {bits} bits in {packed.dtype} are not supported")
    fields = [packed >> shift & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(*packed.shape[:-1], -1)


def _dequantized(
    op: OnnxOp, whole: NDArray[Any], scales: NDArray[Any], zero_points: NDArray[Any], axis: int
) -> Value:
    check_size("its weights", whole.shape, FLOAT)
    blocks = np.arange(whole.shape[axis]) // op.attributes["block_size"]
    steps, offsets = (np.take(x.astype(FLOAT), blocks, axis) for x in (scales, zero_points))
    with np.errstate(all="ignore"):
        real = (whole.astype(FLOAT) - offsets) * steps
    op.interpreter.growth.add_folded(real.nbytes)
    return replace(Value.constant(real, op.input(1).name, steps), is_packed=True)


def matmul_n_bits(op: OnnxOp) -> Value:
    """The weights are [output, block, byte]."""
    depth, channels, size = (op.attributes.get(name, 0) for name in ("K", "N", "block_size"))
    bits, packed, scales = op.attributes.get("bits", 4), _constant(op, 1), _constant(op, 2)
    if op.optional_input(4) is not None:
        raise NotSupportedError("g_idx is not supported. Quantize without reordering")
    if op.attributes.get("weight_prepacked"):
        raise NotSupportedError("its weights are prepacked for a GPU. Export them unpacked")
    blocks = -(-depth // max(size, 1))
    is_fitting = packed.size * 8 == channels * blocks * size * bits > 0
    if min(depth, channels, size) < 1 or not is_fitting or scales.size != channels * blocks:
        sizes = f"K={depth} and N={channels}, in blocks of {size} with {bits} bits"
        raise MalformedError(f"its weights or scales do not fit {sizes}")
    whole = _fields(packed.reshape(channels, -1), bits)[:, :depth]

    zero_points = np.full((channels, blocks), 2 ** (bits - 1))
    if op.optional_input(3) is not None:
        given = _constant(op, 3)
        is_float = given.dtype == FLOAT
        if given.size != channels * (blocks if is_float else -(-blocks * bits // 8)):
            raise MalformedError("it has no zero point for each block")
        given = given.reshape(channels, -1)
        zero_points = given if is_float else _fields(given, bits)

    weights = _dequantized(op, whole, scales.reshape(channels, blocks), zero_points, axis=1)
    product, bias = op.call("MatMul", op.input(), weights.transposed((1, 0))), op.optional_input(5)
    return product if bias is None else op.call("Add", product, bias)


def gather_blocks(op: OnnxOp) -> Value:
    """A table of uint8 holds several fields in each byte, along its last axis."""
    whole, scales, bits = _constant(op, 0), _constant(op, 2), op.attributes.get("bits", 4)
    axis = op.axis(op.attributes.get("quantize_axis", 1))
    size, is_in_bytes = op.attributes.setdefault("block_size", 128), whole.dtype == UINT8
    whole = _fields(whole, bits) if is_in_bytes else whole

    zero_points = np.full(scales.shape, 2 ** (bits - 1) if is_in_bytes else 0)
    if op.optional_input(3) is not None:
        given = _constant(op, 3)
        zero_points = _fields(given, bits)[..., : scales.shape[-1]] if is_in_bytes else given

    shape = tuple(-(-n // max(size, 1)) if at == axis else n for at, n in enumerate(whole.shape))
    if size < 1 or not shape == scales.shape == zero_points.shape:
        raise MalformedError("it has no scale and zero point for each block")
    table = _dequantized(op, whole, scales, zero_points, axis)
    return op.call("Gather", table, op.input(1), axis=op.attributes.get("gather_axis", 0))


RULES = {
    "com.microsoft::GatherBlockQuantized": OnnxRule(
        gather_blocks, "With a constant table. An index out of range reads the nearest row"
    ),
    "com.microsoft::MatMulNBits": OnnxRule(
        matmul_n_bits, "2, 4 or 8 bits; no `g_idx`, and not prepacked"
    ),
}
