"""A TensorFlow Lite graph as plain records, and writing it as a file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from support import small_weights
from tflite_writer import TfliteWriter

RUNS = 4
BLOCK = 8
"""The size of the blocks that a constant named "blocks" gets. One named "weights" gets palettes."""


@dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: str
    scale: Any = None
    zero_point: int = 0
    data: Any = None
    channel_axis: int = 0
    is_variable: bool = False
    stored: dict = field(default_factory=dict)
    """Fields of the file's tensor that say how `data` is packed."""
    stand_in: "Value | None" = None
    """The same constant in a form that the references take."""
    runs: Any = None
    """What the reference gives in each run."""
    shadow: Any = None
    """For a float that is rounded on its way: the same with every rounding error exaggerated."""
    slack: int = 0
    """How many steps it may be off, if it is judged by its meaning. Nothing then reads it."""

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def is_quantized(self):
        return self.scale is not None

    @property
    def real(self):
        values = self.runs if self.data is None else np.stack([self.data] * RUNS)
        return (values.astype(float) - self.zero_point) * (self.scale or 1)

    def like(self, shape=None):
        """A new value that is coded alike."""
        shape = self.shape if shape is None else tuple(map(int, shape))
        return Value(shape, self.dtype, self.scale, self.zero_point)


@dataclass(eq=False)
class Operator:
    name: str
    inputs: list
    outputs: list
    table: str | None = None
    options: dict = field(default_factory=dict)
    custom: dict | bytes | None = None
    subgraphs: dict = field(default_factory=dict)
    """By the option that numbers each."""
    variable: Value | None = None
    """The resource variable that it reads or assigns, as its initial value."""
    reference: Callable | None = None
    """From the operator and its inputs' arrays to its outputs'. By default, `by_either`."""
    is_exact: bool = False
    """It rounds no float."""

    @property
    def operands(self):
        """The inputs that change from run to run, each once."""
        present = (value for value in dict.fromkeys(self.inputs) if value is not None)
        return [value for value in present if value.data is None and not value.is_variable]


@dataclass
class Graph:
    operators: list
    inputs: list
    outputs: list


def file_of(graph, *, has_stand_ins=False):
    writer = TfliteWriter()
    variables = list(dict.fromkeys(op.variable for op in graph.operators if op.variable))
    if variables:
        writer.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)
        assignments = [Operator("ASSIGN_VARIABLE", [v], [], variable=v) for v in variables]
        _Writing(TfliteWriter(writer), variables, False).write(Graph(assignments, [], []))
    ends = _Writing(writer, variables, has_stand_ins).write(graph)
    small_weights.pack_in_blocks(writer.model, BLOCK, "blocks")
    if any(tensor.name == "weights" for tensor in writer.graph.tensors):
        small_weights.compress(writer.model)
    return writer.finish(*ends)


class _Writing:
    def __init__(self, writer, variables, has_stand_ins):
        self.writer, self.variables, self.has_stand_ins = writer, variables, has_stand_ins
        self.written = {None: None}

    def write(self, graph):
        for operator in graph.operators:
            self.operator(operator)
        inputs, outputs = (list(map(self.tensor, ends)) for ends in (graph.inputs, graph.outputs))
        self.writer.graph.inputs = [tensor.index for tensor in inputs]
        self.writer.graph.outputs = [tensor.index for tensor in outputs]
        return inputs, outputs

    def operator(self, operator):
        options = dict(operator.options)
        for option, subgraph in operator.subgraphs.items():
            options[option] = len(self.writer.model.subgraphs)
            _Writing(TfliteWriter(self.writer), self.variables, False).write(subgraph)

        inputs = list(map(self.tensor, operator.inputs))
        if operator.variable:
            inputs.insert(0, self.handle(operator.variable))
        outputs = list(map(self.tensor, operator.outputs))
        self.writer.operator(
            operator.name,
            inputs,
            outputs,
            operator.table,
            custom_options=operator.custom,
            **options,
        )

    def handle(self, variable):
        name = f"variable{self.variables.index(variable)}"
        handle = self.writer.tensor(name, [], "resource")
        options = {"container": "", "sharedName": name}
        self.writer.operator("VAR_HANDLE", [], [handle], "VarHandleOptions", **options)
        return handle

    def tensor(self, value):
        if value and value.stand_in and self.has_stand_ins:
            value = value.stand_in
        if value not in self.written:
            self.written[value] = self.writer.tensor(
                f"t{len(self.written)}",
                value.shape,
                value.dtype,
                value.scale,
                value.zero_point,
                data=value.data,
                channel_axis=value.channel_axis,
                is_variable=value.is_variable,
            )
            vars(self.writer.graph.tensors[-1]).update(value.stored)
        return self.written[value]
