"""One operator of a .tflite file as the import rules see it, with the checks that they share."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import ActivationFunctionType, Padding

from snugnet import limits
from snugnet.graph.graph import Node, Origin, State
from snugnet.graph.operator import Operator
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ir import Expr
from snugnet.ops.activation import Clamp
from snugnet.ops.formula import Formula
from snugnet.text import quoted

INT8_ONLY, SIGNED, QUANTIZED = ("int8",), ("int8", "int16"), ("int8", "int16", "uint8")
FLOAT, BYTES, INTEGERS, BOOL = ("float32",), ("int8", "uint8"), ("int32", "int64"), ("bool",)
UNSCALED = (*FLOAT, *INTEGERS)
NUMBERS = (*FLOAT, *QUANTIZED, *INTEGERS)
ANY = (*NUMBERS, *BOOL)

_CLAMPS = {
    ActivationFunctionType.NONE: Clamp(),
    ActivationFunctionType.RELU: Clamp(0),
    ActivationFunctionType.RELU6: Clamp(0, 6),
    ActivationFunctionType.RELU_N1_TO_1: Clamp(-1, 1),
}


Imported = list[Node] | NDArray[Any]
"""The nodes that compute an operator's output, or its value if that is known at compile time."""


class ShapesSettled(Exception):
    """An operation's outputs are out of date, because their real shapes are now known."""


@dataclass(frozen=True)
class Operation:
    origin: Origin
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]
    custom_options: bytes = b""
    intermediates: tuple[Quantization | None, ...] = ()
    """The scales of values inside a fused operator, such as an LSTM's gates."""
    placeholders: Mapping[Tensor, Callable[[Shape], bool]] = field(default_factory=dict)
    """For each output with a free axis: what offers it a shape, and says if that changed it."""
    shared_variables: Collection[Tensor] = ()
    """The inputs that are variable tensors, and that something else reads too."""
    updates: dict[Tensor, Tensor] = field(default_factory=dict)
    """A rule enters here the new value of each input that is a variable tensor."""
    own_state: list[State] = field(default_factory=list)
    """A rule enters here what the operator remembers that is no tensor of the file."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_quantized(self) -> bool:
        return self.output.dtype.name in QUANTIZED and self.output.quantization is not None

    def formula(self, function: Callable[..., Expr]) -> Formula:
        """An elementwise operator whose kernel is named after this one."""
        return Formula(f"{self.origin.name.lower()}_elements", function)

    def node(self, operator: Operator, *inputs: Tensor, output: Tensor | None = None) -> Node:
        return Node(operator, inputs, output or self.output, self.origin)

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int, rank: int | None = None) -> Tensor:
        tensor = self.optional_input(position)
        if tensor is None:
            raise MalformedError(f"input {position} is missing")
        if rank is not None and len(tensor.shape) != rank:
            raise MalformedError(f"{quoted(tensor.name)} has {len(tensor.shape)} axes, not {rank}")
        return tensor

    def all_inputs(self) -> list[Tensor]:
        """For an operator that takes any number of inputs from one up."""
        return [self.input(position) for position in range(max(len(self.inputs), 1))]

    def indices(self, position: int) -> Tensor:
        """An input of integers, which need not be known at compile time."""
        tensor = self.input(position)
        if tensor.dtype.kind not in "iu":
            raise MalformedError(f"{quoted(tensor.name)} does not hold integers")
        return tensor

    def integers(self, position: int) -> list[int]:
        """The values of an input that must be known at compile time."""
        tensor = self.input(position)
        if tensor.data is None:
            raise NotSupportedError(f"{quoted(tensor.name)} must be constant")
        if tensor.is_float:
            raise MalformedError(f"{quoted(tensor.name)} does not hold integers")
        return [int(value) for value in tensor.data.flat]

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise MalformedError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def axes(self, position: int) -> frozenset[int]:
        """The axes of the first input that another input lists."""
        rank = len(self.input(0).shape)
        return frozenset(self.axis(axis, rank) for axis in self.integers(position))

    def paddings(self) -> tuple[tuple[int, int], ...]:
        """What the second input adds before and after each axis of the first."""
        shape, numbers = self.input(0).shape, self.integers(1)
        if len(numbers) != 2 * len(shape) or min(numbers, default=-1) < 0:
            raise MalformedError(f"{numbers} cannot pad {len(shape)} axes")
        amounts = tuple(zip(numbers[0::2], numbers[1::2], strict=True))
        self.expect_output_shape(tuple(sum(p) + n for p, n in zip(amounts, shape, strict=True)))
        return amounts

    def expect_broadcast(self, *inputs: Tensor) -> None:
        try:
            self.expect_output_shape(np.broadcast_shapes(*(tensor.shape for tensor in inputs)))
        except ValueError:
            shapes = " and ".join(str(list(tensor.shape)) for tensor in inputs)
            raise MalformedError(f"{shapes} do not broadcast") from None

    def expect_unchanged_type(self, *inputs: Tensor) -> None:
        """For operators that move stored values and ignore what they mean."""
        if any(tensor.dtype != self.output.dtype for tensor in (*inputs, *self.outputs)):
            raise MalformedError("its inputs and output differ in type")

    def settle_output_shapes(self, *shapes: Shape) -> None:
        """Say what the inputs give. If that replaces a placeholder, the rule starts again."""
        changes = [
            self.placeholders[output](shape)
            for output, shape in zip(self.outputs, shapes, strict=False)
            if output in self.placeholders
        ]
        if any(changes):
            raise ShapesSettled

    def expect_output_shape(self, shape: Shape) -> None:
        self.settle_output_shapes(shape)
        if self.output.shape != shape:
            name, declared = quoted(self.output.name), list(self.output.shape)
            raise MalformedError(f"{name} has the shape {declared}, but its inputs give {[*shape]}")

    def expect_stored_types(self, inputs: Sequence[Tensor], *allowed: Sequence[str]) -> None:
        """Check the types of the inputs and then the output."""
        types = tuple(tensor.dtype.name for tensor in (*inputs, self.output))
        if types not in [tuple(choice) for choice in allowed]:
            raise NotSupportedError(f"{' and '.join(types[:-1])} to {types[-1]} is not supported")

    def expect_stored_type(self, *inputs: Tensor, types: Sequence[str]) -> None:
        self.expect_stored_types(inputs, *([name] * (len(inputs) + 1) for name in types))

    def expect_quantized(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            _check_activation(tensor)

    def expect_types(self, inputs: Sequence[Tensor], *allowed: Sequence[str]) -> None:
        """Check the types of the inputs and then the output, and the quantization of each."""
        self.expect_stored_types(inputs, *allowed)
        self.expect_quantized(*(t for t in (*inputs, self.output) if not t.is_float))

    def expect_one_type(self, *inputs: Tensor, quantized: Sequence[str] = SIGNED) -> None:
        types = ["float32", *quantized]
        self.expect_types(inputs, *([name] * (len(inputs) + 1) for name in types))
        for tensor in (*inputs, self.output):
            if tensor.dtype.name == "int16" and tensor.zero_point:
                raise NotSupportedError(
                    f"{quoted(tensor.name)} is int16, so its zero point must be 0"
                )

    def expect_output_coding(self, **codings: tuple[int, int]) -> None:
        """For outputs of a fixed range. By type: how many steps make one, and the zero point."""
        output = self.output
        if output.is_float:
            return
        steps, zero_point = codings[output.dtype.name]
        if output.zero_point != zero_point or abs(output.scale * steps - 1) > 0.001:
            raise NotSupportedError(
                f"the output must have the scale 1/{steps} and the zero point {zero_point}"
            )

    def expect_modest_factor(self, factor: Callable[[], float], bits: int) -> None:
        """If the output is quantized, scaling a number of so many bits to it must not overflow."""
        with np.errstate(all="ignore"):
            is_modest = self.output.is_float or factor() < 2 ** (30 - bits)
        if not is_modest:
            raise MalformedError("the output's scale is far too small for the input's")

    def expect_modest_ratio(self) -> None:
        source = self.input(0)
        self.expect_modest_factor(
            lambda: source.scale / self.output.scale, 8 * source.dtype.itemsize
        )

    def clamp(self) -> Clamp:
        code = self.options.get("FusedActivationFunction", ActivationFunctionType.NONE)
        if code not in _CLAMPS:
            raise NotSupportedError("of fused activations, only the ReLU family is supported")
        return _CLAMPS[code]

    def window(self, axis: str, size: int, extent: int) -> Window:
        """The window along the axis "D", "H" or "W"."""
        stride = self.options.get(f"Stride{axis}", 0)
        dilation = self.options.get(f"Dilation{axis}Factor", 1)
        if min(size, stride, dilation) < 1:
            raise MalformedError(
                f"its window has size {size}, stride {stride}, dilation {dilation}"
            )

        span = Window(size, stride, dilation).span
        if max(span, stride) > limits.WINDOW.most:
            raise NotSupportedError(
                f"a window or stride over {limits.WINDOW.most:,} is not supported"
            )
        if self.options.get("Padding") == Padding.VALID:
            return Window(size, stride, dilation)

        # The odd element of padding goes after.
        total = max((math.ceil(extent / stride) - 1) * stride + span - extent, 0)
        return Window(size, stride, dilation, total // 2, total - total // 2)


@dataclass(frozen=True)
class Rule:
    """How an operator is imported. The manual's table is generated from `types` and `note`."""

    convert: Callable[[Operation], Imported]
    types: Sequence[str] = ()
    note: str = ""
    has_several_outputs: bool = False


def _check_activation(tensor: Tensor) -> None:
    name, quantization = quoted(tensor.name), tensor.quantization
    if tensor.dtype.kind not in "iu":
        raise NotSupportedError(f"{name} is {tensor.dtype}, where quantized integers are needed")
    if quantization is None:
        raise NotSupportedError(f"{name} is an integer tensor with no scale")
    if len(quantization.scales) > 1:
        raise NotSupportedError(f"{name} has a scale for each channel, which only weights may have")

    # Converters give a constant of all zeros the scale zero.
    if quantization.scale == 0 and tensor.data is None:
        raise MalformedError(f"{name} has the scale {quantization.scale}")
