"""Where im2col finds the inputs of a tile's pixels, if it tests for padding as it runs."""

from dataclasses import dataclass, replace
from typing import Self

from snugnet.graph.window import Window
from snugnet.ir.types import DType
from snugnet.kernels.filters.problem import FilterProblem


@dataclass(frozen=True)
class PatchGeometry:
    """Sizes count elements."""

    dtype: DType
    taps_y: int
    columns: Window
    """The window's stride is zero where all pixels meet the same padding."""
    input_width: int
    input_channels: int
    depth: int
    input_pitch: int
    padding: int

    @classmethod
    def of(cls, problem: FilterProblem) -> Self:
        columns = replace(problem.columns, stride=0) if problem.is_flat else problem.columns
        row = (problem.input_width, problem.input_channels, problem.depth, problem.pitch)
        return cls(problem.input_type, problem.taps_y, columns, *row, problem.padding)
