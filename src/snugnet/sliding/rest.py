"""What each tensor's steady rows are while the signal is zero. Histories start as that.

All those rows are alike, so only one of each tensor is computed, from its operator's definition.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.evaluation import result_of
from snugnet.graph.graph import Node
from snugnet.graph.shapes import with_extent
from snugnet.graph.tensor import Tensor
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.shared_weights import FinishSums
from snugnet.sliding.slides import Slide
from snugnet.sliding.tracks import Tracks


class Rest:
    def __init__(self, tracks: Tracks) -> None:
        self._tracks, window = tracks, tracks.window
        shape = with_extent(window.shape, tracks.of[window].axis, 1)
        self._patterns = {window: np.full(shape, window.zero_point, window.dtype)}
        self._slides = {node.output: slide for node, slide in tracks.slides.items()}

    def of(self, tensor: Tensor, rows: Sequence[int]) -> NDArray[Any]:
        if tensor not in self._patterns:
            for slide in self._unknown_up_to(tensor):
                self._patterns[slide.node.output] = self._computed(slide)
        track, pattern = self._tracks.of[tensor], self._patterns[tensor]
        return pattern.take(np.subtract(rows, track.steady.start), track.axis, mode="wrap")

    def _unknown_up_to(self, tensor: Tensor) -> list[Slide]:
        wanted, slides = {tensor}, []
        for output, slide in reversed(self._slides.items()):
            if output in wanted and output not in self._patterns:
                wanted.update(slide.node.inputs[operand] for operand in slide.leaders)
                slides.append(slide)
        return slides[::-1]

    def _constant(self, tensor: Tensor) -> NDArray[Any]:
        """A tensor that does not depend on the signal, though a node may compute it."""
        if tensor.data is not None:
            return tensor.data
        node = next(node for node in self._tracks.graph.nodes if node.output is tensor)
        return _result(node, list(map(self._constant, node.inputs)))

    def _computed(self, slide: Slide) -> NDArray[Any]:
        track, g = self._tracks.of[slide.node.output], GraphBuilder.replacing(slide.node)
        known: dict[Tensor, NDArray[Any]] = {}

        def fetch(tensor: Tensor, ranges: Sequence[range] | None) -> Tensor:
            if ranges is None:
                values = self._constant(tensor)
            else:
                values = self.of(tensor, [row for rows in ranges for row in rows])
            piece = replace(tensor, shape=values.shape, data=None)
            known[piece] = values
            return piece

        wanted = track.steady[: track.pattern]
        rows = slide.widened(wanted)
        result = slide.write(g, rows, fetch)
        for node in g.nodes:
            known[node.output] = _result(node, [known[tensor] for tensor in node.inputs])
        return known[result].take(np.subtract(wanted, rows.start), track.axis)


def _result(node: Node, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """NumPy does a convolution's multiplies, which are too many for the interpreter."""
    if isinstance(node.operator, Convolution):
        sums = _sums(node, node.operator, values[0])
        finish = FinishSums(node.operator.filter(node))
        node = replace(node, operator=finish, inputs=(Tensor.constant("sums", sums),))
        values = [sums]
    return result_of(node, values)


def _sums(node: Node, convolution: Convolution, image: NDArray[Any]) -> NDArray[Any]:
    """Of the products, without zero points, scales or the bias."""
    layer, groups = convolution.filter(node), convolution.groups(node)
    is_float = layer.result.is_float
    weights = layer.unscaled_weights if is_float or layer.has_wide_sums else layer.integer.weights
    patches = image.astype(np.float64 if is_float else np.int64) - layer.source.zero_point

    # The patches are [item, y, tap, x, tap, channel]. Padding reads one more position, of zeros.
    for axis, window in ((2, convolution.columns), (1, convolution.rows)):
        extent = patches.shape[axis]
        taps = np.array([window.taps(at) for at in range(node.output.shape[axis])])
        zeros = np.zeros(with_extent(patches.shape, axis, 1), patches.dtype)
        patches = np.concatenate([patches, zeros], axis)
        patches = patches.take(np.where((taps >= 0) & (taps < extent), taps, extent), axis)

    patches = patches.reshape(*patches.shape[:-1], groups, -1)
    by_group = weights.astype(patches.dtype).reshape(groups, -1, *weights.shape[1:])
    with np.errstate(all="ignore"):
        sums = np.einsum("nyixjgd,goijd->nyxgo", patches, by_group).reshape(node.output.shape)
        return np.asarray(sums, np.float32 if is_float else np.int64)
