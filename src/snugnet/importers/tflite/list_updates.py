"""Undo the converter's way of setting one item of a list, whose shapes change with each trip.

It writes `concatenate(list[:i], item, list[i + 1:])`, which is an update of a slice at `i`.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from snugnet.importers.tflite.records import FileOperator, FileSubgraph
from snugnet.importers.tflite.tensorflow_attributes import under_both_names

_UPDATE = "DYNAMIC_UPDATE_SLICE"
_SET_ITEM = under_both_names({"TensorListSetItem": None})


def with_list_updates(graph: FileSubgraph) -> dict[int, FileOperator]:
    """The operators to import, by their index in the file."""
    matcher, operators = _Matcher(graph), dict(enumerate(graph.operators))
    for number, operator in enumerate(graph.operators):
        if update := matcher.as_update(operator):
            operators[number] = update
            for part in operator.inputs[::2]:
                operators.pop(matcher.writers[part], None)
    return operators


def list_updates(graph: FileSubgraph) -> dict[int, tuple[int, int]]:
    """For a loop's body: by carried list, the one item that it sets, and its position."""
    slots = {pair: slot for slot, pair in enumerate(zip(graph.inputs, graph.outputs, strict=False))}
    updates = {}
    for operator in with_list_updates(graph).values():
        if (len(operator.inputs), len(operator.outputs)) != (3, 1):
            continue
        whole, second, third = operator.inputs
        if (slot := slots.get((whole, operator.outputs[0]))) is None:
            continue

        is_one_item = graph.tensors[second].shape == (1, *graph.tensors[whole].shape[1:])
        if operator.name == _UPDATE and is_one_item:
            updates[slot] = second, third
        elif operator.name in _SET_ITEM:
            updates[slot] = third, second
    return updates


class _Matcher:
    def __init__(self, graph: FileSubgraph) -> None:
        self._graph = graph
        self._uses = Counter([*graph.outputs, *(i for op in graph.operators for i in op.inputs)])
        self.writers = {i: number for number, op in enumerate(graph.operators) for i in op.outputs}

    def as_update(self, operator: FileOperator) -> FileOperator | None:
        if operator.name != "CONCATENATION" or operator.options.get("Axis", 0):
            return None
        if len(operator.inputs) != 3 or any(self._uses[i] != 1 for i in operator.inputs[::2]):
            return None

        head, tail = (self._operands(part, "SLICE", 3) for part in operator.inputs[::2])
        if not (head and tail and head[0] == tail[0]):
            return None
        if not (self._holds_only(head[1], 0) and self._holds_only(tail[2], -1)):
            return None

        position, following = self._first_of(head[2], -1), self._first_of(tail[1], 0)
        if position is None or following is None or not self._is_next(following, position):
            return None

        # An update clamps its start, so the head's size [i, -1, ...] serves as [i, 0, ...].
        inputs = (head[0], operator.inputs[1], head[2])
        return replace(operator, name=_UPDATE, inputs=inputs, options={})

    def _operands(self, index: int, name: str, count: int) -> tuple[int, ...]:
        """The inputs of a tensor's writer, if that is such an operator."""
        writer = self._graph.operators[self.writers[index]] if index in self.writers else None
        return (
            writer.inputs if writer and (writer.name, len(writer.inputs)) == (name, count) else ()
        )

    def _holds_only(self, index: int, value: int) -> bool:
        tensor = self._graph.tensors[index]
        if tensor.data is None or tensor.type != "int32":
            return False
        return bytes(tensor.data) == np.full(len(tensor.data) // 4, value, "<i4").tobytes()

    def _first_of(self, vector: int, rest: int) -> int | None:
        """The number `n` in a vector [n, rest, rest, ...]."""
        if parts := self._operands(vector, "CONCATENATION", 2):
            if not self._holds_only(parts[1], rest):
                return None
            vector = parts[0]
        reshaped = self._operands(vector, "RESHAPE", 2) or self._operands(vector, "EXPAND_DIMS", 2)
        return reshaped[0] if reshaped else vector

    def _is_next(self, following: int, position: int) -> bool:
        terms = self._operands(following, "ADD", 2)
        return bool(terms) and terms[0] == position and self._holds_only(terms[1], 1)
