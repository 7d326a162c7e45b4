"""The nodes that a model has become so far, and the moves between forms that rules ask for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Operator
from snugnet.graph.structure import View
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.onnx.reshaping import plan_reshape
from snugnet.importers.onnx.types import INT8, check_stored
from snugnet.importers.onnx.value import UINT8_OFFSET, Axes, Value, coding_of
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.ir import Expr
from snugnet.ops.formula import Formula
from snugnet.ops.quantize import Dequantize
from snugnet.ops.transpose import transposition
from snugnet.text import brief


class Network:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin = Origin(-1, "input")
        """The operator of the file that new nodes come from."""
        self.name = ""
        """What new tensors are called."""
        self._transposed: dict[tuple[Tensor, Axes], Tensor] = {}
        self._decoded: dict[tuple[Tensor, np.dtype[Any]], Tensor] = {}
        """One int8 tensor may stand for a uint8 and for the float that this dequantizes to."""

    def tensor(
        self, shape: Sequence[int], dtype: np.dtype[Any], coding: Quantization | None = None
    ) -> Tensor:
        """A result that no node computes yet."""
        check_stored("its result", dtype)
        check_size("its result", tuple(shape), dtype)
        return Tensor(self.name, tuple(map(int, shape)), dtype, coding)

    def like(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return self.tensor(shape, tensor.dtype, tensor.quantization)

    def add(self, operator: Operator, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return self.extend([Node(operator, tuple(inputs), output, self.origin)])

    def extend(self, nodes: Sequence[Node]) -> Tensor:
        """Add nodes, and give the last one's output."""
        self.nodes += nodes
        return nodes[-1].output

    def view(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if tensor.data is not None:
            return replace(tensor, shape=tuple(shape), data=tensor.data.reshape(shape))
        return self.add(View(), [tensor], replace(tensor, shape=tuple(map(int, shape))))

    def renamed(self, tensor: Tensor, name: str) -> Tensor:
        return (
            tensor
            if tensor.name == name
            else self.add(View(), [tensor], replace(tensor, name=name))
        )

    def recoded(self, tensor: Tensor, coding: Quantization | None) -> Tensor:
        """The same stored values under another scale and zero point."""
        result = replace(tensor, quantization=coding)
        if (coding is None) == (tensor.quantization is None) and result.is_coded_like(tensor):
            return tensor
        return result if tensor.data is not None else self.add(View(), [tensor], result)

    def arranged(self, value: Value, axes: Axes | None = None) -> Tensor:
        """The stored values with their axes in an order: by default the model's."""
        stored, axes = value.stored, tuple(range(value.rank)) if axes is None else axes
        check_stored(brief(value.name), stored.dtype)
        if not stored.count:
            raise NotSupportedError(f"{brief(value.name)} is empty, which is not supported here")

        order = tuple(value.axes.index(axis) for axis in axes)
        moved = replace(stored, shape=tuple(stored.shape[axis] for axis in order))
        if axes == value.axes:
            return stored
        if stored.data is not None:
            return replace(moved, data=stored.data.transpose(order).copy())
        if (stored, order) not in self._transposed:
            nodes = transposition(stored, order, moved, self.origin)
            self._transposed[stored, order] = self.extend(nodes)
        return self._transposed[stored, order]

    def decoded(self, value: Value) -> Value:
        """Stored in its own type. A quantized integer still tells its scale."""
        stored = value.stored
        if stored.dtype == value.dtype:
            return value
        if (key := (stored, value.dtype)) not in self._decoded:
            if value.is_float:
                result = replace(stored, dtype=value.dtype, quantization=None, data=None)
                self._decoded[key] = self.add(Dequantize(), [stored], result)
            else:
                self._decoded[key] = self.with_other_sign(stored)
        return value.holding(self._decoded[key])

    def plain(self, value: Value) -> Value:
        """Stored in its own type, as mere numbers."""
        value = self.decoded(value)
        return replace(value, stored=self.recoded(value.stored, None))

    def numbers(self, value: Value, axes: Axes | None = None) -> Tensor:
        """The tensor of a value's plain numbers, with their axes in an order."""
        return self.arranged(self.plain(value), axes)

    def with_other_sign(self, tensor: Tensor) -> Tensor:
        """From a uint8 to the int8 that stands for it, or back."""
        is_signed = tensor.dtype == INT8
        dtype, offset = ("uint8", UINT8_OFFSET) if is_signed else ("int8", -UINT8_OFFSET)
        coding = tensor.quantization and coding_of(tensor.scale, tensor.zero_point + offset)
        result = replace(tensor, dtype=np.dtype(dtype), quantization=coding, data=None)
        flip = Formula("flip_sign", lambda x: x.cast("int32") + offset)
        return self.add(flip, [tensor], result)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        check_size("its result", tuple(shape), value.dtype)
        if value.data is not None:
            steps = None if value.steps is None else value.steps.reshape(shape)
            return replace(Value.of(self.view(value.stored, shape)), dtype=value.dtype, steps=steps)
        if value.shape == tuple(shape):
            return value
        if np.prod(shape) != value.count:
            raise ValueError(f"{list(value.shape)} cannot become {list(shape)}")

        before, after = plan_reshape(value.shape, value.axes, tuple(shape))
        is_in_order = _long_axes(before, value.shape) == _long_axes(value.axes, value.shape)
        source = value.stored if is_in_order else self.arranged(value, before)
        return value.holding(self.view(source, [shape[axis] for axis in after]), after)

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
    ) -> Value:
        """Apply an operator to values as they are stored. With a coding, the result is int8."""
        tensors, axes = self.aligned(values)
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        output = self.tensor(shape, dtype if coding is None else INT8, coding)
        return Value(self.add(operator, tensors, output), axes, dtype)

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
