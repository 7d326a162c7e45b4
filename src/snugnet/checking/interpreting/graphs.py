"""Interprets a graph as it was recorded: no pass, no schedule, no kernel and no C."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.checking.frameworks.request import Arrays
from snugnet.checking.interpreting.lanes import LANES_AT_ONCE, OutOfStepError
from snugnet.checking.interpreting.lockstep import interpret_in_lockstep
from snugnet.graph.control import Branch, Control, Loop
from snugnet.graph.evaluation import results_of
from snugnet.graph.graph import Graph, Node, Origin, State
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.tensor import Tensor
from snugnet.ir import IRError
from snugnet.support.errors import InputError

Values = dict[Tensor, NDArray[Any]]
"""Each has a leading axis of runs, whose extent is 1 if all runs have the same value."""
Bytes = NDArray[np.uint8]
Runs = NDArray[np.intp]
"""The numbers of those that take an arm, or that have not left a loop."""

_MOST_TRIPS = 1 << 10
"""Of a loop that only the data ends. A generated input may ask for billions."""


def interpret_graph(
    graph: Graph, inputs: Arrays, runs: int, feedback: Sequence[tuple[int, int]] = ()
) -> Arrays:
    """The arguments are those of a `FrameworkRequest`, and so is the answer."""
    fed = {graph.inputs[into]: graph.outputs[out] for into, out in feedback}
    values = dict(zip(graph.inputs, inputs, strict=True))
    state = (*graph.state, *(State(x, value, values.pop(x)[0]) for x, value in fed.items()))
    outputs = [x for at, x in enumerate(graph.outputs) if all(at != out for _, out in feedback)]
    graph = remove_unused(replace(graph, outputs=tuple(outputs), state=state))

    # What does not depend on state is computed for all runs at once.
    stateful = {each.current for each in graph.state}
    for node in graph.nodes:
        if stateful.intersection(node.inputs):
            stateful.add(node.output)
    later = [node for node in graph.nodes if node.output in stateful]
    needed = [*graph.results, *(tensor for node in later for tensor in node.inputs)]
    _compute([node for node in graph.nodes if node.output not in stateful], values, needed)
    if not stateful:
        return [np.array(np.broadcast_to(_of(x, values), (runs, *x.shape))) for x in graph.outputs]

    results, current = [], {each.current: each.initial[None] for each in graph.state}
    for run in range(runs):
        own = _picked(values, slice(run, run + 1)) | current
        _compute(later, own, graph.results)
        current = {each.current: _as(each.current, _of(each.value, own)) for each in graph.state}
        results.append([_of(output, own) for output in graph.outputs])
    return [np.concatenate(output) for output in zip(*results, strict=True)]


def _compute(nodes: Sequence[Node], values: Values, kept: Sequence[Tensor]) -> None:
    """Adds the nodes' results, and drops what nothing more reads."""
    readers = Counter([*kept, *(tensor for node in nodes for tensor in node.inputs)])
    for node in nodes:
        operands = {tensor: _of(tensor, values) for tensor in node.inputs}
        runs = max(map(len, operands.values()), default=1)
        step = max(LANES_AT_ONCE // max(node.output.count, 1), 1)
        compute = _controlled if isinstance(node.operator, Control) else _defined

        parts = []
        for first in range(0, runs, step):
            own = _picked(operands, slice(first, first + step))
            parts.append(compute(node, [own[tensor] for tensor in node.inputs]))
        values[node.output] = np.concatenate(parts)

        readers.subtract(node.inputs)
        for tensor in operands:
            if not readers[tensor]:
                values.pop(tensor, None)


def _defined(node: Node, operands: Arrays) -> NDArray[Any]:
    try:
        try:
            return results_of(node, operands, interpret_in_lockstep)
        except OutOfStepError:
            return results_of(node, operands)
    except IRError as error:
        raise InputError(f"the IR's interpreter stops in {node.origin}: {error}") from None


def _controlled(node: Node, operands: Arrays) -> NDArray[Any]:
    """A branch or a loop, for all runs in step. Its output holds the results end to end."""
    packed = np.zeros((max(map(len, operands)), node.output.bytes), np.uint8)
    if isinstance(control := node.operator, Branch):
        _branch(control, operands, packed)
    else:
        assert isinstance(control, Loop), "only passes make walks"
        _loop(control, node.origin, operands, packed)
    return packed.view(node.output.dtype)


def _branch(branch: Branch, operands: Arrays, packed: Bytes) -> None:
    condition, *captured = operands
    holds = np.broadcast_to(condition.reshape(len(condition), -1).any(axis=1), len(packed))
    for arm, is_taken in zip(branch.subgraphs, (holds, ~holds), strict=True):
        if (runs := np.flatnonzero(is_taken)).size:
            results = _called(arm, [_in_runs(array, runs) for array in captured])
            for offset, result in zip(branch.offsets, results, strict=True):
                _store(packed, runs, offset, result)


def _loop(loop: Loop, origin: Origin, operands: Arrays, packed: Bytes) -> None:
    (body,), offsets = loop.subgraphs, loop.offsets
    carried = list(zip(offsets, body.inputs[: loop.carried], strict=False))
    for (offset, _), initial in zip(carried, operands, strict=False):
        _store(packed, np.arange(len(packed)), offset, initial)

    trips, most = 0, max(loop.counted_trips or 0, _MOST_TRIPS)
    while (runs := np.flatnonzero(packed[:, offsets[0]])).size and trips != loop.most_trips:
        if (trips := trips + 1) > most:
            raise InputError(
                f"{origin} does not end within {most:,} trips, which is all that the "
                "interpreter follows. Give inputs for which it does."
            )
        currents = [packed[runs, at : at + x.bytes].view(x.dtype) for at, x in carried]
        captured = [_in_runs(array, runs) for array in operands[loop.carried :]]
        results = _called(body, [*currents, *captured])
        positions = dict(zip(loop.lists, results[len(offsets) :], strict=True))
        for number, (offset, result) in enumerate(zip(offsets, results, strict=False)):
            item: Any = 0
            if number in positions:
                first = positions[number].reshape(len(positions[number]), -1)[:, 0]
                item = first.astype(np.int64).clip(0, loop.lists[number] - 1)
            _store(packed, runs, offset + item * result[0].nbytes, result)


def _store(packed: Bytes, runs: Runs, offsets: ArrayLike, values: NDArray[Any]) -> None:
    content = np.frombuffer(values.tobytes(), np.uint8).reshape(len(values), values[0].nbytes)
    packed[runs[:, None], np.reshape(offsets, (-1, 1)) + np.arange(content.shape[1])] = content


def _called(subgraph: Graph, arguments: Arrays) -> Arrays:
    values = {x: _as(x, given) for x, given in zip(subgraph.inputs, arguments, strict=True)}
    _compute(subgraph.nodes, values, subgraph.outputs)
    return [_of(output, values) for output in subgraph.outputs]


def _of(tensor: Tensor, values: Values) -> NDArray[Any]:
    if tensor.data is not None:
        return tensor.data.reshape(1, *tensor.shape)
    return values[tensor] if tensor.count else np.empty((1, *tensor.shape), tensor.dtype)


def _as(tensor: Tensor, array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(len(array), *tensor.shape)


def _picked(values: Mapping[Tensor, NDArray[Any]], runs: slice) -> Values:
    return {tensor: _in_runs(array, runs) for tensor, array in values.items()}


def _in_runs(array: NDArray[Any], runs: slice | Runs) -> NDArray[Any]:
    return array[runs] if len(array) > 1 else array
