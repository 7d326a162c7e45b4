"""What a sketch has recorded, and the graph that it amounts to."""

from dataclasses import dataclass, field, replace
from typing import Any

from snugnet.graph.graph import Graph, Node, State
from snugnet.graph.tensor import Tensor
from snugnet.sketch import checks
from snugnet.sketch.tensors import Kind, Memory, SketchTensor
from snugnet.support.errors import InputError


@dataclass
class Recording:
    sketch: object
    """Python's operators on a tensor call its methods."""
    nodes: list[Node] = field(default_factory=list)
    operators: int = 0
    values: dict[SketchTensor, Tensor] = field(default_factory=dict)
    """Every tensor in the order of its id, and what stands for it in the graph."""
    kinds: dict[SketchTensor, Kind] = field(default_factory=dict)
    used: set[SketchTensor] = field(default_factory=set)
    outputs: list[SketchTensor] = field(default_factory=list)
    state: dict[Tensor, State] = field(default_factory=dict)
    """By its current value. That of the models is here too."""
    listing: list[str] = field(default_factory=list)
    """The lines that a sketch prints."""

    @property
    def next_id(self) -> int:
        return len(self.values) + 1

    @property
    def inputs(self) -> list[SketchTensor]:
        return [t for t, kind in self.kinds.items() if kind == "user" and t not in self.outputs]

    @property
    def auxiliary(self) -> list[SketchTensor]:
        return [tensor for tensor, kind in self.kinds.items() if kind == "auxiliary"]

    def add(self, kind: Kind, value: Tensor) -> SketchTensor:
        tensor = SketchTensor(
            -self.next_id if kind == "virtual" else self.next_id, value, self.sketch
        )
        self.values[tensor], self.kinds[tensor] = value, kind
        return tensor

    def value(self, given: object) -> Tensor:
        if not isinstance(given, SketchTensor):
            checks.no_truth_value(given)
            is_several = isinstance(given, tuple | list) and SketchTensor in map(type, given)
            remedy = "Pass its tensors one by one" if is_several else "Use `tensor` or `constant`"
            raise InputError(f"this {type(given).__name__} is no tensor of a sketch. {remedy}.")
        if given not in self.values:
            raise InputError(f"{given} belongs to another sketch.")
        return self.values[given]

    def memory(self, tensor: SketchTensor) -> Memory:
        kind = self.kinds[tensor]
        return Memory(kind, 0 if kind == "virtual" else self.values[tensor].bytes)

    def graph(self) -> Graph:
        """The auxiliary tensors that the caller asked for are its last outputs."""
        inputs = tuple(self.values[tensor] for tensor in self.inputs)
        outputs = tuple(self.values[tensor] for tensor in (*self.outputs, *self.auxiliary))
        return Graph(tuple(self.nodes), inputs, outputs, tuple(self.state.values()))

    def snapshot(self) -> "Recording":
        """A build keeps one, so that the sketch may go on."""
        containers: dict[str, Any] = {
            name: part.copy()
            for name, part in vars(self).items()
            if isinstance(part, list | dict | set)
        }
        return replace(self, **containers)
