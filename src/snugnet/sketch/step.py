"""The nodes of one operator of a sketch, gathered before the sketch takes any of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.errors import InputError, UnsupportedError
from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Operator
from snugnet.graph.structure import reshaped
from snugnet.graph.tensor import Shape, Tensor, describe_type
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.formula import Formula
from snugnet.ops.halves import OnHalves
from snugnet.ops.transpose import Transpose
from snugnet.sketch import checks

FLOAT = np.dtype("float32")
_UNCHANGED = Formula("convert", lambda x: x)


class Step:
    def __init__(self, origin: Origin, name: str) -> None:
        self.origin, self._name = origin, name
        self.nodes: list[Node] = []

    def add(
        self, operator: Operator, inputs: Sequence[Tensor], shape: Shape, dtype: np.dtype[Any]
    ) -> Tensor:
        output = Tensor(self._name, checks.shape(shape), dtype)
        self.nodes.append(Node(operator, tuple(inputs), output, self.origin))
        return output

    def each(
        self, operator: Elementwise, inputs: Sequence[Tensor], shape: Shape, dtype: np.dtype[Any]
    ) -> Tensor:
        """One node even for float16, so that no kernel can end between widening and narrowing."""
        if np.float16 in (dtype, *(tensor.dtype for tensor in inputs)):
            operator = OnHalves(operator.name, operator)
        return self.add(operator, inputs, shape, dtype)

    def in_floats(self, operator: Operator, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        """An operator that knows only float32. The result has the first input's type."""
        wide = [self.converted(tensor, FLOAT) for tensor in inputs]
        return self.converted(self.add(operator, wide, shape, FLOAT), inputs[0].dtype)

    def converted(self, tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
        """From one type of float to another."""
        if tensor.dtype == dtype:
            return tensor
        return self.each(_UNCHANGED, [tensor], tensor.shape, dtype)

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.data is not None:
            return replace(tensor, shape=shape, data=tensor.data.reshape(shape))
        self.nodes.append(reshaped(tensor, shape, self.origin))
        return self.nodes[-1].output

    def transposed(self, tensor: Tensor, order: tuple[int, ...]) -> Tensor:
        shape = tuple(tensor.shape[axis] for axis in order)
        if tensor.data is not None:
            return replace(tensor, shape=shape, data=tensor.data.transpose(order).copy())
        return self.add(Transpose(order), [tensor], shape, tensor.dtype)


def expect_floats(first: Tensor, *others: Tensor | None) -> None:
    if first.dtype.name not in checks.FLOATS:
        raise UnsupportedError(f"it takes float32 or float16, not {first.dtype}. Cast it first.")
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise InputError(f"it cannot mix {first.dtype} and {other.dtype}. Cast one of them.")


def expect_axes(role: str, tensor: Tensor, *axes: str) -> Shape:
    if len(tensor.shape) != len(axes):
        found = describe_type(tensor.dtype, tensor.shape)
        raise InputError(f"the {role} must be shaped ({', '.join(axes)}), not {found}.")
    return tensor.shape
