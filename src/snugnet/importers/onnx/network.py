"""The graph builder for lazy values, which it transposes or dequantizes when a rule asks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Origin
from snugnet.graph.operator import Operator
from snugnet.graph.tensor import ElementType, Quantization, Shape, Tensor
from snugnet.importers.onnx.reshaping import plan_reshape
from snugnet.importers.onnx.types import INT8, check_stored
from snugnet.importers.onnx.value import Axes, Value
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.ir import Expr
from snugnet.ops.elementwise.flip_sign import FlipSign, flipped
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.quantize import Dequantize
from snugnet.ops.movement.transpose import Transpose
from snugnet.support.text import brief


class Network(GraphBuilder):
    def __init__(self, origin: Origin, name: str = "") -> None:
        super().__init__(origin, name)
        self._transposed: dict[tuple[Tensor, Axes], Tensor] = {}
        self._decoded: dict[tuple[Tensor, np.dtype[Any]], Tensor] = {}
        """One int8 tensor may stand for a uint8 and for the float that this dequantizes to."""

    def check_result(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        check_stored("its result", dtype)
        check_size("its result", shape, dtype)

    def recoded(self, tensor: Tensor, coding: Quantization | None) -> Tensor:
        """The same stored values under another scale and zero point."""
        result = replace(tensor, quantization=coding)
        if (coding is None) == (tensor.quantization is None) and result.is_coded_like(tensor):
            return tensor
        return result if tensor.data is not None else self.view(tensor, result)

    def arranged(self, value: Value, axes: Axes | None = None) -> Tensor:
        """The stored values with their axes in an order: by default the model's."""
        stored, axes = value.stored, tuple(range(value.rank)) if axes is None else axes
        check_stored(brief(value.name), stored.dtype)
        if not stored.count:
            raise NotSupportedError(f"{brief(value.name)} is empty, which is not supported here")

        if axes == value.axes:
            return stored
        order = tuple(value.axes.index(axis) for axis in axes)
        if stored.data is not None:
            return self.add(Transpose(order), stored)
        if (stored, order) not in self._transposed:
            self._transposed[stored, order] = self.add(Transpose(order), stored, name=stored.name)
        return self._transposed[stored, order]

    def moved(self, operator: Operator, value: Value) -> Value:
        """Apply an operator to a value in the order and the type that it is stored in."""
        return value.holding(self.add(operator, self.arranged(value, value.axes)))

    def decoded(self, value: Value) -> Value:
        """The value stored in its own type. A quantized integer keeps its scale."""
        stored = value.stored
        if stored.dtype == value.dtype:
            return value
        if (key := (stored, value.dtype)) not in self._decoded:
            if value.is_float:
                self._decoded[key] = self.add(Dequantize(), stored, name=stored.name)
            else:
                self._decoded[key] = self.with_other_sign(stored)
        return value.holding(self._decoded[key])

    def plain(self, value: Value) -> Value:
        """The value stored in its own type, with no scale or zero point."""
        value = self.decoded(value)
        return replace(value, stored=self.recoded(value.stored, None))

    def numbers(self, value: Value, axes: Axes | None = None) -> Tensor:
        """The tensor of a value's plain numbers, with their axes in an order."""
        return self.arranged(self.plain(value), axes)

    def with_other_sign(self, tensor: Tensor) -> Tensor:
        """From an unsigned integer to the signed one that stands for it, or back."""
        return self.add(FlipSign(), tensor, like=flipped(tensor), name=tensor.name)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        check_size("its result", tuple(shape), value.dtype)
        if value.data is not None:
            steps = None if value.steps is None else value.steps.reshape(shape)
            stored = self.reshape(value.stored, shape)
            return replace(value, stored=stored, axes=tuple(range(len(shape))), steps=steps)
        if value.shape == tuple(shape):
            return value
        if math.prod(shape) != value.count:
            raise ValueError(f"{list(value.shape)} cannot become {list(shape)}")

        before, after = plan_reshape(value.shape, value.axes, tuple(shape))
        is_in_order = _long_axes(before, value.shape) == _long_axes(value.axes, value.shape)
        source = value.stored if is_in_order else self.arranged(value, before)
        return value.holding(self.reshape(source, [shape[axis] for axis in after]), after)

    def aligned(self, values: Sequence[Value]) -> tuple[list[Tensor], Axes]:
        """Values in one rank and one order of axes, which is that of the largest to be computed."""
        rank = max(value.rank for value in values)
        raised = [self.reshaped(v, (*[1] * (rank - v.rank), *v.shape)) for v in values]

        # Of equals, one that a kernel has reordered is in the order that the next will want.
        leader = max(raised, key=lambda v: (v.data is None, v.count, v.axes != tuple(range(rank))))
        return [self.arranged(value, leader.axes) for value in raised], leader.axes

    def elementwise(
        self,
        operator: Operator,
        values: Sequence[Value],
        dtype: np.dtype[Any],
        coding: Quantization | None = None,
        stored: np.dtype[Any] = INT8,
    ) -> Value:
        """Apply an operator to values as they are stored. With `coding`, the result is `stored`."""
        tensors, axes = self.aligned(values)
        like = ElementType(dtype if coding is None else stored, coding)
        return Value(self.add(operator, *tensors, like=like), axes, dtype)

    def formula(
        self,
        name: str,
        function: Callable[..., Expr],
        values: Sequence[Value],
        dtype: np.dtype[Any],
    ) -> Value:
        return self.elementwise(Formula(name, function), list(map(self.plain, values)), dtype)


def _long_axes(axes: Axes, shape: Shape) -> list[int]:
    return [axis for axis in axes if shape[axis] > 1]
