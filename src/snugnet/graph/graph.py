"""Nodes and graphs."""

from dataclasses import dataclass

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

    def row_access(self, operand: int) -> RowAccess | None:
        return self.operator.row_access(self, operand)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node comes after the nodes that produce its inputs."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
