"""A model of `ai.onnx.ml` in the types that its build has, for the frameworks to run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper

from snugnet.checking.formats.onnx_rewriting import in_float32
from snugnet.importers.onnx.ml.labels import number_labels
from snugnet.importers.onnx.ml.scores import DOMAIN

_TERM_ROUNDING = 2**-22
"""Four roundings of float32. Any sum of kernel values rounds each term at least so often."""


def machine_rounding(node: NodeProto, samples: NDArray[Any]) -> float:
    """What float32 may cost a support vector machine's decisions, whose large terms cancel."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if node.domain != DOMAIN or not given.get("support_vectors"):
        return 0

    samples = samples.reshape(-1, samples.shape[-1]).astype(float)
    vectors = np.reshape(given["support_vectors"], (-1, samples.shape[1]))
    coefficients = np.reshape(given["coefficients"], (-1, len(vectors)))
    gamma, offset, degree = given.get("kernel_params") or (0, 0, 0)
    with np.errstate(all="ignore"):
        kernel = samples @ vectors.T
        match given.get("kernel_type"):
            case b"POLY":
                kernel = (gamma * kernel + offset) ** degree
            case b"SIGMOID":
                kernel = np.tanh(gamma * kernel + offset)
            case b"RBF":
                lengths = np.add.outer(*(np.square(x).sum(axis=1) for x in (samples, vectors)))
                kernel = np.exp(-gamma * (lengths - 2 * kernel))
        sizes = np.abs(kernel) @ np.abs(coefficients).T
    return _TERM_ROUNDING * float(sizes.max(initial=0, where=np.isfinite(sizes)))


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
