"""Read a .onnx file, with the weights that it keeps in files beside it."""

import math
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import SparseTensorProto, TensorProto

from snugnet.importers.external_files import ExternalFiles
from snugnet.importers.onnx.external import load_external_data
from snugnet.importers.onnx.types import declared_type, working_type
from snugnet.importers.onnx.wire import check_encoding
from snugnet.importers.refusals import DamageError, refusing_file
from snugnet.support import limits
from snugnet.support.model_files import ModelFile
from snugnet.support.text import brief

_Constant = TensorProto | SparseTensorProto


class OnnxFile(NamedTuple):
    proto: onnx.ModelProto
    sha256: str
    """Of the file, followed by its external tensors."""
    sources: tuple[Path, ...]


def read_onnx(path: ModelFile, content: bytes) -> OnnxFile:
    with refusing_file(path):
        model, constants = _parsed(content)
        unpacked = sum(map(_unpacked_bytes, constants))
    limits.CONSTANT_BYTES.check(unpacked, "unpacked, its constants take")

    files, external, digest = ExternalFiles(path), _external(constants), sha256(content)
    load_external_data(files, external)
    for tensor in external:
        digest.update(tensor.raw_data)
    return OnnxFile(model, digest.hexdigest(), files.sources)


def _parsed(content: bytes) -> tuple[onnx.ModelProto, list[_Constant]]:
    check_encoding(content)
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise DamageError("it does not parse as ONNX, as a truncated file does not") from None
    if not model.graph.output:
        raise DamageError("its graph has no outputs")
    return model, [part for part in _cleaned(model) if isinstance(part, _Constant)]


def _external(constants: list[_Constant]) -> list[TensorProto]:
    dense = (constant for constant in constants if isinstance(constant, TensorProto))
    return [tensor for tensor in dense if tensor.data_location == TensorProto.EXTERNAL]


def _unpacked_bytes(constant: _Constant) -> int:
    values = constant.values if isinstance(constant, SparseTensorProto) else constant
    limits.RANK.check(len(constant.dims), f"{brief(values.name)} has", "Merge some axes")
    if min(constant.dims, default=0) < 0:
        raise DamageError(f"{brief(values.name)} has the shape {list(constant.dims)}")

    # An attribute of another type may come with a tensor that has nothing set.
    item = working_type(declared_type(values.data_type)).itemsize if values.data_type else 0
    return math.prod(filter(None, constant.dims)) * item


def _cleaned(message: Message) -> Iterator[Message]:
    """A message and all messages within it, with their strings made valid.

    Protobuf gives text that is not UTF-8 as bytes. Escaping keeps equal names equal.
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
