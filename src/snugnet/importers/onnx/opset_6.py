"""The operators that opset 7 changed, in its terms. It brought NumPy's broadcasting."""

from dataclasses import replace

from onnx import NodeProto, helper

from snugnet.importers.onnx import library
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError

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
    node = NodeProto()
    node.CopyFrom(op.node)
    del node.attribute[:]
    node.attribute.extend(given for given in op.node.attribute if given.name not in _DROPPED)
    if old.name == "Upsample":
        _respell_upsampling(op, node)

    items = list(op.items)
    if old.name == "PRelu":
        items[1] = _placed(op, axis=1)
    elif op.attributes.get("broadcast") and "axis" in op.attributes:
        items[1] = _placed(op, op.attributes["axis"])
    return replace(op, node=node, schema=new, items=items)


def _placed(op: OnnxOp, axis: int) -> Value:
    """The second input, with its first axis under that axis of the first input."""
    first, second = op.input(0), op.input(1)
    if second.count == 1 or second.rank == first.rank:
        return second
    if not 0 <= axis <= first.rank - second.rank:
        raise MalformedError(f"{[*second.shape]} does not fit axis {axis} of {[*first.shape]}")
    return op.net.reshaped(second, (*second.shape, *[1] * (first.rank - second.rank - axis)))


def _respell_upsampling(op: OnnxOp, node: NodeProto) -> None:
    scales = [1.0, 1.0, *(op.attributes.get(f"{side}_scale", 0.0) for side in ("height", "width"))]
    node.attribute.append(helper.make_attribute("scales", scales))
    for given in node.attribute:
        if given.name == "mode" and given.s == b"bilinear":
            given.s = b"linear"
