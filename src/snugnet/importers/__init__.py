"""File formats end here: each importer turns a model file into a graph."""

from dataclasses import replace
from types import MappingProxyType

from snugnet.importers.model import ImportedModel
from snugnet.importers.refusals import refusing_file
from snugnet.importers.shapes import GivenShapes
from snugnet.ops.recurrent.trips import count_trips
from snugnet.support.errors import InputError
from snugnet.support.model_files import ModelFile, read_model

_ONNX_START = b"\x08"
"""The tag of `ir_version`, the first field of the message."""


def import_model(
    path: ModelFile,
    shapes: GivenShapes = MappingProxyType({}),
    signature: str | None = None,
) -> ImportedModel:
    """`shapes` fix the free dimensions of inputs, by name. `signature` picks an entry point."""
    with refusing_file(path):
        model = _imported(path, shapes, signature)
        return replace(model, graph=model.graph and count_trips(model.graph))


def _imported(path: ModelFile, shapes: GivenShapes, signature: str | None) -> ImportedModel:
    content = read_model(path)

    # Each importer takes a while to load.
    if not _is_onnx(path, content):
        from snugnet.importers.tflite.convert import convert
        from snugnet.importers.tflite.file import read_tflite

        file = read_tflite(path, content)
        model = convert(file, shapes, signature)
        return replace(model, content=content, sha256=file.sha256, sources=file.sources)

    if signature is not None:
        raise InputError(f"{path}: an ONNX model has no signatures. Leave --signature out.")
    from snugnet.importers.onnx.convert import convert as convert_onnx
    from snugnet.importers.onnx.file import read_onnx

    proto, digest, sources = read_onnx(path, content)
    model = convert_onnx(path, proto, shapes)
    return replace(model, is_onnx=True, content=content, sha256=digest, sources=sources)


def _is_onnx(path: ModelFile, content: bytes) -> bool:
    # A SavedModel's message starts the same way, and so may a .tflite file's first offset.
    is_other = content[4:8] == b"TFL3" or path.suffix.lower() == ".pb"
    return content.startswith(_ONNX_START) and not is_other
