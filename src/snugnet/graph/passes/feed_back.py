"""Turn pairs of an output and an input into state, for models that pass theirs out and in."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Graph, State
from snugnet.graph.tensor import Tensor, describe_type, find_named
from snugnet.support.errors import InputError
from snugnet.support.text import brief, quoted

_ROUNDS_BACK = 0.5
"""Converters give both ends of a state scales that differ in their last bits. Under so many steps
apart, no stored value changes."""


def feed_back(graph: Graph, pairs: Sequence[str]) -> Graph:
    """Each pair is "OUT:IN", by name or index. Both leave the model's interface."""
    found = [resolve_pair(graph, pair) for pair in pairs]
    state = []
    for pair, (out, into) in zip(pairs, found, strict=True):
        value, current = graph.outputs[out], graph.inputs[into]
        if sum(into == other for _, other in found) > 1:
            raise InputError(f"--state feeds the input {brief(current.name)} twice. Keep one.")
        if value.count != current.count or not rounds_back(value, current):
            raise InputError(
                f"--state {quoted(pair)} feeds {_described(value)} to {_described(current)}. "
                "Both need the same size, type, scale and zero point."
            )
        if current.count:
            initial = np.full(current.shape, current.zero_point, current.dtype)
            state.append(State(current, value, initial))

    outputs = [t for n, t in enumerate(graph.outputs) if all(n != out for out, _ in found)]
    inputs = [t for n, t in enumerate(graph.inputs) if all(n != into for _, into in found)]
    if not outputs:
        raise InputError("--state leaves the model with no output. Keep one out of it.")
    return replace(graph, inputs=(*inputs,), outputs=(*outputs,), state=(*graph.state, *state))


def rounds_back(value: Tensor, current: Tensor) -> bool:
    """Whether a state's next value can become its current one without any conversion."""
    return value.steps_off_in(current) < _ROUNDS_BACK


def resolve_pair(graph: Graph, pair: str) -> tuple[int, int]:
    """The numbers of the output and of the input."""
    # Exporters' names hold colons too, so each colon is tried as the separator.
    for at in (at for at, letter in enumerate(pair) if letter == ":"):
        out, into = _find(graph.outputs, pair[:at]), _find(graph.inputs, pair[at + 1 :])
        if out is not None and into is not None:
            return out, into

    def listed(tensors: Sequence[Tensor]) -> str:
        return ", ".join(f"{number} {quoted(tensor.name)}" for number, tensor in enumerate(tensors))

    raise InputError(
        f"--state {quoted(pair)} is not OUT:IN. The outputs are {listed(graph.outputs)}, "
        f"and the inputs {listed(graph.inputs)}."
    )


def _find(tensors: Sequence[Tensor], key: str) -> int | None:
    numbers = {str(number): number for number in range(len(tensors))}
    named = find_named(tensors, key.strip())
    return numbers.get(key.strip()) if named is None else named


def _described(tensor: Tensor) -> str:
    coding = ""
    if tensor.quantization:
        coding = f" (scale {tensor.scale:g}, zero point {tensor.zero_point})"
    return f"{brief(tensor.name)} {describe_type(tensor.dtype, tensor.shape)}{coding}"
