"""Picks the side of the quantizer for a file's format. Each takes a while to load."""

from snugnet.importers.model import ImportedModel
from snugnet.quantizer.network import FloatNetwork


def open_network(model: ImportedModel) -> FloatNetwork:
    if model.is_onnx:
        from snugnet.quantizer.onnx import OnnxNetwork

        return OnnxNetwork(model)

    from snugnet.quantizer.tflite import TfliteNetwork

    return TfliteNetwork(model)
