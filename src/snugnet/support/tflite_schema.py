"""The generated classes of TensorFlow Lite's schema, and the names in it."""

from functools import cache
from typing import Any

import flatbuffers
import numpy as np

try:
    from ai_edge_litert import schema_py_generated as schema
except ModuleNotFoundError:
    # LiteRT has no wheels for Intel macOS. This package has the same classes, up to TFLite 2.18.
    import tflite as schema

__all__ = ["enum_names", "field_names", "packed", "schema", "unpacked"]


def unpacked(content: bytes) -> Any:
    """A file as the schema's objects, which can be edited."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers or ():
        if buffer.offset > 1:  # The data lies after the flatbuffer.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@cache
def enum_names(enum: str) -> dict[int, str]:
    members = vars(getattr(schema, enum)).items()
    return {value: name for name, value in members if not name.startswith("_")}


@cache
def field_names(table: str) -> dict[int, str]:
    """By number, as the accessors spell them. Only the functions that write them know both."""
    prefix, names = f"{table}Add", {}
    for function, add_field in vars(schema).items():
        if function.startswith(prefix):
            add_field(recorder := _SlotRecorder(), 0)
            names[recorder.slot] = function.removeprefix(prefix)
    return names


class _SlotRecorder:
    """Stands in for a `flatbuffers.Builder`, whose every `Prepend...Slot` takes the slot first."""

    slot = -1

    def __getattr__(self, method: str) -> Any:
        return lambda slot, *values: setattr(self, "slot", slot)
