"""The import rule for the custom operators that users have registered."""

from snugnet.importers.custom import custom_operator_nodes
from snugnet.importers.onnx.operation import Imported, Operation
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import NotSupportedError
from snugnet.ops.custom.definition import CustomOperator


def import_custom(kind: type[CustomOperator], op: Operation) -> Imported:
    """The definition sees the model's own layout, and a result of the first input's type."""
    if len(op.node.output) != 1:
        raise NotSupportedError("a custom operator must have one output")
    inputs = [op.net.numbers(op.input(position)) for position in range(max(len(op.items), 1))]

    def define() -> CustomOperator:
        # The file need not declare the result's shape, so the definition's own rule gives it.
        draft = kind(inputs, inputs[0], b"", lambda _: op.attributes)
        output = op.net.tensor(draft.output_shape(), inputs[0].dtype)
        return kind(inputs, output, b"", lambda _: op.attributes)

    return Value.of(op.net.extend(custom_operator_nodes(define, op.net.origin)))
