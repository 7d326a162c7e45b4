"""Build the graph of a .tflite file, collecting everything that stands in the way."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Graph, Node, Origin, State
from snugnet.graph.tensor import Tensor
from snugnet.importers.model import ImportedModel, ListedOperator, ListedTensor
from snugnet.importers.refusals import MalformedError, NotSupportedError, damaged
from snugnet.importers.tflite.custom import custom_rule
from snugnet.importers.tflite.file import ABSENT, FileOperator, TfliteFile
from snugnet.importers.tflite.operation import Operation, Rule
from snugnet.importers.tflite.rules import RULES
from snugnet.importers.tflite.tensors import import_quantization, import_tensor
from snugnet.importers.tflite.variables import VARIABLE_OPERATORS, Variables
from snugnet.text import printable, quoted

_OPERANDS_READ = {"EXPAND_DIMS": 1, "RESHAPE": 1}
"""Operators whose later inputs only repeat the output's shape."""


def convert(file: TfliteFile) -> ImportedModel:
    try:
        return _Converter(file).convert()
    except MalformedError as error:
        raise damaged(file.path, str(error)) from None


class _Converter:
    def __init__(self, file: TfliteFile) -> None:
        self._path = file.path
        self._source = file.subgraphs[0]
        self._tensors: dict[int, Tensor] = {}
        self._written = set(self._source.inputs)
        self._variables = Variables(file)
        self._variable_tensors: dict[int, Tensor] = {}
        """As a run starts. `_tensors` holds their latest values."""
        self._own_state: list[State] = []
        self._nodes: list[Node] = []
        self._unsupported: list[str] = []

    def convert(self) -> ImportedModel:
        source = self._source
        if not source.outputs:
            raise MalformedError("its graph has no outputs")

        operators = tuple(self._operator(*numbered) for numbered in enumerate(source.operators))
        for index in source.outputs:
            self._require_value(index)

        graph = None
        inputs, outputs = self._boundary(source.inputs), self._boundary(source.outputs)
        if not self._unsupported:
            try:
                graph = Graph(tuple(self._nodes), inputs, outputs, self._state())
            except NotSupportedError as error:
                self._unsupported.append(str(error))
        listed = self._listed(source.inputs), self._listed(source.outputs)
        return ImportedModel(self._path, *listed, operators, tuple(self._unsupported), graph)

    def _state(self) -> tuple[State, ...]:
        variable_tensors = (
            State(first, self._tensors[index], np.full(first.shape, first.zero_point, first.dtype))
            for index, first in self._variable_tensors.items()
        )
        return (*self._variables.state(), *variable_tensors, *self._own_state)

    def _operator(self, index: int, operator: FileOperator) -> ListedOperator:
        origin = Origin(index, printable(operator.name))
        inputs, outputs = self._listed(operator.inputs), self._listed(operator.outputs)
        reason = None
        try:
            self._nodes += self._apply_rule(origin, operator)
        except MalformedError as error:
            raise MalformedError(f"in {origin}, {error}") from None
        except NotSupportedError as error:
            reason = str(error)
            reads = ", ".join(str(tensor) for tensor in inputs if not tensor.is_constant)
            writes = ", ".join(map(str, outputs))
            self._unsupported.append(f"{origin}: {reason}: {reads or '()'} -> {writes or '()'}")

        self._written.update(operator.outputs)
        return ListedOperator(origin, inputs, outputs, reason)

    def _apply_rule(self, origin: Origin, operator: FileOperator) -> list[Node]:
        if operator.name in VARIABLE_OPERATORS:
            for index in operator.inputs:
                self._require_value(index)
            self._claim(operator.outputs)
            return self._variables.apply(operator, origin, self._tensor)
        rule = RULES.get(operator.name) or Rule(custom_rule(operator))
        count = len(operator.outputs)
        if count == 0 or (count > 1 and not rule.has_several_outputs):
            raise MalformedError(f"there are {count} outputs")

        operands = operator.inputs[: _OPERANDS_READ.get(operator.name)]
        inputs = tuple(None if index == ABSENT else self._tensor(index) for index in operands)
        for index in operands:
            if index != ABSENT:
                self._require_value(index)

        outputs = tuple(map(self._tensor, operator.outputs))
        self._claim(operator.outputs)

        inner = tuple(import_quantization(self._source.tensors[i]) for i in operator.intermediates)
        op = Operation(origin, inputs, outputs, operator.options, operator.custom_options, inner)
        imported = rule.convert(op)
        self._own_state += op.own_state
        for index, tensor in zip(operands, inputs, strict=True):
            if tensor is not None and tensor in op.updates:
                if index not in self._variable_tensors:
                    raise MalformedError(f"{quoted(tensor.name)} is not a variable tensor")
                self._tensors[index] = op.updates[tensor]

        if isinstance(imported, list):
            return imported
        (result,), (output,) = operator.outputs, outputs
        if imported.size != output.count:
            raise MalformedError(f"{quoted(output.name)} does not have {imported.size} elements")
        value = imported.astype(output.dtype).reshape(output.shape)
        self._tensors[result] = replace(output, data=value)
        return []

    def _claim(self, outputs: tuple[int, ...]) -> None:
        for index in outputs:
            if index in self._written or self._source.tensors[index].data is not None:
                raise MalformedError(f"{quoted(self._name(index))} already has a value")
            self._written.add(index)

    def _require_value(self, index: int) -> None:
        tensor = self._source.tensors[index]
        if index not in self._written and tensor.data is None and not tensor.is_variable:
            raise MalformedError(f"{quoted(self._name(index))} is read before anything writes it")

    def _boundary(self, indices: tuple[int, ...]) -> tuple[Tensor, ...]:
        tensors = []
        for index in indices:
            try:
                tensors.append(self._tensor(index))
            except NotSupportedError as error:
                if not any(str(error) in reason for reason in self._unsupported):
                    self._unsupported.append(str(error))
        return tuple(tensors)

    def _tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            source = self._source.tensors[index]
            if index in self._source.inputs or source.is_variable:
                source = replace(source, data=None)
            self._tensors[index] = import_tensor(source, self._name(index))
            if source.is_variable and index not in self._source.inputs:
                self._variable_tensors[index] = self._tensors[index]
        return self._tensors[index]

    def _name(self, index: int) -> str:
        return self._source.tensors[index].name or f"tensor {index}"

    def _listed(self, indices: tuple[int, ...]) -> tuple[ListedTensor, ...]:
        present = {index: self._source.tensors[index] for index in indices if index != ABSENT}
        return tuple(
            ListedTensor(self._name(index), tensor.type, tensor.shape, tensor.data is not None)
            for index in indices
            if (tensor := present.get(index))
        )
