"""Read a .onnx file, with the weights that it keeps in files beside it."""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import SparseTensorProto, TensorProto

from snugnet import limits
from snugnet.importers.onnx.external import load_external_data
from snugnet.importers.onnx.types import declared_type, working_type
from snugnet.importers.refusals import MalformedError, damaged
from snugnet.text import brief


def read_onnx(path: Path, content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise damaged(path, "it does not parse as ONNX, as a truncated file does not") from None
    if not model.graph.output:
        raise damaged(path, "its graph has no outputs")

    constants = [
        part for part in _cleaned(model) if isinstance(part, TensorProto | SparseTensorProto)
    ]
    try:
        unpacked = sum(map(_unpacked_bytes, constants))
    except MalformedError as error:
        raise damaged(path, str(error)) from None
    limits.CONSTANT_BYTES.check(unpacked, "unpacked, its constants take")

    load_external_data(path, [part for part in constants if isinstance(part, TensorProto)])
    return model


def _unpacked_bytes(constant: TensorProto | SparseTensorProto) -> int:
    values = constant.values if isinstance(constant, SparseTensorProto) else constant
    limits.RANK.check(len(constant.dims), f"{brief(values.name)} has", "Merge some axes")
    if min(constant.dims, default=0) < 0:
        raise MalformedError(f"{brief(values.name)} has the shape {list(constant.dims)}")

    # An attribute of another type may come with a tensor that has nothing set.
    item = working_type(declared_type(values.data_type)).itemsize if values.data_type else 0
    return math.prod(filter(None, constant.dims)) * item


def _cleaned(message: Message) -> Iterator[Message]:
    """A message and all within it.

    Protobuf gives text that is not UTF-8 as bytes. That is escaped, so equal names stay equal.
    """

    def escaped(text: str | bytes) -> str:
        return text if isinstance(text, str) else text.decode(errors="backslashreplace")

    yield message
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _cleaned(part)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, escaped(value))
        elif field.type == field.TYPE_STRING:
            value[:] = list(map(escaped, value))
