"""What the tensors of a subgraph stand for, in one call of it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from snugnet.graph.graph import Node, Origin, State
from snugnet.graph.structure import View
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.growth import Growth
from snugnet.importers.refusals import MalformedError, NotSupportedError, varying_shape
from snugnet.importers.tflite.records import ABSENT, FileOperator, TfliteFile
from snugnet.importers.tflite.tensors import import_quantization, import_tensor
from snugnet.importers.tflite.values import Values, Variable
from snugnet.text import quoted

Value = Tensor | Variable
"""A tensor of the type "resource" stands for a variable."""


@dataclass
class Model:
    """What all scopes of a file share."""

    file: TfliteFile
    import_operators: Callable[["Scope"], object]
    unsupported: list[str] = field(default_factory=list)
    own_state: list[State] = field(default_factory=list)
    growth: Growth = field(default_factory=Growth)
    _variables: dict[Hashable, Variable] = field(default_factory=dict)

    def variable(self, key: Hashable, name: str) -> Variable:
        return self._variables.setdefault(key, Variable(name))


class Scope:
    def __init__(
        self, model: Model, number: int, values: Values, callers: tuple[int, ...] = ()
    ) -> None:
        self.model, self.number, self.values = model, number, values
        self.source = model.file.subgraphs[number]
        self.nodes: list[Node] = []
        self.in_doubt: set[int] = set()
        """The tensors that depend on something refused. Their stored shapes may mean nothing."""

        self._callers = callers
        self._known: dict[int, Value] = {}
        self._written = set(self.source.inputs)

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
        tensors = list(self.source.tensors)
        if shape == tensors[index].shape or not tensors[index].admits(shape):
            return False

        tensors[index] = replace(
            tensors[index], shape=tuple(map(int, shape)), free_axes=frozenset()
        )
        self.source = replace(self.source, tensors=tuple(tensors))
        self._known.pop(index, None)
        return True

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
                raise MalformedError(
                    f"{quoted(self.name(index))} is read before anything writes it"
                )
        return self._known[index]

    def tensor(self, index: int) -> Tensor:
        value = self.value(index)
        if isinstance(value, Variable):
            raise MalformedError(f"{quoted(self.name(index))} is a resource, not a tensor")
        return value

    def results(self) -> list[Value]:
        return list(map(self.value, self.source.outputs))

    # Writing

    def claim(self, indices: Sequence[int]) -> None:
        """Each tensor is written once."""
        for index in indices:
            source = self.source.tensors[index]
            if index in self._written or (source.data is not None and not source.is_variable):
                raise MalformedError(f"{quoted(self.name(index))} already has a value")
            variable = self.variable_tensor(index)
            self._written.add(index)
            if variable is not None:
                self.values.assigned[variable] = self.tensor(index)

    def bind(self, index: int, value: Value, origin: Origin) -> None:
        """Give a tensor of the file a value that exists. A constant stays one."""
        if isinstance(value, Variable):
            self._known[index] = value
            return

        self.settle(index, value.shape)
        source = self.source.tensors[index]
        if value.data is not None and (source.shape, source.type) == (
            value.shape,
            value.dtype.name,
        ):
            quantization = import_quantization(source) if value.dtype.kind in "iu" else None
            self._known[index] = replace(value, quantization=quantization or value.quantization)
            return

        tensor = self.declared(index)
        check_fits(value, tensor)
        if value.data is None:
            self.nodes.append(Node(View(), (value,), tensor, origin))
        else:
            tensor = replace(tensor, data=value.data.reshape(tensor.shape))
        self._known[index] = tensor

    # Subgraphs

    def call(
        self, number: int, arguments: Sequence[Value], values: Values, origin: Origin
    ) -> "Scope":
        """Import a subgraph on some values. Its nodes are left for the caller to place."""
        inner = self._enter(number, values)
        if len(arguments) != len(inner.source.inputs):
            raise MalformedError(f"subgraph {number} does not take {len(arguments)} inputs")
        for index, argument in zip(inner.source.inputs, arguments, strict=True):
            inner.bind(index, argument, origin)
        self.model.import_operators(inner)
        return inner

    def survey(self, number: int) -> None:
        """Look for more to refuse in a subgraph that cannot be called."""
        with suppress(MalformedError, NotSupportedError):
            inner = self._enter(number, Values())
            inner.in_doubt.update(inner.source.inputs)
            for index in inner.source.inputs:
                if inner.source.tensors[index].type == "resource":
                    inner._known[index] = Variable(inner.name(index))
            self.model.import_operators(inner)

    def idle(self) -> "Scope":
        """The arm of a branch that does nothing."""
        return Scope(self.model, self.number, Values(self.values))

    def _enter(self, number: int, values: Values) -> "Scope":
        callers = (*self._callers, self.number)
        if not 0 <= number < len(self.model.file.subgraphs) or number in callers:
            raise MalformedError(f"there is no subgraph {number} to call")
        return Scope(self.model, number, values, callers)


Handler = Callable[[Scope, FileOperator, Origin], None]
"""Imports an operator that needs more of the model than its own tensors."""


def check_fits(value: Tensor, place: Tensor) -> None:
    if (value.count, value.dtype) != (place.count, place.dtype):
        raise varying_shape(place.name, (place.dtype, place.shape), (value.dtype, value.shape))
