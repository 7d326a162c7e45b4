"""File formats end here: each importer turns a model file into a graph."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from snugnet.files import read_file
from snugnet.graph.tensor import Shape
from snugnet.importers.model import ImportedModel
from snugnet.importers.tflite.convert import convert
from snugnet.importers.tflite.file import read_tflite

_ONNX_START = b"\x08"
"""The tag of `ir_version`, the first field of the message."""


def import_model(path: Path, shapes: Mapping[str, Shape] = MappingProxyType({})) -> ImportedModel:
    """`shapes` fix the free dimensions of inputs, by name."""
    content = b"" if path.is_dir() else read_file(path)

    # A SavedModel's message starts the same way, and so may a .tflite file's first offset.
    is_other = content[4:8] == b"TFL3" or path.suffix.lower() == ".pb"
    if is_other or not content.startswith(_ONNX_START):
        return convert(read_tflite(path), shapes)

    # The onnx package takes a while to load.
    from snugnet.importers.onnx.convert import convert as convert_onnx
    from snugnet.importers.onnx.file import read_onnx

    return convert_onnx(path, read_onnx(path, content), shapes)
