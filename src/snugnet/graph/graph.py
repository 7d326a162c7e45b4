"""Nodes and graphs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from snugnet.graph.operator import Operator, RowAccess
from snugnet.graph.tensor import Tensor


@dataclass(frozen=True)
class Origin:
    """The operator of the model file that a node came from."""

    index: int
    name: str

    def __str__(self) -> str:
        return f"operator {self.index} ({self.name})"


@dataclass(frozen=True, eq=False)
class Node:
    operator: Operator
    inputs: tuple[Tensor, ...]
    output: Tensor
    origin: Origin

    @property
    def domain(self) -> Tensor:
        """The tensor whose rows number the node's work."""
        return self.inputs[0] if self.operator.accumulates else self.output

    def row_access(self, operand: int) -> RowAccess | None:
        return self.operator.row_access(self, operand)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node comes after the nodes that produce its inputs."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    streams_input: bool = False
    """The first node receives the one input, so that no run starts with any of it."""
    keeps_inputs: bool = False

    @property
    def filled_before(self) -> tuple[Tensor, ...]:
        """What the caller has written when a run starts."""
        return () if self.streams_input else self.inputs

    @property
    def needed_after(self) -> tuple[Tensor, ...]:
        """What must be whole when a run ends."""
        return self.outputs + (self.inputs if self.keeps_inputs else ())

    def readers(self) -> dict[Tensor, list[Node]]:
        readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return readers

    def rewritten(self, rewrite: Callable[[Node], list[Node] | None]) -> "Graph":
        """Replace each node by those that `rewrite` gives for it, if any."""
        nodes = (new for node in self.nodes for new in rewrite(node) or [node])
        return replace(self, nodes=tuple(nodes))
