"""What crosses into branches, loops and variables, where both sides must agree on a grid."""

from collections.abc import Hashable
from typing import Any

from snugnet.quantizer.tflite.editing import EditedFile, TensorKey
from snugnet.quantizer.tflite.normalizing import branches, called_graphs

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


def result_key(number: int, position: int) -> Hashable:
    """Stands for a subgraph's output, which may be a constant that others use too."""
    return "result", number, position


def must_stay_float(file: EditedFile, op: Any) -> bool:
    """A loop that compares floats might never end once they are rounded."""
    return file.name(op) == "WHILE" and any(
        file.name(inner) in _COMPARISONS and file.is_float((number, inner.inputs[0]))
        for branch in branches(op)
        for number in called_graphs(file, branch)
        for inner in file.graphs[number].operators
    )


class Boundaries:
    def __init__(self, file: EditedFile) -> None:
        self._file = file
        self.ties: list[tuple[Hashable, Hashable]] = []
        self.takes: dict[int, dict[int, Hashable]] = {}
        """For an operator's identity and an input's position, the key whose grid it must have."""

        variables = {
            (number, op.outputs[0]): (op.builtinOptions.container, op.builtinOptions.sharedName)
            for number, op in file.operators()
            if file.name(op) == "VAR_HANDLE"
        }
        accesses = []
        for number, op in file.operators():
            if file.name(op) in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                accesses.append((number, op, variables.get((number, op.inputs[0]))))
            elif file.name(op) == "WHILE" and not must_stay_float(file, op):
                self._add_loop(number, op)
            elif file.name(op) == "IF":
                self._add_branches(number, op)

        # A handle that is passed into a subgraph may be any variable.
        if all(variable for _, _, variable in accesses):
            for number, op, variable in accesses:
                self._tie(("variable", variable), (number, (op.outputs or op.inputs[1:])[0]))
                self.takes[id(op)] = {} if op.outputs else {1: ("variable", variable)}

    def _tie(self, key: Hashable, *tensors: TensorKey) -> None:
        floats = filter(self._file.is_float, tensors)
        self.ties += [(key, tensor) for tensor in floats if not self._file.is_constant(tensor)]

    def _add_loop(self, number: int, op: Any) -> None:
        """A first value is converted, since one tensor of zeros often starts unlike states."""
        (test, body), graphs = branches(op), self._file.graphs
        for at, (given, result) in enumerate(zip(op.inputs, op.outputs, strict=True)):
            before, after = graphs[body].inputs[at], graphs[body].outputs[at]
            inside = (test, graphs[test].inputs[at]), (body, before), (body, after)
            self._tie(result_key(body, at), (number, result), *inside)
            if before == after:
                self._tie(result_key(body, at), (number, given))
        self.takes[id(op)] = {at: result_key(body, at) for at in range(len(op.inputs))}

    def _add_branches(self, number: int, op: Any) -> None:
        first, graphs = branches(op)[0], self._file.graphs
        self.takes[id(op)] = {
            at: (first, index) for at, index in enumerate(graphs[first].inputs, start=1)
        }
        for inner in branches(op):
            for at, index in enumerate(graphs[inner].inputs, start=1):
                self._tie(self.takes[id(op)][at], (number, op.inputs[at]), (inner, index))
            for at, index in enumerate(graphs[inner].outputs):
                self._tie(result_key(inner, at), (number, op.outputs[at]), (inner, index))
