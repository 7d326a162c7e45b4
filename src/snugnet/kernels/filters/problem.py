"""What a micro-kernel for convolutions is asked to compute."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.window import Window
from snugnet.ir.types import INT32, DType
from snugnet.kernels.kernel import require
from snugnet.numerics.filter import Filter
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.ops.linear.convolution import FlashPrice

_IMAGE_CHANNELS, _SMALL_PATCH = 4, 32
_EARLY_DENSITY, _LATE_DENSITY = 0.7, 0.55
"""After a ReLU. The first layers of a network have small patches, and fewer zeros."""


@dataclass(frozen=True, eq=False)
class FilterProblem:
    """A filter that slides along rows of [column, channel]. The defaults make a dense layer.

    The weights are [output channel, row, column, input channel of the group]. Each of their rows
    meets one row of the input, and the caller points at those.
    """

    filter: Filter
    columns: Window = Window()
    input_width: int = 1
    groups: int = 1
    row_stride: int = 1
    rows: int = 1
    """The output rows of the whole layer."""
    row_dilation: int = 1
    price: FlashPrice = FlashPrice()
    is_expanded: bool = False
    """The weights are written to scratch, a group at a time. Each must be a byte of its own."""
    shares_inputs: bool = False
    """The groups are only parts of the output channels, which all read the same inputs."""

    @property
    def channels(self) -> int:
        return self.filter.weights.shape[0]

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def taps_y(self) -> int:
        return self.filter.weights.shape[1]

    @property
    def taps(self) -> int:
        return self.taps_y * self.columns.size

    @property
    def depth(self) -> int:
        """The input channels of one group."""
        return self.filter.weights.shape[3]

    @property
    def patch(self) -> int:
        """The inputs of one output value: the inner dimension of the GEMM."""
        return self.taps * self.depth

    @property
    def input_channels(self) -> int:
        return self.depth if self.shares_inputs else self.groups * self.depth

    @property
    def width(self) -> int:
        """The pixels of an output row."""
        return self.columns.output_extent(self.input_width)

    @property
    def input_type(self) -> DType:
        return DType.of(self.filter.source.dtype)

    @property
    def output_type(self) -> DType:
        return DType.of(self.filter.result.dtype)

    @property
    def padding(self) -> int:
        """The value of inputs outside a row."""
        return self.filter.source.zero_point

    @property
    def density(self) -> float:
        """A guess at the share of inputs that are not zero. Zero is the least that a ReLU gives."""
        if self.padding != self.input_type.limits[0] or self.depth <= _IMAGE_CHANNELS:
            return 1.0
        return _EARLY_DENSITY if self.patch <= _SMALL_PATCH else _LATE_DENSITY

    @property
    def step(self) -> int:
        """The input columns from one pixel to the next, which in rows of one pixel lies below."""
        return self.columns.stride if self.width > 1 else self.row_stride * self.input_width

    @property
    def pitch(self) -> int:
        """The elements from one pixel's inputs to the next one's."""
        return self.step * self.input_channels

    @property
    def is_flat(self) -> bool:
        """Whether the pitch holds from row to row too, so that a tile may span rows."""
        wraps = self.width * self.step == self.row_stride * self.input_width
        return self.width == 1 or (wraps and not self.columns.is_padded)

    @property
    def has_contiguous_patches(self) -> bool:
        """Whether each pixel's inputs lie end to end, so that they need no im2col."""
        is_ungrouped = self.depth == self.input_channels
        is_one_run = self.columns.size == 1 or (self.columns.dilation == 1 and is_ungrouped)
        return self.taps_y == 1 and is_one_run and not self.columns.is_padded

    @property
    def is_signal(self) -> bool:
        """Whether the filter runs down one column of pixels, over several rows."""
        is_column = self.input_width == self.columns.size == 1 and not self.columns.is_padded
        return is_column and self.taps_y > 1

    def joins_rows(self, rows: int) -> bool:
        """Whether in a call of so many rows the taps' rows overlap, and so all lie end to end."""
        return (rows - 1) * self.row_stride >= self.row_dilation

    def channels_of(self, group: int) -> slice:
        return slice(group * self.group_channels, (group + 1) * self.group_channels)

    def by_copy(self, values: NDArray[Any]) -> NDArray[Any]:
        """From [output channel, ...] to [which of an input channel's filters, group, ...]."""
        by_group = values.reshape(self.groups, self.group_channels, *values.shape[1:])
        return np.ascontiguousarray(by_group.swapaxes(0, 1))

    # Conditions that many micro-kernels share. Each declines the layer unless it holds.

    def require_integers(self, *types: DType) -> IntegerFilter:
        """Inputs of one of the types, outputs of the same or raw, and 32-bit accumulators."""
        is_taken = self.input_type in types and self.output_type in (self.input_type, INT32)
        require(is_taken, f"its inputs and outputs are not {' or '.join(map(str, types))}")
        constants = self.filter.integer
        fits = not self.filter.has_wide_sums or constants.fits_shifted(0)
        require(fits, "its accumulators may pass 32 bits")
        return constants

    def require_bytes(self, *types: DType) -> IntegerFilter:
        """The same, with weights that fit int8 once they have a zero point."""
        constants = self.require_integers(*types)
        require(constants.weight_zero_points is not None, "its weights do not fit a byte")
        return constants

    def require_requantization(self) -> None:
        require(self.output_type == self.input_type, "its results are raw accumulators")

    def require_unpacked_weights(self) -> None:
        require(not self.filter.has_nibbles, "its weights are int4")

    def require_float(self) -> None:
        require(self.filter.is_float, "its inputs and outputs are not float32")

    def require_float_or_byte_weights(self) -> None:
        """Float activations, and weights of float32, of float16, or of bytes with scales."""
        self.require_float()
        dtype, has_scales = self.filter.weights.dtype, self.filter.weights.quantization is not None
        is_taken = dtype.itemsize == 1 if has_scales else dtype.kind == "f"
        require(is_taken, f"its weights are stored as {dtype}")

    def require_no_multiplier(self) -> None:
        require(self.group_channels == 1, "it has a depth multiplier")

    def require_no_dilation(self) -> None:
        require(self.columns.span == self.columns.size, "its columns are dilated")
