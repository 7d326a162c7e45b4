"""The operators that run subgraphs. `graph/subgraphs.py` makes their nodes.

A subgraph borrows its inputs, and keeps all else in its node's scratch. The node's one output holds
every result end to end, and views pick them out.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Carry, RowAccess
from snugnet.graph.structure import WithoutKernel


class Control(WithoutKernel):
    subgraphs: tuple[Graph, ...]
    offsets: tuple[int, ...]
    """Where each result lies in the node's output."""

    @property
    def runs(self) -> int:
        """How often a subgraph is taken to run, for estimates."""
        return 1

    def multiplies(self, node: Node) -> int:
        return self.runs * max(graph.multiplies for graph in self.subgraphs)


class Branch(Control):
    """If the first input is true the first subgraph runs on the rest, and otherwise the second."""

    name = "branch"


class Loop(Control):
    """Runs its one subgraph for as long as the first carried value is true.

    The first inputs start the carried values, which are the first results. After each trip, the
    subgraph has an output to store in each result, and then a position for each list.
    """

    name = "loop"

    carried: int
    most_trips: int | None
    lists: Mapping[int, int]
    """The results of which a trip replaces only one item, each with its number of items."""
    counted_trips: int | None = None
    """For a loop that a counter of its own ends. The code does not rely on it."""

    @property
    def runs(self) -> int:
        return self.most_trips or self.counted_trips or 1


class Walk(Control):
    """A loop with one trip for each row, whose body needs no counter and no condition.

    The subgraph takes a row of each of the first inputs, then what is carried on from the next
    ones, and then the rest. It gives what is carried, and then the items that `offsets` places
    in the output's row.
    """

    name = "loop"

    trips: int
    sequences: int
    """How many inputs it walks."""
    handed_on: tuple[Carry, ...]

    @property
    def runs(self) -> int:
        return self.trips

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if operand < self.sequences else None

    def carries(self, node: Node) -> tuple[Carry, ...]:
        return self.handed_on


class FoldingWalk(Walk):
    """Writes no rows. The output is one of the tensors that it carries."""

    accumulates = True


def in_subgraphs(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """Rewrite the graphs that a graph's branches and loops run."""

    def within(node: Node) -> list[Node] | None:
        if not isinstance(node.operator, Control):
            return None
        subgraphs = tuple(map(rewrite, node.operator.subgraphs))
        return [replace(node, operator=replace(node.operator, subgraphs=subgraphs))]

    return graph.rewritten(within)
