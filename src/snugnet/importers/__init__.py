"""File formats end here: each importer turns a model file into a graph."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from snugnet import limits
from snugnet.files import read_file
from snugnet.graph.tensor import Shape
from snugnet.importers.model import ImportedModel
from snugnet.importers.onnx.wire import check_encoding

_ONNX_START = b"\x08"
"""The tag of `ir_version`, the first field of the message."""


def import_model(path: Path, shapes: Mapping[str, Shape] = MappingProxyType({})) -> ImportedModel:
    """`shapes` fix the free dimensions of inputs, by name."""
    with limits.of_file(path):
        return _imported(path, shapes)


def _imported(path: Path, shapes: Mapping[str, Shape]) -> ImportedModel:
    # Each importer takes a while to load.
    if not is_onnx(path):
        from snugnet.importers.tflite.convert import convert
        from snugnet.importers.tflite.file import read_tflite

        return convert(read_tflite(path), shapes)

    check_encoding(content := read_file(path))
    from snugnet.importers.onnx.convert import convert as convert_onnx
    from snugnet.importers.onnx.file import read_onnx

    return convert_onnx(path, read_onnx(path, content), shapes)


def is_onnx(path: Path) -> bool:
    content = b"" if os.path.isdir(path) else read_file(path)  # noqa: PTH112 (it never raises)

    # A SavedModel's message starts the same way, and so may a .tflite file's first offset.
    is_other = content[4:8] == b"TFL3" or path.suffix.lower() == ".pb"
    return content.startswith(_ONNX_START) and not is_other
