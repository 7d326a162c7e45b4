"""The windows that the attributes of a convolution or a pool describe."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from snugnet import limits
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import Operation
from snugnet.importers.onnx.value import Value, channels_last
from snugnet.importers.refusals import MalformedError, NotSupportedError


def per_axis(op: Operation, name: str, rank: int, default: int) -> list[int]:
    numbers: list[int] = op.attributes.get(name) or [default] * rank
    if len(numbers) != rank or min(numbers) < default:
        raise MalformedError(f"its {name} of {numbers} do not fit its input")
    if max(numbers) > limits.WINDOW.most:
        raise NotSupportedError(f"{name} over {limits.WINDOW.most:,} are not supported")
    return numbers


def windows_of(op: Operation, sizes: Sequence[int]) -> list[Window]:
    """One for each spatial axis, with the padding that the node declares."""
    extents, mode = op.input().shape[2:], op.attributes.get("auto_pad") or "NOTSET"
    rank = len(extents)
    if len(sizes) != rank or not all(0 < size <= limits.WINDOW.most for size in sizes):
        raise MalformedError(f"a window of {list(sizes)} does not fit its input")
    strides, dilations = per_axis(op, "strides", rank, 1), per_axis(op, "dilations", rank, 1)
    pads = per_axis(op, "pads", 2 * rank, 0) if mode == "NOTSET" else [0] * 2 * rank

    windows = list(map(Window, sizes, strides, dilations, pads[:rank], pads[rank:]))
    if not mode.startswith("SAME"):
        return windows
    return [
        window.padded(*halves(missing(window, extent, -(-extent // window.stride)), mode))
        for window, extent in zip(windows, extents, strict=True)
    ]


def missing(window: Window, extent: int, positions: int) -> int:
    """The further padding that a window needs to reach so many positions."""
    covered = window.before + extent + window.after
    return max((positions - 1) * window.stride + window.span - covered, 0)


def halves(total: int, mode: str) -> tuple[int, int]:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return before, total - before


def as_image(net: Network, value: Value) -> Tensor:
    """[batch, height, width, channel]. A signal's moments are the rows, so that it streams."""
    tensor = net.arranged(value, channels_last(value.rank))
    return net.view(tensor, (*tensor.shape[:2], 1, tensor.shape[2])) if value.rank == 3 else tensor


def from_image(net: Network, image: Tensor, rank: int, dtype: np.dtype[Any]) -> Value:
    tensor = net.view(image, (*image.shape[:2], image.shape[3])) if rank == 3 else image
    return Value(tensor, channels_last(rank), dtype)


def slid_over(shape: Shape, windows: Sequence[Window], channels: int) -> Shape:
    """The shape that windows give from that of a channels-last tensor."""
    space = [window.output_extent(n) for window, n in zip(windows, shape[1:-1], strict=True)]
    if min(space) < 1:
        raise MalformedError("its window is larger than its input")
    return (shape[0], *space, channels)
