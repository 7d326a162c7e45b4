"""Make the nodes of a branch or a loop.

The nodes of a subgraph read tensors of the enclosing graphs freely, as a closure does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.control import Branch, Control, Loop
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor


@dataclass(frozen=True)
class Arm:
    """One side of a branch."""

    nodes: Sequence[Node]
    results: Sequence[Tensor]


@dataclass(frozen=True)
class Carried:
    """A value that each trip hands to the next. All four tensors have one size and type."""

    initial: Tensor
    current: Tensor
    """What the body reads. No node produces it."""
    following: Tensor
    final: Tensor
    """What the loop produces."""
    position: Tensor | None = None
    """For a list: `following` is then only the item at this integer, clamped to the list."""


@dataclass(frozen=True)
class Stacked:
    """A list that starts undefined, and that the body only writes."""

    following: Tensor
    final: Tensor
    position: Tensor


def branch(
    g: GraphBuilder, condition: Tensor, then: Arm, otherwise: Arm, outputs: Sequence[Tensor]
) -> None:
    """`condition` is one bool. Each arm's results have the sizes and types of the outputs."""
    if not outputs:
        return

    arms = [_pruned(arm.nodes, arm.results) for arm in (then, otherwise)]
    captured = _free_tensors(arms)
    packed, offsets = pack(outputs, g.origin)
    operator = Branch(tuple(replace(arm, inputs=captured) for arm in arms), offsets)
    _add(g, operator, (condition, *captured), packed, outputs)


def loop(
    g: GraphBuilder,
    body: Sequence[Node],
    carried: Sequence[Carried],
    *,
    first_condition: Tensor,
    next_condition: Tensor,
    most_trips: int | None = None,
    stacked: Sequence[Stacked] = (),
) -> None:
    """The conditions are one bool each: whether to make the first trip, and then another."""
    # What never changes is read where it lies.
    steady = [value for value in carried if value.following is value.current]
    aliases = [Node(View(), (value.initial,), value.current, g.origin) for value in steady]

    flag = Tensor("condition", (), np.dtype(bool))
    changing = [
        Carried(first_condition, flag, next_condition, replace(flag)),
        *(value for value in carried if value not in steady),
    ]
    currents = tuple(value.current for value in changing)
    stored: list[Carried | Stacked] = [*changing, *stacked]
    positions = {n: value.position for n, value in enumerate(stored) if value.position is not None}
    following = [value.following for value in stored]
    graph = _pruned([*aliases, *body], [*following, *positions.values()])
    captured = tuple(tensor for tensor in _free_tensors([graph]) if tensor not in currents)

    outputs = [value.final for value in stored]
    lists = {number: outputs[number].bytes // following[number].bytes for number in positions}
    packed, offsets = pack(outputs, g.origin)
    graph = replace(graph, inputs=(*currents, *captured))
    operator = Loop((graph,), offsets, len(changing), most_trips, lists)
    inputs = (*(value.initial for value in changing), *captured)
    _add(g, operator, inputs, packed, outputs)
    for value in steady:
        g.view(value.initial, value.final)


def _pruned(nodes: Sequence[Node], results: Sequence[Tensor]) -> Graph:
    return remove_unused(Graph(tuple(nodes), (), tuple(results), borrows_inputs=True))


def _free_tensors(graphs: Sequence[Graph]) -> tuple[Tensor, ...]:
    """The tensors that the graphs capture: those that they read, but do not produce."""
    free: list[Tensor] = []
    for graph in graphs:
        own = {node.output for node in graph.nodes}
        read = (*(tensor for node in graph.nodes for tensor in node.inputs), *graph.outputs)
        free += (tensor for tensor in read if tensor not in own and tensor.data is None)
    return tuple(dict.fromkeys(free))


def pack(tensors: Sequence[Tensor], origin: Origin) -> tuple[Tensor, tuple[int, ...]]:
    """One tensor that holds the others, and their offsets. Widest first keeps each aligned."""
    widest_first = sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize)
    offsets, size = {}, 0
    for tensor in widest_first:
        offsets[tensor], size = size, size + tensor.bytes

    word = np.dtype(f"u{widest_first[0].dtype.itemsize}")
    packed = Tensor(f"the results of {origin}", (-(-size // word.itemsize),), word)
    return packed, tuple(offsets[tensor] for tensor in tensors)


def _add(
    g: GraphBuilder,
    operator: Control,
    inputs: tuple[Tensor, ...],
    packed: Tensor,
    outputs: Sequence[Tensor],
) -> None:
    g.nodes.append(Node(operator, inputs, packed, g.origin))
    for offset, output in zip(operator.offsets, outputs, strict=True):
        g.view(packed, output, offset)
