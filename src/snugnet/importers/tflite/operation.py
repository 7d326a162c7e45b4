"""One operator of a .tflite file as the import rules see it, with the checks that they share."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import State
from snugnet.graph.operator import Operator
from snugnet.graph.shapes import axis_among
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.records import FileTensor
from snugnet.importers.tflite.types import QUANTIZED, REALS
from snugnet.importers.tflite.values import OwnVariable
from snugnet.ir import Expr
from snugnet.numerics.activation import Clamp
from snugnet.numerics.fixed_point import is_modest_factor
from snugnet.ops.elementwise.formula import Formula
from snugnet.support import limits
from snugnet.support.text import quoted
from snugnet.support.tflite_schema import schema

_CLAMPS = {
    schema.ActivationFunctionType.NONE: Clamp(),
    schema.ActivationFunctionType.RELU: Clamp(0),
    schema.ActivationFunctionType.RELU6: Clamp(0, 6),
    schema.ActivationFunctionType.RELU_N1_TO_1: Clamp(-1, 1),
}


Imported = Tensor | list[Tensor]
"""A result for each output, whose shape and type are then checked against the file's."""


@dataclass(frozen=True)
class TfliteOp:
    net: GraphBuilder
    types: Sequence[str]
    """The types that the rule lists in the manual, and that its checks accept by default."""
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    """As the file declares them. A free axis has a placeholder for its extent."""
    records: tuple[FileTensor, ...]
    """The file's records of the outputs, which tell the free axes."""
    expect_output_shape: Callable[[Shape], object]
    """Checks the first output early, for a rule whose time or memory grows with its shape."""
    own_variable: OwnVariable
    options: Mapping[str, Any]
    custom_options: bytes = b""
    intermediates: tuple[Quantization | None, ...] = ()
    """The scales of values inside a fused operator, such as an LSTM's gates."""
    shared_variables: Collection[Tensor] = ()
    """The inputs that are variable tensors, and that something else reads too."""
    updates: dict[Tensor, Tensor] = field(default_factory=dict)
    """A rule enters here the new value of each input that is a variable tensor."""
    own_state: list[State] = field(default_factory=list)
    """A rule enters here what the operator remembers that is no tensor of the file."""
    departures: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.net.origin.name

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_quantized(self) -> bool:
        return self.output.dtype.name in QUANTIZED and self.output.quantization is not None

    def depart(self, reason: str) -> None:
        """Say why the result is the operator's meaning, and not what the reference kernel gives."""
        self.departures.append(reason)

    @property
    def has_free_axes(self) -> bool:
        return any(record.free_axes for record in self.records)

    def add(self, operator: Operator, *inputs: Tensor) -> Tensor:
        """The result has the output's type, scale and zero point."""
        return self.net.add(operator, *inputs, like=self.output)

    def output_shapes(self, *asked: Shape) -> list[Shape]:
        """The declared shapes, with free axes filled in from the shapes that the inputs ask for."""
        shapes = [output.shape for output in self.outputs]
        for number, (record, shape) in enumerate(zip(self.records, asked, strict=False)):
            shapes[number] = shape if record.admits(shape) else shapes[number]
        return shapes

    def reshaped(self, result: Tensor, asked: Shape) -> Tensor:
        """For an operator whose output a file may declare in any shape of the right size."""
        shape = self.output_shapes(asked)[0]
        if math.prod(shape) != result.count:
            name, count = quoted(self.output.name), f"{result.count:,} elements"
            raise MalformedError(f"{name} has the shape {[*shape]}, but its inputs give {count}")
        return self.net.reshape(result, shape)

    def constant(self, values: ArrayLike) -> Tensor:
        data = np.asarray(values).astype(self.output.dtype, copy=False)
        return self.reshaped(Tensor.constant(self.output.name, data), data.shape)

    def formula(self, function: Callable[..., Expr]) -> Formula:
        """An elementwise operator whose kernel is named after this one."""
        return Formula(f"{self.name.lower()}_elements", function)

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

    def single(self, position: int) -> Tensor:
        if (tensor := self.input(position)).count != 1:
            raise MalformedError(f"{quoted(tensor.name)} holds {tensor.count:,} values, not one")
        return tensor

    def integer(self, position: int) -> int:
        self.single(position)
        return self.integers(position)[0]

    def axes(self, position: int) -> frozenset[int]:
        """The axes of the first input that another input lists."""
        rank = len(self.input(0).shape)
        return frozenset(axis_among(axis, rank) for axis in self.integers(position))

    def paddings(self) -> tuple[tuple[int, int], ...]:
        """What the second input adds before and after each axis of the first."""
        shape, numbers = self.input(0).shape, self.integers(1)
        if len(numbers) != 2 * len(shape) or min(numbers, default=-1) < 0:
            raise MalformedError(f"{numbers} cannot pad {len(shape)} axes")
        return tuple(zip(numbers[0::2], numbers[1::2], strict=True))

    def expect_unchanged_type(self, *inputs: Tensor) -> None:
        """For a formula that picks among these inputs' stored values."""
        if any(tensor.dtype != self.output.dtype for tensor in (*inputs, *self.outputs)):
            raise MalformedError("its inputs and output differ in type")

    def expect_stored_types(self, inputs: Sequence[Tensor], *allowed: Sequence[str]) -> None:
        """Check the types of the inputs and then the output."""
        types = tuple(tensor.dtype.name for tensor in (*inputs, self.output))
        if types not in [tuple(choice) for choice in allowed]:
            raise NotSupportedError(f"{' and '.join(types[:-1])} to {types[-1]} is not supported")

    def expect_stored_type(self, *inputs: Tensor, types: Sequence[str] = ()) -> None:
        """The inputs and the output have one type, whatever their stored values mean."""
        alike = ([name] * (len(inputs) + 1) for name in types or self.types)
        self.expect_stored_types(inputs, *alike)

    def expect_types(self, inputs: Sequence[Tensor], *allowed: Sequence[str]) -> None:
        """Check the types of the inputs and then the output, and the quantization of each."""
        self.expect_stored_types(inputs, *allowed)
        expect_quantized(*(t for t in (*inputs, self.output) if not t.is_float))

    def expect_one_type(self, *inputs: Tensor, types: Sequence[str] = ()) -> None:
        """The inputs and the output are real numbers of one type: floats, or quantized."""
        reals = (name for name in types or self.types if name in REALS)
        self.expect_types(inputs, *([name] * (len(inputs) + 1) for name in reals))
        for tensor in (*inputs, self.output):
            if tensor.dtype.name == "int16" and tensor.zero_point:
                raise NotSupportedError(
                    f"{quoted(tensor.name)} is int16, so its zero point must be 0"
                )

    def expect_output_range(self, **codings: tuple[int, int]) -> None:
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
        if not self.output.is_float:
            with np.errstate(all="ignore"):
                check_modest_factor(factor(), bits)

    def expect_modest_ratio(self, source: Tensor, bits: int) -> None:
        """For a number in the source's scale."""
        self.expect_modest_factor(lambda: source.scale / self.output.scale, bits)

    def clamp(self) -> Clamp:
        code = self.options.get("FusedActivationFunction", schema.ActivationFunctionType.NONE)
        if code not in _CLAMPS:
            raise NotSupportedError("of fused activations, only the ReLU family is supported")
        return _CLAMPS[code]

    def windows(self, sizes: Sequence[int], shape: Shape) -> list[Window]:
        """One for each spatial axis of a channels-last shape."""
        return list(map(self._window, "DHW"[-len(sizes) :], sizes, shape[1:-1]))

    def _window(self, axis: str, size: int, extent: int) -> Window:
        stride = self.options.get(f"Stride{axis}", 0)
        dilation = self.options.get(f"Dilation{axis}Factor", 1)
        if min(size, stride, dilation) < 1:
            raise MalformedError(
                f"its window has size {size}, stride {stride}, dilation {dilation}"
            )

        window = Window(size, stride, dilation)
        if max(window.span, stride) > limits.WINDOW.most:
            raise NotSupportedError(
                f"a window or stride over {limits.WINDOW.most:,} is not supported"
            )
        padding = self.options.get("Padding", schema.Padding.SAME)
        if padding not in (schema.Padding.SAME, schema.Padding.VALID):
            raise NotSupportedError(f"the padding number {padding} is not supported")
        return window.same(extent) if padding == schema.Padding.SAME else window


@dataclass(frozen=True)
class Rule:
    """How an operator is imported. The manual's table is generated from `types` and `note`."""

    convert: Callable[[TfliteOp], Imported]
    types: Sequence[str] = ()
    note: str = ""


def check_modest_factor(factor: float, bits: int) -> None:
    if not is_modest_factor(factor, bits):
        raise NotSupportedError("the output's scale is far too small for the input's")


def expect_quantized(*tensors: Tensor) -> None:
    for tensor in tensors:
        name, quantization = quoted(tensor.name), tensor.quantization
        if tensor.dtype.kind not in "iu":
            raise NotSupportedError(
                f"{name} is {tensor.dtype}, where quantized integers are needed"
            )
        if quantization is None:
            raise NotSupportedError(f"{name} is an integer tensor with no scale")
        if len(quantization.scales) > 1:
            raise NotSupportedError(
                f"{name} has a scale for each channel, which only weights may have"
            )

        # Converters give a constant of all zeros the scale zero.
        if quantization.scale == 0 and tensor.data is None:
            raise MalformedError(f"{name} has the scale {quantization.scale}")
