"""A model of `ai.onnx.ml` in the types that its build has, for the frameworks to run."""

from onnx import ModelProto, helper

from snugnet.importers.onnx.graphs import in_float32
from snugnet.importers.onnx.ml.labels import number_labels
from snugnet.importers.onnx.ml.scores import DOMAIN


def with_plain_results(model: ModelProto) -> ModelProto:
    """Text becomes numbers, and maps become tensors.

    Doubles become floats, since exporters mix the two in ways that no runtime loads.
    """
    if not any(node.domain == DOMAIN for node in model.graph.node):
        return model
    number_labels(model)
    for node in model.graph.node:
        if (node.domain, node.op_type) == (DOMAIN, "ZipMap"):
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    for info in model.graph.output:
        info.ClearField("type")
    del model.graph.value_info[:]

    return in_float32(model)
