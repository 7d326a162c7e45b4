"""Picks the side of the quantizer for a file's format. Each takes a while to load."""

from snugnet.importers import is_onnx
from snugnet.importers.model import ImportedModel
from snugnet.quantizer.network import FloatNetwork
from snugnet.support.errors import UnsupportedError


def open_network(model: ImportedModel) -> FloatNetwork:
    if is_onnx(model.path):
        raise UnsupportedError(f"{model.path}: only .tflite files can be quantized.")

    from snugnet.quantizer.tflite import TfliteNetwork

    return TfliteNetwork(model)
