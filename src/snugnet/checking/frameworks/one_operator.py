"""Run one operator of a .tflite file, as a model of its own."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from snugnet.checking.frameworks import interpreters
from snugnet.checking.frameworks.operands import Operand
from snugnet.checking.frameworks.request import MICRO, Arrays
from snugnet.checking.frameworks.schema import operator_name
from snugnet.support.tflite_schema import packed, schema

_SPARE_ARENA_BYTES = 1 << 20
_ARENA_BYTES_AN_ELEMENT = 16
"""An element of up to eight bytes, and as much for a kernel's scratch."""

WRITES_IN_PART = ("CUSTOM:SignalEnergy", "CUSTOM:SignalFramer", "CUSTOM:SignalStacker")
"""Micro may leave some of their output as it finds it. So it is made an input too, and cleared."""


@dataclass(frozen=True)
class OperatorCall:
    """An operator with its operands of the moment."""

    operator: Any
    code: Any
    inputs: Sequence[Operand | None]
    outputs: Sequence[Operand]
    intermediates: Sequence[Operand] = ()

    @property
    def name(self) -> str:
        return operator_name(self.code)

    @property
    def present(self) -> list[Operand]:
        return [operand for operand in self.inputs if operand is not None]

    @property
    def fed(self) -> list[Operand]:
        """The inputs that differ from call to call."""
        return [operand for operand in self.present if not operand.is_constant]

    @property
    def results(self) -> list[Operand]:
        """The outputs, and then the variable tensors, which the operator updates in place."""
        return [*self.outputs, *(operand for operand in self.fed if operand.tensor.isVariable)]

    @property
    def cleared(self) -> Sequence[Operand]:
        return self.outputs[:1] if self.name in WRITES_IN_PART else ()

    @property
    def is_hybrid(self) -> bool:
        """Whether the operator has quantized weights for float activations."""
        has_floats = any(operand.dtype.kind == "f" for operand in self.fed)
        return has_floats and any(each.is_constant and each.is_quantized for each in self.present)

    def with_shapes_of(self, results: Arrays) -> "OperatorCall":
        pairs = zip(self.outputs, results, strict=False)
        return replace(self, outputs=[replace(output, values=array) for output, array in pairs])


Kernel = Callable[[OperatorCall], Arrays]
"""Computes the results of any call with the shapes and constants that it was built for."""


def kernel_of(framework: str, call: OperatorCall) -> Kernel:
    model = packed(_model_of(call))
    if framework == MICRO:
        elements = sum(math.prod(operand.shape) for operand in (*call.present, *call.outputs))
        run = interpreters.micro(model, _SPARE_ARENA_BYTES + _ARENA_BYTES_AN_ELEMENT * elements)
    else:
        run = interpreters.start(framework, model)
    zeros = [operand.zeros() for operand in call.cleared]
    return lambda later: run([*(operand.stored().copy() for operand in later.fed), *zeros])


def _model_of(call: OperatorCall) -> Any:
    model, graph, operator = schema.ModelT(), schema.SubGraphT(), copy.copy(call.operator)
    model.version, model.operatorCodes, model.subgraphs = 3, [call.code], [graph]
    model.buffers, graph.tensors, graph.operators = [schema.BufferT()], [], [operator]

    operands = [*call.present, *call.outputs, *call.intermediates]
    for operand in operands:
        tensor, buffer = copy.copy(operand.tensor), schema.BufferT()
        tensor.shape, tensor.shapeSignature = list(operand.shape), None
        tensor.isVariable = tensor.isVariable and not operand.is_constant
        tensor.buffer, buffer.data = len(model.buffers), operand.content
        graph.tensors.append(tensor)
        model.buffers.append(buffer)

    def indices(some: Sequence[Operand | None]) -> list[int]:
        return [-1 if operand is None else operands.index(operand) for operand in some]

    operator.opcodeIndex, operator.intermediates = 0, indices(call.intermediates)
    operator.inputs, operator.outputs = indices(call.inputs), indices(call.outputs)
    graph.inputs, graph.outputs = indices([*call.fed, *call.cleared]), indices(call.results)
    return model
