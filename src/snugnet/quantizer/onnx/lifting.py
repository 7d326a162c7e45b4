"""From a file of any opset and any kind of float, or a hybrid one, to plain float32."""

import numpy as np
from onnx import (
    ModelProto,
    NodeProto,
    helper,
    inliner,
    version_converter,
)

from snugnet.checking.formats.onnx_ml import with_plain_results
from snugnet.checking.formats.onnx_rewriting import with_float_lstms
from snugnet.importers.model import ImportedModel
from snugnet.importers.onnx.file import read_onnx
from snugnet.importers.onnx.graphs import graphs_within, in_float32
from snugnet.importers.onnx.opset_6 import in_opset_7
from snugnet.importers.onnx.scope import domain_of
from snugnet.quantizer.network import Array
from snugnet.quantizer.onnx.flat import (
    FlatGraph,
    attributes_of,
    flatten,
    kind_of,
    operand,
)
from snugnet.quantizer.refusals import already_quantized
from snugnet.support.errors import UnsupportedError
from snugnet.support.text import printable

OPSET = 21
"""The first in which `QuantizeLinear` and `DequantizeLinear` take int16 and int4."""

_OF_STATIC_QUANTIZATION = ("QuantizeLinear", "QLinear", "QGemm")
_FLOAT_FORMS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


def float_graph(imported: ImportedModel) -> FlatGraph:
    shapes = {tensor.name: tensor.shape for tensor in imported.inputs}
    model = in_opset_7(read_onnx(imported.path, imported.content).proto, imported.operators)
    model = with_float_lstms(with_plain_results(model))
    if model.functions:
        model = inliner.inline_local_functions(model, convert_version=True)

    flat = flatten(in_float32(model), shapes)
    _undo_dynamic_quantization(flat)
    kinds = (node.op_type for node in flat.needed(flat.outputs))
    if any(kind.startswith((*_OF_STATIC_QUANTIZATION, *_FLOAT_FORMS)) for kind in kinds):
        raise already_quantized(imported.path)

    try:
        return flatten(_lifted(flat), shapes)
    except (RuntimeError, version_converter.ConvertError) as error:
        cause = printable(str(error).rpartition("failed: ")[2].strip().rstrip("."))
        raise UnsupportedError(
            f"{imported.path}: the onnx package cannot bring this model to opset {OPSET}: "
            f"{cause}. Export it with that opset."
        ) from None


def _undo_dynamic_quantization(flat: FlatGraph) -> None:
    """An activation stays float, with the scale 1. The weights' scales then fold into them."""
    readers, undone = flat.readers(), set()

    def takes_floats(node: NodeProto | None, steps: str) -> bool:
        if node is None or kind_of(node) not in _FLOAT_FORMS or node.input[0] != steps:
            return False
        return node.input[1] in flat.constants and operand(node, 3) in ("", *flat.constants)

    for node in flat.take_nodes():
        kind, first = kind_of(node), node.output[0]
        if kind == "DynamicQuantizeLinear" and all(
            takes_floats(reader, first) for reader in readers.get(first, [None])
        ):
            undone.add(flat.add("Identity", node.input, first))
            flat.constants[node.output[1]] = np.ones((), np.float32)
            flat.constants[node.output[2]] = np.zeros((), np.uint8)
            continue

        if kind in _FLOAT_FORMS and node.input[0] in undone:
            weights = flat.constants[node.input[1]].astype(np.float32)
            zero_point = flat.constants.get(operand(node, 3), np.zeros(()))
            if kind == "ConvInteger":
                zero_point = zero_point.reshape(-1, *[1] * (weights.ndim - 1))
            steps = flat.constant(node.input[1], weights - zero_point.astype(np.float32))
            node.op_type, node.input[1:] = _FLOAT_FORMS[kind], [steps]
        flat.nodes.append(node)


def _lifted(flat: FlatGraph) -> ModelProto:
    model = flat.model()
    domains = {node.domain for graph in graphs_within(model.graph) for node in graph.node}
    opsets = {domain_of(each.domain): each.version for each in model.opset_import}
    opset = opsets.pop("", OPSET)
    kept = [("", opset), *(pair for pair in opsets.items() if pair[0] in domains)]
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in kept)
    model.ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", max(opset, OPSET))])
    if opset >= OPSET:
        return model

    # The converter drops metadata, so only its nodes and constants are taken.
    converted = version_converter.convert_version(model, OPSET).graph
    model.opset_import[0].version = OPSET
    del model.graph.node[:], model.graph.initializer[:]
    model.graph.node.extend(converted.node)
    model.graph.initializer.extend(converted.initializer)
    for node in model.graph.node:
        if opset < 11 and node.op_type == "Resize":
            _keep_old_positions(node, flat.constants.get(node.input[2], np.ones(1)))
    return model


def _keep_old_positions(resize: NodeProto, scales: Array) -> None:
    """Before opset 11, the nearest pixel is the next one along an axis that shrinks."""
    mode = attributes_of(resize).get("mode", "nearest")
    if mode == "nearest" and scales.min() < 1 < scales.max():
        raise version_converter.ConvertError("a Resize both grows and shrinks")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "ceil" if scales.min() < 1 else "floor",
    }
    del resize.attribute[:]
    resize.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
