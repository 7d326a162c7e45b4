"""Rewrite the constants named "weights" of a .tflite model into the forms that take few bits."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_TYPES = {schema.TensorType.INT8: "int8", schema.TensorType.FLOAT32: "float32"}


def _weights(model, name="weights"):
    for record in list(model.subgraphs[0].tensors):
        if record.name == name:
            values = np.frombuffer(model.buffers[record.buffer].data, _TYPES[record.type])
            yield record, values.reshape(record.shape)


def _new_buffer(model, content):
    model.buffers.append(schema.BufferT(data=np.frombuffer(bytes(content), np.uint8)))
    return len(model.buffers) - 1


def fields(values, bits):
    """Bytes of several values, the first in the lowest bits."""
    planes = np.unpackbits(values.astype(np.uint8).reshape(-1, 1), 1, bits, bitorder="little")
    return np.packbits(planes, bitorder="little")


def round_to_bits(model, bits):
    """Int8 weights stay int8, and keep about their real values."""
    for record, values in _weights(model):
        record.buffer = _new_buffer(model, (values >> 8 - bits).tobytes())
    for record in model.subgraphs[0].tensors:
        if record.name in ("weights", "bias") and record.quantization:
            record.quantization.scale = [2 ** (8 - bits) * x for x in record.quantization.scale]


def pack(model, bits):
    for record, values in _weights(model):
        record.buffer = _new_buffer(model, fields(values, bits))
        record.type = getattr(schema.TensorType, f"INT{bits}")


def _channels(record, values):
    """A row for each of the tensor's scales, and the way back."""
    coding = record.quantization
    if coding is None or coding.scale is None or len(coding.scale) < 2:
        return values.reshape(1, -1), lambda rows: rows.reshape(values.shape)
    moved = np.moveaxis(values, coding.quantizedDimension, 0)
    return (
        moved.reshape(len(moved), -1),
        lambda rows: np.moveaxis(rows.reshape(moved.shape), 0, coding.quantizedDimension),
    )


def cluster(model, bits):
    """Each row's weights become the nearest of a few of its own quantiles."""
    for record, values in _weights(model):
        rows, restored = _channels(record, values)
        shares = (np.arange(2**bits) + 0.5) / 2**bits
        palettes = np.quantile(rows, shares, axis=1, method="nearest").T
        nearest = np.abs(rows[..., None] - palettes[:, None].astype(float)).argmin(-1)
        clustered = restored(np.take_along_axis(palettes, nearest, 1)).astype(values.dtype)
        record.buffer = _new_buffer(model, clustered.tobytes())


def compress(model):
    """As Micro's compressor did before it had the DECODE operator."""
    builder, entries = flatbuffers.Builder(), []
    for record, values in _weights(model):
        rows, restored = _channels(record, values)
        palettes, indices = zip(*(np.unique(row, return_inverse=True) for row in rows), strict=True)
        bits = max(max(map(len, palettes)) - 1, 1).bit_length()
        planes = np.unpackbits(restored(np.uint8(indices)).reshape(-1, 1), axis=1)
        record.buffer = _new_buffer(model, np.packbits(planes[:, -bits:]))
        tables = np.stack([np.pad(each, (0, 2**bits - len(each))) for each in palettes])

        builder.StartObject(3)
        builder.PrependInt32Slot(0, model.subgraphs[0].tensors.index(record), 0)
        builder.PrependUint32Slot(1, _new_buffer(model, tables.tobytes()), 0)
        builder.PrependUint8Slot(2, bits, 0)
        entries.append(builder.EndObject())

    def holding(tables, field):
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(field + 1)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        return builder.EndObject()

    builder.Finish(holding([holding(entries, 0)], 1))
    model.metadata = [
        schema.MetadataT("COMPRESSION_METADATA", _new_buffer(model, builder.Output()))
    ]


def _in_blocks(values, size):
    blocks = values.reshape(-1, size)
    scales = (np.abs(blocks).max(axis=1, keepdims=True) / 7).clip(1e-4).astype(np.float16)
    return np.rint(blocks / scales).clip(-8, 7).astype(np.int8), scales


def as_in_blocks(values, size):
    """The floats that `pack_in_blocks` makes of them."""
    whole, scales = _in_blocks(values, size)
    return (whole * scales.astype(np.float32)).reshape(values.shape)


def round_to_blocks(model, size):
    for record, values in _weights(model):
        record.buffer = _new_buffer(model, as_in_blocks(values, size).tobytes())


def pack_in_blocks(model, size, name="weights"):
    """Int4 with a float16 scale for each block, as ai-edge-quantizer writes it."""
    tensors = model.subgraphs[0].tensors
    for record, values in _weights(model, name):
        whole, scales = _in_blocks(values, size)
        record.buffer, record.type = _new_buffer(model, fields(whole, 4)), schema.TensorType.INT4
        record.quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(len(tensors), -1, size),
        )
        shape, buffer = [*values.shape[:-1], values.shape[-1] // size], scales.tobytes()
        tensors.append(
            schema.TensorT(shape, schema.TensorType.FLOAT16, _new_buffer(model, buffer), "scales")
        )


def with_palettes(m, bits):
    """The file, and the same model without compression."""
    cluster(m.writer.model, bits)
    plain = m.content()
    compress(m.writer.model)
    return m.content(), plain


def with_fields(m, bits):
    round_to_bits(m.writer.model, bits)
    plain = m.content()
    pack(m.writer.model, bits)
    return m.content(), plain


def with_blocks(make, size=32):
    small, plain = make(), make()
    pack_in_blocks(small.writer.model, size)
    round_to_blocks(plain.writer.model, size)
    return small.content(), plain.content()


def weight_bits(compilation, weights):
    """Of flash for each weight, with all other constants."""
    return 8 * compilation.code.program.constant_bytes / weights
