"""The operators that opset 7 changed, in its terms. It brought NumPy's broadcasting."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from onnx import ModelProto, NodeProto, helper

from snugnet.importers.model import ListedOperator
from snugnet.importers.onnx import library
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError

_OWN_DOMAIN = ("", "ai.onnx")
_DROPPED = ("axis", "broadcast", "is_test", "output_sequence", "height_scale", "width_scale")
"""`is_test` is only a hint. A compiled model never trains."""


def upgraded(op: OnnxOp) -> OnnxOp:
    """Any other operator stays as it is."""
    old = op.schema
    if old is None or old.domain or old.since_version > 6:
        return op
    last, new = (library.find_schema(old.name, "", opset) for opset in (6, 7))
    if not (last and new and last.since_version == old.since_version < new.since_version):
        return op

    library.check_signature(old, op.node, op.items)
    items = list(op.items)
    if (axis := _axis_of_second(op.node)) is not None:
        items[1] = _placed(op, axis)
    return replace(op, node=_respelled(op.node), schema=new, items=items)


def in_opset_7(model: ModelProto, operators: Iterable[ListedOperator]) -> ModelProto:
    """For other tools. onnx's converter misplaces operands, and lacks the recurrent layers."""
    if not any(each.domain in _OWN_DOMAIN and each.version < 7 for each in model.opset_import):
        return model

    result = copy.deepcopy(model)
    for each in result.opset_import:
        each.version = 7 if each.domain in _OWN_DOMAIN else each.version
    ranks = {tensor.name: len(tensor.shape) for operator in operators for tensor in operator.inputs}
    nodes = [new for node in result.graph.node for new in _nodes_for(node, ranks)]
    del result.graph.node[:]
    result.graph.node.extend(nodes)
    return result


def _nodes_for(old: NodeProto, ranks: Mapping[str, int]) -> Iterator[NodeProto]:
    schema = library.find_schema(old.op_type, "", 7) if old.domain in _OWN_DOMAIN else None
    if schema is None or schema.since_version != 7:
        yield copy.deepcopy(old)
        return

    node = _respelled(old)
    if (axis := _axis_of_second(old)) is not None:
        first, second = (ranks.get(name, 0) for name in old.input)
        if axes := range(second, first - axis):
            node.input[1] = f"snugnet:placed:{old.output[0]}"
            yield helper.make_node("Unsqueeze", old.input[1:], node.input[1:], axes=axes)
    yield node


def _axis_of_second(node: NodeProto) -> int | None:
    """The axis of the first input at which the second starts, unless the two end together."""
    given = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type == "PRelu":
        return 1
    return given.get("axis") if given.get("broadcast") else None


def _placed(op: OnnxOp, axis: int) -> Value:
    """The second input, with its first axis under that axis of the first input."""
    first, second = op.input(0), op.input(1)
    if second.count == 1 or second.rank == first.rank:
        return second
    if not 0 <= axis <= first.rank - second.rank:
        raise MalformedError(f"{[*second.shape]} does not fit axis {axis} of {[*first.shape]}")
    return op.net.reshaped(second, (*second.shape, *[1] * (first.rank - second.rank - axis)))


def _respelled(old: NodeProto) -> NodeProto:
    node = copy.deepcopy(old)
    del node.attribute[:]
    node.attribute.extend(given for given in old.attribute if given.name not in _DROPPED)
    if node.op_type != "Upsample":
        return node

    floats = {given.name: given.f for given in old.attribute}
    scales = [1.0, 1.0, *(floats.get(f"{side}_scale", 0.0) for side in ("height", "width"))]
    node.attribute.append(helper.make_attribute("scales", scales))
    for given in node.attribute:
        if given.name == "mode" and given.s == b"bilinear":
            given.s = b"linear"
    return node
