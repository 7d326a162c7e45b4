"""Resource variables. A read is a view of the latest value, and the last value is state."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from snugnet.graph.graph import Node, Origin, State
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.file import FileOperator, TfliteFile
from snugnet.importers.tflite.tensors import import_tensor
from snugnet.text import quoted

_ARITIES = {
    "ASSIGN_VARIABLE": (2, 0),
    "CALL_ONCE": (0, 0),
    "READ_VARIABLE": (1, 1),
    "VAR_HANDLE": (0, 1),
}
VARIABLE_OPERATORS = frozenset(_ARITIES)


@dataclass
class _Variable:
    name: str
    initial: Tensor | None = None
    current: Tensor | None = None
    """Its value as a run starts, if anything reads that."""
    assigned: Tensor | None = None


class Variables:
    def __init__(self, file: TfliteFile) -> None:
        self._file = file
        self._variables: dict[tuple[bytes, bytes], _Variable] = {}
        self._handles: dict[int, _Variable] = {}

    def apply(
        self, operator: FileOperator, origin: Origin, tensor: Callable[[int], Tensor]
    ) -> list[Node]:
        """`tensor` gives the main graph's tensor for an index."""
        _check_arity(operator)
        match operator.name:
            case "VAR_HANDLE":
                if self._file.subgraphs[0].tensors[operator.outputs[0]].type != "resource":
                    raise MalformedError("its output is not a resource")
                self._handles[operator.outputs[0]] = self._named_by(operator)
            case "CALL_ONCE":
                self._initialise(operator.options.get("InitSubgraphIndex", 0))
            case "ASSIGN_VARIABLE":
                _held(self._handles, operator).assigned = tensor(operator.inputs[1])
            case _:
                variable, output = _held(self._handles, operator), tensor(operator.outputs[0])
                if variable.assigned is None and variable.current is None:
                    variable.current = replace(output, name=variable.name)
                latest = variable.assigned or variable.current
                assert latest is not None
                _check_alike(variable, latest, output)
                return [Node(View(), (latest,), output, origin)]
        return []

    def state(self) -> tuple[State, ...]:
        found = []
        for variable in self._variables.values():
            if (current := variable.current) is None:
                continue
            initial = np.full(current.shape, current.zero_point, current.dtype)
            if variable.initial is not None and variable.initial.data is not None:
                _check_alike(variable, current, variable.initial)
                initial = variable.initial.data.reshape(current.shape)

            _check_alike(variable, current, variable.assigned or current)
            found.append(State(current, variable.assigned or current, initial))
        return tuple(found)

    def _named_by(self, handle: FileOperator) -> _Variable:
        container, name = (handle.options.get(key) or b"" for key in ("Container", "SharedName"))
        fresh = _Variable(name.decode(errors="replace") or "variable")
        return self._variables.setdefault((container, name), fresh)

    def _initialise(self, number: int) -> None:
        if not 0 < number < len(self._file.subgraphs):
            raise MalformedError(f"there is no subgraph {number} to call")

        subgraph, handles = self._file.subgraphs[number], {}
        for operator in subgraph.operators:
            if operator.name not in ("VAR_HANDLE", "ASSIGN_VARIABLE"):
                raise NotSupportedError(
                    f"an initialiser that uses {quoted(operator.name)} is not supported"
                )
            _check_arity(operator)
            if operator.name == "VAR_HANDLE":
                handles[operator.outputs[0]] = self._named_by(operator)
                continue

            value = subgraph.tensors[operator.inputs[1]]
            if value.data is None:
                raise NotSupportedError("an initialiser must assign constants")
            _held(handles, operator).initial = import_tensor(value, value.name)


def _check_arity(operator: FileOperator) -> None:
    counts = len(operator.inputs), len(operator.outputs)
    if counts != _ARITIES[operator.name] or min(operator.inputs, default=0) < 0:
        raise MalformedError(f"{operator.name} has the wrong inputs or outputs")


def _held(handles: dict[int, _Variable], operator: FileOperator) -> _Variable:
    if operator.inputs[0] not in handles:
        raise MalformedError("its first input is not a variable")
    return handles[operator.inputs[0]]


def _check_alike(variable: _Variable, one: Tensor, other: Tensor) -> None:
    if (one.count, one.dtype) != (other.count, other.dtype):
        raise NotSupportedError(f"the variable {quoted(variable.name)} changes its size or type")
