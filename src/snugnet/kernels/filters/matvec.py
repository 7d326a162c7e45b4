"""A constant matrix times a vector, into raw accumulators, and a dense layer that streams so."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.types import FLOAT32, INT8, UINT16, DType
from snugnet.kernels.copying import WORD_BYTES
from snugnet.kernels.kernel import RowFrame, RowKernel, require
from snugnet.kernels.row_sums import start_sums
from snugnet.ops.reduction.row_by_row import DotRows


@dataclass(frozen=True)
class MatvecProblem:
    """A vector of int8 or int16 meets int8 weights, in int32 accumulators that wrap.

    A vector of float32 meets float32 weights, unless they are `compressed`.
    """

    dtype: DType
    channels: int
    length: int
    zero_point: int = 0
    compressed: Literal["int8", "float16"] | None = None
    """How a float vector's weights are stored. The caller applies the scales of int8 ones."""
    is_narrow_range: bool = False
    """No int8 weight is -128."""

    @property
    def weight_type(self) -> DType:
        """Of the `storable` weights."""
        if self.compressed == "float16":
            return UINT16
        return FLOAT32 if self.dtype == FLOAT32 and not self.compressed else INT8

    def require_type(self, dtype: DType) -> None:
        require(self.dtype == dtype, f"its inputs are not {dtype}")
        require(self.compressed is None, f"its weights are stored as {self.compressed}")


class MatvecMicroKernel(ABC):
    """The constructor raises `Declined` for a problem that it cannot take."""

    name: str
    input_offset: int | NDArray[np.int64] = 0
    """What it adds to all elements of the vector, or to each. The caller's bias allows for that."""
    slack: int = 0
    """The elements that may be read past the packed matrix."""
    alignment: int = WORD_BYTES
    """Of the packed matrix, in bytes."""

    def __init__(self, problem: MatvecProblem) -> None:
        self.problem = problem

    @abstractmethod
    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """From [channel, input] to one axis, in the order that the micro-kernel reads."""

    @abstractmethod
    def cycles(self) -> float: ...

    @abstractmethod
    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        """Add the product to `sums`. The vector `is_aligned` if it starts on a word."""


MatvecFactory = Callable[[MatvecProblem], MatvecMicroKernel]


def matvec_kernel(factory: MatvecFactory, node: Node) -> RowKernel | None:
    operator = node.operator
    if not isinstance(operator, DotRows):
        return None
    (source,), (channels, height, length) = node.inputs, operator.weights.shape
    problem = MatvecProblem(DType.of(source.dtype), channels, length, source.zero_point)
    if operator.weights.dtype == np.float16:
        problem = replace(problem, compressed="float16")
    elif source.is_float and operator.weights.dtype == np.int8:
        problem = replace(problem, compressed="int8")
    micro = factory(replace(problem, is_narrow_range=bool(operator.weights.min() > -128)))

    def write(frame: RowFrame) -> None:
        b, offsets = frame.builder, operator.bias
        if np.any(micro.input_offset):
            excess = operator.weights.sum(axis=1, dtype=np.int64) * micro.input_offset
            offsets = (offsets - excess.sum(axis=1)).astype(np.int32)
        packed = np.concatenate([micro.pack(matrix) for matrix in operator.weights.swapaxes(0, 1)])

        weights = b.constant("weights", np.pad(packed, (0, micro.slack)), micro.alignment)
        bias = b.constant("bias", offsets)
        first = start_sums(frame, lambda channel: bias[channel])
        sums = b.view("sums", frame.output.data, (channels,))

        with b.serial("row", frame.count) as row:
            vector = frame.row_pointer(0, 0, row)
            matrix = weights.address((first + row) * (len(packed) // height))
            micro.accumulate(b, sums, vector, matrix, is_aligned=source in frame.aligned)

    return RowKernel(
        micro.name, write, lambda rows: rows * micro.cycles(), passes=lambda rows: rows / height
    )


def in_blocks(table: NDArray[Any], size: int) -> NDArray[Any]:
    """From [channel, input, ...] to blocks of [input, channel, ...]. The last may be narrower."""
    blocks = np.split(table, range(size, len(table), size))
    return np.concatenate([block.swapaxes(0, 1).ravel() for block in blocks])
