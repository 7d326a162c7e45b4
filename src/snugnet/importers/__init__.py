"""File formats end here: each importer turns a model file into a graph."""

from pathlib import Path

from snugnet.importers.model import ImportedModel
from snugnet.importers.tflite.convert import convert
from snugnet.importers.tflite.file import read_tflite


def import_model(path: Path) -> ImportedModel:
    return convert(read_tflite(path))
