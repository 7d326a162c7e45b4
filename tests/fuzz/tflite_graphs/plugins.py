"""Custom operators of each kind: elementwise with a table, windowed, and with two outputs."""

import numpy as np

from fuzz.tflite_graphs.drawing import require, step
from fuzz.tflite_graphs.records import Value
from snugnet import CustomOperator, Window, ir

NAMES = ("CUSTOM:FuzzFloored", "CUSTOM:FuzzAbove", "CUSTOM:FuzzMirrored")
"""No framework runs a graph that has one of these."""
_TYPES = "float32 int8 int16"


class Floored(CustomOperator, tflite="FuzzFloored"):
    """Nothing is below the last entry of a table."""

    elementwise = True

    def element(self, b, inputs, index):
        return ir.maximum(inputs[0][index], inputs[1][self.inputs[1].count - 1])


class Above(CustomOperator, tflite="FuzzAbove"):
    """The larger of an element and the one two rows above it, in the first channel."""

    def window(self, operand):
        return Window(2, dilation=2, before=2)

    def element(self, b, inputs, index):
        item, y, x, _ = index
        return ir.maximum(inputs[0][index], inputs[0][item, y - 2, x, 0])


class Mirrored(CustomOperator, tflite="FuzzMirrored"):
    """Each row backwards, and where its elements are over zero."""

    def window(self, operand):
        return Window()

    def row(self, b, inputs, position, backwards, is_over):
        source = inputs[0].row(*position).flatten()
        with b.serial("i", source.count) as i:
            b.store(backwards.flatten(), source.count - 1 - i, source[i])
            b.store(is_over.flatten(), i, source[i] > 0)


def _apply(d, name, inputs, outputs, function):
    def reference(_, arrays):
        return function(arrays[0])

    return d.apply(f"CUSTOM:Fuzz{name}", inputs, outputs, reference=reference, is_exact=True)


@step(_TYPES)
def floored(d, x):
    table = d.filled(x.like((x.shape[-1] + 1 if x.rank else 2,)))
    return _apply(d, "Floored", [x, table], x.like(), lambda a: [np.maximum(a, table.data[-1])])


@step(_TYPES)
def above(d, x):
    def function(runs):
        amounts, fill = [(0, 0), (0, 0), (2, 0), (0, 0), (0, 0)], x.zero_point or 0
        return [np.maximum(runs, np.pad(runs, amounts, constant_values=fill)[:, :, :-2, :, :1])]

    require(x.rank == 4)
    return _apply(d, "Above", [x], x.like(), function)


@step("int8 int16")
def mirrored(d, x):
    require(x.rank == 4)
    outputs = [x.like(), Value(x.shape, "bool")]
    return _apply(d, "Mirrored", [x], outputs, lambda a: [a[..., ::-1, ::-1], a > 0])
