"""What the tensors of a subgraph stand for, in one call of it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node, Origin, State
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.batches import Spans
from snugnet.importers.growth import Growth
from snugnet.importers.refusals import DamageError, MalformedError, NotSupportedError, varying_shape
from snugnet.importers.tflite.complex_values import ComplexLowering
from snugnet.importers.tflite.records import ABSENT, FileOperator, FileSubgraph, Place, TfliteFile
from snugnet.importers.tflite.requantizing import (
    COPIES_STORED_VALUES,
    needs_requantizing,
    requantized,
)
from snugnet.importers.tflite.tensors import import_quantization, import_tensor
from snugnet.importers.tflite.values import UnshapedList, Values, Variable
from snugnet.support.text import quoted

Value = Tensor | Variable | UnshapedList
"""A tensor of the type "resource" stands for a variable, and a "variant" for a list."""


@dataclass
class Model:
    """What all scopes of a file share."""

    file: TfliteFile
    main: int
    """The number of the subgraph that is compiled."""
    import_operators: Callable[["TfliteScope"], object]
    spans: Spans
    unsupported: list[str] = field(default_factory=list)
    open_places: tuple[Place, ...] = ()
    """The operator that is being imported, after the branches and loops that it is in."""
    departures: dict[Place, str] = field(default_factory=dict)
    """Why an operator's result is not the reference kernel's."""
    own_state: list[State] = field(default_factory=list)
    growth: Growth = field(default_factory=Growth)
    variables: dict[Hashable, Variable] = field(default_factory=dict)
    lowering: ComplexLowering = field(default_factory=ComplexLowering)

    def depart(self, reason: str) -> None:
        for place in self.open_places:
            self.departures.setdefault(place, reason)

    @contextmanager
    def importing(self, place: Place) -> Iterator[None]:
        outer, self.open_places = self.open_places, (*self.open_places, place)
        try:
            yield
        finally:
            self.open_places = outer

    def variable(self, key: Hashable, name: str) -> Variable:
        return self.variables.setdefault(key, Variable(name))


class TfliteScope:
    def __init__(self, model: Model, number: int, source: FileSubgraph, values: Values) -> None:
        self.model, self.number, self.source, self.values = model, number, source, values
        self.nodes: list[Node] = []
        self.in_doubt: set[int] = set()
        """The tensors that depend on something refused. Their stored shapes may mean nothing."""

        self._known: dict[int, Value] = {}
        self._written = set(self.source.inputs)

    @property
    def is_main(self) -> bool:
        return self.number == self.model.main

    def name(self, index: int) -> str:
        return self.source.tensors[index].name or f"tensor {index}"

    def declared(self, index: int) -> Tensor:
        """A new tensor with the file's shape, type and scale, and no data."""
        return import_tensor(replace(self.source.tensors[index], data=None), self.name(index))

    def variable_tensor(self, index: int) -> Variable | None:
        """Once an operator has a variable tensor as its output, it is read like any other."""
        if not self.source.tensors[index].is_variable or index in self._written:
            return None
        return self.model.variable((self.number, index), self.name(index))

    def settle(self, index: int, shape: Shape) -> bool:
        """Replace a tensor's placeholders, if that is how the shape differs from its own."""
        stored = self.source.tensors[index]
        if shape == stored.shape or not stored.admits(shape):
            return False
        self._redeclare(index, shape=tuple(map(int, shape)))
        return True

    def settle_as(self, index: int, value: Tensor) -> None:
        """A list also takes its type and rank from its value, since the file gives it neither."""
        if self.source.tensors[index].type != "variant":
            self.settle(index, value.shape)
        else:
            self._redeclare(index, shape=value.shape, type=value.dtype.name)

    def _redeclare(self, index: int, **changes: Any) -> None:
        tensors = list(self.source.tensors)
        tensors[index] = replace(tensors[index], free_axes=frozenset(), **changes)
        self.source = replace(self.source, tensors=tuple(tensors))
        self._known.pop(index, None)

    def settled(self, index: int, shape: Shape) -> Tensor:
        """An operator's output, which must be declared with the shape that was inferred for it."""
        self.settle(index, shape)
        if (tensor := self.tensor(index)).shape != shape:
            name, declared = quoted(tensor.name), list(tensor.shape)
            raise MalformedError(f"{name} has the shape {declared}, but its inputs give {[*shape]}")
        return tensor

    def builder(self, origin: Origin) -> GraphBuilder:
        return GraphBuilder(origin, nodes=self.nodes)

    # Reading

    def value(self, index: int) -> Value:
        if index == ABSENT:
            raise MalformedError("an input is missing")
        if variable := self.variable_tensor(index):
            return self.values.read(variable, self.declared(index))

        if index not in self._known:
            source = self.source.tensors[index]
            if index in self._written:
                self._known[index] = self.declared(index)
            elif source.data is not None:
                self._known[index] = import_tensor(source, self.name(index))
            else:
                self.declared(index)  # An empty constant has no data, and is refused for its shape.
                raise DamageError(f"{quoted(self.name(index))} is read before anything writes it")
        return shaped(self._known[index])

    def tensor(self, index: int) -> Tensor:
        value = self.value(index)
        if not isinstance(value, Tensor):
            kind = "a resource" if isinstance(value, Variable) else "a list without items"
            raise MalformedError(f"{quoted(self.name(index))} is {kind}, not a tensor")
        return value

    def results(self) -> list[Value]:
        return list(map(self.value, self.source.outputs))

    # Writing

    def claim(self, indices: Sequence[int]) -> None:
        """Each tensor is written once."""
        for index in indices:
            source = self.source.tensors[index]
            if index in self._written or (source.data is not None and not source.is_variable):
                raise DamageError(f"{quoted(self.name(index))} already has a value")
            variable = self.variable_tensor(index)
            self._written.add(index)
            if variable is not None:
                self.values.assigned[variable] = self.tensor(index)

    def bind(self, index: int, value: Value, origin: Origin) -> None:
        """Give a tensor of the file a value that exists. A constant stays one."""
        if not isinstance(value := shaped(value), Tensor):
            self._known[index] = value
            return

        self.settle_as(index, value)
        source = self.source.tensors[index]
        if source.type == value.dtype.name and value.dtype.kind in "iu":
            coding = import_quantization(source)
            value = self.requantized(value, replace(value, quantization=coding), origin)
        is_as_declared = source.shape == value.shape and source.type == value.dtype.name
        if value.data is not None and is_as_declared:
            quantization = import_quantization(source) if value.dtype.kind in "iu" else None
            self._known[index] = replace(value, quantization=quantization or value.quantization)
            return

        tensor = self.declared(index)
        check_fits(value, tensor)
        if value.data is None:
            self.builder(origin).view(value, tensor)
        else:
            tensor = replace(tensor, data=value.data.reshape(tensor.shape))
        self._known[index] = tensor

    def requantized(self, value: Tensor, place: Tensor, origin: Origin) -> Tensor:
        """The value as another tensor would store it."""
        if not needs_requantizing(value, place):
            return value
        self.model.depart(COPIES_STORED_VALUES)
        return requantized(self.builder(origin), value, place)

    # Subgraphs

    def call(
        self, number: int, arguments: Sequence[Value], values: Values, origin: Origin
    ) -> "TfliteScope":
        """Import a subgraph on some values. Its nodes are left for the caller to place."""
        inner = TfliteScope(self.model, number, self.callee(number), values)
        if len(arguments) != len(inner.source.inputs):
            raise MalformedError(f"subgraph {number} does not take {len(arguments)} inputs")
        for index, argument in zip(inner.source.inputs, arguments, strict=True):
            inner.bind(index, argument, origin)
        self.model.import_operators(inner)
        return inner

    def survey(self, number: int) -> None:
        """Look for more to refuse in a subgraph that cannot be called."""
        with suppress(MisfitError, NotSupportedError):
            inner = TfliteScope(self.model, number, self.callee(number), Values())
            inner.in_doubt.update(inner.source.inputs)
            for index in inner.source.inputs:
                if inner.source.tensors[index].type == "resource":
                    inner._known[index] = Variable(inner.name(index))
            self.model.import_operators(inner)

    def idle(self) -> "TfliteScope":
        """The arm of a branch that does nothing."""
        return TfliteScope(self.model, self.number, self.source, Values(self.values))

    def callee(self, number: int) -> FileSubgraph:
        subgraphs = self.model.file.subgraphs
        callers = [self.model.main, *(caller for caller, _ in self.model.open_places)]
        if not 0 <= number < len(subgraphs) or number in callers:
            raise DamageError(f"there is no subgraph {number} to call")
        return subgraphs[number]


Handler = Callable[[TfliteScope, FileOperator, Origin], None]
"""Imports an operator that needs more of the model than its own tensors."""


def shaped(value: Value) -> Value:
    """A list is a tensor as soon as its items have a shape."""
    return (value.tensor or value) if isinstance(value, UnshapedList) else value


def check_fits(value: Tensor, place: Tensor) -> None:
    if (value.count, value.dtype) != (place.count, place.dtype):
        raise varying_shape(place.name, (place.dtype, place.shape), (value.dtype, value.shape))
