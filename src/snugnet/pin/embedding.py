"""Adds a metadata entry to a .tflite file without rewriting it.

A flatbuffer's references all point forwards. So a new root table goes in front of the file, and
refers to the old tables where they lie. Fields that this version of the schema does not know
survive, and so does anything after the flatbuffer. Only offsets that are counted from the start
of the file have to be corrected.
"""

import io
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import flatbuffers

from snugnet.importers.tflite.records import TfliteFile
from snugnet.support.errors import UnsupportedError
from snugnet.support.tflite_schema import schema

# Positions among the fields of the schema's tables.
_MODEL_VERSION, _MODEL_BUFFERS, _MODEL_METADATA = 0, 4, 6
_BUFFER_OFFSET = 1
_OPERATOR_LARGE_OPTIONS_OFFSET = 9
_MOST_MODEL_FIELDS = 10  # Up to here, every field but the version is known to be a reference.

# The old file moves by a multiple of this, so that all its data stays aligned.
_ALIGNMENT = 64


def with_metadata(file: TfliteFile, name: str, data: bytes) -> bytes:
    """The file with `data` under `name`, in place of any entry of that name."""
    model = schema.Model.GetRootAs(file.content, 0)
    if any(_field_position(model, field) for field in range(_MOST_MODEL_FIELDS, 64)):
        raise UnsupportedError(
            f"{file.path}: the model uses a newer schema than snugnet can copy safely. "
            "Update snugnet."
        )

    builder = flatbuffers.Builder(len(file.content) + len(data) + 1024)
    padding = -len(file.content) % _ALIGNMENT
    builder.Prep(_ALIGNMENT, 0)
    # The builder counts from the end, so position p of the old file is at `end - p`.
    end = builder.CreateByteVector(file.content + bytes(padding)) - 4

    buffers = [end - model.Buffers(i)._tab.Pos for i in range(model.BuffersLength())]
    if not buffers:  # Tensors without data refer to buffer 0, which must stay empty.
        buffers.append(_buffer(builder, None))
    entries = map(model.Metadata, range(model.MetadataLength()))
    metadata = [end - entry._tab.Pos for entry in entries if entry.Name() != name.encode()]
    metadata.append(_metadata(builder, name, len(buffers)))
    buffers.append(_buffer(builder, data))

    replaced = {
        _MODEL_BUFFERS: _vector(builder, buffers),
        _MODEL_METADATA: _vector(builder, metadata),
    }
    builder.Finish(_root(builder, model, end, replaced), file_identifier=b"TFL3")

    output = bytearray(builder.Output())
    del output[len(output) - padding :]
    shift = len(output) - len(file.content)
    for position, layout in [*_offsets_of_outside_data(model), *_offsets_in_archive(file.content)]:
        [offset] = struct.unpack_from(layout, file.content, position)
        struct.pack_into(layout, output, position + shift, offset + shift)
    return bytes(output)


def _root(builder: Any, model: Any, end: int, replaced: dict[int, int]) -> int:
    builder.StartObject(_MOST_MODEL_FIELDS)
    builder.PrependUint32Slot(_MODEL_VERSION, model.Version(), 0)
    for field in range(_MODEL_VERSION + 1, _MOST_MODEL_FIELDS):
        if field in replaced:
            builder.PrependUOffsetTRelativeSlot(field, replaced[field], 0)
        elif position := _field_position(model, field):
            builder.PrependUOffsetTRelativeSlot(field, end - model._tab.Indirect(position), 0)
    return int(builder.EndObject())


def _buffer(builder: Any, data: bytes | None) -> int:
    vector = 0
    if data is not None:
        builder.Prep(16, len(data))
        vector = builder.CreateByteVector(data)
    schema.BufferStart(builder)
    schema.BufferAddData(builder, vector)
    return int(schema.BufferEnd(builder))


def _metadata(builder: Any, name: str, buffer: int) -> int:
    text = builder.CreateString(name)
    schema.MetadataStart(builder)
    schema.MetadataAddName(builder, text)
    schema.MetadataAddBuffer(builder, buffer)
    return int(schema.MetadataEnd(builder))


def _vector(builder: Any, tables: list[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())


def _field_position(table: Any, field: int) -> int:
    """Where a field is stored in the file, or 0 if it is absent."""
    offset: int = table._tab.Offset(4 + 2 * field)
    return offset and table._tab.Pos + offset


def _offsets_of_outside_data(model: Any) -> Iterator[tuple[int, str]]:
    """Weights and options that lie after the flatbuffer. An offset of 1 is a placeholder."""
    for buffer in map(model.Buffers, range(model.BuffersLength())):
        if buffer.Offset() > 1:
            yield _field_position(buffer, _BUFFER_OFFSET), "<Q"

    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            if operator.LargeCustomOptionsOffset() > 1:
                yield _field_position(operator, _OPERATOR_LARGE_OPTIONS_OFFSET), "<Q"


def _offsets_in_archive(content: bytes) -> Iterator[tuple[int, str]]:
    """The offsets in an appended zip archive of labels, if they count from the file's start."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            position, count = archive.start_dir, len(archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return

    directory_offset = content.rindex(b"PK\x05\x06") + 16
    if struct.unpack_from("<I", content, directory_offset) != (position,):
        return
    yield directory_offset, "<I"
    for _ in range(count):
        yield position + 42, "<I"
        position += 46 + sum(struct.unpack_from("<3H", content, position + 28))
