"""Resource variables. A read is a view of the latest value, and the last value is state."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Origin
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.control import branch_between
from snugnet.importers.tflite.records import FileOperator
from snugnet.importers.tflite.scope import Handler, Scope
from snugnet.importers.tflite.values import Values, Variable


def _handle(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    _check_arity(operator, 0, 1)
    if scope.source.tensors[operator.outputs[0]].type != "resource":
        raise MalformedError("its output is not a resource")

    container, name = (operator.options.get(key) or b"" for key in ("Container", "SharedName"))
    variable = scope.model.variable((container, name), name.decode(errors="replace") or "variable")
    scope.bind(operator.outputs[0], variable, origin)


def _read(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    _check_arity(operator, 1, 1)
    value = scope.values.read(_held(scope, operator), scope.declared(operator.outputs[0]))
    scope.bind(operator.outputs[0], value, origin)


def _assign(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    _check_arity(operator, 2, 0)
    scope.values.assigned[_held(scope, operator)] = scope.tensor(operator.inputs[1])


def _call_once(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    """Constants become initial values. Any other initialiser is a branch that one run takes."""
    _check_arity(operator, 0, 0)
    values = Values(scope.values)
    initialiser = scope.call(operator.options.get("InitSubgraphIndex", 0), [], values, origin)

    is_constant = all(value.data is not None for value in values.assigned.values())
    if is_constant and scope.values.outer is None:
        for variable, value in values.assigned.items():
            variable.initial = value
        return

    done = Tensor("initialised", (), np.dtype(bool), data=np.array(True))
    flag = scope.model.variable((scope.number, operator), done.name)
    is_done = scope.values.read(flag, done)
    values.assigned[flag] = replace(done)
    branch_between(scope, is_done, (scope.idle(), initialiser), [], origin)


def _check_arity(operator: FileOperator, inputs: int, outputs: int) -> None:
    counts = len(operator.inputs), len(operator.outputs)
    if counts != (inputs, outputs) or min(operator.inputs, default=0) < 0:
        raise MalformedError(f"{operator.name} has the wrong inputs or outputs")


def _held(scope: Scope, operator: FileOperator) -> Variable:
    variable = scope.value(operator.inputs[0])
    if not isinstance(variable, Variable):
        raise MalformedError("its first input is not a variable")
    return variable


VARIABLE_OPERATORS: dict[str, Handler] = {
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": _call_once,
    "READ_VARIABLE": _read,
    "VAR_HANDLE": _handle,
}
