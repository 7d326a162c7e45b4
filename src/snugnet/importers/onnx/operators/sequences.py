"""Import rules for sequences, which are lists that exist only at compile time."""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from snugnet.importers.onnx.moves import concatenated, picked, sliced, stacked
from snugnet.importers.onnx.operation import Imported, Operation, Rule
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError


def _sequence(op: Operation) -> list[Value]:
    if not isinstance(sequence := op.items[0], list):
        raise MalformedError("its first input is not a sequence")
    return list(sequence)


def _position(op: Operation, at: int, default: int) -> int:
    (position,), length = op.integers(at) or [default], len(_sequence(op))
    if not -length <= position <= max(default, length - 1):
        raise MalformedError(f"a sequence of {length} has no position {position}")
    return position


def insert(op: Operation) -> Imported:
    sequence = _sequence(op)
    sequence.insert(_position(op, 2, len(sequence)), op.input(1))
    return [sequence]


def erase(op: Operation) -> Imported:
    sequence = _sequence(op)
    del sequence[_position(op, 1, -1)]
    return [sequence]


def split(op: Operation) -> Imported:
    source, axis, sizes = op.input(), op.axis(), op.constant(1)
    extent = source.shape[axis]
    parts = extent if sizes is None else sizes.size if sizes.ndim else extent // max(int(sizes), 1)
    op.interpreter.growth.add_operators(parts)
    if sizes is None and not op.attributes["keepdims"]:
        return [[picked(op.net, source, axis, position) for position in range(extent)]]

    if sizes is None or sizes.ndim == 0:
        edges = [*range(0, extent, 1 if sizes is None else int(sizes)), extent]
    else:
        edges = [0, *accumulate(sizes.tolist())]
    if edges[-1] != extent or edges != sorted(edges):
        raise MalformedError(f"its sizes are not the parts of {extent}")
    return [[sliced(op.net, source, {axis: range(*pair)}) for pair in pairwise(edges)]]


def concatenate(op: Operation) -> Value:
    sequence, is_new = _sequence(op), op.attributes["new_axis"]
    axis = op.axis(rank=sequence[0].rank + is_new)
    return (stacked if is_new else concatenated)(op.net, sequence, axis)


_CONVERSIONS: dict[str, Callable[[Operation], Imported]] = {
    "ConcatFromSequence": concatenate,
    "SequenceAt": lambda op: _sequence(op)[_position(op, 1, 0)],
    "SequenceConstruct": lambda op: [op.present_inputs],
    "SequenceEmpty": lambda op: [[]],
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda op: Value.constant(np.int64(len(_sequence(op)))),
    "SplitToSequence": split,
}

RULES = {
    name: Rule(convert, "Inside a model, at constant positions", is_checked=False)
    for name, convert in _CONVERSIONS.items()
}
