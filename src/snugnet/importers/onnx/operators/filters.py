"""Import rules for convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.window import Window
from snugnet.importers.onnx.moves import padded, sliced
from snugnet.importers.onnx.operation import Operation, Rule
from snugnet.importers.onnx.types import FLOAT
from snugnet.importers.onnx.value import Value, channels_last
from snugnet.importers.onnx.weights import Filter, constant_filter
from snugnet.importers.onnx.windows import (
    as_image,
    from_image,
    halves,
    per_axis,
    slid_over,
    windows_of,
)
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ops.correlation import Correlation
from snugnet.ops.pixel_shuffle import transposed_convolution


def convolution(op: Operation) -> Value:
    source, weights, bias = op.input(), op.input(1), op.optional_input(2)
    _check_channels(source, weights.shape[1] * op.attributes["group"], weights.shape[0], bias)
    return _convolved(op, source, weights, bias, windows_of(op, weights.shape[2:]))


def _check_channels(source: Value, inputs: int, outputs: int, bias: Value | None) -> None:
    if source.shape[1] != inputs or (bias is not None and bias.count != outputs):
        raise MalformedError(f"its weights and bias do not fit {source.shape[1]} input channels")


def _filter(op: Operation, source: Value, weights: Value, bias: Value | None) -> Filter | None:
    """For the convolutions that the tuned kernels know."""
    if source.rank > 4 or weights.data is None or (bias is not None and bias.data is None):
        return None
    flat = op.net.reshaped(weights, (*weights.shape, 1)[:4])
    return constant_filter(op.net, source, flat.transposed(channels_last(4)), bias, op.coding)


def _convolved(
    op: Operation, source: Value, weights: Value, bias: Value | None, windows: Sequence[Window]
) -> Value:
    net, channels = op.net, weights.shape[0]
    if channels % (source.shape[1] // weights.shape[1]):
        raise MalformedError(f"{channels} output channels do not divide into its groups")
    if (found := _filter(op, source, weights, bias)) is None:
        return correlated(op, net.plain(source), net.plain(weights), bias, windows)

    image, (rows, columns) = as_image(net, found.source), (*windows, Window())[:2]
    output = found.output(net, slid_over(image.shape, (rows, columns), channels))
    net.add(replace(found.operator, rows=rows, columns=columns), [image], output)
    return from_image(net, output, source.rank, FLOAT)


def correlated(
    op: Operation, source: Value, weights: Value, bias: Value | None, windows: Sequence[Window]
) -> Value:
    net, axes = op.net, channels_last(source.rank)
    if len(windows) > 3:
        raise NotSupportedError("more than three spatial axes are not supported")
    inputs = [net.arranged(source, axes), net.arranged(weights, axes)]
    inputs += [] if bias is None else [net.numbers(bias)]
    output = net.tensor(slid_over(inputs[0].shape, windows, weights.shape[0]), op.dtype)
    return Value.of(net.add(Correlation(tuple(windows)), inputs, output), axes)


def transpose_convolution(op: Operation) -> Value:
    source, weights, bias, net = op.input(), op.input(1), op.optional_input(2), op.net
    inputs, per_group, *sizes = weights.shape
    groups = op.attributes["group"]
    _check_channels(source, inputs, per_group * groups, bias)

    # From [input, output in the group, *taps] to a convolution's [output, input in the group].
    split = net.reshaped(weights, (groups, inputs // groups, per_group, *sizes))
    swapped = split.transposed((0, 2, 1, *range(3, split.rank)))
    weights = net.reshaped(swapped, (groups * per_group, inputs // groups, *sizes))

    windows = _cropping_windows(op, sizes)
    is_plain = groups == 1 and all(w.dilation == 1 and min(w.before, w.after) >= 0 for w in windows)
    if (
        is_plain
        and any(w.stride > 1 for w in windows)
        and (found := _filter(op, source, weights, bias))
    ):
        image, (rows, columns) = as_image(net, found.source), (*windows, Window())[:2]
        height, width = map(_spread_extent, (rows, columns), image.shape[1:3])
        output = found.output(net, (image.shape[0], height, width, weights.shape[0]))
        forward = replace(found.operator, rows=rows, columns=columns)
        net.extend(transposed_convolution(forward, image, output, net.origin))
        return from_image(net, output, source.rank, FLOAT)
    return _by_spreading(op, weights, windows)


def _spread_extent(window: Window, extent: int) -> int:
    return (extent - 1) * window.stride + window.span - window.before - window.after


def _cropping_windows(op: Operation, sizes: Sequence[int]) -> list[Window]:
    """Those that lead from the output back to the input. Negative padding extends the output."""
    extents, mode = op.input().shape[2:], op.attributes.get("auto_pad", "NOTSET")
    extras = per_axis(op, "output_padding", len(extents), 0)
    wanted = op.attributes.get("output_shape", [])[-len(extents) :]

    windows = []
    for axis, window in enumerate(windows_of(op, sizes)):
        if wanted or mode.startswith("SAME"):
            window = replace(window, before=0, after=0)
            target = wanted[axis] if wanted else extents[axis] * window.stride
            total = _spread_extent(window, extents[axis]) + extras[axis] - target
            window = window.padded(*(halves(total, mode) if total >= 0 else (0, total)))
        windows.append(window.padded(0, -extras[axis]))
    return windows


def _by_spreading(op: Operation, weights: Value, windows: Sequence[Window]) -> Value:
    """Put zeros between the inputs, and convolve them with the reversed taps."""
    source, net, gathering = op.input(), op.net, []
    for axis, window in enumerate(windows, start=2):
        extent, shape = source.shape[axis], source.shape
        if window.stride > 1:
            apart = net.reshaped(source, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
            gaps = [(0, (window.stride - 1) * (other == axis + 1)) for other in range(apart.rank)]
            source = net.reshaped(
                padded(net, apart, gaps),
                (*shape[:axis], extent * window.stride, *shape[axis + 1 :]),
            )

        before, after = window.span - 1 - window.before, window.span - window.stride - window.after
        kept = range(max(-before, 0), source.shape[axis] - max(-after, 0))
        source = sliced(net, source, {axis: kept})
        weights = sliced(net, weights, {axis: range(window.size)[::-1]})
        gathering.append(Window(window.size, 1, window.dilation, max(before, 0), max(after, 0)))
    return _convolved(op, source, weights, op.optional_input(2), gathering)


RULES = {
    "Conv": Rule(
        convolution, "Up to three spatial axes; tuned for one or two and constant weights"
    ),
    "ConvTranspose": Rule(transpose_convolution),
}
