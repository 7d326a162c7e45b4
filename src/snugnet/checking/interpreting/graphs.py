"""Interprets a graph as it was recorded: no pass, no schedule, no kernel and no C."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.frameworks.request import Arrays
from snugnet.checking.interpreting.lanes import OutOfStepError
from snugnet.checking.interpreting.lockstep import interpret_in_lockstep
from snugnet.graph.control import Branch, Control, Loop
from snugnet.graph.evaluation import results_of
from snugnet.graph.graph import Graph, Node, State
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.tensor import Tensor
from snugnet.ir import IRError
from snugnet.support.errors import InputError

Values = dict[Tensor, NDArray[Any]]
"""Each has a leading axis of runs, whose extent is 1 if all runs have the same value."""

_ELEMENTS_AT_ONCE = 1 << 18
"""Larger arrays would leave the processor's cache."""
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
        is_control = isinstance(node.operator, Control)
        step = 1 if is_control else max(_ELEMENTS_AT_ONCE // max(node.output.count, 1), 1)

        parts = []
        for first in range(0, runs, step):
            own = _picked(operands, slice(first, first + step))
            arrays = [own[tensor] for tensor in node.inputs]
            parts.append(_controlled(node, arrays) if is_control else _defined(node, arrays))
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
    """One run of a branch or a loop. Its output holds the results end to end."""
    control, packed = node.operator, np.zeros(node.output.bytes, np.uint8)
    assert isinstance(control, Branch | Loop), "only passes make walks"

    def store(offset: int, value: NDArray[Any]) -> None:
        packed[offset : offset + value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)

    if isinstance(control, Branch):
        condition, *captured = operands
        arm = control.subgraphs[0 if condition.any() else 1]
        for offset, result in zip(control.offsets, _called(arm, captured), strict=True):
            store(offset, result)
        return packed.view(node.output.dtype)[None]

    (body,), offsets = control.subgraphs, control.offsets
    carried = list(zip(offsets, body.inputs[: control.carried], strict=False))
    for (offset, _), initial in zip(carried, operands, strict=False):
        store(offset, initial)

    trips, most = 0, max(control.counted_trips or 0, _MOST_TRIPS)
    while packed[offsets[0]] and trips != control.most_trips:
        if (trips := trips + 1) > most:
            raise InputError(
                f"{node.origin} does not end within {most:,} trips, which is all that the "
                "interpreter follows. Give inputs for which it does."
            )
        currents = [packed[at : at + x.bytes].copy().view(x.dtype)[None] for at, x in carried]
        results = _called(body, [*currents, *operands[control.carried :]])
        positions = dict(zip(control.lists, results[len(offsets) :], strict=True))
        for number, (offset, result) in enumerate(zip(offsets, results, strict=False)):
            item = 0
            if number in positions:
                item = int(np.clip(positions[number].flat[0], 0, control.lists[number] - 1))
            store(offset + item * result.nbytes, result)
    return packed.view(node.output.dtype)[None]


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
    return {tensor: array[runs] if len(array) > 1 else array for tensor, array in values.items()}
