"""The values and nodes of a graph that is being made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

RUNS = 3
FLOAT = np.dtype("float32")


class UnfitError(Exception):
    """The step has no operands here, or its result would prove nothing."""


class Accuracy(NamedTuple):
    error: float = 0
    """How far a right implementation's elements may be from the reference's."""
    step: float | None = None
    """For floats that were dequantized and then only moved: their scale."""
    is_computed: bool = False


@dataclass(eq=False)
class Tensor:
    name: str
    runs: list
    """An array for each run. For a sequence, a list of arrays."""
    is_constant: bool = False
    accuracy: Accuracy = Accuracy()
    quantized: tuple | None = None
    """The integers, scale and zero point that it was dequantized from."""

    @property
    def is_sequence(self):
        return isinstance(self.runs[0], list)

    @property
    def shape(self):
        return self.runs[0].shape

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return self.runs[0].size

    @property
    def dtype(self):
        return self.runs[0].dtype

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    @property
    def low(self):
        return min(run.min() for run in self.runs).item()

    @property
    def high(self):
        return max(run.max() for run in self.runs).item()

    @property
    def magnitude(self):
        arrays = [a for run in self.runs for a in run] if self.is_sequence else self.runs
        return max((np.abs(a.astype(float)).max(initial=0) for a in arrays), default=0)

    def described(self):
        if not self.is_sequence:
            return helper.make_tensor_value_info(self.name, code_of(self.dtype), self.shape)
        dtype = self.runs[0][0].dtype if self.runs[0] else FLOAT
        return helper.make_tensor_sequence_value_info(self.name, code_of(dtype), None)


@dataclass(eq=False)
class Node:
    proto: onnx.NodeProto
    reads: list[Tensor]
    """Its inputs, and what its subgraphs take from around them."""
    writes: list[Tensor]
    run: Callable
    """From an array for each name that it reads, to a list of its results."""
    inner_error: float = 0
    """What the nodes of its subgraphs add."""

    @property
    def name(self):
        domain, name = self.proto.domain, self.proto.op_type
        return f"{domain}::{name}" if domain else name


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def unique(tensors):
    return list(dict.fromkeys(tensors))
