"""The import rule for the custom operators that users have registered."""

from collections.abc import Iterable, Sequence

from onnx import ModelProto, NodeProto, TypeProto

from snugnet.graph.tensor import Tensor
from snugnet.importers.custom import Declared, Use, like_input
from snugnet.importers.onnx import library
from snugnet.importers.onnx.graphs import subgraphs
from snugnet.importers.onnx.operation import Imported, OnnxOp
from snugnet.importers.onnx.scope import domain_of
from snugnet.importers.onnx.types import declared_type, working_type
from snugnet.importers.onnx.value import Axes, Value, channels_last
from snugnet.importers.refusals import NotSupportedError
from snugnet.ops.custom.definition import CustomOperator, find_custom
from snugnet.ops.custom.operator import Custom

REPLACED = "snugnet.replaced"
"""The domain of a standard node that a user's definition stands in for."""


def registered(node: NodeProto) -> type[CustomOperator] | None:
    domain = "" if node.domain == REPLACED else node.domain
    return find_custom("onnx", f"{domain or 'ai.onnx'}::{node.op_type}")


def set_replaced_apart(model: ModelProto) -> None:
    """Rules look at their neighbours, and must not take such a node for the standard's."""

    def visit(nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            if not domain_of(node.domain) and registered(node):
                node.domain = REPLACED
            for graph in subgraphs(node):
                visit(graph.node)

    for body in (model.graph, *model.functions):
        visit(body.node)


def import_custom(kind: type[CustomOperator], op: OnnxOp) -> Imported:
    values = op.present_inputs
    if not values or None in op.items[: len(values)]:
        raise NotSupportedError("a custom operator needs an input, and may omit only its last ones")
    inputs = [op.net.numbers(value, _order(kind, value.rank)) for value in values]

    declared = []
    for dtype, extents in _declared(op):
        ordered = extents and tuple(extents[axis] for axis in _order(kind, len(extents)))
        declared.append(Declared(like_input(inputs[0], dtype), dtype is not None, ordered))

    results = []
    for operator in Use(kind, inputs, declared, lambda _: op.attributes).operators(op.net):
        if operator.is_elementwise and any(operator.accesses):
            results.append(_in_any_order(op, operator, inputs))
        else:
            tensors = operator.add_to(op.net, inputs)
            results += (Value.of(tensor, _order(kind, len(tensor.shape))) for tensor in tensors)
    return results


def _order(kind: type[CustomOperator], rank: int) -> Axes:
    """In which the definition sees a tensor's axes."""
    return channels_last(rank) if kind.channels_last and rank > 2 else tuple(range(rank))


def _in_any_order(op: OnnxOp, operator: Custom, inputs: Sequence[Tensor]) -> Value:
    """An elementwise body cannot tell the order of the axes, so no transpose need end streaming."""
    streamed = [operand for operand, access in enumerate(operator.accesses) if access]
    tensors, axes = op.net.aligned([op.net.plain(op.input(operand)) for operand in streamed])
    moved = dict(enumerate(inputs)) | dict(zip(streamed, tensors, strict=True))
    return Value.of(op.net.add(operator, *moved.values(), like=operator.definition.output), axes)


def _declared(op: OnnxOp) -> list[library.Inferred]:
    """What the standard, or else the file, says of the results. A free extent is -1."""
    if op.schema is not None:
        return library.infer(op.schema, op.node, op.inputs, op.scope.opsets)
    return [_in_file(op.scope.declared.get(name)) for name in op.node.output]


def _in_file(declared: TypeProto | None) -> library.Inferred:
    if declared is None:
        return library.Inferred()
    tensor = declared.tensor_type
    extents = tuple(dimension.dim_value or -1 for dimension in tensor.shape.dim)
    return library.Inferred(working_type(declared_type(tensor.elem_type)), extents or None)
