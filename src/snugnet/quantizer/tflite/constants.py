"""Writes a layer's weights, its bias, and what else a recurrent operator needs."""

import math
from typing import Any

import numpy as np

from snugnet.quantizer.network import Array, IntegerGrid, PlannedWeights
from snugnet.quantizer.tflite.conversions import on_grid, quantization
from snugnet.quantizer.tflite.editing import EditedFile, TensorKey, made, tensor_type
from snugnet.quantizer.tflite.slots import WeightSlot

_CELL_EXPONENTS = (-12, -9)
"""An LSTM's cell holds at least 8, where its tanh ends. LiteRT refuses more than 64."""
_ROOM_OF_A_SUM = 2.0**30


def weights_tensor(
    file: EditedFile, key: TensorKey, slot: WeightSlot, planned: PlannedWeights, is_float: bool
) -> Any:
    name, shape = file.tensor(key).name, list(file.tensor(key).shape)
    if is_float:
        return file.constant(name, slot.as_stored(planned.real, shape))

    values, fields = slot.as_stored(planned.values, shape), {}
    if planned.bits == 4:
        nibbles = np.pad(values.ravel(), (0, values.size % 2)).view(np.uint8)
        values = nibbles[::2] & 15 | nibbles[1::2] << 4
        fields = {"shape": shape, "type": tensor_type("int4")}
    coding = quantization(_scales(planned), axis=slot.channel_axis or 0)
    return file.constant(name, values, quantization=coding, **fields)


def bias_tensor(
    file: EditedFile, name: bytes, planned: PlannedWeights, source: IntegerGrid | None
) -> Any:
    assert planned.bias is not None
    if source is None:
        return file.constant(name, planned.bias.ravel().astype(np.float32))
    dtype = "int32" if source.bits == 8 else "int64"
    return _in_steps(file, name, planned.bias.ravel(), _scales(planned) * source.scale, dtype)


def _scales(planned: PlannedWeights) -> Array:
    scales = planned.scales.ravel()
    return scales[:1] if (scales == scales[0]).all() else scales


def _in_steps(file: EditedFile, name: bytes, reals: Array, scales: Array, dtype: str) -> Any:
    most = float(np.iinfo(dtype).max // 4 * 3 if dtype == "int64" else np.iinfo(dtype).max)
    steps = np.rint(reals / scales).clip(-most, most).astype(dtype)
    return file.constant(name, steps, quantization=quantization(scales))


def lstm_cell(tensor: Any, grid: IntegerGrid) -> Any:
    """The kernels take its scale for a power of two."""
    exponent = np.clip(math.ceil(math.log2(grid.scale)), *_CELL_EXPONENTS)
    return on_grid(tensor, IntegerGrid(2.0**exponent, 0, 16))


def lstm_intermediates(hidden: IntegerGrid) -> list[Any]:
    """LiteRT tells an integer LSTM by these five, and reads the hidden state's grid in the last."""
    names = (b"input_gate", b"forget_gate", b"cell_gate", b"output_gate", b"hidden")
    *gates, last = (made("Tensor", name=name, shape=[0]) for name in names)
    return [*gates, on_grid(last, hidden)]


def svdf_time_filter(
    file: EditedFile, weights: TensorKey, bias: TensorKey, rank: int, state: IntegerGrid
) -> tuple[Any, Any]:
    """Int16 weights on an int16 state, as fine as a sum in 32 bits allows, and their bias."""
    values, name = file.values(weights), file.tensor(weights).name or b""
    offsets = file.values(bias) if bias[1] >= 0 else np.zeros(len(values) // rank)
    sums = 32768 * np.abs(values).reshape(len(offsets), -1).sum(axis=1, dtype=float)
    reach = (sums + np.abs(offsets) / state.scale).max()
    scale = np.array([reach / _ROOM_OF_A_SUM or 1], np.float32)
    return (
        _in_steps(file, name, values, scale, "int16"),
        _in_steps(file, name + b"/bias", offsets, scale.astype(float) * state.scale, "int32"),
    )
