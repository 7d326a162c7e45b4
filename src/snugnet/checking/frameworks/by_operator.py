"""Run a .tflite model one operator at a time, each in the strongest framework that has it.

Shapes, control flow and variables are followed here. So Micro also computes the layers of a model
that it cannot run whole.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from snugnet.checking.frameworks.kernels import KernelChooser, Place
from snugnet.checking.frameworks.one_operator import OperatorCall
from snugnet.checking.frameworks.operands import Operand, constant
from snugnet.checking.frameworks.request import NUMPY, Arrays, ByOperator, from_parts
from snugnet.checking.frameworks.schema import integers, operator_name, type_name
from snugnet.checking.frameworks.tensor_lists import LIST_RESULTS
from snugnet.support.tflite_schema import unpacked


class OperatorWalk:
    def __init__(self, content: bytes, request: ByOperator, running: Path) -> None:
        self._model, self._request = unpacked(content), request
        self._kernels = KernelChooser(request, running)
        self._variables: dict[Hashable, Operand] = {}
        """Resource variables by their names, and variable tensors by their subgraph and index."""
        self._initialized: set[int] = set()

        main = self._model.subgraphs[0]
        self._wanted = integers(main.outputs) if request.wanted is None else request.wanted
        self._sources: dict[int, set[str]] = {}
        """The frameworks behind each tensor of the main graph, since the last one given."""
        self._used: set[str] = set()

    def run(self, arrays: Arrays) -> Arrays:
        main = self._model.subgraphs[0]
        inputs, count = integers(main.inputs), len(integers(main.inputs))
        types = (type_name(main.tensors[index]) for index in (*inputs, *self._request.given))
        arrays = list(map(from_parts, arrays, (name == "complex64" for name in types)))
        given = dict(zip(self._request.given, arrays[count:], strict=True))
        known = {
            index: Operand(main.tensors[index], array)
            for index, array in zip(inputs, arrays, strict=False)
        }

        computed: dict[int, Operand] = {}
        for at, operator in enumerate(main.operators or ()):
            outputs = integers(operator.outputs)
            is_needed = any(index in self._wanted or index not in given for index in outputs)
            if is_needed or not outputs or self._name(operator) in _CONTROL or self._is_state(at):
                self._step_main(at, known, given)
            for index in outputs:
                if index in known:
                    computed[index] = known[index]
                if index in given and not (index in known and known[index].is_constant):
                    known[index] = Operand(main.tensors[index], given[index])
        return [(computed.get(at) or self._operand(0, at, known)).stored() for at in self._wanted]

    def sources(self, output: int) -> list[str]:
        return sorted(self._sources.get(self._wanted[output], ()))

    def _step_main(self, at: int, known: dict[int, Operand], given: dict[int, Any]) -> None:
        operator = self._model.subgraphs[0].operators[at]
        inputs = (index for index in integers(operator.inputs) if index not in given)
        self._used = {name for index in inputs for name in self._sources.get(index, ())}
        self._step((0, at), known)
        for index in integers(operator.outputs):
            if not known[index].is_constant:
                self._sources.setdefault(index, set()).update(self._used)

    def _is_state(self, at: int) -> bool:
        main = self._model.subgraphs[0]
        inputs = integers(main.operators[at].inputs)
        return any(main.tensors[index].isVariable for index in inputs if index >= 0)

    def _name(self, operator: Any) -> str:
        return operator_name(self._model.operatorCodes[operator.opcodeIndex])

    def _operand(self, number: int, index: int, known: dict[int, Operand]) -> Operand:
        tensor = self._model.subgraphs[number].tensors[index]
        if index in known:
            return known[index]
        content = self._model.buffers[tensor.buffer].data if self._model.buffers else None
        if content is not None and len(content):
            stored = Operand(tensor, content=np.asarray(content, np.uint8))
        else:
            stored = constant(tensor, Operand(tensor).zeros())
        if not tensor.isVariable:
            return stored
        return self._variables.setdefault((number, index), Operand(tensor, stored.stored()))

    def _step(self, place: Place, known: dict[int, Operand]) -> None:
        number, at = place
        graph = self._model.subgraphs[number]
        operator, tensors = graph.operators[at], graph.tensors
        inputs, outputs = integers(operator.inputs), integers(operator.outputs)
        call = OperatorCall(
            operator,
            self._model.operatorCodes[operator.opcodeIndex],
            [
                None if index < 0 else replace(self._operand(number, index, known))
                for index in inputs
            ],
            [Operand(tensors[index]) for index in outputs],
            [Operand(tensors[index]) for index in integers(operator.intermediates)],
        )

        if follow := _CONTROL.get(call.name):
            results = follow(self, call)
        else:
            results = self._computed(place, call)
        for index, result in zip(outputs, results, strict=False):
            known[index] = _as_tensor(result, tensors[index])

        updated = (index for index in inputs if index >= 0 and tensors[index].isVariable)
        for index, result in zip(updated, results[len(outputs) :], strict=False):
            if index in known:
                known[index] = result
            else:
                self._variables[number, index] = result

    def _computed(self, place: Place, call: OperatorCall) -> list[Operand]:
        arrays, framework = self._kernels.run(place, call)
        if call.fed:
            self._used.add(framework)
        pairs = zip(call.results, arrays, strict=True)
        return [
            Operand(result.tensor, array)
            if call.fed or result.tensor.isVariable
            else constant(result.tensor, array)
            for result, array in pairs
        ]

    def _call(self, number: int, arguments: Sequence[Operand]) -> list[Operand]:
        graph = self._model.subgraphs[number]
        pairs = zip(integers(graph.inputs), arguments, strict=True)
        known = {index: _as_tensor(argument, graph.tensors[index]) for index, argument in pairs}
        for at in range(len(graph.operators or ())):
            self._step((number, at), known)
        return [self._operand(number, index, known) for index in integers(graph.outputs)]

    # Control flow, variables and shapes

    def _branch(self, call: OperatorCall) -> list[Operand]:
        options, (condition, *arguments) = call.operator.builtinOptions, call.present
        is_true = condition.stored().all()
        number = options.thenSubgraphIndex if is_true else options.elseSubgraphIndex
        return list(map(_varying, self._call(number, arguments)))

    def _loop(self, call: OperatorCall) -> list[Operand]:
        options, carried = call.operator.builtinOptions, list(map(_varying, call.present))
        while self._call(options.condSubgraphIndex, carried)[0].stored().all():
            carried = list(map(_varying, self._call(options.bodySubgraphIndex, carried)))
        return carried

    def _call_once(self, call: OperatorCall) -> list[Operand]:
        if (number := call.operator.builtinOptions.initSubgraphIndex) not in self._initialized:
            self._initialized.add(number)
            self._call(number, [])
        return []

    def _handle(self, call: OperatorCall) -> list[Operand]:
        options = call.operator.builtinOptions
        name = repr((options.container or b"", options.sharedName or b""))
        return [Operand(call.outputs[0].tensor, np.array(name))]

    def _read(self, call: OperatorCall) -> list[Operand]:
        (output,), name = call.outputs, call.present[0].stored().item()
        return [self._variables.get(name) or Operand(output.tensor, output.zeros())]

    def _assign(self, call: OperatorCall) -> list[Operand]:
        handle, value = call.present
        self._variables[handle.stored().item()] = _varying(value)
        return []

    def _shape(self, call: OperatorCall) -> list[Operand]:
        (output,), shape = call.outputs, call.present[0].shape
        values = np.array(shape if call.name == "SHAPE" else len(shape), output.dtype)
        return [constant(output.tensor, values)]

    def _list(self, call: OperatorCall) -> list[Operand]:
        self._used.add(NUMPY)
        pairs = zip(call.outputs, LIST_RESULTS[call.name](call), strict=False)
        return [Operand(output.tensor, values) for output, values in pairs]


def _varying(operand: Operand) -> Operand:
    """A constant operand would get a new kernel for each of its values."""
    return Operand(operand.tensor, operand.stored())


def _as_tensor(operand: Operand, tensor: Any) -> Operand:
    """The same numbers in another tensor, as a subgraph or a variable passes them on."""
    if operand.tensor is tensor:
        return operand
    values, place = operand.stored(), Operand(tensor)
    if type_name(tensor) not in ("resource", "variant"):
        if operand.is_quantized and place.is_quantized:
            values = place.encoded(operand.real())
        if not place.has_free_axes and values.size == math.prod(place.shape):
            values = values.reshape(place.shape)
    return constant(tensor, values) if operand.is_constant else Operand(tensor, values)


_CONTROL: dict[str, Callable[[OperatorWalk, OperatorCall], list[Operand]]] = {
    "IF": OperatorWalk._branch,
    "WHILE": OperatorWalk._loop,
    "CALL_ONCE": OperatorWalk._call_once,
    "VAR_HANDLE": OperatorWalk._handle,
    "READ_VARIABLE": OperatorWalk._read,
    "ASSIGN_VARIABLE": OperatorWalk._assign,
    "SHAPE": OperatorWalk._shape,
    "RANK": OperatorWalk._shape,
    **dict.fromkeys(LIST_RESULTS, OperatorWalk._list),
}
