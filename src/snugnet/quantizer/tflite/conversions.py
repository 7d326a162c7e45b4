"""A graph's tensors in each coding that an operator wants, with the conversions between them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from snugnet.quantizer.network import IntegerGrid
from snugnet.quantizer.tflite.editing import EditedFile, changed, made, tensor_type


def quantization(scales: ArrayLike, zero_point: int = 0, axis: int = 0) -> Any:
    each = np.ravel(scales).astype(np.float32)
    return made(
        "QuantizationParameters",
        scale=each,
        zeroPoint=np.full(len(each), zero_point, np.int64),
        quantizedDimension=axis,
    )


def on_grid(tensor: Any, grid: IntegerGrid) -> Any:
    return changed(
        tensor,
        name=(tensor.name or b"") + f"/int{grid.bits}".encode(),
        type=tensor_type(f"int{grid.bits}"),
        quantization=quantization(grid.scale, grid.zero_point),
    )


class Codings:
    """Tensors go by their index in the float model. A grid of None means as they are there."""

    def __init__(self, file: EditedFile, number: int) -> None:
        self._file, self._number, self._graph = file, number, file.graphs[number]
        self._written: dict[int, IntegerGrid | None] = {}
        self._indices: dict[tuple[int, IntegerGrid | None], int] = {}

    def write(self, index: int, grid: IntegerGrid | None) -> int:
        """Where the operator that computes a tensor is to put it."""
        self._written[index] = grid
        self._indices[index, grid] = index if grid is None else self._add(index, grid)
        return self._indices[index, grid]

    def read(self, index: int, grid: IntegerGrid | None) -> int:
        """Adds a conversion to the graph, the first time that one is needed."""
        if (index, grid) in self._indices or (grid is None and index not in self._written):
            return self._indices.get((index, grid), index)

        if grid is not None and self._file.is_constant((self._number, index)):
            values = grid.stored(self._file.values((self._number, index)))
            constant = self._file.constant(self._graph.tensors[index].name, values)
            result = self._file.add_tensor(self._number, on_grid(constant, grid))
        else:
            own = self._written.get(index)
            result = index if grid is None else self._add(index, grid)
            self._convert(self._indices.get((index, own), index), own, result, grid)
        self._indices[index, grid] = result
        return result

    def as_written(self, index: int) -> int:
        return self.read(index, self._written.get(index))

    def rounded(self, index: int, grid: IntegerGrid) -> int:
        """A float tensor with the values that it would have on the grid."""
        stored = self.read(index, grid)
        if (stored, None) not in self._indices:
            result = self._file.add_tensor(self._number, self._graph.tensors[index])
            self._indices[stored, None] = result
            self._convert(stored, grid, result, None)
        return self._indices[stored, None]

    def _add(self, index: int, grid: IntegerGrid) -> int:
        return self._file.add_tensor(self._number, on_grid(self._graph.tensors[index], grid))

    def _convert(
        self, source: int, own: IntegerGrid | None, result: int, grid: IntegerGrid | None
    ) -> None:
        is_wide = any(each is not None and each.bits == 16 for each in (own, grid))
        name, version = ("DEQUANTIZE", 2) if grid is None else ("QUANTIZE", 1)
        self._graph.operators.append(
            self._file.operator(name, version + is_wide, [source], [result])
        )
