"""Import rules for the operators that expand constants. Their outputs are imported with values."""

from snugnet.graph.graph import Node
from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.compressed import DECODE
from snugnet.importers.tflite.operation import ANY, Operation, Rule


def expansion(op: Operation) -> list[Node]:
    if any(output.data is None for output in op.outputs):
        raise NotSupportedError("what it expands must be constant")
    return []


RULES = {
    DECODE: Rule(
        expansion,
        ANY,
        "Constants compressed with look-up tables, which are expanded at compile time.",
        has_several_outputs=True,
    ),
    "DENSIFY": Rule(expansion, ANY, "Sparse constants are expanded at compile time."),
}
