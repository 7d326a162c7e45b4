"""Import rules for branches and loops."""

from snugnet.importers.onnx.operation import Imported, Operation, Rule
from snugnet.importers.refusals import NotSupportedError


def branch(op: Operation) -> Imported:
    condition = op.input()
    if condition.data is None:
        raise NotSupportedError("its condition is known only at run time")
    taken = op.attributes["then_branch" if condition.data.item() else "else_branch"]
    return op.interpreter.run_graph(taken, [], op.scope)


RULES = {"If": Rule(branch, is_checked=False)}
