"""A model of `ai.onnx.ml` in the types that its build has, for the frameworks to run."""

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from snugnet.importers.onnx.graphs import subgraphs
from snugnet.importers.onnx.ml.labels import number_labels
from snugnet.importers.onnx.ml.scores import DOMAIN
from snugnet.importers.onnx.types import in_working_type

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

    if not any(map(_has_double_attribute, model.graph.node)):
        _narrow(model.graph)
    return model


def _has_double_attribute(node: NodeProto) -> bool:
    """Such as thresholds, whose rounding is to be checked too."""
    types = (given.t.data_type for given in node.attribute)
    return node.domain == DOMAIN and TensorProto.DOUBLE in types


def _narrow(graph: GraphProto) -> None:
    attributes = [given for node in graph.node for given in node.attribute]
    for tensor in (*graph.initializer, *(given.t for given in attributes)):
        if tensor.data_type == TensorProto.DOUBLE:
            array = in_working_type(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type == TensorProto.DOUBLE:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    for given in attributes:
        if (given.name, given.i) == ("to", TensorProto.DOUBLE):
            given.i = TensorProto.FLOAT
    for node in graph.node:
        for inner in subgraphs(node):
            _narrow(inner)
