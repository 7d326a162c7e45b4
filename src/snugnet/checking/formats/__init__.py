"""What checking needs of each file format."""

from collections.abc import Collection

from snugnet.checking.formats.format import Format
from snugnet.checking.formats.sketch import SketchFormat
from snugnet.importers.model import ImportedModel
from snugnet.importers.sketched import SketchedModel


def format_of(model: ImportedModel, hidden: Collection[str] = ()) -> Format:
    if isinstance(model, SketchedModel):
        return SketchFormat(model, hidden)

    # Each format's libraries take a while to load.
    if model.is_onnx:
        from snugnet.checking.formats.onnx import OnnxFormat

        return OnnxFormat(model, hidden)

    from snugnet.checking.formats.tflite import TfliteFormat

    return TfliteFormat(model, hidden)
