"""A model of `ai.onnx.ml` in the types that its build has, for the frameworks to run."""

from onnx import ModelProto, NodeProto, TensorProto, helper

from snugnet.checking.formats.onnx_rewriting import in_float32
from snugnet.importers.onnx.ml.labels import number_labels
from snugnet.importers.onnx.ml.scores import DOMAIN

_KERNEL_ROUNDING = 2**-22


def inner_rounding(node: NodeProto) -> float:
    """A support vector machine's decision is a sum of rounded terms, which mostly cancel."""
    if node.domain != DOMAIN or not node.op_type.startswith("SVM"):
        return 0
    terms = (
        abs(x) for given in node.attribute if given.name == "coefficients" for x in given.floats
    )
    return _KERNEL_ROUNDING * sum(terms)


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

    return model if any(map(_has_double_attribute, model.graph.node)) else in_float32(model)


def _has_double_attribute(node: NodeProto) -> bool:
    """Such as thresholds, whose rounding is to be checked too."""
    types = (given.t.data_type for given in node.attribute)
    return node.domain == DOMAIN and TensorProto.DOUBLE in types
