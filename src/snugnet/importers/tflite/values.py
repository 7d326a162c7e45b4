"""The value of each variable at a point of the model, as branches and loops change it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from snugnet.graph.graph import State
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.importers.tflite.records import FileTensor, Place
from snugnet.support.text import quoted


@dataclass(eq=False)
class Variable:
    """A resource variable or a variable tensor. With no initial value, it starts at zero."""

    name: str
    initial: Tensor | None = None
    declared: FileTensor | None = None
    """The tensor of the variable's first read, whose scale and zero point it is stored with."""
    readers: set[Place] = field(default_factory=set)
    """The operators that read it, and the branches and loops that those are in."""
    is_requantized: bool = False
    """Some assignment to the variable has to requantize."""
    companions: dict[str, "Variable"] = field(default_factory=dict)
    """The further variables of an operator that has this one as its own."""

    def check_alike(self, one: Tensor, other: Tensor) -> None:
        if (one.count, one.dtype) != (other.count, other.dtype):
            raise NotSupportedError(
                f"the variable {quoted(self.name)} changes its size or type; give it a fixed shape"
            )


@dataclass(eq=False)
class UnshapedList:
    """A new list of TensorFlow's. Its items have no shape until the first of them is set."""

    name: str
    length: int
    declared: Shape | None
    """What the file says of an item's shape, with -1 for anything that it leaves open."""
    initial: "UnshapedList | None" = None
    """For a list as a loop's body sees it: the one that the loop starts with."""
    tensor: Tensor | None = None

    def settle(self, item: Shape, dtype: np.dtype[Any]) -> Tensor:
        if self.tensor is None and self.initial is not None:
            self.tensor = replace(self.initial.settle(item, dtype), data=None)
        elif self.tensor is None:
            check_size(quoted(self.name), shape := (self.length, *item), dtype)
            self.tensor = Tensor.constant(self.name, np.zeros(shape, dtype))
        return self.tensor


class Values:
    """The variables' values in a run, or with an `outer` in a branch's arm or a loop's trip."""

    def __init__(self, outer: "Values | None" = None, *, repeats: bool = False) -> None:
        self.outer, self._repeats = outer, repeats
        self.at_start: dict[Variable, Tensor] = {}
        """Stand-ins for what the run or the trip before has left, where anything reads that."""
        self.assigned: dict[Variable, Tensor] = {}

    def read(self, variable: Variable, like: Tensor) -> Tensor:
        """The latest value. Only its readers and writers tell a variable's size and type."""
        value = self.assigned.get(variable) or self.at_start.get(variable)
        if value is None:
            value = like if self.outer is None else self.outer.read(variable, like)
            if self.outer is None or self._repeats:
                value = self.at_start[variable] = replace(value, name=variable.name, data=None)

        variable.check_alike(value, like)
        return value

    def state(self) -> tuple[State, ...]:
        found = []
        for variable, current in self.at_start.items():
            initial = np.full(current.shape, current.zero_point, current.dtype)
            if variable.initial is not None and variable.initial.data is not None:
                variable.check_alike(current, variable.initial)
                initial = variable.initial.data.reshape(current.shape)
            found.append(State(current, self.read(variable, current), initial))
        return tuple(found)


@dataclass(frozen=True)
class OwnVariable:
    """What an operator may remember beside the file's tensors, also in a branch or a loop."""

    values: Values
    variable: Variable

    def beside(self, name: str) -> "OwnVariable":
        """Another variable of the same operator."""
        new = Variable(f"{name} of {self.variable.name}")
        return OwnVariable(self.values, self.variable.companions.setdefault(name, new))

    def read(self, like: Tensor) -> Tensor:
        return self.values.read(self.variable, like)

    def assign(self, value: Tensor) -> Tensor:
        self.values.assigned[self.variable] = value
        return value
