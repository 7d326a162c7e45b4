"""The files beside a .onnx model that hold its weights."""

from collections.abc import Iterator
from os import fsdecode
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from snugnet import limits
from snugnet.files import read_file
from snugnet.importers.onnx.wire import check_encoding


def data_files(path: Path) -> list[Path]:
    """None for a damaged model, which importing it reports."""
    with limits.of_file(path):
        check_encoding(content := read_file(path))
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        return []
    return [path.parent / name for name in dict.fromkeys(_locations(model)) if "\0" not in name]


def _locations(message: Message) -> Iterator[str]:
    if isinstance(message, onnx.TensorProto):
        yield from (fsdecode(e.value) for e in message.external_data if e.key == "location")
        return
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _locations(part)
