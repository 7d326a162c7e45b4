"""Nodes and graphs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.operator import Operator, RowAccess
from snugnet.graph.tensor import Tensor


@dataclass(frozen=True)
class Origin:
    """The operator of the model file that a node came from."""

    index: int
    name: str
    within: str = ""
    """The operator's subgraph, unless that is the main one."""

    def __str__(self) -> str:
        return f"operator {self.index} ({self.name}){self.within and f' of {self.within}'}"


@dataclass(frozen=True, eq=False)
class Node:
    operator: Operator
    inputs: tuple[Tensor, ...]
    output: Tensor
    origin: Origin
    piece_of: "Node | None" = field(default=None, kw_only=True, repr=False)
    """The layer that this node computes a part of, or computes again. Reports add pieces up."""

    @property
    def whole(self) -> "Node":
        return self.piece_of or self

    @property
    def domain(self) -> Tensor:
        """The tensor whose rows number the node's work."""
        return self.inputs[0] if self.operator.accumulates else self.output

    @cached_property
    def carried(self) -> tuple[Tensor, ...]:
        return tuple(carry.tensor for carry in self.operator.carries(self))

    @cached_property
    def starts(self) -> Mapping[int, Tensor]:
        """The operands that only the first row reads, each with what is carried on from it."""
        carries = self.operator.carries(self)
        return {start: tensor for tensor, start in carries if start is not None}

    @cached_property
    def results(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys((self.output, *self.carried)))

    @property
    def is_sequential(self) -> bool:
        """Whether a row depends on those before it."""
        return self.operator.accumulates or bool(self.carried)

    def reads(self, *types: str) -> bool:
        """Whether every input has one of these types."""
        return all(tensor.dtype.name in types for tensor in self.inputs)

    def row_access(self, operand: int) -> RowAccess | None:
        if operand not in self._row_accesses:
            self._row_accesses[operand] = self.operator.row_access(self, operand)
        return self._row_accesses[operand]

    @cached_property
    def _row_accesses(self) -> dict[int, RowAccess | None]:
        """A cache, since every step asks for a row access, and one may list every row."""
        return {}


@dataclass(frozen=True, eq=False)
class State:
    """`current` starts as `initial`, and takes `value` at the end of each run."""

    current: Tensor
    value: Tensor
    initial: NDArray[Any]
    is_patched: bool = False
    """The schedule writes `value` where `current` lay."""

    @property
    def is_copied(self) -> bool:
        """Whether a run ends with copying `value`."""
        return self.value is not self.current and not self.is_patched

    @cached_property
    def pattern(self) -> bytes:
        """The shortest run of bytes of which `initial` is some repeats."""
        content = self.initial.tobytes()
        return content[: (content + content).index(content, 1)]


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node comes after the nodes that produce its inputs.

    An input or an output may have no elements. No node touches it, and it takes no memory.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    state: tuple[State, ...] = ()
    streams_input: bool = False
    """The first node receives the one input, so that no run starts with any of it."""
    keeps_inputs: bool = False
    borrows_inputs: bool = False
    """A subgraph's inputs lie in the enclosing graph's memory, and are only read."""
    is_ordered: bool = False
    """The layers are to start in the order given, and so are the branches that meet in one."""
    streams_long_windows: bool = False
    """No long filter has its input padded or held whole to save calls."""

    @property
    def filled_before(self) -> tuple[Tensor, ...]:
        """What the caller, or the run before, has written when a run starts."""
        inputs = () if self.streams_input or self.borrows_inputs else _with_elements(self.inputs)
        return (*inputs, *(state.current for state in self.state))

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs, and the next values of the state."""
        return (*_with_elements(self.outputs), *(state.value for state in self.state))

    @property
    def needed_after(self) -> tuple[Tensor, ...]:
        """The tensors that are still live when a run ends."""
        kept = _with_elements(self.inputs) if self.keeps_inputs else ()
        updated = (state.current for state in self.state if not state.is_patched)
        return (*self.results, *updated, *kept)

    @cached_property
    def sums(self) -> tuple[Tensor, ...]:
        """The outputs of the nodes that accumulate, unless they only collect stored values."""
        adding = (node for node in self.nodes if not node.operator.only_moves)
        return tuple(node.output for node in adding if node.operator.accumulates)

    @property
    def multiplies(self) -> int:
        return sum(node.operator.multiplies(node) for node in self.nodes)

    def readers(self) -> dict[Tensor, list[Node]]:
        readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return readers

    def rewritten(self, rewrite: Callable[[Node], list[Node] | None]) -> "Graph":
        """Replace each node by those that `rewrite` gives for it, if any. Pieces stay pieces."""
        nodes = (
            replace(new, piece_of=node.piece_of) if node.piece_of and not new.piece_of else new
            for node in self.nodes
            for new in rewrite(node) or [node]
        )
        return replace(self, nodes=tuple(nodes))


def _with_elements(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor for tensor in tensors if tensor.count)
