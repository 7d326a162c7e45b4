"""What the operators with weights share: checking weights and biases, and keeping them small."""

from dataclasses import dataclass, replace

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Operation
from snugnet.importers.tflite.tensors import storage_of
from snugnet.ops.convolution import Convolution
from snugnet.ops.correlation import Correlation
from snugnet.ops.stored_weights import halved
from snugnet.ops.transpose import transposition
from snugnet.text import quoted

_WEIGHT_TYPES = {
    "float32": ["float32", "int8"],
    "int8": ["int8"],
    "int16": ["int8", "int16"],
    "uint8": ["uint8"],
}
_BIAS_TYPES = {
    "float32": ["float32"],
    "int8": ["int32"],
    "uint8": ["int32"],
    "int16": ["int64", "int32", "int16"],
}


def read_weights(op: Operation, channel_axis: int, *, is_matrix: bool = False) -> Tensor:
    """Input 1, in its small form if a DEQUANTIZE expands it. Input 0 is what it multiplies."""
    source, weights = op.input(0), op.input(1)
    name = quoted(weights.name)
    if weights.dtype.name not in _WEIGHT_TYPES[source.dtype.name]:
        raise NotSupportedError(f"{weights.dtype} weights on {source.dtype} are not supported")
    if weights.is_float:
        return before_dequantizing(weights, channel_axis)

    check_weight_scales(weights, channel_axis)
    assert weights.quantization is not None
    largest = float(weights.quantization.scales.max())
    bits = {"int16": 23, "uint8": 1}.get(op.output.dtype.name, 0)
    op.expect_modest_factor(lambda: source.scale * largest / op.output.scale, bits)

    # Micro ignores the zero point of signed weights, unless they are a matrix with one scale.
    is_plain_matrix = is_matrix and len(weights.quantization.scales) == 1
    is_heeded = weights.dtype.name == "uint8" or (is_plain_matrix and weights.dtype.name == "int8")
    if weights.zero_point and not is_heeded:
        raise NotSupportedError(f"the weights {name} have a zero point, and are not symmetric")
    return weights


def before_dequantizing(weights: Tensor, channel_axis: int) -> Tensor:
    """The integers behind float weights, if they have one zero point and scales by channel."""
    stored = storage_of(weights).dequantized_from
    if stored is None or stored.is_float or stored.shape != weights.shape:
        return weights
    try:
        check_weight_scales(stored, channel_axis)
    except (MalformedError, NotSupportedError):
        return weights
    return stored


def check_weight_scales(weights: Tensor, channel_axis: int) -> None:
    name, quantization = quoted(weights.name), weights.quantization
    if quantization is None:
        raise NotSupportedError(f"the weights {name} have no scale")

    scales, channels, axis = (
        quantization.scales,
        weights.shape[channel_axis],
        storage_of(weights).axis,
    )
    if len(scales) > 1 and axis != channel_axis:
        raise NotSupportedError(
            f"the weights {name} have scales along axis {axis}, but their channels are axis "
            f"{channel_axis}"
        )
    if len(scales) not in (1, channels):
        raise MalformedError(f"{name} has {len(scales)} scales for {channels} channels")

    if len(set(quantization.zero_points.tolist())) > 1:
        raise NotSupportedError(
            f"the weights {name} have several zero points, and are not symmetric"
        )


def rearranged(
    op: Operation, tensor: Tensor, shape: Shape, order: tuple[int, ...]
) -> tuple[Tensor, list[Node]]:
    """A tensor reshaped and then transposed, and what computes that unless it is constant."""
    result = replace(tensor, shape=tuple(shape[axis] for axis in order))
    if tensor.data is not None:
        return replace(result, data=tensor.data.reshape(shape).transpose(order).copy()), []
    view = reshaped(tensor, shape, op.origin)
    return result, [view, *transposition(view.output, order, result, op.origin)]


@dataclass(frozen=True)
class Filter:
    """An operator's weights, as [output channel, row, column, channel in the group], and bias."""

    op: Operation
    weights: Tensor
    bias: Tensor | None

    @staticmethod
    def of(op: Operation, weights: Tensor) -> "Filter":
        """Input 2 is the bias."""
        bias, channels = op.optional_input(2), weights.shape[0]
        if bias is not None:
            name, wanted = quoted(bias.name), _BIAS_TYPES[op.output.dtype.name]
            if bias.dtype.name not in wanted:
                raise NotSupportedError(f"the bias {name} is {bias.dtype}, and not {wanted[0]}")
            if bias.count != channels:
                raise MalformedError(f"{name} has {bias.count} values for {channels} channels")
        return Filter(op, weights, bias)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.weights,) if self.bias is None else (self.weights, self.bias)

    @property
    def is_constant(self) -> bool:
        return all(tensor.data is not None for tensor in self.operands)

    def convolution(self, rows: Window, columns: Window) -> Convolution:
        """For constant weights and bias."""
        weights, clamp, is_packed = (
            halved(self.weights),
            self.op.clamp(),
            storage_of(self.weights).is_packed,
        )
        return Convolution(weights, self.bias, rows, columns, clamp, self._has_wide_sums, is_packed)

    def correlation(self, rows: Window, columns: Window) -> Correlation:
        if self.op.output.dtype.name == "uint8":
            raise NotSupportedError("uint8 weights and their bias must be constant")
        return Correlation((rows, columns), self.op.clamp(), self._has_wide_sums)

    def node(self, source: Tensor, rows: Window, columns: Window, output: Tensor) -> Node:
        if self.is_constant:
            return self.op.node(self.convolution(rows, columns), source, output=output)
        return self.op.node(self.correlation(rows, columns), source, *self.operands, output=output)

    def dense(self, source: Tensor) -> list[Node]:
        """The source is taken as rows of the weights' depth."""
        op, (channels, _, _, depth) = self.op, self.weights.shape
        batch = source.count // depth
        if source.count % depth or op.output.count != batch * channels:
            raise MalformedError(f"{quoted(self.weights.name)} does not fit the input and output")

        rows = reshaped(source, (1, batch, 1, depth), op.origin)
        result = replace(op.output, shape=(1, batch, 1, channels))
        return [rows, *as_shape(self.node(rows.output, Window(), Window(), result), op.output)]

    @property
    def _has_wide_sums(self) -> bool:
        output_type = self.op.output.dtype.name
        if output_type == "int16":
            return self.bias is None or self.bias.dtype.name != "int32"
        return output_type == "uint8" and self.op.origin.name == "FULLY_CONNECTED"
