"""Write out the constants of a .tflite model that no framework reads for one operator alone."""

import math
from typing import Any

import numpy as np
from flatbuffers.number_types import Int32Flags, Uint8Flags, Uint32Flags
from flatbuffers.table import Table
from numpy.typing import NDArray

from snugnet.checking.frameworks.operands import Operand
from snugnet.checking.frameworks.schema import integers, operator_name, type_name
from snugnet.support.tflite_schema import schema

_METADATA = b"COMPRESSION_METADATA"
_READERS = {
    "int2": ("FULLY_CONNECTED",),
    "int4": ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"),
    "uint4": (),
}
"""The operators for which a framework has a kernel on each type. The others get bytes."""


def widen_weights(model: Any) -> None:
    """Palettes are looked up, blocks become floats, and other narrow types bytes."""
    for entry in model.metadata or ():
        if entry.name == _METADATA:
            _look_up(model, model.buffers[entry.buffer].data.tobytes())

    for graph in model.subgraphs:
        for operator in graph.operators or ():
            name = operator_name(model.operatorCodes[operator.opcodeIndex])
            for tensor in (graph.tensors[at] for at in integers(operator.inputs) if at >= 0):
                _widen(model, graph, tensor, name)


def _widen(model: Any, graph: Any, tensor: Any, reader: str) -> None:
    blocks, stored = tensor.quantization and tensor.quantization.details, type_name(tensor)
    if hasattr(blocks, "blockSize"):
        scales = _values(model, graph.tensors[blocks.scales]).reshape(-1, 1)
        steps = _values(model, tensor).reshape(len(scales), -1).astype(np.float32)
        if blocks.zeroPoints >= 0:
            steps -= _values(model, graph.tensors[blocks.zeroPoints]).reshape(-1, 1)
        _store(model, tensor, (steps * scales).astype(np.float32))
        tensor.quantization = None
    elif stored in _READERS and reader not in _READERS[stored]:
        _store(model, tensor, _values(model, tensor))


def _look_up(model: Any, metadata: bytes) -> None:
    """The fields are those of Micro's compression/metadata.fbs, by their offsets in a vtable."""
    root = Table(metadata, int.from_bytes(metadata[:4], "little"))
    for graph, subgraph in zip(model.subgraphs, _tables(root, 6), strict=False):
        for entry in _tables(subgraph, 4):
            tensor = graph.tensors[entry.GetSlot(4, 0, Int32Flags)]
            entries = model.buffers[entry.GetSlot(6, 0, Uint32Flags)].data.tobytes()
            width, shape = entry.GetSlot(8, 0, Uint8Flags), integers(tensor.shape)

            string = np.unpackbits(model.buffers[tensor.buffer].data)[: math.prod(shape) * width]
            indices = string.reshape(*shape, width) @ 2 ** np.arange(width)[::-1]
            values, coding = np.frombuffer(entries, Operand(tensor).dtype), tensor.quantization
            if Operand(tensor).is_quantized and len(coding.scale) > 1:
                channels = np.indices(shape, sparse=True)[coding.quantizedDimension]
                indices += channels * (len(values) // len(coding.scale))
            _store(model, tensor, values[indices])


def _tables(table: Table, slot: int) -> list[Table]:
    offset = table.Offset(slot)
    items = (table.Vector(offset) + 4 * at for at in range(offset and table.VectorLen(offset)))
    return [Table(table.Bytes, table.Indirect(item)) for item in items]


def _values(model: Any, tensor: Any) -> NDArray[Any]:
    return Operand(tensor, content=model.buffers[tensor.buffer].data).stored()


def _store(model: Any, tensor: Any, values: NDArray[Any]) -> None:
    """In a new buffer, since tensors may share theirs."""
    buffer = schema.BufferT()
    buffer.data = np.frombuffer(values.tobytes(), np.uint8)
    tensor.buffer = len(model.buffers)
    tensor.type = getattr(schema.TensorType, values.dtype.name.upper())
    model.buffers.append(buffer)
