"""Picks the side of the quantizer for a file's format. Each takes a while to load."""

from snugnet.importers import is_onnx
from snugnet.importers.model import ImportedModel
from snugnet.pipeline import Job
from snugnet.quantizer.network import FloatNetwork


def read_float_model(job: Job) -> ImportedModel:
    if job.options.signature is not None or not is_onnx(job.file):
        return job.read()

    from snugnet.quantizer.onnx.lifting import import_as_float32

    return import_as_float32(job.file, dict(job.options.shapes))


def open_network(model: ImportedModel) -> FloatNetwork:
    if is_onnx(model.path):
        from snugnet.quantizer.onnx import OnnxNetwork

        return OnnxNetwork(model)

    from snugnet.quantizer.tflite import TfliteNetwork

    return TfliteNetwork(model)
